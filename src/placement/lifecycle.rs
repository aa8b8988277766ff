//! How copies start, fail and hand over. Safety rests on this file: only an in-sync copy becomes primary, and only once
//! the last primary has let go or lost its lease.

use super::{Placer, back_off};
use crate::state::encoding::{Text, record, union};
use crate::state::routing::*;
use crate::state::{ClusterState, Draft, LeaseId, NodeId, Reason, Refusal, Revision, Time};
use std::collections::BTreeSet;
use std::sync::Arc;

/// How much of the application's account of a failure is kept.
const DETAIL_BYTES: usize = 256;

record! {
    /// What a server says about a copy that is assigned to it.
    pub struct CopyReport {
        pub shard: ShardId,
        /// The assignment, as the state has it. A report about one that has ended changes nothing.
        pub holder: Holder,
        pub event: CopyEvent,
    }
}

union! {
    pub enum CopyEvent {
        /// It has recovered, and is ready for service.
        Started = 1,
        /// It is out of service. If it was primary, it no longer acts as that.
        Failed(detail: Text) = 2,
        /// It no longer acts as the primary of this term.
        Released(term: u64) = 3,
    }
}

impl Placer {
    pub(super) fn vacancy(&self, draft: &Draft, cause: VacancyCause, node: Option<NodeId>, now: Time) -> Vacancy {
        let at = (self.rules.epoch + (now - Time(0))).as_millis() as u64;
        Vacancy { cause, since: draft.revision(), at, failures: 0, delayed: false, refused: false, node, detail: None }
    }

    /// The vacancy of a copy whose server may come back with the data.
    pub(super) fn absence(&self, draft: &Draft, shard: &Shard, node: NodeId, now: Time) -> Vacancy {
        let waits = self.ledger.indices.get(&shard.id.index).is_none_or(|index| !index.policy.delay.is_zero());
        let delayed = waits && !shard.in_sync.is_empty();
        Vacancy { delayed, ..self.vacancy(draft, VacancyCause::NodeLeft, Some(node), now) }
    }

    pub(super) fn drop_copies(&mut self, draft: &mut Draft, lease: LeaseId, ending: &BTreeSet<LeaseId>, now: Time) {
        let shards: Vec<_> = draft.state().routing.held_by(lease).cloned().collect();
        for old in shards {
            let Some((position, holder)) = old.find(|holder| holder.lease == lease) else { continue };
            let mut new = Shard::clone(&old);
            lose(&mut new, position, holder, self.absence(draft, &old, holder.node, now), draft.state(), ending);
            self.change(draft, &old, &new);
        }
    }

    /// Promotes a replica of a shard that has opted for it, if the primary's server can't be reached.
    pub(super) fn promote_on_disconnect(&mut self, draft: &mut Draft, old: &Shard, now: Time) -> bool {
        let is_live = |holder: &Holder| self.ledger.live_seat(holder).is_some();
        let Some(&primary) = old.primary().filter(|primary| !is_live(primary)) else { return false };
        if !old.active().any(is_live) {
            return false;
        }
        let mut new = old.clone();
        lose(&mut new, 0, primary, self.absence(draft, old, primary.node, now), draft.state(), &BTreeSet::new());
        self.change(draft, old, &new);
        true
    }

    pub fn report(&mut self, draft: &mut Draft, sender: LeaseId, report: CopyReport, now: Time) {
        let Some(old) = draft.state().routing.shard(report.shard).cloned() else { return };
        let Some((position, holder)) = old.find(|holder| *holder == report.holder && holder.lease == sender) else {
            return;
        };
        let mut new = Shard::clone(&old);
        match report.event {
            CopyEvent::Started => {
                start(&mut new, position, holder);
                if let Some(seat) = self.ledger.seat_of(holder.node) {
                    self.ledger.nodes[seat].failed_moves = 0;
                }
            }
            CopyEvent::Failed(detail) => {
                let vacancy = self.vacancy(draft, VacancyCause::Failed, Some(holder.node), now);
                self.fail(draft.state(), &mut new, (position, holder), vacancy, &detail, now);
            }
            CopyEvent::Released(term) => {
                if matches!(old.copies[0], ShardCopy::Releasing { holder: primary, .. } if primary == holder)
                    && term == old.term
                {
                    let vacancy = self.vacancy(draft, VacancyCause::Cancelled, Some(holder.node), now);
                    lose(&mut new, 0, holder, vacancy, draft.state(), &BTreeSet::new());
                }
            }
        }
        self.change(draft, &old, &new);
    }

