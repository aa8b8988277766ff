//! Transactions on keys. Everything is checked first, so a refusal changes nothing.

use super::batch::Batch;
use crate::state::{Change, Entry, LeaseId, Reason, Refusal, Revision, Text, Verdict, limits, unknown_lease};
use crate::wire::{Condition, Transaction, Write};
use std::collections::BTreeMap;

/// A number of keys, against the limit on what one transaction may delete.
#[derive(Clone, Copy, Default)]
struct Tally {
    keys: usize,
    bytes: usize,
}

impl Tally {
    /// Says whether the key still fits.
    fn add(&mut self, key: &str) -> bool {
        (self.keys, self.bytes) = (self.keys + 1, self.bytes + key.len());
        self.keys <= limits::DELETED_KEYS && self.bytes <= limits::TRANSACTION_BYTES
    }
}

fn too_many(what: &str) -> Refusal {
    let (keys, mebibytes) = (limits::DELETED_KEYS, limits::TRANSACTION_BYTES >> 20);
    Reason::TooLarge.because(format_args!("{what} more than the limit of {keys} keys or {mebibytes} MiB of key names"))
}

impl Batch<'_> {
    pub fn transact(&mut self, Transaction { conditions, writes }: Transaction) -> Result<Verdict, Refusal> {
        conditions.iter().zip(0..).try_for_each(|(condition, index)| self.test(condition, index))?;
        if !writes.is_empty() {
            self.check_writable()?;
            self.check_room(&writes)?;
        }
        let mut deleted = 0;
        for write in writes {
            match write {
                Write::Put { key, value, lease } => {
                    let entry = Entry::new(value, self.draft.revision(), lease);
                    self.change(Change::Put { key, entry });
                }
                Write::Delete(key) if self.state().keys.get(&key).is_some() => deleted += self.delete(vec![key]),
                Write::Delete(_) => {}
                Write::DeletePrefix(prefix) => {
                    deleted += self.delete(self.state().keys_under(&prefix).map(|(key, _)| key.clone()).collect());
                }
            }
        }
        Ok(Verdict::Committed { revision: self.state().revision(), deleted, more: false })
    }

    /// Deletes as many keys under the prefix as one transaction may.
    pub fn delete_some(&mut self, prefix: &Text) -> Result<Verdict, Refusal> {
        self.check_writable()?;
        let mut tally = Tally::default();
        let keys = self.state().keys_under(prefix).map(|(key, _)| key.clone());
        let deleted = self.delete(keys.take_while(|key| tally.add(key)).collect());
        let more = self.state().keys_under(prefix).next().is_some();
        Ok(Verdict::Committed { revision: self.state().revision(), deleted, more })
    }

    pub fn delete(&mut self, keys: Vec<Text>) -> u64 {
        let count = keys.len() as u64;
        keys.into_iter().for_each(|key| self.change(Change::Delete { key }));
        count
    }

    fn test(&self, condition: &Condition, index: u32) -> Result<(), Refusal> {
        let entry = |key| self.state().keys.get::<Text>(key);
        let revision_of = |key| entry(key).map_or(Revision(0), |entry| entry.revision());
        let (found, why) = match condition {
            Condition::Revision { key, revision } => match revision_of(key) {
                found if found == *revision => return Ok(()),
                found @ Revision(0) => (found, format!("the key {key:?} is absent, not at revision {revision}")),
                found if revision.0 == 0 => (found, format!("the key {key:?} exists, at revision {found}")),
                found => (found, format!("the key {key:?} is at revision {found}, not {revision}")),
            },
            Condition::Value { key, value } => match entry(key) {
                Some(entry) if entry.value() == value => return Ok(()),
                Some(entry) => (entry.revision(), format!("the key {key:?} has another value")),
                None => (Revision(0), format!("the key {key:?} is absent")),
            },
            Condition::Fence { lock, fence } => match self.state().holder(lock).and_then(|claim| claim.fence) {
                Some(found) if found == *fence => return Ok(()),
                found => (found.unwrap_or_default(), format!("the lock {lock:?} is not held under the fence {fence}")),
            },
        };
        Err(Refusal { condition: Some(index), found: Some(found), ..Reason::ConditionFailed.because(why) })
    }

    fn check_writable(&self) -> Result<(), Refusal> {
        if self.context.tuning.read_only {
            return Err(Reason::Blocked.because("the cluster is read-only; reset cluster.blocks.read_only to write"));
        }
        Ok(())
    }

    fn check_room(&self, writes: &[Write]) -> Result<(), Refusal> {
        let (state, mut added, mut matched) = (self.state(), 0, Tally::default());
        let mut leases: BTreeMap<LeaseId, Tally> = BTreeMap::new();
        for write in writes {
            match write {
                Write::Put { key, value, lease } => {
                    added += (key.len() + value.len()) as u64;
                    let Some(lease) = *lease else { continue };
                    state.leases.get(&lease).ok_or_else(|| unknown_lease(lease))?;
                    let held = state.holdings(lease);
                    let so_far = held.map(|held| Tally { keys: held.keys.len(), bytes: held.key_bytes });
                    let is_new = held.is_none_or(|held| !held.keys.contains(key));
                    if is_new && !leases.entry(lease).or_insert(so_far.unwrap_or_default()).add(key) {
                        return Err(too_many("the lease would hold"));
                    }
                }
                Write::DeletePrefix(prefix) if !state.keys_under(prefix).all(|(key, _)| matched.add(key)) => {
                    return Err(too_many("the transaction's prefixes match"));
                }
                Write::Delete(_) | Write::DeletePrefix(_) => {}
            }
        }
        let (size, limit) = (state.size(), self.context.tuning.max_state_bytes);
        if size + added > limit && added > self.replaced_bytes(writes) {
            return Err(Reason::TooLarge.because(format_args!(
                "the state has {size} bytes, and the limit is {limit}; delete keys, or raise cluster.max_state_size"
            )));
        }
        Ok(())
    }

    /// A full state still takes writes that don't grow it.
    fn replaced_bytes(&self, writes: &[Write]) -> u64 {
        let replaced = writes.iter().filter_map(|write| match write {
            Write::Put { key, .. } | Write::Delete(key) => Some((key, self.state().keys.get(key)?.value().len())),
            Write::DeletePrefix(_) => None,
        });
        replaced.collect::<BTreeMap<_, _>>().into_iter().map(|(key, value)| (key.len() + value) as u64).sum()
    }
}
