//! A copy on this server, as the application holds it.

use super::super::cluster::Cluster;
use super::super::error::{Error, ErrorKind};
use super::super::member::Member;
use super::super::pending::{Pending, Signal, lock};
use super::super::state::State;
use super::{AllocationId, Holder, Index, IndexId, Mandate, Shard, ShardCopy, ShardId, answer};
use crate::placement::{CopyEvent, CopyReport};
use crate::state::{Revision, Token};
use crate::wire::PlacementRequest;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Names a copy's data, also across restarts. Store its text with the data; it is safe as a file name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CopyId {
    /// Tells the cluster that created the index from all others.
    pub(super) origin: Token,
    pub(super) shard: ShardId,
    pub(super) allocation: AllocationId,
}

impl CopyId {
    /// Its shard.
    pub fn shard(&self) -> ShardId {
        self.shard
    }

    /// Its id in the shard's in-sync set.
    pub fn allocation(&self) -> AllocationId {
        self.allocation
    }
}

impl fmt::Display for CopyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}-{}", self.origin, self.shard.index, self.shard.number, self.allocation)
    }
}

impl FromStr for CopyId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let token = |text: &str| u64::from_str_radix(text, 16).ok().filter(|_| text.len() == 16).map(Token);
        let parse = || {
            let [origin, index, number, allocation] = Vec::from_iter(text.trim().split('-')).try_into().ok()?;
            let shard = ShardId { index: IndexId(index.parse().ok()?), number: number.parse().ok()? };
            Some(Self { origin: token(origin)?, shard, allocation: AllocationId(token(allocation)?) })
        };
        parse().ok_or_else(|| Error::new(ErrorKind::Invalid, "not a copy's id: expected the text of a `CopyId`, whole"))
    }
}

/// A copy that is assigned to this server. Clones stand for the same assignment.
#[derive(Clone)]
pub struct LocalCopy(Arc<Assignment>);

struct Assignment {
    cluster: Cluster,
    index: Arc<Index>,
    shard: ShardId,
    holder: Holder,
    /// The signal that recalls its latest mandate as primary. Absent once it has failed.
    recall: Mutex<Option<Arc<Signal>>>,
    /// The copies that have begun to recover from it.
    admitted: Mutex<BTreeSet<AllocationId>>,
}

impl LocalCopy {
    pub(super) fn new(cluster: Cluster, index: Arc<Index>, shard: ShardId, holder: Holder) -> Self {
        let (recall, admitted) = (Mutex::new(Some(Arc::default())), Mutex::default());
        Self(Arc::new(Assignment { cluster, index, shard, holder, recall, admitted }))
    }

    /// The name of its data.
    pub fn id(&self) -> CopyId {
        CopyId { origin: self.0.index.uuid.low, shard: self.0.shard, allocation: self.0.holder.allocation }
    }

    /// Its index, as it was when the copy was assigned.
    pub fn index(&self) -> &Index {
        &self.0.index
    }

    /// Its shard.
    pub fn shard(&self) -> ShardId {
        self.0.shard
    }

    /// Takes it out of service. If it is the primary, its guard is lost first. [`Stop`](super::Order::Stop) follows.
    pub fn failed(&self, why: impl fmt::Display) {
        let recall = lock(&self.0.recall).take();
        if let Some(recall) = recall {
            recall.raise(Ok(()));
            self.report(CopyEvent::Failed(brief(why)));
        }
    }

    pub(super) fn holder(&self) -> Holder {
        self.0.holder
    }

    /// The signal for a new mandate, unless the copy has failed.
    pub(super) fn new_recall(&self) -> Option<Arc<Signal>> {
        let mut recall = lock(&self.0.recall);
        *recall = recall.take().map(|_| Arc::default());
        recall.clone()
    }

    fn report(&self, event: CopyEvent) {
        let report = CopyReport { shard: self.0.shard, holder: self.0.holder, event };
        answer(&self.0.cluster.handle, PlacementRequest::Report(report), None);
    }
}

/// An answer must never be refused for its length.
fn brief(why: impl fmt::Display) -> crate::state::Text {
    why.to_string().chars().take(256).collect()
}

/// Where a starting copy gets its data.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// It is a primary that starts empty. Whatever this server has of the shard is to be dropped.
    Empty,
    /// It is a primary that starts from this server's disk. Fail it unless the data there has the copy's very id.
    Disk,
    /// An operator has made whatever this server has on disk the primary.
    StaleDisk,
    /// It recovers from the primary. Keep any older data and its id until that is done.
    Primary {
        /// The primary's server.
        server: Member,
        /// The primary's term.
        term: u64,
    },
}

/// An order to get a copy ready. Dropping it without an answer counts as a failure.
#[must_use = "answer with `started` or `failed`"]
pub struct Start {
    pub(super) copy: LocalCopy,
    pub(super) source: Source,
    pub(super) is_answered: bool,
}

impl Start {
    /// The copy. Keep a clone to report a later failure.
    pub fn copy(&self) -> &LocalCopy {
        &self.copy
    }

    /// Where its data comes from.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Says that the copy has all acknowledged writes, and has stored them under its id.
    pub fn started(mut self) {
        self.is_answered = true;
        self.copy.report(CopyEvent::Started);
    }

    /// Says that it could not start. The master tries again after a pause, on another server if it can.
    pub fn failed(self, why: impl fmt::Display) {
        self.copy.failed(why);
    }
}

impl Drop for Start {
    fn drop(&mut self) {
        if !self.is_answered {
            self.copy.failed("the application dropped the order to start it");
        }
    }
}