    /// Takes a copy that has missed a write out of the in-sync set, and out of service. Only the primary may.
    pub fn mark_stale(
        &mut self,
        draft: &mut Draft,
        sender: LeaseId,
        (shard, term): (ShardId, u64),
        (stale, detail): (AllocationId, &str),
        now: Time,
    ) -> Result<(), Refusal> {
        let old = draft.state().routing.shard(shard).cloned();
        let old = old.ok_or_else(|| Reason::NotFound.because("the shard's index has been deleted"))?;
        let Some(primary) = old.primary().filter(|primary| primary.lease == sender && term == old.term) else {
            let why =
                format_args!("the sender is not the primary of term {term}, so it must not acknowledge the write");
            return Err(Refusal { found: Some(Revision(old.term)), ..Reason::ConditionFailed.because(why) });
        };
        if primary.allocation == stale {
            return Err(Reason::Invalid.because("a primary can't be stale; report it as failed instead"));
        }
        let mut new = Shard::clone(&old);
        new.in_sync.remove(&stale);
        if let Some(found) = old.find(|holder| holder.allocation == stale) {
            // Most often its server is only restarting, so the copy waits for it.
            let vacancy = Vacancy { cause: VacancyCause::Stale, ..self.absence(draft, &old, found.1.node, now) };
            self.fail(draft.state(), &mut new, found, vacancy, detail, now);
        }
        self.change(draft, &old, &new);
        Ok(())
    }

    /// Notes that a server has these copies on disk. That matters for in-sync ones that were last seen on another.
    pub fn found(&mut self, draft: &mut Draft, node: NodeId, copies: &[(ShardId, AllocationId)]) {
        for (shard, allocation) in copies {
            let Some(old) = draft.state().routing.shard(*shard).cloned() else { continue };
            if old.in_sync.contains_key(allocation) && old.find(|holder| holder.allocation == *allocation).is_none() {
                let mut new = Shard::clone(&old);
                new.in_sync.insert(*allocation, node);
                self.change(draft, &old, &new);
            }
        }
    }

    fn fail(
        &mut self,
        state: &ClusterState,
        shard: &mut Shard,
        (position, holder): (usize, Holder),
        vacancy: Vacancy,
        detail: &str,
        now: Time,
    ) {
        let copy = &shard.copies[position];
        if copy.target() == Some(&holder)
            && let Some(seat) = self.ledger.seat_of(holder.node)
        {
            let node = &mut self.ledger.nodes[seat];
            node.failed_moves = node.failed_moves.saturating_add(1);
            node.rests_until = Some(now + back_off(node.failed_moves));
            self.next_rest_end = self.next_rest_end.min(now + back_off(node.failed_moves));
        }
        let failures = copy.vacancy().map_or(0, |vacancy| vacancy.failures).saturating_add(1);
        let detail = Some(detail[..detail.floor_char_boundary(DETAIL_BYTES)].into());
        lose(shard, position, holder, Vacancy { failures, detail, ..vacancy }, state, &BTreeSet::new());
        // Without an active primary, even a copy that has failed may be the last hope.
        if shard.primary().is_some() {
            shard.in_sync.remove(&holder.allocation);
        }
    }
}

fn start(shard: &mut Shard, position: usize, started: Holder) {
    shard.copies[position] = match shard.copies[position] {
        ShardCopy::Initializing { recovery, .. } => {
            if matches!(recovery, Recovery::Empty | Recovery::Stale) {
                shard.in_sync.clear();
            }
            shard.term += u64::from(position == 0);
            ShardCopy::Started(started)
        }
        ShardCopy::Relocating { holder, target } if target == started && position == 0 => {
            ShardCopy::Releasing { holder, target: Some(target) }
        }
        ShardCopy::Relocating { holder, target } if target == started => {
            shard.in_sync.remove(&holder.allocation);
            ShardCopy::Started(target)
        }
        _ => return,
    };
    // It has taken the place of whatever the server had before.
    shard.in_sync.retain(|_, node| *node != started.node);
    shard.in_sync.insert(started.allocation, started.node);
    trim(shard);
}

