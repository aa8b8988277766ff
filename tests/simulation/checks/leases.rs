//! What holders believe, in true time, against what the cluster does.

use std::collections::{BTreeMap, BTreeSet};

use quorate::protocol::{Notice, Ticket};
use quorate::state::{Change, LeaseId, Revision, Text, Time};

use super::History;
use crate::world::{HostId, World};

#[derive(Default)]
pub struct Leases {
    /// The true time until which each lease's holder relies on it.
    relied_on: BTreeMap<LeaseId, Time>,
    ended: BTreeSet<LeaseId>,
    attempts: BTreeMap<Ticket, (HostId, Text)>,
    guards: BTreeMap<Ticket, Guard>,
    last_fences: BTreeMap<Text, Revision>,
}

struct Guard {
    host: HostId,
    lock: Text,
    lease: LeaseId,
    fence: Revision,
}

impl Leases {
    pub fn is_valid(&self, lease: LeaseId, now: Time) -> bool {
        self.relied_on.get(&lease).is_some_and(|until| now < *until)
    }

    /// The fence of a guard that its holder would still act on.
    pub fn held(&self, ticket: Ticket, now: Time) -> Option<Revision> {
        self.guards.get(&ticket).filter(|guard| self.is_valid(guard.lease, now)).map(|guard| guard.fence)
    }

    pub fn lock(&mut self, host: HostId, ticket: Ticket, name: Text) {
        self.attempts.insert(ticket, (host, name));
    }

    pub fn unlock(&mut self, ticket: Ticket) {
        self.attempts.remove(&ticket);
        self.guards.remove(&ticket);
    }

    pub fn notice(&mut self, world: &World, history: &History, host: HostId, notice: &Notice) {
        let (name, now) = (&world.hosts[host].name, world.now);
        match *notice {
            Notice::LeaseValid { lease, until } => {
                assert!(!self.ended.contains(&lease), "{name} relies on lease {lease}, which has ended");
                if !self.is_valid(lease, now) {
                    assert!(
                        self.guards.values().all(|it| it.lease != lease),
                        "{name} was not told that its lease had lapsed"
                    );
                }
                self.relied_on.insert(lease, world.hosts[host].clock.true_time(until));
            }
            Notice::LeaseLapsed { lease, .. } => {
                self.relied_on.remove(&lease);
                self.guards.retain(|_, guard| guard.lease != lease);
            }
            Notice::Granted { ticket, fence, lease } => {
                let Some((_, lock)) = self.attempts.remove(&ticket) else { return };
                assert!(self.is_valid(lease, now), "{name} was granted {lock} on a lease that is not valid");
                let rival = self.guards.values().find(|guard| guard.lock == lock && self.is_valid(guard.lease, now));
                assert!(rival.is_none(), "{name} was granted {lock} while another still held it");
                let last = self.last_fences.insert(lock.clone(), fence);
                assert!(last < Some(fence), "the fence of {lock} went from {last:?} to {fence}");
                assert_eq!(history.fence(&lock, history.head().revision()), Some(fence), "{name} does not hold {lock}");
                self.guards.insert(ticket, Guard { host, lock, lease, fence });
            }
            Notice::Done(ticket, _) => drop(self.attempts.remove(&ticket)),
            _ => {}
        }
    }

    pub fn committed(&mut self, now: Time, history: &History, revision: Revision) {
        for change in history.transaction(revision) {
            match change {
                Change::LeaseEnded(lease) => {
                    assert!(!self.is_valid(*lease, now), "lease {lease} ended while its holder relied on it");
                    self.ended.insert(*lease);
                }
                Change::ClaimRemoved { lock, .. } => {
                    for guard in self.guards.values().filter(|it| it.lock == *lock && self.is_valid(it.lease, now)) {
                        assert_eq!(
                            history.fence(lock, revision),
                            Some(guard.fence),
                            "{lock} was taken from its holder"
                        );
                    }
                }
                _ => {}
            }
        }
    }

    /// Its leases stay promised: a command that it started may run on until they lapse.
    pub fn ended(&mut self, host: HostId) {
        self.attempts.retain(|_, (holder, _)| *holder != host);
        self.guards.retain(|_, guard| guard.host != host);
    }

    pub fn unsettled(&self, now: Time, history: &History) -> Option<String> {
        let abandoned = history.head().leases.values().find(|lease| !self.is_valid(lease.id, now));
        abandoned.map(|lease| format!("lease {} is neither renewed nor ended", lease.id))
    }
}
