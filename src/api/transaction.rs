//! Building a transaction.

use crate::state::{LeaseId, Revision};
use crate::wire::{self, Condition, Write};

/// Writes that happen in order and at one revision, if every condition holds. Give it to
/// [`Cluster::transact`](crate::Cluster::transact).
///
/// It may have 10,000 conditions and writes, and 8 MiB of keys and values. Its prefixes may match 100,000 keys.
///
/// ```
/// # fn main() -> quorate::Result<()> {
/// # let local = quorate::testing::LocalCluster::start(1)?;
/// # let cluster = local.cluster(0);
/// use quorate::{ErrorKind, Transaction};
///
/// let sign_up = Transaction::new().if_absent("users/ada").put("users/ada", "1").put("ids/1", "ada");
/// let first = cluster.transact(sign_up.clone()).wait()?;
/// let second = cluster.transact(sign_up).wait().unwrap_err();
/// assert_eq!(second.kind(), ErrorKind::ConditionFailed { index: 0, found: first.revision });
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Transaction(pub(crate) wire::Transaction);

impl Transaction {
    /// One with no conditions and no writes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only if the key was last put at this revision. Revision 0 means absent.
    pub fn if_revision(self, key: impl AsRef<str>, revision: impl Into<Revision>) -> Self {
        self.condition(Condition::Revision { key: key.as_ref().into(), revision: revision.into() })
    }

    /// Only if the key does not exist.
    pub fn if_absent(self, key: impl AsRef<str>) -> Self {
        self.if_revision(key, 0)
    }

    /// Only if the key holds this value.
    pub fn if_value(self, key: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        self.condition(Condition::Value { key: key.as_ref().into(), value: value.as_ref().into() })
    }

    /// Only if the lock is still held under this fence, so that a holder that has lost it writes nothing.
    pub fn if_fence(self, lock: impl AsRef<str>, fence: impl Into<Revision>) -> Self {
        self.condition(Condition::Fence { lock: lock.as_ref().into(), fence: fence.into() })
    }

    /// Sets a key, and takes it off any lease.
    pub fn put(self, key: impl AsRef<str>, value: impl AsRef<[u8]>) -> Self {
        self.write(Write::Put { key: key.as_ref().into(), value: value.as_ref().into(), lease: None })
    }

    /// Sets a key that is deleted when the lease ends.
    pub fn put_leased(self, key: impl AsRef<str>, value: impl AsRef<[u8]>, lease: LeaseId) -> Self {
        self.write(Write::Put { key: key.as_ref().into(), value: value.as_ref().into(), lease: Some(lease) })
    }

    /// Deletes a key, if it exists.
    pub fn delete(self, key: impl AsRef<str>) -> Self {
        self.write(Write::Delete(key.as_ref().into()))
    }

    /// Deletes every key that starts with the prefix.
    pub fn delete_prefix(self, prefix: impl AsRef<str>) -> Self {
        self.write(Write::DeletePrefix(prefix.as_ref().into()))
    }

    fn condition(mut self, condition: Condition) -> Self {
        self.0.conditions.push(condition);
        self
    }

    fn write(mut self, write: Write) -> Self {
        // Most have one.
        self.0.writes.reserve_exact(usize::from(self.0.writes.is_empty()));
        self.0.writes.push(write);
        self
    }
}
