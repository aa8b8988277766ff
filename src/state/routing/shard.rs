//! A shard and its copies, and the difference between two versions of one.

use super::IndexId;
use crate::state::encoding::{Text, Token, number, record, union};
use crate::state::{LeaseId, NodeId, Revision};
use std::collections::BTreeMap;
use std::sync::Arc;

number! {
    /// Names one copy's data. The application stores it with that data.
    pub struct AllocationId(Token);
}

record! {
    /// Names a shard.
    #[derive(Copy, Default, Eq, PartialOrd, Ord, Hash)]
    pub struct ShardId {
        /// Its index.
        pub index: IndexId,
        /// Its number in the index, from 0.
        pub number: u32,
    }

    /// One part of an index, and where its copies are.
    #[derive(Default)]
    pub struct Shard {
        /// Which shard this is.
        pub id: ShardId,
        /// The primary term: the primary's fence. It grows whenever a copy is made primary, and is 0 before the first.
        pub term: u64,
        /// The primary, and then the replicas.
        pub copies: Vec<ShardCopy>,
        /// The copies that have every acknowledged write, assigned or not, with the servers that store them. Only these
        /// can become primary. It is empty only until the first primary has started.
        pub in_sync: BTreeMap<AllocationId, NodeId>,
    }

    /// A copy's assignment to a server.
    #[derive(Copy, Eq)]
    pub struct Holder {
        /// The server.
        pub node: NodeId,
        /// The server's lease. The assignment ends with it.
        pub lease: LeaseId,
        /// The copy. A primary that starts from its own disk keeps the id that it had.
        pub allocation: AllocationId,
        /// The revision of the assignment.
        pub since: Revision,
    }

    /// Why a copy lost its server, or never had one.
    pub struct Vacancy {
        /// What happened.
        pub cause: VacancyCause,
        /// The revision at which it happened.
        pub since: Revision,
        /// When it happened, by the master's clock, in milliseconds since 1970.
        pub at: u64,
        /// How many attempts in a row have failed.
        pub failures: u32,
        /// Whether it waits for `node` to come back, for up to `index.unassigned.node_left.delayed_timeout`.
        pub delayed: bool,
        /// Whether it is a new primary that no server may take.
        pub refused: bool,
        /// The server that had it last.
        pub node: Option<NodeId>,
        /// The application's account of the failure.
        pub detail: Option<Text>,
    }

    /// Changes a shard, or adds it.
    pub struct ShardEdit {
        pub id: ShardId,
        /// The primary term from now on.
        pub term: u64,
        /// How many copies it has from now on. Any beyond that are dropped.
        pub count: u32,
        /// The copies that change, each with its position, in rising order. Position 0 is the primary.
        pub copies: Vec<(u32, ShardCopy)>,
        /// What enters the in-sync set, or with no node leaves it.
        pub in_sync: Vec<(AllocationId, Option<NodeId>)>,
        /// The leases that held the changed or dropped copies before, and hold none of `copies`.
        pub former: Vec<LeaseId>,
    }
}

union! {
    /// One of a shard's copies.
    pub enum ShardCopy {
        /// No server has it.
        Unassigned(vacancy: Arc<Vacancy>) = 1,
        /// A server is getting it ready.
        Initializing {
            /// The server.
            holder: Holder,
            /// Where its data comes from.
            recovery: Recovery,
            /// Why it was unassigned.
            vacancy: Arc<Vacancy>,
        } = 2,
        /// It is in service.
        Started(holder: Holder) = 3,
        /// It is in service, while another server gets ready to take over.
        Relocating {
            /// The server that it leaves.
            holder: Holder,
            /// The server that recovers it from the primary.
            target: Holder,
        } = 4,
        /// A primary that has been asked to step down. No other is named until it has, or its lease has ended.
        Releasing {
            /// The server that steps down.
            holder: Holder,
            /// The in-sync copy that it moves to. Without one, a replica is promoted.
            target: Option<Holder>,
        } = 5,
    }

    /// Where a starting copy gets its data.
    #[derive(Copy, Eq)]
    pub enum Recovery {
        /// Nowhere: it is a primary that starts empty.
        Empty = 1,
        /// From the in-sync copy on the server's own disk.
        Existing = 2,
        /// From whatever copy the server has on disk, because an operator has accepted the loss.
        Stale = 3,
        /// From the shard's primary.
        Peer = 4,
    }

    /// What left a copy without a server.
    #[derive(Copy, Eq)]
    pub enum VacancyCause {
        /// Its index is new.
        IndexCreated = 1,
        /// The number of replicas was raised.
        ReplicaAdded = 2,
        /// Its server's lease ended, or the server was disconnected.
        NodeLeft = 3,
        /// Its server reported a failure.
        Failed = 4,
        /// The primary reported that it missed a write.
        Stale = 5,
        /// The primary changed while it was recovering.
        PrimaryChanged = 6,
        /// An operator cancelled it.
        Cancelled = 7,
    }
}

