//! Gives each task to one member, and to the next only when that has let go or lost its lease.

use super::{Placer, back_off, limits};
use crate::state::routing::{RoutingChange, Task, TaskOwner};
use crate::state::{Change, ClusterState, Draft, LeaseId, Member, Reason, Refusal, Revision, Text, Time, Value};
use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::ops::Bound::{self, Excluded, Included, Unbounded};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Dispatcher {
    /// Where the walk through the waiting tasks has got to, by kind and name.
    next: Option<Bound<(Text, Text)>>,
    /// Whether another walk must follow this one.
    again: bool,
    /// Whether an excluded server may have a task that another member could take.
    evicts: bool,
    /// For tasks that their owners gave up: how often in a row, and when the next may try.
    given_up: BTreeMap<Text, (u32, Time)>,
    timers: BTreeSet<Time>,
}

impl Dispatcher {
    pub fn touch(&mut self) {
        (self.again, self.evicts) = (true, true);
    }

    pub fn deadline(&self) -> Time {
        let is_busy = self.next.is_some() || self.again || self.evicts;
        if is_busy { Time(0) } else { self.timers.first().copied().unwrap_or(Time::NEVER) }
    }
}

impl Placer {
    pub fn create_task(&mut self, draft: &mut Draft, name: Text, kind: Text, parameters: Value) -> Result<(), Refusal> {
        let routing = &draft.state().routing;
        if routing.task(&name).is_some() {
            return Err(Reason::Exists.because(format_args!("the task {name:?} exists already")));
        }
        limits::check("tasks", routing.task_count() + 1, limits::TASKS)?;
        // If one of this name has just been removed, its owner must let go before the new one runs.
        let owner = routing.any_task(&name).and_then(|removed| removed.owner);
        let (created, progress) = (draft.revision(), Value::default());
        put(draft, Task { name, kind, created, parameters, progress, removed: false, owner }, None);
        (self.in_use, self.dispatcher.again) = (true, true);
        Ok(())
    }

    pub fn remove_task(&mut self, draft: &mut Draft, name: &str) -> Result<(), Refusal> {
        let missing = || Reason::NotFound.because(format_args!("there is no task {:?}", limits::excerpt(name)));
        let task = draft.state().routing.task(name).cloned().ok_or_else(missing)?;
        match task.owner {
            Some(_) => recall(draft, Task { removed: true, ..Task::clone(&task) }),
            None => self.erase(draft, &task),
        }
        Ok(())
    }

    pub fn set_worker(&mut self, draft: &mut Draft, lease: LeaseId, kind: Text, present: bool) -> Result<(), Refusal> {
        let routing = &draft.state().routing;
        let member = draft.state().member_of(lease);
        let member = member.ok_or_else(|| Reason::Invalid.because("only a member can run tasks; join first"))?;
        if member.profile.is_server() && !member.profile.roles.data {
            return Err(Reason::Invalid.because("a server runs tasks only if `node.roles` has `data`"));
        }
        if routing.kinds_of(lease).any(|known| *known == kind) == present {
            return Ok(());
        }
        let kinds = routing.kinds_of(lease).count() + usize::from(present);
        limits::check("kinds of task on one member", kinds, limits::KINDS_PER_MEMBER)?;
        let owned = Vec::from_iter(routing.tasks_of(lease).filter(|task| !present && task.kind == kind).cloned());
        draft.change(Change::Routing(RoutingChange::Worker { lease, kind, present }));
        owned.into_iter().for_each(|task| recall(draft, Task::clone(&task)));
        self.dispatcher.touch();
        Ok(())
    }

    pub fn save_task(&mut self, draft: &mut Draft, owner: Ownership<'_>, progress: Value) -> Result<(), Refusal> {
        let name = owner.current(draft.state())?.name.clone();
        self.dispatcher.given_up.remove(&name);
        draft.change(Change::Routing(RoutingChange::TaskProgress { name, progress, owner: owner.lease }));
        Ok(())
    }

    pub fn finish_task(&mut self, draft: &mut Draft, owner: Ownership<'_>) -> Result<(), Refusal> {
        let task = owner.current(draft.state())?;
        self.erase(draft, &task);
        Ok(())
    }

    /// Takes a task back from its owner. One that was not asked for waits, or a task that always fails would spin.
    pub fn release_task(&mut self, draft: &mut Draft, owner: Ownership<'_>, now: Time) {
        let Some(task) = owner.held(draft.state()) else { return };
        if task.owner.is_some_and(|owner| !owner.releasing) {
            let (count, retry) = self.dispatcher.given_up.entry(task.name.clone()).or_default();
            *count = count.saturating_add(1);
            *retry = now + back_off(*count);
            self.dispatcher.timers.insert(*retry);
        }
        self.disown(draft, &task);
    }

    pub(super) fn drop_tasks(&mut self, draft: &mut Draft, lease: LeaseId) {
        for task in Vec::from_iter(draft.state().routing.tasks_of(lease).cloned()) {
            self.disown(draft, &task);
        }
        for kind in Vec::from_iter(draft.state().routing.kinds_of(lease).cloned()) {
            draft.change(Change::Routing(RoutingChange::Worker { lease, kind, present: false }));
        }
    }