/// Shared by all guards that one assignment has had. The primary has stepped down when the last is gone.
pub(super) struct Office {
    pub copy: LocalCopy,
    /// The term that the master has asked it to end.
    pub recalled: Mutex<Option<u64>>,
}

impl Drop for Office {
    fn drop(&mut self) {
        lock(&self.recalled).take().into_iter().for_each(|term| self.copy.report(CopyEvent::Released(term)));
    }
}

/// The right to act as a shard's primary. Once it is lost, it stays lost.
///
/// A planned move waits until all clones are dropped, so a write that holds one can finish first.
#[derive(Clone)]
pub struct Primary {
    pub(super) office: Arc<Office>,
    pub(super) term: u64,
    pub(super) mandate: Mandate,
}

/// Another copy of a primary's shard.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Replica {
    /// Its id.
    pub id: CopyId,
    /// Its server. Absent for an in-sync copy that is not being served just now.
    pub server: Option<Member>,
}

impl Primary {
    /// The copy.
    pub fn copy(&self) -> &LocalCopy {
        &self.office.copy
    }

    /// The primary term. Every later primary of the shard has a higher one, so replicas can refuse an older one.
    pub fn term(&self) -> u64 {
        self.term
    }

    /// Whether it may take new writes just now. It reads a clock and the local state, and makes no round trip.
    ///
    /// While this is true there is no other primary, unless the index has `index.promote_on_disconnect`.
    pub fn is_held(&self) -> bool {
        !self.held_for().is_zero()
    }

    /// For how much longer no other primary can be named, even if no renewal gets through. Zero once it is lost.
    pub fn held_for(&self) -> Duration {
        let (copy, state) = (self.copy(), self.cluster().state());
        let term = state.routing().shard(copy.shard()).and_then(|shard| term_in_office(shard, copy.holder()));
        if term == Some(self.term) { self.mandate.remaining() } else { Duration::ZERO }
    }

    /// Ends when the lease lapses, or else just before [`Demote`](super::Order::Demote) is read.
    pub fn lost(&self) -> Pending<()> {
        self.mandate.lost()
    }

    /// Lets a copy recover from this primary: from now on it is among the [`replicas`](Self::replicas). Send it the
    /// data after this call. It fails with [`NotFound`](ErrorKind::NotFound) while this server's state does not show
    /// that copy, which may be for a moment after the copy's own server has seen it.
    pub fn admit(&self, copy: CopyId) -> Result<(), Error> {
        let copy = copy.allocation;
        let mut admitted = lock(&self.copy().0.admitted);
        let shard = self.shard(&self.cluster().state())?;
        admitted.insert(copy);
        admitted.retain(|id| shard.holders().any(|holder| holder.allocation == *id));
        let unknown = || Error::new(ErrorKind::NotFound, format_args!("the shard has no copy {copy}, or not yet"));
        admitted.contains(&copy).then_some(()).ok_or_else(unknown)
    }

    /// The copies that a write must reach, or else be [marked stale](Self::mark_stale), before it is acknowledged: those
    /// in sync, and those [admitted](Self::admit). Ask after applying the write here, so that no recovery misses it.
    ///
    /// It fails if the local state shows another term, since the write must not be acknowledged then.
    pub fn replicas(&self) -> Result<Vec<Replica>, Error> {
        let admitted = lock(&self.copy().0.admitted);
        let state = self.cluster().state();
        let shard = self.shard(&state)?;
        let holder = |id: AllocationId| shard.holders().find(|holder| holder.allocation == id);
        let recovering = admitted.iter().filter(|id| !shard.in_sync.contains_key(id) && holder(**id).is_some());
        let others = shard.in_sync.keys().chain(recovering).filter(|id| **id != self.copy().id().allocation);
        let replica = |&allocation| Replica {
            id: CopyId { allocation, ..self.copy().id() },
            server: holder(allocation).and_then(|it| state.host_of(it)),
        };
        Ok(others.map(replica).collect())
    }

    /// Has a copy that missed a write taken out of the in-sync set, so that it is never promoted. It fails with
    /// [`ConditionFailed`](ErrorKind::ConditionFailed) if this is no longer the primary.
    pub fn mark_stale(&self, copy: CopyId, why: impl fmt::Display) -> Pending<Revision> {
        let (shard, term, copy) = (self.copy().shard(), self.term, copy.allocation);
        self.cluster().place(PlacementRequest::MarkStale { shard, term, copy, detail: brief(why) })
    }

    fn shard(&self, state: &State) -> Result<Arc<Shard>, Error> {
        let shard = state.routing().shard(self.copy().shard());
        let is_own = |shard: &&Arc<Shard>| shard.term == self.term && shard.primary() == Some(&self.copy().holder());
        shard.filter(is_own).cloned().ok_or_else(|| {
            let kind = ErrorKind::ConditionFailed { index: 0, found: Revision(shard.map_or(0, |shard| shard.term)) };
            Error::new(kind, format_args!("this copy is no longer the primary of term {}", self.term))
        })
    }

    fn cluster(&self) -> &Cluster {
        &self.copy().0.cluster
    }
}

/// The shard's term, if this is its primary and has not been asked to step down.
pub(super) fn term_in_office(shard: &Shard, own: Holder) -> Option<u64> {
    match shard.copies.first()? {
        ShardCopy::Started(holder) | ShardCopy::Relocating { holder, .. } if *holder == own => Some(shard.term),
        _ => None,
    }
}

impl fmt::Debug for LocalCopy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "shard {} of {:?} ({})", self.0.shard.number, self.0.index.name, self.0.holder.allocation)
    }
}

impl fmt::Debug for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} from {:?}", self.copy, self.source)
    }
}

impl fmt::Debug for Primary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} in term {}", self.copy(), self.term)
    }
}
