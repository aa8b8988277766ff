//! Who owns which shard copy and which task.

mod health;
mod index;
mod shard;
mod task;

pub use health::{Colour, ShardHealth};
pub use index::{Index, IndexId};
pub use shard::{AllocationId, Holder, Recovery, Shard, ShardCopy, ShardEdit, ShardId, Vacancy, VacancyCause};
pub use task::{Task, TaskOwner};

use super::encoding::{Encode, Text, union};
use super::table::{Row, Table, Weight};
use super::{LeaseId, Value};
use imbl::{OrdMap, OrdSet};
use std::ops::Bound::{self, Unbounded};
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

union! {
    /// A change to indices, shards or tasks.
    pub enum RoutingChange {
        /// Removes an index and its shards.
        IndexRemoved {
            id: IndexId,
            /// The leases that held its copies.
            former: Vec<LeaseId>,
        } = 1,
        /// Adds an index, or replaces the one with its id. Its shards come in changes of their own.
        Index(index: Arc<Index>) = 2,
        Shard(edit: Box<ShardEdit>) = 3,
        /// Adds a task, or replaces the one with its name.
        Task {
            task: Arc<Task>,
            /// The lease that owned it before, if that no longer does.
            former: Option<LeaseId>,
        } = 4,
        /// Replaces a task's progress.
        TaskProgress { name: Text, progress: Value, owner: LeaseId } = 5,
        TaskRemoved { name: Text, former: Option<LeaseId> } = 6,
        /// Says whether the holder of a lease runs tasks of a kind.
        Worker { lease: LeaseId, kind: Text, present: bool } = 7,
    }
}

impl RoutingChange {
    /// The leases whose holders must hear of this change, each once.
    pub fn leases(&self) -> impl Iterator<Item = LeaseId> + use<> {
        let mut leases = match self {
            Self::Index(_) => Vec::new(),
            Self::IndexRemoved { former, .. } => former.clone(),
            Self::Shard(edit) => {
                let holders = edit.copies.iter().flat_map(|(_, copy)| copy.holders());
                holders.map(|holder| holder.lease).chain(edit.former.iter().copied()).collect()
            }
            Self::Task { task, former } => task.owner.map(|owner| owner.lease).into_iter().chain(*former).collect(),
            Self::TaskRemoved { former, .. } => Vec::from_iter(*former),
            Self::TaskProgress { owner: lease, .. } | Self::Worker { lease, .. } => vec![*lease],
        };
        leases.sort_unstable();
        leases.dedup();
        leases.into_iter()
    }
}

impl Row<IndexId> for Arc<Index> {}
impl Row<ShardId> for Arc<Shard> {
    /// A shard holds its own key, and usually fits in this much.
    fn weight(&self, _: &ShardId) -> Weight {
        let mut bytes = Vec::with_capacity(512);
        self.put(&mut bytes);
        Weight { digest: xxh3_64(&bytes), bytes: bytes.len() as u64 }
    }
}

/// The indices, where their shards' copies are, and the tasks. Reading it takes no lock and asks no server.
#[derive(Clone, Debug, Default)]
pub struct Routing {
    indices: Table<IndexId, Arc<Index>>,
    shards: Table<ShardId, Arc<Shard>>,
    tasks: task::Tasks,
    names: OrdMap<Text, Arc<Index>>,
    held: OrdSet<(LeaseId, ShardId)>,
    health: ShardHealth,
}

impl Routing {
    /// The index with this name.
    pub fn index(&self, name: &str) -> Option<&Arc<Index>> {
        self.names.get(name)
    }

    /// The index with this id.
    pub fn index_by_id(&self, id: IndexId) -> Option<&Arc<Index>> {
        self.indices.get(&id)
    }

    /// Every index, by name.
    pub fn indices(&self) -> impl ExactSizeIterator<Item = &Arc<Index>> {
        self.names.values()
    }

    /// The shard with this id.
    pub fn shard(&self, id: ShardId) -> Option<&Arc<Shard>> {
        self.shards.get(&id)
    }

    /// An index's shards, by number.
    pub fn shards(&self, index: IndexId) -> impl Iterator<Item = &Arc<Shard>> {
        self.shards_from(Bound::Included(ShardId { index, number: 0 })).take_while(move |shard| shard.id.index == index)
    }

    /// The shard of the named index that a key belongs to.
    pub fn locate(&self, index: &str, key: impl AsRef<[u8]>) -> Option<&Arc<Shard>> {
        self.shard(self.index(index)?.shard_of(key))
    }

    /// The shards of which the member with this lease holds a copy, or is about to.
    pub fn held_by(&self, lease: LeaseId) -> impl Iterator<Item = &Arc<Shard>> {
        self.held_from(lease, ShardId::default()).filter_map(|id| self.shard(id))
    }

    /// The counts over all indices.
    pub fn health(&self) -> ShardHealth {
        self.health
    }

    /// The counts over one index.
    pub fn index_health(&self, index: IndexId) -> ShardHealth {
        self.shards(index).map(|shard| shard.health()).sum()
    }

    /// The task with this name.
    pub fn task(&self, name: &str) -> Option<&Arc<Task>> {
        self.any_task(name).filter(|task| !task.removed)
    }

    /// Every task, by name.
    pub fn tasks(&self) -> impl Iterator<Item = &Arc<Task>> {
        self.tasks.rows.values().filter(|task| !task.removed)
    }

