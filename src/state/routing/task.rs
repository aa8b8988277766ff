//! Persistent tasks, and the members that can run them.

use super::{RoutingChange, mark};
use crate::state::encoding::{Text, record};
use crate::state::table::{Row, Table, Weight};
use crate::state::{LeaseId, NodeId, Revision, Value};
use imbl::{OrdMap, OrdSet};
use std::ops::Bound::Unbounded;
use std::sync::Arc;

record! {
    /// A job that runs on one member at a time, until it is finished or removed.
    pub struct Task {
        /// Its name, which no other task has.
        pub name: Text,
        /// Only members that have registered this kind run it.
        pub kind: Text,
        /// The revision that created it.
        pub created: Revision,
        /// What its creator gave it.
        pub parameters: Value,
        /// What an owner saved last. Empty at first.
        pub progress: Value,
        /// Whether it has been removed, and only waits for its owner to let go.
        pub removed: bool,
        /// The member that runs it.
        pub owner: Option<TaskOwner>,
    }

    /// A task's assignment to a member.
    #[derive(Copy, Eq)]
    pub struct TaskOwner {
        /// The member.
        pub node: NodeId,
        /// The member's lease. The assignment ends with it.
        pub lease: LeaseId,
        /// The revision of the assignment.
        pub fence: Revision,
        /// Whether it has been asked to let go. No other owner is named until it has, or its lease has ended.
        pub releasing: bool,
    }
}

impl Row<Text> for Arc<Task> {}
impl Row<(LeaseId, Text)> for bool {}

#[derive(Clone, Debug, Default)]
pub(super) struct Tasks {
    pub rows: Table<Text, Arc<Task>>,
    /// By lease and kind.
    pub workers: Table<(LeaseId, Text), bool>,
    /// Names, by lease.
    pub owned: OrdSet<(LeaseId, Text)>,
    /// The kinds and names of those without an owner.
    pub waiting: OrdSet<(Text, Text)>,
    /// How many tasks of a kind a lease owns.
    loads: OrdMap<(LeaseId, Text), u32>,
    /// The workers of each kind, by their loads.
    pub by_load: OrdSet<(Text, u32, LeaseId)>,
}

impl Tasks {
    pub fn set(&mut self, name: &Text, task: Option<Arc<Task>>) {
        if let Some(old) = self.rows.set(name.clone(), task.clone()) {
            self.list(&old, false);
        }
        if let Some(new) = task {
            self.list(&new, true);
        }
    }

    pub fn set_progress(&mut self, name: &Text, progress: &Value) {
        if let Some(old) = self.rows.get(name) {
            self.rows.insert(name.clone(), Arc::new(Task { progress: progress.clone(), ..Task::clone(old) }));
        }
    }

    pub fn set_worker(&mut self, lease: LeaseId, kind: &Text, present: bool) {
        let worker = (lease, kind.clone());
        mark(&mut self.by_load, (kind.clone(), self.loads.get(&worker).copied().unwrap_or(0), lease), present);
        self.workers.set(worker, present.then_some(true));
    }

    pub fn weight(&self) -> Weight {
        self.rows.weight() + self.workers.weight()
    }

    pub fn contents(&self) -> impl Iterator<Item = RoutingChange> + Send + use<> {
        let workers = self.workers.scan(Unbounded);
        let workers = workers.map(|((lease, kind), present)| RoutingChange::Worker { lease, kind, present });
        workers.chain(self.rows.scan(Unbounded).map(|(_, task)| RoutingChange::Task { task, former: None }))
    }

    fn list(&mut self, task: &Task, present: bool) {
        let Some(TaskOwner { lease, .. }) = task.owner else {
            return mark(&mut self.waiting, (task.kind.clone(), task.name.clone()), present);
        };
        mark(&mut self.owned, (lease, task.name.clone()), present);
        let worker = (lease, task.kind.clone());
        let old = self.loads.remove(&worker).unwrap_or(0);
        let new = if present { old + 1 } else { old - 1 };
        if new > 0 {
            self.loads.insert(worker, new);
        }
        if self.by_load.remove(&(task.kind.clone(), old, lease)).is_some() {
            self.by_load.insert((task.kind.clone(), new, lease));
        }
    }
}
