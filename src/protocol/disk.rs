//! What the protocol asks of its disk, and what it gets back at a start.

use crate::state::{ClusterState, Diff, NodeId, Term, Uuid};
use std::sync::Arc;

/// One thing to store. Stores take effect in order, and each whole or not at all.
#[derive(Clone, Debug)]
pub enum Store {
    /// A higher current term.
    Term(Term),
    /// The cluster's UUID has been seen committed, so from now on every other is refused.
    Cluster(Uuid),
    /// A new accepted state, as a chain of diffs. The chain starts at the last accepted state or at one of its
    /// ancestors that is not older than the last known commit; whatever followed that ancestor is abandoned.
    Accept(Vec<Diff>),
    /// A new accepted state that replaces all earlier ones. It need not be committed.
    Install(Arc<ClusterState>),
    /// This state, stored earlier, is committed. It needs no sync, and is a chance to write a snapshot.
    Committed(Arc<ClusterState>),
}

/// All that a server finds on its disk.
#[derive(Clone, Debug, Default)]
pub struct Recovered {
    pub id: NodeId,
    pub term: Term,
    /// From `Store::Cluster`.
    pub cluster: Option<Uuid>,
    /// The newest state known to be committed, or else the installed one. Empty on a new disk.
    pub base: ClusterState,
    /// Some recent diffs that led to `base`, oldest first.
    pub history: Vec<Diff>,
    /// The chain from `base` to the last accepted state.
    pub pending: Vec<Diff>,
}