    /// The tasks that the member with this lease owns, removed ones included.
    pub fn tasks_of(&self, lease: LeaseId) -> impl Iterator<Item = &Arc<Task>> {
        let owned = self.tasks.owned.range((lease, Text::default())..).take_while(move |(owner, _)| *owner == lease);
        owned.filter_map(|(_, name)| self.any_task(name))
    }

    /// The kinds of task that the member with this lease has registered.
    pub fn kinds_of(&self, lease: LeaseId) -> impl Iterator<Item = &Text> {
        let workers = self.tasks.workers.range((lease, Text::default())..);
        workers.map_while(move |((worker, kind), _)| (*worker == lease).then_some(kind))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.indices.is_empty() && self.tasks.rows.is_empty()
    }

    pub(crate) fn shards_from(&self, start: Bound<ShardId>) -> impl Iterator<Item = &Arc<Shard>> {
        self.shards.range((start, Unbounded)).map(|(_, shard)| shard)
    }

    pub(crate) fn held_from(&self, lease: LeaseId, start: ShardId) -> impl Iterator<Item = ShardId> {
        self.held.range((lease, start)..).map_while(move |(holder, shard)| (*holder == lease).then_some(*shard))
    }

    /// Also finds a task that has been removed, but not yet released.
    pub(crate) fn any_task(&self, name: &str) -> Option<&Arc<Task>> {
        self.tasks.rows.get(name)
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub(crate) fn task_count(&self) -> usize {
        self.tasks.rows.len()
    }

    /// The first task without an owner from this kind and name on.
    pub(crate) fn next_waiting(&self, start: Bound<(Text, Text)>) -> Option<&Arc<Task>> {
        self.any_task(&self.tasks.waiting.range((start, Unbounded)).next()?.1)
    }

    /// The leases that have registered a kind, those with the fewest such tasks first.
    pub(crate) fn workers(&self, kind: &Text) -> impl Iterator<Item = LeaseId> {
        let all = (kind.clone(), 0, LeaseId(0))..=(kind.clone(), u32::MAX, LeaseId(u64::MAX));
        self.tasks.by_load.range(all).map(|(_, _, lease)| *lease)
    }

    pub(super) fn apply(&mut self, change: &RoutingChange) {
        match change {
            RoutingChange::Index(index) => self.set_index(index.id, Some(index)),
            RoutingChange::IndexRemoved { id, .. } => {
                self.set_index(*id, None);
                let shards: Vec<_> = self.shards(*id).map(|shard| shard.id).collect();
                shards.into_iter().for_each(|shard| self.set_shard(shard, None));
            }
            RoutingChange::Shard(edit) => {
                let mut shard = self.shard(edit.id).map_or_else(Shard::default, |old| Shard::clone(old));
                shard.apply(edit);
                self.set_shard(edit.id, Some(Arc::new(shard)));
            }
            RoutingChange::Task { task, .. } => self.tasks.set(&task.name, Some(task.clone())),
            RoutingChange::TaskProgress { name, progress, .. } => self.tasks.set_progress(name, progress),
            RoutingChange::TaskRemoved { name, .. } => self.tasks.set(name, None),
            RoutingChange::Worker { lease, kind, present } => self.tasks.set_worker(*lease, kind, *present),
        }
    }

    pub(super) fn weight(&self) -> Weight {
        self.indices.weight() + self.shards.weight() + self.tasks.weight()
    }

    /// Changes that build all of it from nothing.
    pub(super) fn contents(&self) -> impl Iterator<Item = RoutingChange> + Send + use<> {
        let indices = self.indices.scan(Unbounded).map(|(_, index)| RoutingChange::Index(index));
        let shards = self.shards.scan(Unbounded).map(|(_, shard)| RoutingChange::Shard(Box::new(shard.whole())));
        indices.chain(shards).chain(self.tasks.contents())
    }

    /// Changes that build the part that one lease owns.
    pub(super) fn contents_of(&self, lease: LeaseId) -> impl Iterator<Item = RoutingChange> + Send + use<> {
        let kinds = self.kinds_of(lease).map(|kind| RoutingChange::Worker { lease, kind: kind.clone(), present: true });
        let tasks = self.tasks_of(lease).map(|task| RoutingChange::Task { task: task.clone(), former: None });
        let (small, shards) = (Vec::from_iter(kinds.chain(tasks)), Vec::from_iter(self.held_by(lease).cloned()));
        small.into_iter().chain(shards.into_iter().map(|shard| RoutingChange::Shard(Box::new(shard.whole()))))
    }

    fn set_index(&mut self, id: IndexId, index: Option<&Arc<Index>>) {
        if let Some(old) = self.indices.set(id, index.cloned()) {
            self.names.remove(&old.name);
        }
        if let Some(new) = index {
            self.names.insert(new.name.clone(), new.clone());
        }
    }

    fn set_shard(&mut self, id: ShardId, new: Option<Arc<Shard>>) {
        let old = self.shards.set(id, new.clone());
        let nothing = Shard::default();
        let (old, new) = (old.as_deref().unwrap_or(&nothing), new.as_deref().unwrap_or(&nothing));
        self.health = self.health.combine(old.health(), usize::wrapping_sub).combine(new.health(), usize::wrapping_add);
        for (these, others, present) in [(old, new, false), (new, old, true)] {
            for holder in these.holders().filter(|one| others.holders().all(|other| other.lease != one.lease)) {
                mark(&mut self.held, (holder.lease, id), present);
            }
        }
    }
}

fn mark<T: Ord + Clone>(set: &mut OrdSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}