impl VacancyCause {
    /// The name that Elasticsearch has for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::IndexCreated => "INDEX_CREATED",
            Self::ReplicaAdded => "REPLICA_ADDED",
            Self::NodeLeft => "NODE_LEFT",
            Self::Failed | Self::Stale => "ALLOCATION_FAILED",
            Self::PrimaryChanged => "PRIMARY_FAILED",
            Self::Cancelled => "REROUTE_CANCELLED",
        }
    }
}

impl ShardCopy {
    /// `UNASSIGNED`, `INITIALIZING`, `STARTED` or `RELOCATING`.
    pub fn state(&self) -> &'static str {
        match self {
            Self::Unassigned(_) => "UNASSIGNED",
            Self::Initializing { .. } => "INITIALIZING",
            _ if self.target().is_some() => "RELOCATING",
            _ => "STARTED",
        }
    }

    /// The server that has it.
    pub fn holder(&self) -> Option<&Holder> {
        match self {
            Self::Unassigned(_) => None,
            Self::Started(holder)
            | Self::Initializing { holder, .. }
            | Self::Relocating { holder, .. }
            | Self::Releasing { holder, .. } => Some(holder),
        }
    }

    /// The server that has it, once it has started there.
    pub fn active(&self) -> Option<&Holder> {
        self.holder().filter(|_| self.vacancy().is_none())
    }

    /// The server that it moves to.
    pub fn target(&self) -> Option<&Holder> {
        match self {
            Self::Relocating { target, .. } => Some(target),
            Self::Releasing { target, .. } => target.as_ref(),
            _ => None,
        }
    }

    /// Why it is not active.
    pub fn vacancy(&self) -> Option<&Arc<Vacancy>> {
        match self {
            Self::Unassigned(vacancy) | Self::Initializing { vacancy, .. } => Some(vacancy),
            _ => None,
        }
    }

    /// Its holder, and then its target.
    pub fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.holder().into_iter().chain(self.target())
    }
}

impl Shard {
    /// The primary, if it is active.
    pub fn primary(&self) -> Option<&Holder> {
        self.copies.first()?.active()
    }

    /// The copies that can serve reads, the primary first.
    pub fn active(&self) -> impl Iterator<Item = &Holder> {
        self.copies.iter().filter_map(ShardCopy::active)
    }

    /// Every assigned copy, those that still recover included. A write must reach them all.
    pub fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.copies.iter().flat_map(ShardCopy::holders)
    }

    /// Whether every copy has started and none is moving.
    pub fn is_settled(&self) -> bool {
        self.copies.iter().all(|copy| matches!(copy, ShardCopy::Started(_)))
    }

    /// The first holder or target that matches, and the position of its copy.
    pub(crate) fn find(&self, matches: impl Fn(&Holder) -> bool) -> Option<(usize, Holder)> {
        let found = |(position, copy): (usize, &ShardCopy)| Some((position, *copy.holders().find(|one| matches(one))?));
        self.copies.iter().enumerate().find_map(found)
    }

    /// The edit that builds it from nothing.
    pub(crate) fn whole(&self) -> ShardEdit {
        Self::default().edit_to(self)
    }

    pub(crate) fn edit_to(&self, new: &Self) -> ShardEdit {
        let differs = |position: u32| self.copies.get(position as usize) != new.copies.get(position as usize);
        let changed = (0..).zip(&new.copies).filter(|(position, _)| differs(*position));
        let copies: Vec<_> = changed.map(|(position, copy)| (position, copy.clone())).collect();

        let left = self.in_sync.keys().filter(|id| !new.in_sync.contains_key(id)).map(|id| (*id, None));
        let entered = new.in_sync.iter().filter(|(id, node)| self.in_sync.get(id) != Some(node));
        let in_sync = left.chain(entered.map(|(id, node)| (*id, Some(*node)))).collect();

        let replaced = (0..).zip(&self.copies).filter(|(position, _)| differs(*position));
        let is_named = |lease| copies.iter().flat_map(|(_, copy)| copy.holders()).any(|holder| holder.lease == lease);
        let former = replaced.flat_map(|(_, copy)| copy.holders()).map(|holder| holder.lease);
        let former = former.filter(|lease| !is_named(*lease)).collect();
        ShardEdit { id: new.id, term: new.term, count: new.copies.len() as u32, copies, in_sync, former }
    }

    /// A position past the end is skipped, which only happens in a partial state.
    pub(super) fn apply(&mut self, edit: &ShardEdit) {
        (self.id, self.term) = (edit.id, edit.term);
        for (position, copy) in &edit.copies {
            let next = self.copies.len();
            match self.copies.get_mut(*position as usize) {
                Some(old) => *old = copy.clone(),
                None if *position as usize == next => self.copies.push(copy.clone()),
                None => {}
            }
        }
        self.copies.truncate(edit.count as usize);
        for &(allocation, node) in &edit.in_sync {
            match node {
                Some(node) => self.in_sync.insert(allocation, node),
                None => self.in_sync.remove(&allocation),
            };
        }
    }
}
