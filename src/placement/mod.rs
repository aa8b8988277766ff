//! Which member gets which shard copy or task: state in, changes out.
//!
//! The [`Placer`] looks only at shards that something has happened to, or that wait for something that has. It works in
//! slices, measured in effort because it may not read a clock.

mod allocate;
mod balance;
mod commands;
mod explain;
mod indices;
mod ledger;
mod lifecycle;
pub mod limits;
mod plans;
mod policy;
mod repair;
mod respread;
mod rules;
mod tasks;

pub use commands::{Reroute, RerouteAction, RerouteCommand, Rerouted, find_server};
pub use explain::{Answer, CopySelector, Decision, Explanation, Outlook, ServerDecision};
pub use indices::{SettingEdits, admits, check_index_name, raise_terms};
pub use lifecycle::{CopyEvent, CopyReport};
pub use policy::matches_pattern;
pub use rules::{Candidate, Rules};
pub use tasks::Ownership;

use crate::state::encoding::Encode;
use crate::state::routing::{Routing, RoutingChange, Shard, ShardHealth, ShardId};
use crate::state::settings::CLUSTER_BLOCKS_READ_ONLY;
use crate::state::{Change, ClusterState, Draft, LeaseId, Reason, Refusal, Revision, Time, Token};

use ledger::Ledger;
use policy::{Effective, Policy};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Bound::{self, Excluded, Unbounded};
use std::ops::RangeBounds;
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The effort of one slice. A unit is about ten nanoseconds.
const SLICE: usize = 150_000;
/// More shards than this are not listed for another look; all are swept instead.
const LONGEST_LIST: usize = 8192;

/// The master's planner, for one term. All that it keeps is derived from the state, or may be lost.
pub struct Placer {
    rules: Rules,
    seed: u64,
    /// The revision and the time at which it took over.
    first: (Revision, Time),
    /// Whether there has been an index or a task.
    in_use: bool,
    /// Whether servers or settings have changed since the ledger took them in.
    stale: bool,
    ledger: Ledger,
    /// The shards from here on are not in the ledger yet.
    uncounted: Option<Bound<ShardId>>,
    health: ShardHealth,

    /// The shards to look at: these, and all from `sweep` on.
    due: BTreeSet<ShardId>,
    sweep: Option<Bound<ShardId>>,
    /// Shards with a copy that waits for a server or for other settings.
    blocked: BTreeSet<ShardId>,
    timers: BTreeSet<(Time, ShardId)>,
    next_rest_end: Time,
    /// Failures up to this revision cause no back-off.
    forgiven: Revision,
    plans: plans::Plans,
    generation: u64,

    repair: repair::Repair,
    balancer: balance::Balancer,
    dispatcher: tasks::Dispatcher,
    effort: Cell<usize>,
    draws: Cell<u64>,
}

impl Placer {
    pub fn new(rules: Rules, state: &ClusterState, now: Time, seed: u64) -> Self {
        let has_shards = state.routing.shard_count() > 0;
        Self {
            ledger: Ledger::new(Policy::read(&Effective::of(state, &rules.settings))),
            rules,
            seed,
            first: (state.revision(), now),
            in_use: !state.routing.is_empty(),
            stale: true,
            uncounted: has_shards.then_some(Unbounded),
            health: state.routing.health(),
            due: BTreeSet::new(),
            sweep: has_shards.then_some(Unbounded),
            blocked: BTreeSet::new(),
            timers: BTreeSet::new(),
            next_rest_end: Time::NEVER,
            forgiven: Revision(0),
            plans: Default::default(),
            generation: 0,
            repair: Default::default(),
            balancer: Default::default(),
            dispatcher: Default::default(),
            effort: Cell::new(0),
            draws: Cell::new(0),
        }
    }

    /// Takes all from a lease, within the transaction that ends it. No copy on a lease in `ending` is promoted.
    pub fn lease_ending(&mut self, draft: &mut Draft, lease: LeaseId, ending: &BTreeSet<LeaseId>, now: Time) {
        self.drop_copies(draft, lease, ending, now);
        self.drop_tasks(draft, lease);
    }

