//! Reads and renewals that wait for the master's confirmation. One `Confirm` serves them all.

use super::super::ConnId;
use super::super::context::Context;
use super::Origin;
use crate::state::{LeaseId, Revision, Text, Time};
use crate::wire::{Message, Outcome, Renewal};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

/// How long routine renewals are gathered. It is small against the shortest lease.
const BUNDLING: Duration = Duration::from_millis(40);
const MAX_BUNDLE: usize = 8192;

pub enum Waiter {
    Read { origin: Origin, key: Text },
    Write { origin: Origin, outcome: Outcome },
    Feed { conn: ConnId, id: u64, serial: u64 },
}

type Round = (Vec<Waiter>, Vec<(Origin, LeaseId)>);

#[derive(Default)]
pub struct Barrier {
    waiters: Vec<Waiter>,
    renewals: VecDeque<(Origin, Renewal)>,
    lost: Vec<LeaseId>,
    /// When the next `Confirm` must go, if anything waits.
    send_at: Option<Time>,
    last_sent: Time,
    sent: VecDeque<(u64, Round)>,
    count: u64,
    /// Confirmed, and waiting for this server's own state, by revision and then by arrival.
    behind: BTreeMap<(Revision, u64), Waiter>,
    /// The connection on which each lease was last renewed, both ways round.
    holders: BTreeMap<LeaseId, ConnId>,
    held: BTreeSet<(ConnId, LeaseId)>,
}

impl Barrier {
    pub fn wait(&mut self, waiter: Waiter) {
        self.waiters.push(waiter);
        self.send_at = Some(Time::default());
    }

    pub fn renew(&mut self, origin: Origin, renewal: Renewal) {
        // Someone waits for a lease's first renewal, and for its first after a move.
        if self.holders.get(&renewal.credential.lease) == Some(&origin.conn) {
            self.send_at.get_or_insert(self.last_sent + BUNDLING);
        } else {
            self.send_at = Some(Time::default());
        }
        self.renewals.push_back((origin, renewal));
    }

    pub fn renewed(&mut self, conn: ConnId, lease: LeaseId, granted: bool) {
        if !granted {
            return self.forget(lease);
        }
        if let Some(old) = self.holders.insert(lease, conn) {
            self.held.remove(&(old, lease));
        }
        self.held.insert((conn, lease));
    }

    pub fn forget(&mut self, lease: LeaseId) {
        if let Some(conn) = self.holders.remove(&lease) {
            self.held.remove(&(conn, lease));
        }
    }

    pub fn caller_gone(&mut self, conn: ConnId) {
        for (_, lease) in self.held.extract_if((conn, LeaseId(0))..=(conn, LeaseId(u64::MAX)), |_| true) {
            self.holders.remove(&lease);
            self.lost.push(lease);
            self.send_at.get_or_insert(self.last_sent + BUNDLING);
        }
    }

    pub fn flush(&mut self, context: &mut Context, control: ConnId) {
        while context.now >= self.deadline() {
            let bundle = self.renewals.drain(..self.renewals.len().min(MAX_BUNDLE));
            let (origins, renewals) = bundle.map(|(origin, it)| ((origin, it.credential.lease), it)).unzip();
            let lost = self.lost.split_off(self.lost.len().saturating_sub(MAX_BUNDLE));
            self.send_at.take_if(|_| self.renewals.is_empty() && self.lost.is_empty());
            (self.count, self.last_sent) = (self.count + 1, context.now);
            let reads = u32::try_from(self.waiters.len()).ok().filter(|&count| count > 0);
            self.sent.push_back((self.count, (std::mem::take(&mut self.waiters), origins)));
            context.send(control, Message::Confirm { id: self.count, renewals, lost, reads });
        }
    }

    pub fn deadline(&self) -> Time {
        self.send_at.unwrap_or(Time::NEVER)
    }

    /// The master answers in order.
    pub fn confirmed(&mut self, id: u64) -> Option<Round> {
        self.sent.pop_front_if(|(sent, _)| *sent == id).map(|(_, round)| round)
    }

    pub fn wait_for_state(&mut self, revision: Revision, waiter: Waiter) {
        self.count += 1;
        self.behind.insert((revision, self.count), waiter);
    }

    pub fn take_applied(&mut self, revision: Revision) -> Option<Waiter> {
        self.behind.first_entry().filter(|first| first.key().0 <= revision).map(|first| first.remove())
    }

    /// Without a master only subscriptions wait, and those that have ended must not pile up.
    pub fn prune(&mut self, is_open: impl Fn(ConnId, u64) -> bool) {
        if self.waiters.len() == self.waiters.capacity() {
            self.waiters.retain(|waiter| matches!(waiter, Waiter::Feed { conn, id, .. } if is_open(*conn, *id)));
            self.waiters.reserve(self.waiters.len());
        }
    }

    /// Gives back all that waits, because the master has changed. A renewal comes back as a read.
    pub fn reset(&mut self) -> Vec<Waiter> {
        let old = std::mem::replace(self, Self { count: self.count, ..Self::default() });
        let (mut waiters, mut origins) = (old.waiters, Vec::new());
        for (_, (sent, renewals)) in old.sent {
            waiters.extend(sent);
            origins.extend(renewals.into_iter().map(|(origin, _)| origin));
        }
        origins.extend(old.renewals.into_iter().map(|(origin, _)| origin));
        waiters.extend(origins.into_iter().map(|origin| Waiter::Read { origin, key: Text::default() }));
        waiters.extend(old.behind.into_values());
        waiters
    }
}
