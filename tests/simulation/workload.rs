//! Applications that use every feature at random: keys, events, watches, locks and leases.

use std::collections::BTreeMap;
use std::time::Duration;

use quorate::protocol::{Command, Failure, Membership, Notice, Ticket, Wish};
use quorate::state::{LeaseId, Reason, Revision, Text, Time, Topic};
use quorate::wire::{Condition, Operation, Transaction, Write};
use rand::RngExt;

use crate::checks::tagged;
use crate::sim::{Plugin, Sim, put};
use crate::world::{HostId, ms};

const KEYS: [&str; 5] = ["k/a", "k/b", "k/c", "other/a", "other/b"];
const LOCKS: [&str; 2] = ["first", "second"];

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Put,
    CompareAndSet,
    Read,
    Send,
    Update,
    Describe,
    Watch,
    Lock,
    Lease,
}

pub struct Workload {
    /// Drawn from evenly, so an action that is listed twice is twice as likely.
    actions: Vec<Action>,
    /// The longest pause between two bursts.
    pause: Duration,
    value_bytes: usize,
    watches: BTreeMap<Ticket, Watch>,
    locks: BTreeMap<Ticket, Lock>,
    leases: BTreeMap<LeaseId, (HostId, Ticket)>,
    is_over: bool,
}

struct Watch {
    host: HostId,
    has_started: bool,
}

struct Lock {
    host: HostId,
    name: Text,
    fence: Option<Revision>,
}

impl Action {
    pub const ALL: [Self; 9] = [
        Self::Put,
        Self::CompareAndSet,
        Self::Read,
        Self::Send,
        Self::Update,
        Self::Describe,
        Self::Watch,
        Self::Lock,
        Self::Lease,
    ];
}

fn any_of<K: Copy, V>(sim: &mut Sim, map: &BTreeMap<K, V>) -> Option<K> {
    map.keys().nth(sim.world.rng.random_range(0..map.len().max(1))).copied()
}

impl Workload {
    pub fn new(actions: &[Action], pause: Duration, value_bytes: usize) -> Self {
        let (watches, locks, leases) = Default::default();
        Self { actions: actions.into(), pause, value_bytes, watches, locks, leases, is_over: false }
    }

    fn perform(&mut self, sim: &mut Sim, host: HostId, action: Action) {
        let (key, timeout) = (sim.world.pick(&KEYS), sim.world.pick(&[ms(100), ms(1000), ms(3000)]));
        let (ticket, size) = (sim.ticket(), sim.world.rng.random_range(0..=self.value_bytes));
        let operation = match action {
            Action::Put => Operation::Transact(self.transaction(sim, key, ticket, size)),
            Action::CompareAndSet => {
                let conditions = vec![self.condition(sim, key.into())];
                Operation::Transact(Transaction { conditions, ..put(key, ticket, size) })
            }
            Action::Read => Operation::Get { key: key.into(), local: sim.world.chance(0.1) },
            Action::Send => Operation::Send { topic: "news".into(), payload: tagged(ticket, size) },
            Action::Describe => {
                let set = [("mood".into(), ticket.0.to_string().into())].into();
                Operation::Describe { set, remove: Vec::new(), ready: None }
            }
            Action::Update => {
                let master = sim.master();
                return master
                    .into_iter()
                    .for_each(|master| sim.update(master, timeout, ticket, put(key, ticket, size)));
            }
            Action::Watch => return self.watch(sim, host, ticket),
            Action::Lock => return self.lock(sim, host, ticket, timeout),
            Action::Lease => return self.lease(sim, host, ticket, timeout),
        };
        sim.command(host, Command::Call { ticket, operation, timeout });
    }

    fn transaction(&self, sim: &mut Sim, key: &str, ticket: Ticket, size: usize) -> Transaction {
        let lease = any_of(sim, &self.leases).filter(|_| sim.world.chance(0.3));
        let mut writes = vec![Write::Put { key: key.into(), value: tagged(ticket, size), lease }];
        let other = Text::from(sim.world.pick(&KEYS));
        let second =
            [Write::Delete(other.clone()), Write::DeletePrefix(other.clone()), put(&other, ticket, 0).writes.remove(0)];
        writes.extend((other != key && sim.world.chance(0.4)).then(|| sim.world.pick(&second)));
        Transaction { conditions: Vec::new(), writes }
    }

    fn condition(&self, sim: &mut Sim, key: Text) -> Condition {
        let lock = any_of(sim, &self.locks).map(|ticket| &self.locks[&ticket]).filter(|_| sim.world.chance(0.5));
        let by_value = sim.world.chance(0.3);
        match (lock, sim.history.head().keys.get(&key)) {
            (Some(Lock { name, fence: Some(fence), .. }), _) => Condition::Fence { lock: name.clone(), fence: *fence },
            (_, Some(entry)) if by_value => Condition::Value { key, value: entry.value().clone() },
            (_, entry) => Condition::Revision { key, revision: entry.map_or(Revision(0), |entry| entry.revision()) },
        }
    }