    /// One step: an eviction, or one waiting task.
    pub(super) fn dispatch(&mut self, draft: &mut Draft, now: Time) {
        self.spend(100);
        let dispatcher = &mut self.dispatcher;
        dispatcher.again |= dispatcher.timers.extract_if(..=now, |_| true).count() > 0;
        if !self.ledger.policy.assigns_tasks {
            (dispatcher.next, dispatcher.again, dispatcher.evicts) = (None, false, false);
        } else if take(&mut dispatcher.evicts) {
            self.evict_tasks(draft);
        } else if let Some(start) = dispatcher.next.take().or_else(|| take(&mut dispatcher.again).then_some(Unbounded))
        {
            let task = draft.state().routing.next_waiting(start).cloned();
            self.dispatcher.next = task.map(|task| self.assign(draft, &task, now));
        }
        draft.end_transaction();
    }

    /// Returns where the walk goes on.
    fn assign(&mut self, draft: &mut Draft, task: &Task, now: Time) -> Bound<(Text, Text)> {
        let Some(member) = self.worker(draft.state(), &task.kind) else {
            return Included((smol_str::format_smolstr!("{}\0", task.kind), Text::default()));
        };
        if self.dispatcher.given_up.get(&task.name).is_none_or(|(_, retry)| *retry <= now) {
            let owner = TaskOwner { node: member.id(), lease: member.lease, fence: draft.revision(), releasing: false };
            self.spend(500 + (task.parameters.len() + task.progress.len()) / 16);
            put(draft, Task { owner: Some(owner), ..task.clone() }, None);
        }
        Excluded((task.kind.clone(), task.name.clone()))
    }

    fn evict_tasks(&mut self, draft: &mut Draft) {
        let state = draft.state();
        let excluded = state.servers.values().filter(|member| self.ledger.policy.filters.excludes(&member.profile));
        let tasks = excluded.flat_map(|member| state.routing.tasks_of(member.lease));
        let stays =
            |task: &Task| task.owner.is_some_and(|owner| owner.releasing) || self.worker(state, &task.kind).is_none();
        let leaving = Vec::from_iter(tasks.filter(|task| !stays(task)).take(16).cloned());
        self.dispatcher.evicts = !leaving.is_empty();
        self.spend(500 * leaving.len());
        leaving.into_iter().for_each(|task| recall(draft, Task::clone(&task)));
    }

    /// The fit member with the fewest tasks of this kind.
    fn worker<'a>(&self, state: &'a ClusterState, kind: &Text) -> Option<&'a Arc<Member>> {
        let is_fit = |member: &&Arc<Member>| {
            self.spend(30);
            let is_excluded = member.profile.is_server() && self.ledger.policy.filters.excludes(&member.profile);
            member.active && member.reachable && member.profile.ready && !is_excluded
        };
        state.routing.workers(kind).filter_map(|lease| state.member_of(lease)).find(is_fit)
    }

    fn disown(&mut self, draft: &mut Draft, task: &Task) {
        if task.removed {
            return self.erase(draft, task);
        }
        put(draft, Task { owner: None, ..task.clone() }, task.owner.map(|owner| owner.lease));
        self.dispatcher.again = true;
    }

    fn erase(&mut self, draft: &mut Draft, task: &Task) {
        self.dispatcher.given_up.remove(&task.name);
        let former = task.owner.map(|owner| owner.lease);
        draft.change(Change::Routing(RoutingChange::TaskRemoved { name: task.name.clone(), former }));
    }
}

/// A sender's claim to own a task.
#[derive(Clone, Copy)]
pub struct Ownership<'a> {
    pub task: &'a str,
    pub lease: LeaseId,
    pub fence: Revision,
}

impl Ownership<'_> {
    fn held(self, state: &ClusterState) -> Option<Arc<Task>> {
        let is_own = |owner: TaskOwner| (owner.lease, owner.fence) == (self.lease, self.fence);
        state.routing.any_task(self.task).filter(|task| task.owner.is_some_and(is_own)).cloned()
    }

    /// The task, unless it has gone to another, or is a new one under the same name.
    fn current(self, state: &ClusterState) -> Result<Arc<Task>, Refusal> {
        self.held(state).filter(|task| !task.removed && task.created < self.fence).ok_or_else(|| {
            let (task, fence) = (limits::excerpt(self.task), self.fence);
            let found = state.routing.task(self.task).and_then(|task| task.owner).map(|owner| owner.fence);
            let why = format_args!("the task {task:?} is no longer held under the fence {fence}; stop working on it");
            Refusal { found, ..Reason::ConditionFailed.because(why) }
        })
    }
}

/// Asks the owner to let go.
fn recall(draft: &mut Draft, task: Task) {
    put(draft, Task { owner: task.owner.map(|owner| TaskOwner { releasing: true, ..owner }), ..task }, None);
}

fn put(draft: &mut Draft, task: Task, former: Option<LeaseId>) {
    draft.change(Change::Routing(RoutingChange::Task { task: Arc::new(task), former }));
}