    /// Takes note of a change to a member or a setting.
    pub fn observe(&mut self, change: &Change) {
        match change {
            Change::Member(member) if !member.profile.is_server() => self.dispatcher.touch(),
            Change::Member(_) | Change::MemberRemoved { server: true, .. } | Change::Setting { .. } => {
                self.stale = true
            }
            _ => {}
        }
    }

    /// When `work` has something to do next.
    pub fn deadline(&self) -> Time {
        if !self.in_use {
            return Time::NEVER;
        }
        let has_shards = self.uncounted.is_some() || self.sweep.is_some() || !self.due.is_empty();
        if self.stale || has_shards || !self.ledger.opened.is_empty() || self.may_balance() {
            return Time(0);
        }
        let timer = self.timers.first().map_or(Time::NEVER, |(time, _)| *time);
        timer.min(self.next_rest_end).min(self.repair.deadline(self.is_quiet())).min(self.dispatcher.deadline())
    }

    /// Does one slice of what is due.
    pub fn work(&mut self, draft: &mut Draft, now: Time) {
        if self.deadline() > now {
            return;
        }
        draft.end_transaction();
        self.effort.set(0);
        self.refresh(draft.state());
        if self.next_rest_end <= now {
            self.end_rests(now);
            self.reconsider_blocked(draft.state());
        }
        while self.effort.get() < SLICE / 2 && self.dispatcher.deadline() <= now {
            self.dispatch(draft, now);
        }
        while self.effort.get() < SLICE && self.step(draft, now) {}
    }

    /// Refuses while `cluster.blocks.read_only` is set.
    pub fn check_writable(&self, state: &ClusterState) -> Result<(), Refusal> {
        if !Effective::of(state, &self.rules.settings).get(&CLUSTER_BLOCKS_READ_ONLY) {
            return Ok(());
        }
        let key = CLUSTER_BLOCKS_READ_ONLY.name();
        Err(Reason::Blocked.because(format_args!("the cluster is read-only; set `{key}` to false first")))
    }

    /// Does the most urgent thing. Returns false if there is none.
    fn step(&mut self, draft: &mut Draft, now: Time) -> bool {
        if self.uncounted.is_some() {
            self.count_more(&draft.state().routing);
        } else if let Some(shard) = self.next_due(&draft.state().routing, now) {
            self.visit(draft, shard, now);
        } else if !self.ledger.opened.is_empty() {
            self.admit(draft, now);
        } else if self.repair.deadline(self.is_quiet()) <= now {
            self.repair(draft, now);
        } else if self.may_balance() {
            self.balance(draft);
        } else {
            return false;
        }
        true
    }

    fn next_due(&mut self, routing: &Routing, now: Time) -> Option<ShardId> {
        if let Some(shard) = self.due.pop_first() {
            return Some(shard);
        }
        if self.timers.first().is_some_and(|(time, _)| *time <= now) {
            return self.timers.pop_first().map(|(_, shard)| shard);
        }
        let shard = routing.shards_from(self.sweep.take()?).next()?.id;
        self.sweep = Some(Excluded(shard));
        Some(shard)
    }

    fn may_balance(&self) -> bool {
        self.balancer.has_work() && self.repair.deadline(false) == Time::NEVER
    }

    /// Whether no copy is recovering.
    fn is_quiet(&self) -> bool {
        self.health.initializing + self.health.relocating == 0
    }

    /// Makes the ledger fit for answering a request, if one slice is enough for that.
    fn prepare(&mut self, state: &ClusterState) -> Result<(), Refusal> {
        self.effort.set(0);
        self.refresh(state);
        while self.uncounted.is_some() && self.effort.get() < SLICE {
            self.count_more(&state.routing);
        }
        match self.uncounted {
            None => Ok(()),
            Some(_) => Err(Reason::Busy.because("the new master is still reading the routing table; try again")),
        }
    }

