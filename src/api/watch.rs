//! Following keys: as a stream of changes, or as a local copy.

use super::cluster::Cluster;
use super::error::Error;
use super::handle::Handle;
use super::keys::KeyValue;
use super::pending::{Pending, Signal, lock};
use super::subscription::Subscription;
use crate::protocol::{self, Command, Notice, Ticket, Wish};
use crate::runtime::{Recipient, Wakeups};
use crate::state::{Change, ClusterState, Revision, Topic};
use arc_swap::ArcSwap;
use std::sync::{Arc, Mutex};

/// What a watch reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WatchEvent {
    /// A key that exists when the watch starts, or starts again.
    Present(KeyValue),
    /// All that was reported so far adds up to the keys as they were at this revision.
    Synced(Revision),
    /// One transaction's changes under the prefix.
    Transaction {
        /// Pass the last one seen to [`Cluster::watch_after`] to carry on later.
        revision: Revision,
        /// In the order in which they were made.
        changes: Vec<KeyChange>,
    },
    /// The watch fell behind the history that the servers keep. Forget what it reported: the contents follow again.
    Resync,
}

/// One change to one key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyChange {
    /// The key was set.
    Put(KeyValue),
    /// The key was deleted, or its lease ended.
    Delete(String),
}

impl Cluster {
    /// The keys that start with the prefix, then [`WatchEvent::Synced`], then every change once and in order.
    pub fn watch(&self, prefix: impl AsRef<str>) -> Subscription<WatchEvent> {
        self.watch_from(prefix.as_ref(), None)
    }

    /// Every change after a revision, with [`WatchEvent::Synced`] once it has caught up. If the history does not reach
    /// that far back, it starts with [`WatchEvent::Resync`].
    pub fn watch_after(&self, prefix: impl AsRef<str>, revision: impl Into<Revision>) -> Subscription<WatchEvent> {
        self.watch_from(prefix.as_ref(), Some(revision.into()))
    }

    fn watch_from(&self, prefix: &str, after: Option<Revision>) -> Subscription<WatchEvent> {
        let (mut has_begun, mut is_loading, mut is_synced) = (after.is_some(), false, false);
        self.subscribe(Wish { after, ..self.wish(vec![Topic::Keys(prefix.into())]) }, move |update, out| {
            if update.reset {
                out.extend(std::mem::replace(&mut has_begun, true).then_some(WatchEvent::Resync));
                (is_loading, is_synced) = (true, false);
            }
            for change in update.changes {
                match (change, out.back_mut()) {
                    (change, _) if is_loading => out.extend(KeyValue::from_put(change).map(WatchEvent::Present)),
                    (Change::Begin(revision), _) => {
                        out.push_back(WatchEvent::Transaction { revision, changes: Vec::new() })
                    }
                    (Change::Delete { key }, Some(WatchEvent::Transaction { changes, .. })) => {
                        changes.push(KeyChange::Delete(key.into()))
                    }
                    (change, Some(WatchEvent::Transaction { changes, .. })) => {
                        changes.extend(KeyValue::from_put(change).map(KeyChange::Put))
                    }
                    _ => {}
                }
            }
            if let Some(reached) = update.reached.filter(|_| !is_synced && (is_loading || update.live)) {
                out.push_back(WatchEvent::Synced(reached.revision));
                (is_loading, is_synced) = (false, true);
            }
            Ok(())
        })
    }

    /// Keeps a copy of the keys that start with the prefix in this process. It is ready once it has them all.
    pub fn mirror(&self, prefix: impl AsRef<str>) -> Pending<Mirror> {
        let (ticket, copy) = (self.handle.ticket(), Arc::new(Replica::default()));
        let wish = Wish { mirrored: true, ..self.wish(vec![Topic::Keys(prefix.as_ref().into())]) };
        self.handle.address.command(Command::Subscribe { ticket, wish }, Some((ticket, copy.clone())));
        let mirror = Mirror { handle: self.handle.clone(), ticket, copy };
        Pending::from_steps(async move { mirror.copy.synced.pending().await.map(|()| mirror) })
    }
}

/// A local copy of the keys under a prefix, read without a lock or a round trip.
///
/// It moves a whole transaction at a time and never backwards, and holds this member's own writes once they return.
/// While the cluster is out of reach it keeps what it last had.
///
/// ```
/// # fn main() -> quorate::Result<()> {
/// # let local = quorate::testing::LocalCluster::start(1)?;
/// # let cluster = local.cluster(0);
/// let config = cluster.mirror("config/").wait()?;
/// cluster.put("config/limit", "100").wait()?;
/// assert!(config.get("config/limit").is_some_and(|entry| entry.value.as_str() == Some("100")));
/// # Ok(()) }
/// ```
pub struct Mirror {
    handle: Arc<Handle>,
    ticket: Ticket,
    copy: Arc<Replica>,
}

#[derive(Default)]
struct Replica {
    /// Touched only by the loop.
    building: Mutex<protocol::Mirror>,
    state: ArcSwap<ClusterState>,
    synced: Signal,
}

impl Recipient for Replica {
    fn hear(&self, notice: Notice, wakeups: Option<&Arc<Wakeups>>) {
        match notice {
            Notice::Update(_, update) => {
                if let Some(state) = lock(&self.building).apply(&update) {
                    self.state.store(Arc::new(state.clone()));
                    self.synced.raise(Ok(()), wakeups);
                }
            }
            Notice::Done(_, Err(failure)) => self.synced.raise(Err(Error::failed(failure)), wakeups),
            _ => {}
        }
    }

    fn abandon(&self, _was_started: bool) {
        self.synced.raise(Err(Error::closed()), None);
    }
}

impl Mirror {
    /// Reads one key.
    pub fn get(&self, key: impl AsRef<str>) -> Option<KeyValue> {
        let key = key.as_ref();
        self.copy.state.load().keys.get(key).map(|entry| KeyValue::new(key, entry.clone()))
    }

    /// All its keys, in order and at one revision.
    pub fn entries(&self) -> impl Iterator<Item = KeyValue> + use<> {
        self.copy.state.load().contents(&Topic::Keys("".into())).filter_map(KeyValue::from_put)
    }

    /// A revision at which the keys were as it has them.
    pub fn revision(&self) -> Revision {
        self.copy.state.load().revision()
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.handle.tell(Command::Unsubscribe(self.ticket));
    }
}

impl std::fmt::Debug for Mirror {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Mirror").field("revision", &self.revision()).finish_non_exhaustive()
    }
}
