//! When leases are marked, renewed and ended.
//!
//! The one rule that safety needs: a lease never ends sooner than its length after the last grant by any master.

use super::super::ConnId;
use super::super::context::{Applied, Context};
use crate::state::{Change, Credential, Lease, LeaseId, Reason, Refusal, Revision, Time, unknown_lease};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Holders renew after a third of the length, so this allows for one late renewal.
fn allowed_silence(length: Duration) -> Duration {
    length * 2 / 3
}

/// What a server remembers from term to term, so that frequent elections can't keep a dead lease alive.
#[derive(Default)]
pub struct LeaseMemory {
    /// Each committed mark, and when it was first seen.
    marks: BTreeMap<LeaseId, (Revision, Time)>,
    /// For each unmarked lease, how much more silence it was allowed when this node last led; and its length.
    allowances: BTreeMap<LeaseId, (Duration, Duration)>,
}

impl LeaseMemory {
    pub fn observe(&mut self, applied: &Applied, now: Time) {
        let Some(changes) = &applied.changes else {
            self.marks.retain(|id, _| applied.state.leases.get(id).is_some());
            return applied.state.marked_leases().for_each(|lease| self.note(lease.id, lease.mark, now));
        };
        for change in changes {
            match change {
                Change::Lease(lease) => self.note(lease.id, lease.mark, now),
                Change::LeaseEnded(id) => self.note(*id, None, now),
                _ => {}
            }
        }
    }

    fn note(&mut self, id: LeaseId, mark: Option<Revision>, now: Time) {
        self.allowances.remove(&id);
        match mark {
            Some(mark) if self.marks.get(&id).is_some_and(|(known, _)| *known == mark) => None,
            Some(mark) => self.marks.insert(id, (mark, now)),
            None => self.marks.remove(&id),
        };
    }

    /// Another master has led for this long. It would have marked any lease that was still silent.
    pub fn followed_for(&mut self, stint: Duration) {
        self.allowances.retain(|_, (_, length)| allowed_silence(*length) > stint);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Due {
    Mark,
    Unmark,
    End,
}

/// The master's clock for every lease.
#[derive(Default)]
pub struct LeaseClock {
    watches: BTreeMap<LeaseId, Watch>,
    schedule: BTreeSet<(Time, LeaseId)>,
}

struct Watch {
    length: Duration,
    mark_at: Time,
    ends: Time,
    /// Whether the newest state, committed or not, has it marked.
    marked: bool,
    /// Whether its holder has been heard since it was marked.
    revived: bool,
    /// The router that last relayed a renewal.
    via: Option<ConnId>,
}

impl Watch {
    fn next(&self) -> (Time, Due) {
        match (self.marked, self.revived) {
            (false, _) => (self.mark_at, Due::Mark),
            (true, true) => (Time::default(), Due::Unmark),
            (true, false) => (self.ends, Due::End),
        }
    }
}

impl LeaseClock {
    /// Starts at the term's first commit. No earlier master can grant after that, or after a mark that has committed.
    pub fn start(&mut self, context: &mut Context) {
        let (now, allowances) = (context.now, std::mem::take(&mut context.leases.allowances));
        for lease in context.ledger.accepted().leases.values() {
            let seen = context.leases.marks.get(&lease.id).filter(|(mark, _)| Some(*mark) == lease.mark);
            self.add(lease, seen.map_or(now, |(_, seen)| *seen));
            if let Some(&(allowance, _)) = allowances.get(&lease.id) {
                self.suspect(lease.id, now + allowance);
            }
        }
    }

    pub fn stop(self, context: &mut Context) {
        let unmarked = self.watches.iter().filter(|(_, watch)| !watch.marked);
        let now = context.now;
        context.leases.allowances.extend(unmarked.map(|(&id, watch)| (id, (watch.mark_at - now, watch.length))));
    }

    pub fn add(&mut self, lease: &Lease, since: Time) {
        self.remove(lease.id);
        let (length, marked) = (lease.length, lease.mark.is_some());
        let (mark_at, ends) = (since + allowed_silence(length), since + length);
        let watch = Watch { length, mark_at, ends, marked, revived: false, via: None };
        self.schedule.insert((watch.next().0, lease.id));
        self.watches.insert(lease.id, watch);
    }

    pub fn remove(&mut self, id: LeaseId) {
        if let Some(watch) = self.watches.remove(&id) {
            self.schedule.remove(&(watch.next().0, id));
        }
    }

    /// Call this only once a quorum has confirmed the master, in a round that began after the renewal arrived.
    pub fn renew(&mut self, context: &Context, credential: Credential, via: ConnId) -> Result<Duration, Refusal> {
        let (id, now) = (credential.lease, context.now);
        let wait = || Reason::Busy.because(format_args!("a change to lease {id} has yet to commit"));
        let lease = context.ledger.base().lease_of(credential)?;
        if lease.revoked {
            return Err(unknown_lease(id));
        }
        let newest = context.ledger.accepted().lease_of(credential).ok().filter(|newest| !newest.revoked);
        let is_marked = newest.ok_or_else(wait)?.mark.or(lease.mark).is_some();
        self.edit(id, |watch| {
            (watch.mark_at, watch.ends) = (now + allowed_silence(watch.length), now + watch.length);
            (watch.revived, watch.via) = (watch.marked, Some(via));
        });
        if is_marked { Err(wait()) } else { Ok(lease.length) }
    }

    /// Marks a lease at `when`, unless it is renewed first.
    pub fn suspect(&mut self, id: LeaseId, when: Time) {
        self.edit(id, |watch| watch.mark_at = watch.mark_at.min(when));
    }

    /// A holder that is only moving to another router gets a moment to renew there.
    pub fn connection_lost(&mut self, context: &Context, id: LeaseId, router: ConnId) {
        if self.watches.get(&id).is_some_and(|watch| watch.via == Some(router)) {
            self.suspect(id, context.now + context.tuning.silence_limit(context.round_trip.get()));
        }
    }

    pub fn set_marked(&mut self, id: LeaseId, marked: bool) {
        self.edit(id, |watch| (watch.marked, watch.revived) = (marked, false));
    }

    /// The caller must follow up with `set_marked` or `remove`.
    pub fn pop_due(&mut self, now: Time) -> Option<(LeaseId, Due)> {
        if self.deadline() > now {
            return None;
        }
        let (_, id) = self.schedule.pop_first()?;
        let watch = self.watches.get(&id)?;
        Some((id, watch.next().1))
    }

    pub fn deadline(&self) -> Time {
        self.schedule.first().map_or(Time::NEVER, |(when, _)| *when)
    }

    fn edit(&mut self, id: LeaseId, edit: impl FnOnce(&mut Watch)) {
        if let Some(watch) = self.watches.get_mut(&id) {
            self.schedule.remove(&(watch.next().0, id));
            edit(watch);
            self.schedule.insert((watch.next().0, id));
        }
    }
}