    fn count_more(&mut self, routing: &Routing) {
        let Some(start) = self.uncounted.take() else { return };
        for shard in routing.shards_from(start).take(64) {
            self.spend(20 + 10 * shard.copies.len());
            if let Some(index) = routing.index_by_id(shard.id.index).filter(|_| shard.id.number == 0) {
                self.spend(300);
                self.ledger.set_index(index);
                self.balancer.touch(index.id);
            }
            self.ledger.count(shard, 1);
            self.uncounted = Some(Excluded(shard.id));
        }
    }

    fn refresh(&mut self, state: &ClusterState) {
        if !std::mem::take(&mut self.stale) {
            return;
        }
        self.dispatcher.touch();
        let news = self.ledger.refresh(state, Policy::read(&Effective::of(state, &self.rules.settings)));
        self.spend(30 * self.ledger.nodes.len());
        if news.rules {
            self.reconsider_all(state);
        } else if news.room {
            self.reconsider_blocked(state);
        } else if news.loss {
            self.replan(state);
        }
        for lease in news.leases {
            self.revisit(Vec::from_iter(state.routing.held_from(lease, ShardId::default()).take(LONGEST_LIST + 1)));
        }
    }

    fn reconsider_all(&mut self, state: &ClusterState) {
        self.sweep = Some(Unbounded);
        self.replan(state);
    }

    fn reconsider_blocked(&mut self, state: &ClusterState) {
        self.revisit(Vec::from_iter(self.blocked.iter().copied().take(LONGEST_LIST + 1)));
        self.replan(state);
    }

    fn replan(&mut self, state: &ClusterState) {
        self.generation += 1;
        self.ledger.nodes.iter_mut().for_each(|node| node.queues = Default::default());
        self.revisit(Vec::from_iter(self.plans.shards().take(LONGEST_LIST + 1)));
        self.spend(10 * state.routing.indices().len());
        state.routing.indices().for_each(|index| self.balancer.touch(index.id));
        self.repair.touch();
    }

    fn revisit(&mut self, shards: Vec<ShardId>) {
        if self.due.len() + shards.len() > LONGEST_LIST {
            self.sweep = Some(Unbounded);
        } else {
            self.spend(10 * shards.len());
            self.due.extend(shards);
        }
    }

    fn end_rests(&mut self, now: Time) {
        let nodes = self.ledger.nodes.iter_mut();
        let resting = nodes.filter_map(|node| {
            node.rests_until.take_if(|until| *until <= now);
            node.rests_until
        });
        self.next_rest_end = resting.min().unwrap_or(Time::NEVER);
    }

    /// Changes a shard from outside a visit, which it then needs.
    fn change(&mut self, draft: &mut Draft, old: &Shard, new: &Shard) {
        if old != new {
            self.write(draft, old, new);
        }
        self.due.insert(new.id);
    }

    fn write(&mut self, draft: &mut Draft, old: &Shard, new: &Shard) {
        self.spend(300 + 40 * new.copies.len());
        draft.change(Change::Routing(RoutingChange::Shard(Box::new(old.edit_to(new)))));
        self.health = draft.state().routing.health();
        self.recount(old, new);
    }

    fn recount(&mut self, old: &Shard, new: &Shard) {
        if self.uncounted.is_none_or(|start| !(start, Unbounded).contains(&new.id)) {
            self.ledger.count(old, -1);
            self.ledger.count(new, 1);
        }
        self.balancer.touch(new.id.index);
        self.repair.touch();
    }

    fn spend(&self, effort: usize) {
        self.effort.set(self.effort.get().saturating_add(effort));
    }

    /// Bits that no other draw gives, in this term or another.
    fn draw(&self, draft: &Draft) -> Token {
        let count = self.draws.replace(self.draws.get() + 1);
        Token(xxh3_64_with_seed(&(draft.revision(), count).to_bytes(), self.seed))
    }
}

/// How long to wait after this many failures in a row.
fn back_off(failures: u32) -> Duration {
    (Duration::from_millis(50) * (1 << failures.min(10))).min(Duration::from_secs(30))
}