    fn watch(&mut self, sim: &mut Sim, host: HostId, ticket: Ticket) {
        if self.watches.len() >= 4 {
            let old = any_of(sim, &self.watches).unwrap();
            sim.command(self.watches.remove(&old).unwrap().host, Command::Unsubscribe(old));
        }
        let topics = match sim.world.rng.random_range(0..5) {
            0 => vec![Topic::Servers, Topic::Clients, Topic::Events],
            1 => vec![Topic::Lock(LOCKS[0].into()), Topic::Events],
            2 => vec![Topic::Keys("other/b".into())],
            _ => vec![Topic::Keys("k/".into())],
        };
        let past = Revision(sim.world.rng.random_range(0..=sim.history.head().revision().0));
        let (after, once, mirrored) = sim.world.pick(&[
            (None, false, false),
            (None, false, true),
            (None, true, false),
            (Some(past), false, false),
        ]);
        self.watches.insert(ticket, Watch { host, has_started: after.is_some() });
        sim.command(
            host,
            Command::Subscribe { ticket, wish: Wish { topics, after, once, mirrored, timeout: ms(3000) } },
        );
    }

    fn lock(&mut self, sim: &mut Sim, host: HostId, ticket: Ticket, timeout: Duration) {
        if self.locks.len() > sim.world.rng.random_range(0..6) {
            let lock = any_of(sim, &self.locks).unwrap();
            let done = sim.world.chance(0.5).then_some((ticket, timeout));
            return sim.command(self.locks.remove(&lock).unwrap().host, Command::Unlock { lock, done });
        }
        let name = Text::from(sim.world.pick(&LOCKS));
        let (wait, timeout) =
            sim.world.pick(&[(true, None), (true, None), (true, Some(timeout)), (false, Some(timeout))]);
        self.locks.insert(ticket, Lock { host, name: name.clone(), fence: None });
        sim.command(host, Command::Lock { ticket, name, value: tagged(ticket, 0), wait, timeout });
    }

    fn lease(&mut self, sim: &mut Sim, host: HostId, ticket: Ticket, timeout: Duration) {
        let anyones = sim.history.head().leases.iter().map(|(id, _)| (*id, ())).collect();
        match (sim.world.rng.random_range(0..6), any_of(sim, &self.leases), any_of(sim, &anyones)) {
            (0, _, Some(lease)) => {
                sim.command(host, Command::Call { ticket, operation: Operation::Revoke(lease), timeout })
            }
            (1..=3, Some(lease), _) => {
                let ((holder, taken), done) = (self.leases[&lease], sim.world.chance(0.5).then_some((ticket, timeout)));
                sim.command(holder, Command::EndLease { taken, done });
            }
            _ => sim.command(host, Command::TakeLease { ticket, length: ms(1000), timeout }),
        }
    }
}

impl Plugin for Workload {
    fn act(&mut self, sim: &mut Sim) -> Time {
        if self.is_over {
            return Time::NEVER;
        }
        for _ in 0..sim.world.pick(&[1, 1, 1, 2, 5]) {
            let (host, action) = (sim.world.rng.random_range(0..sim.world.hosts.len()), sim.world.pick(&self.actions));
            if sim.world.hosts[host].is_up() {
                self.perform(sim, host, action);
            }
        }
        sim.world.now + sim.world.up_to(self.pause)
    }

    fn notice(&mut self, sim: &mut Sim, host: HostId, notice: &Notice) {
        match *notice {
            Notice::Update(ticket, ref update) => {
                let Some(watch) = self.watches.get_mut(&ticket) else { return };
                if std::mem::replace(&mut watch.has_started, true) && update.reset {
                    sim.world.count("watches_resynced");
                }
                sim.command(host, Command::Consumed { ticket, cost: update.cost });
            }
            Notice::Granted { ticket, fence, .. } => {
                sim.world.count("locks_granted");
                self.locks.entry(ticket).and_modify(|lock| lock.fence = Some(fence));
                if self.is_over && self.locks.remove(&ticket).is_some() {
                    sim.command(host, Command::Unlock { lock: ticket, done: None });
                }
            }
            Notice::Done(ticket, ref result) => {
                self.watches.remove(&ticket);
                self.locks.remove(&ticket);
                sim.world.count(match result {
                    Ok(_) => "calls_done",
                    Err(Failure::Refused(refusal)) if refusal.reason == Reason::ConditionFailed => "conditions_failed",
                    Err(Failure::Refused(_)) => "calls_refused",
                    Err(Failure::Unavailable(_)) => "calls_unavailable",
                    Err(Failure::Unknown(_)) => "calls_unknown",
                });
            }
            Notice::Leased(taken, credential) => drop(self.leases.insert(credential.lease, (host, taken))),
            Notice::LeaseLapsed { lease, ended: true } => drop(self.leases.remove(&lease)),
            Notice::Membership(Membership::Resumed) => sim.world.count("members_resumed"),
            Notice::Membership(Membership::Expired) => sim.world.count("members_expired"),
            _ => {}
        }
    }

    fn ended(&mut self, _: &mut Sim, host: HostId) {
        self.watches.retain(|_, watch| watch.host != host);
        self.locks.retain(|_, lock| lock.host != host);
        self.leases.retain(|_, (holder, _)| *holder != host);
    }

    /// Those who wait for a lock go on waiting, so each must get its turn.
    fn wind_down(&mut self, sim: &mut Sim) {
        self.is_over = true;
        for (lock, Lock { host, .. }) in self.locks.extract_if(.., |_, lock| lock.fence.is_some()) {
            sim.command(host, Command::Unlock { lock, done: None });
        }
    }

    fn unsettled(&self, sim: &Sim) -> Option<String> {
        let waiter = self.locks.keys().next().map(|ticket| format!("{ticket:?} still waits for its lock"));
        let left = || sim.history.head().claims.values().next().map(|claim| format!("{claim:?} was left behind"));
        waiter.or_else(left).filter(|_| self.is_over)
    }
}
