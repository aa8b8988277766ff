//! A session's attempts at locks. It follows its lease's claims, and releases any that it does not want, so an attempt
//! that is dropped or times out leaves nothing behind, whatever became of its request.

use super::super::{Failure, Notice, Ticket, Wish};
use super::Turn;
use super::calls::{Calls, Purpose};
use super::leases::Leases;
use super::routers::Routers;
use super::streams::{Owner, Streams};
use crate::state::{Change, Credential, Reason, Revision, Text, Time, Topic, Value};
use crate::wire::{Operation, Outcome, Update};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

#[derive(Default)]
pub struct Locks {
    attempts: BTreeMap<Ticket, Attempt>,
    /// Those that have yet to claim under the present lease.
    unclaimed: BTreeSet<Ticket>,
    /// Those that hold in the cluster, and are handed out once the lease is valid.
    won: BTreeMap<Ticket, Revision>,
    deadlines: BTreeSet<(Time, Ticket)>,
    /// The subscription to the lease's claims.
    stream: Option<u64>,
}

struct Attempt {
    name: Text,
    value: Value,
    wait: bool,
    deadline: Time,
    /// The lease that it was claimed under, and the call.
    claim: Option<(Credential, u64)>,
    is_queued: bool,
    is_granted: bool,
}

/// Token 0 is for those who manage a lease by hand.
fn token(ticket: Ticket) -> u64 {
    ticket.0 + 1
}

impl Locks {
    pub fn want(&mut self, ticket: Ticket, name: Text, value: Value, wait: bool, deadline: Time) {
        self.attempts
            .insert(ticket, Attempt { name, value, wait, deadline, claim: None, is_queued: false, is_granted: false });
        self.unclaimed.insert(ticket);
        self.deadlines.insert((deadline, ticket));
    }

    pub fn needs_lease(&self) -> bool {
        !self.unclaimed.is_empty()
    }

    pub fn unlock(&mut self, turn: &mut Turn, calls: &mut Calls, lock: Ticket, done: Option<(Ticket, Duration)>) {
        let Some(Attempt { name, claim: Some((credential, call)), .. }) = self.forget(lock) else {
            return turn.nothing_to_do(done);
        };
        calls.cancel(call);
        let release = Operation::Release { credential, lock: name, token: token(lock) };
        calls.clean_up(turn.now, release, done);
    }

    fn forget(&mut self, ticket: Ticket) -> Option<Attempt> {
        let attempt = self.attempts.remove(&ticket)?;
        self.unclaimed.remove(&ticket);
        self.won.remove(&ticket);
        self.deadlines.remove(&(attempt.deadline, ticket));
        Some(attempt)
    }

    pub fn flush(
        &mut self,
        turn: &mut Turn,
        calls: &mut Calls,
        streams: &mut Streams,
        leases: &Leases,
        routers: &Routers,
    ) {
        while let Some(&(_, ticket)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= turn.now) {
            let attempt = &self.attempts[&ticket];
            let failure = if attempt.is_queued && attempt.wait && !self.won.contains_key(&ticket) {
                Failure::Refused(
                    Reason::LockHeld.because(format_args!("the lock {:?} was not free in time", attempt.name)),
                )
            } else {
                Failure::Unavailable(routers.diagnosis().into())
            };
            self.unlock(turn, calls, ticket, None);
            turn.notify(Notice::Done(ticket, Err(failure)));
        }
        let Some(credential) = leases.own().filter(|_| self.needs_lease()) else { return };
        self.stream.get_or_insert_with(|| {
            let topics = vec![Topic::Lease(credential.lease)];
            streams.open(
                turn.now,
                Owner::Claims,
                Wish { topics, after: None, once: false, mirrored: true, timeout: Duration::MAX },
            )
        });
        for ticket in std::mem::take(&mut self.unclaimed) {
            let Some(attempt) = self.attempts.get_mut(&ticket) else { continue };
            let (lock, value, wait) = (attempt.name.clone(), attempt.value.clone(), attempt.wait);
            let claim = Operation::Claim { credential, lock, token: token(ticket), value, wait };
            attempt.claim = Some((credential, calls.start(turn.now, claim, Purpose::Claim(ticket), Duration::MAX)));
        }
    }

    pub fn claimed(&mut self, turn: &mut Turn, ticket: Ticket, result: Result<Outcome, Failure>) {
        let Some(attempt) = self.attempts.get_mut(&ticket).filter(|attempt| !attempt.is_granted) else { return };
        match result {
            Ok(_) => attempt.is_queued = true,
            // It claims again under the next lease.
            Err(Failure::Refused(refusal)) if refusal.reason == Reason::UnknownLease => {}
            Err(failure) => {
                self.forget(ticket);
                turn.notify(Notice::Done(ticket, Err(failure)));
            }
        }
    }

    pub fn updated(&mut self, turn: &mut Turn, calls: &mut Calls, leases: &Leases, update: &Update) {
        let Some(credential) = leases.own() else { return };
        for change in &update.changes {
            let Change::Claim(claim) = change else { continue };
            let Some(ticket) = claim.token.checked_sub(1).map(Ticket) else { continue };
            match self.attempts.get(&ticket) {
                Some(attempt) if attempt.is_granted => {}
                Some(_) => self.won.extend(claim.fence.map(|fence| (ticket, fence))),
                None => {
                    let release = Operation::Release { credential, lock: claim.lock.clone(), token: claim.token };
                    calls.clean_up(turn.now, release, None);
                }
            }
        }
        self.grant(turn, leases);
    }

    pub fn grant(&mut self, turn: &mut Turn, leases: &Leases) {
        let Some(credential) = leases.own().filter(|_| leases.is_own_valid(turn.now)) else { return };
        for (ticket, fence) in std::mem::take(&mut self.won) {
            if let Some(attempt) = self.attempts.get_mut(&ticket) {
                attempt.is_granted = true;
                self.deadlines.remove(&(attempt.deadline, ticket));
                turn.notify(Notice::Granted { ticket, fence, lease: credential.lease });
            }
        }
    }

    /// Those that wait start again at the back of their queues.
    pub fn lease_ended(&mut self, turn: &mut Turn, calls: &mut Calls, streams: &mut Streams) {
        self.stream.take().into_iter().for_each(|id| streams.close(turn, id));
        self.won.clear();
        self.attempts.retain(|_, attempt| !attempt.is_granted);
        for (&ticket, attempt) in &mut self.attempts {
            attempt.claim.take().into_iter().for_each(|(_, call)| calls.cancel(call));
            attempt.is_queued = false;
            self.unclaimed.insert(ticket);
        }
    }

    /// A caller could not get a lease.
    pub fn fail_all(&mut self, turn: &mut Turn, failure: &Failure) {
        for ticket in std::mem::take(&mut self.unclaimed) {
            self.forget(ticket);
            turn.notify(Notice::Done(ticket, Err(failure.clone())));
        }
    }

    pub fn deadline(&self) -> Time {
        self.deadlines.first().map_or(Time::NEVER, |(deadline, _)| *deadline)
    }
}