/// Forgets unassigned in-sync copies while there are more than the shard has places for.
pub(super) fn trim(shard: &mut Shard) {
    let places = shard.copies.len() + usize::from(shard.copies[0].target().is_some());
    while shard.in_sync.len() > places && shard.primary().is_some() {
        let is_awaited = |node| shard.copies.iter().filter_map(ShardCopy::vacancy).any(|one| one.node == Some(node));
        let unassigned = shard.in_sync.iter().filter(|(id, _)| shard.find(|one| one.allocation == **id).is_none());
        let Some((&id, _)) = unassigned.min_by_key(|(_, node)| is_awaited(**node)) else { break };
        shard.in_sync.remove(&id);
    }
}

/// Ends an assignment. If it is that of an active primary, the caller knows that it no longer acts as one.
pub(super) fn lose(
    shard: &mut Shard,
    position: usize,
    lost: Holder,
    vacancy: Vacancy,
    state: &ClusterState,
    ending: &BTreeSet<LeaseId>,
) {
    let vacancy = Arc::new(vacancy);
    match shard.copies[position] {
        ShardCopy::Relocating { holder, target } if target == lost => {
            shard.copies[position] = ShardCopy::Started(holder)
        }
        ShardCopy::Releasing { holder, target: Some(target) } if target == lost => {
            // The old primary may have let go already, so it starts a new term.
            shard.in_sync.remove(&target.allocation);
            shard.copies[0] = ShardCopy::Started(holder);
            begin_term(shard, &vacancy);
        }
        ShardCopy::Releasing { target: Some(target), .. } if !ending.contains(&target.lease) => {
            shard.in_sync.remove(&lost.allocation);
            shard.copies[0] = ShardCopy::Started(target);
            begin_term(shard, &vacancy);
        }
        ShardCopy::Relocating { target, .. } if position > 0 => {
            shard.copies[position] = ShardCopy::Initializing { holder: target, recovery: Recovery::Peer, vacancy };
        }
        _ if position > 0 => shard.copies[position] = ShardCopy::Unassigned(vacancy),
        _ => {
            shard.copies[0] = ShardCopy::Unassigned(vacancy.clone());
            abort_recoveries(shard, &vacancy);
            let replicas =
                shard.copies.iter().enumerate().filter_map(|(position, copy)| Some((position, copy.active()?)));
            let fit =
                replicas.filter(|(_, one)| shard.in_sync.contains_key(&one.allocation) && !ending.contains(&one.lease));
            let doubt = |holder: &Holder| state.member_of(holder.lease).map_or(2, |member| u8::from(!member.reachable));
            if let Some((position, _)) = fit.min_by_key(|(_, holder)| doubt(holder)) {
                shard.copies.swap(0, position);
                shard.term += 1;
            }
        }
    }
}

fn begin_term(shard: &mut Shard, occasion: &Vacancy) {
    shard.term += 1;
    abort_recoveries(shard, occasion);
}

/// A new primary knows nothing of what the old one was sending, so a copy that has not started must begin again.
fn abort_recoveries(shard: &mut Shard, occasion: &Vacancy) {
    for copy in &mut shard.copies[1..] {
        match *copy {
            ShardCopy::Relocating { holder, .. } => *copy = ShardCopy::Started(holder),
            ShardCopy::Initializing { holder, .. } => {
                let (cause, node) = (VacancyCause::PrimaryChanged, Some(holder.node));
                let vacancy = Vacancy { cause, node, failures: 0, delayed: false, detail: None, ..*occasion };
                *copy = ShardCopy::Unassigned(Arc::new(vacancy));
            }
            _ => {}
        }
    }
}
