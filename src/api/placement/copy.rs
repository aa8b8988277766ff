//! A copy on this server, as the application holds it.

use super::super::cluster::Cluster;
use super::super::error::{Error, ErrorKind};
use super::super::member::Member;
use super::super::pending::{Signal, lock};
use super::{AllocationId, Holder, Index, IndexId, ShardId, answer};
use crate::placement::{CopyEvent, CopyReport};
use crate::state::Token;
use crate::wire::PlacementRequest;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard};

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
            recall.raise(Ok(()), None);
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

    pub(super) fn cluster(&self) -> &Cluster {
        &self.0.cluster
    }

    pub(super) fn admitted(&self) -> MutexGuard<'_, BTreeSet<AllocationId>> {
        lock(&self.0.admitted)
    }

    pub(super) fn report(&self, event: CopyEvent) {
        let report = CopyReport { shard: self.0.shard, holder: self.0.holder, event };
        answer(&self.0.cluster.handle, PlacementRequest::Report(report), None);
    }
}

/// An answer must never be refused for its length.
pub(super) fn brief(why: impl fmt::Display) -> crate::state::Text {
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
