//! Reading and writing keys.

use super::cluster::Cluster;
use super::error::{Error, ErrorKind};
use super::pending::Pending;
use super::subscription::Subscription;
use super::transaction::Transaction;
use crate::protocol::Wish;
use crate::state::{Change, Entry, LeaseId, Revision, Topic, Value};
use crate::wire::{Operation, Outcome, Update};

/// A key and what it holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyValue {
    /// From 1 byte to 4 KiB of UTF-8.
    pub key: String,
    /// Up to 1 MiB.
    pub value: Value,
    /// The revision of the last put.
    pub revision: Revision,
    /// The lease whose end deletes it.
    pub lease: Option<LeaseId>,
}

/// A write that is on the disks of a quorum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Committed {
    /// Its revision; or the latest one, if it changed nothing.
    pub revision: Revision,
    /// How many keys it deleted.
    pub deleted: u64,
}

/// Part of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page {
    /// In the order of the keys' bytes.
    pub entries: Vec<KeyValue>,
    /// On the last page: the revision at which all the pages were read.
    pub revision: Option<Revision>,
}

impl KeyValue {
    pub(crate) fn new(key: &str, entry: Entry) -> Self {
        Self { key: key.into(), value: entry.value().clone(), revision: entry.revision(), lease: entry.lease() }
    }

    pub(crate) fn from_put(change: Change) -> Option<Self> {
        if let Change::Put { key, entry } = change { Some(Self::new(&key, entry)) } else { None }
    }
}

impl Page {
    fn new(update: Update) -> Self {
        let entries = update.changes.into_iter().filter_map(KeyValue::from_put).collect();
        Self { entries, revision: update.reached.map(|stamp| stamp.revision) }
    }
}

impl Cluster {
    /// Sets a key, and gives the revision.
    pub fn put(&self, key: impl AsRef<str>, value: impl AsRef<[u8]>) -> Pending<Revision> {
        self.revision_of(Transaction::new().put(key, value))
    }

    /// Sets a key only if it was last put at `revision`, where 0 means absent. Otherwise it fails with
    /// [`ErrorKind::ConditionFailed`].
    pub fn compare_and_set(
        &self,
        key: impl AsRef<str>,
        revision: impl Into<Revision>,
        value: impl AsRef<[u8]>,
    ) -> Pending<Revision> {
        self.revision_of(Transaction::new().if_revision(&key, revision).put(&key, value))
    }

    /// Sets a key that is deleted when the lease ends: a [`Lease`](crate::Lease), or this member's
    /// [`own_lease`](Self::own_lease).
    pub fn put_leased(&self, key: impl AsRef<str>, value: impl AsRef<[u8]>, lease: LeaseId) -> Pending<Revision> {
        self.revision_of(Transaction::new().put_leased(key, value, lease))
    }

    /// Deletes a key. [`Committed::deleted`] says whether it existed.
    pub fn delete(&self, key: impl AsRef<str>) -> Pending<Committed> {
        self.transact(Transaction::new().delete(key))
    }

    /// Deletes every key that starts with the prefix: in one transaction for up to 100,000 keys, and otherwise in
    /// several, so that the cluster is never held up for long. The empty prefix means all keys.
    pub fn delete_prefix(&self, prefix: impl AsRef<str>) -> Pending<Committed> {
        self.write(Operation::DeletePrefix(prefix.as_ref().into()), |committed| committed)
    }

    /// Makes all of the writes or none.
    pub fn transact(&self, transaction: Transaction) -> Pending<Committed> {
        self.write(Operation::Transact(transaction.0), |committed| committed)
    }

    /// Reads a key. It sees every write that was acknowledged before the call.
    pub fn get(&self, key: impl AsRef<str>) -> Pending<Option<KeyValue>> {
        self.read(key.as_ref(), false)
    }

    /// Reads a key from the server that this handle talks to. That needs no master, and may be stale.
    pub fn get_local(&self, key: impl AsRef<str>) -> Pending<Option<KeyValue>> {
        self.read(key.as_ref(), true)
    }

    /// Reads all the keys that start with the prefix, in order and at one revision.
    pub fn list(&self, prefix: impl AsRef<str>) -> Pending<Vec<KeyValue>> {
        let mut entries = Vec::new();
        let whole = self.subscribe(self.listing(prefix.as_ref()), move |update, out| {
            if update.reset {
                entries.clear();
            }
            let page = Page::new(update);
            entries.extend(page.entries);
            out.extend(page.revision.map(|_| std::mem::take(&mut entries)));
            Ok(())
        });
        whole.first()
    }

    /// Like [`list`](Self::list), a page at a time, for listings too large to hold. It fails with
    /// [`ErrorKind::Unavailable`] if its server is lost midway, or if a page is left unread for a minute.
    pub fn list_pages(&self, prefix: impl AsRef<str>) -> Subscription<Page> {
        let mut has_begun = false;
        self.subscribe(self.listing(prefix.as_ref()), move |update, out| {
            if std::mem::replace(&mut has_begun, true) && update.reset {
                return Err(Error::new(ErrorKind::Unavailable, "the listing's revision is gone; start it again"));
            }
            out.push_back(Page::new(update));
            Ok(())
        })
    }

    fn listing(&self, prefix: &str) -> Wish {
        Wish { once: true, ..self.wish(vec![Topic::Keys(prefix.into())]) }
    }

    fn revision_of(&self, transaction: Transaction) -> Pending<Revision> {
        self.write(Operation::Transact(transaction.0), |committed| committed.revision)
    }

    fn read(&self, key: &str, local: bool) -> Pending<Option<KeyValue>> {
        let key = crate::state::Text::from(key);
        self.call(Operation::Get { key: key.clone(), local }, move |outcome| match outcome {
            Outcome::Entry { entry, .. } => Some(entry.map(|entry| KeyValue::new(&key, entry))),
            _ => None,
        })
    }
}
