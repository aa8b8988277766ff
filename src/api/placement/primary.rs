//! The guard of a shard's primary.

use super::super::cluster::Cluster;
use super::super::error::{Error, ErrorKind};
use super::super::member::Member;
use super::super::pending::{Pending, lock};
use super::super::state::State;
use super::copy::brief;
use super::{AllocationId, CopyId, Holder, LocalCopy, Mandate, Shard, ShardCopy};
use crate::placement::CopyEvent;
use crate::state::Revision;
use crate::wire::PlacementRequest;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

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
        let mut admitted = self.copy().admitted();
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
        let admitted = self.copy().admitted();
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
        self.copy().cluster()
    }
}

/// The shard's term, if this is its primary and has not been asked to step down.
pub(super) fn term_in_office(shard: &Shard, own: Holder) -> Option<u64> {
    match shard.copies.first()? {
        ShardCopy::Started(holder) | ShardCopy::Relocating { holder, .. } if *holder == own => Some(shard.term),
        _ => None,
    }
}

impl fmt::Debug for Primary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} in term {}", self.copy(), self.term)
    }
}
