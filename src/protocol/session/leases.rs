//! The leases that a session keeps renewed, and how long it may rely on each.

use super::super::{Failure, Notice, Ticket};
use super::Turn;
use super::calls::{Calls, Purpose};
use crate::state::{Credential, LeaseId, Reason, Time};
use crate::wire::{Operation, Outcome, Report};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

/// A holder relies on this much of a lease, so its clock and the master's may differ in speed by a tenth.
fn reliable_part(length: Duration) -> Duration {
    length * 9 / 10
}

/// What has become of the session's own lease.
pub enum LeaseEvent {
    Valid { after_lapse: bool },
    Lapsed,
    Ended,
}

#[derive(Default)]
pub struct Leases {
    held: BTreeMap<LeaseId, Held>,
    /// The one that its membership, its locks and its numbered requests hang on.
    own: Option<LeaseId>,
    report: Option<Report>,
    is_report_sent: bool,
    /// No later than the first moment at which one of them needs attention.
    next_check: Time,
    pub own_events: VecDeque<LeaseEvent>,
}

struct Held {
    credential: Credential,
    length: Duration,
    /// Only a renewal sets this: a lease may be older than the request that seemed to create it.
    valid_until: Time,
    /// Absent once the lapse has been reported.
    lapses_at: Option<Time>,
    /// Absent while a renewal is on its way.
    renew_at: Option<Time>,
    /// Who waits for it to be valid for the first time.
    taker: Option<Ticket>,
}

impl Leases {
    pub fn own(&self) -> Option<Credential> {
        self.held.get(&self.own?).map(|held| held.credential)
    }

    pub fn is_own_valid(&self, now: Time) -> bool {
        self.own.and_then(|own| self.held.get(&own)).is_some_and(|held| now < held.valid_until)
    }

    pub fn credentials(&self) -> Vec<Credential> {
        self.held.values().map(|held| held.credential).collect()
    }

    /// Without a taker, it is the session's own.
    pub fn adopt(&mut self, now: Time, credential: Credential, length: Duration, taker: Option<Ticket>) {
        let (valid_until, lapses_at) = (Time::default(), Some(now + reliable_part(length)));
        self.held
            .insert(credential.lease, Held { credential, length, valid_until, lapses_at, renew_at: Some(now), taker });
        self.next_check = now;
        if taker.is_none() {
            (self.own, self.is_report_sent) = (Some(credential.lease), false);
        }
    }

    /// Stops relying on a lease. The notice comes before any request that could end it in the cluster.
    pub fn end(&mut self, turn: &mut Turn, lease: LeaseId) -> Option<Credential> {
        let held = self.held.remove(&lease)?;
        turn.notify(match held.taker {
            Some(taker) => Notice::Done(taker, Err(Failure::Unavailable("the new lease could not be renewed".into()))),
            None => Notice::LeaseLapsed { lease, ended: true },
        });
        self.own_events.extend(self.own.take_if(|own| *own == lease).map(|_| LeaseEvent::Ended));
        Some(held.credential)
    }

    pub fn set_report(&mut self, report: Report) {
        (self.report, self.is_report_sent) = (Some(report), false);
    }

    /// A new master or router should hear from every holder soon.
    pub fn renew_now(&mut self) {
        self.held.values_mut().filter_map(|held| held.renew_at.as_mut()).for_each(|at| *at = Time::default());
        (self.next_check, self.is_report_sent) = (Time::default(), false);
    }

    pub fn check(&mut self, turn: &mut Turn, calls: &mut Calls) {
        if turn.now < self.next_check {
            return;
        }
        self.next_check = Time::NEVER;
        for (&lease, held) in &mut self.held {
            if held.lapses_at.take_if(|at| turn.now >= *at).is_some() {
                turn.notify(Notice::LeaseLapsed { lease, ended: false });
                self.own_events.extend((self.own == Some(lease)).then_some(LeaseEvent::Lapsed));
            }
            // Renewing a little early gathers many leases into one pass.
            if held.renew_at.take_if(|at| turn.now + held.length / 16 >= *at).is_some() {
                let is_due = self.own == Some(lease) && !std::mem::replace(&mut self.is_report_sent, true);
                let report = self.report.clone().filter(|_| is_due);
                let operation = Operation::Renew { credential: held.credential, report };
                calls.start(turn.now, operation, Purpose::Renewal(lease), held.length);
            }
            self.next_check = held.lapses_at.into_iter().chain(held.renew_at).fold(self.next_check, Time::min);
        }
    }

    pub fn renewed(&mut self, turn: &mut Turn, lease: LeaseId, sent: Time, result: &Result<Outcome, Failure>) {
        let Some(held) = self.held.get_mut(&lease) else { return };
        let renew_at = match result {
            Ok(Outcome::Renewed(length)) => {
                held.valid_until = held.valid_until.max(sent + reliable_part(held.length.min(*length)));
                if turn.now < held.valid_until {
                    let after_lapse = held.lapses_at.replace(held.valid_until).is_none();
                    turn.notify(Notice::LeaseValid { lease, until: held.valid_until });
                    held.taker.take().into_iter().for_each(|taker| turn.notify(Notice::Leased(taker, held.credential)));
                    self.own_events.extend((self.own == Some(lease)).then_some(LeaseEvent::Valid { after_lapse }));
                }
                sent + held.length / 3
            }
            Err(Failure::Refused(refusal)) if refusal.reason == Reason::UnknownLease => {
                self.end(turn, lease);
                return;
            }
            // Only the report can be at fault, and it must not cost the lease.
            Err(Failure::Refused(_)) => {
                self.report = None;
                turn.now + held.length / 8
            }
            _ if held.taker.is_some() => {
                self.end(turn, lease);
                return;
            }
            _ => turn.now,
        };
        held.renew_at = Some(renew_at);
        self.next_check = held.lapses_at.into_iter().fold(self.next_check.min(renew_at), Time::min);
    }

    pub fn deadline(&self) -> Time {
        self.next_check
    }
}
