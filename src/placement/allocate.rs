//! Finds servers for a shard's unassigned copies, and for those that break a rule where they are.
//!
//! The best server is chosen without regard to throttles, or the quickest would get the most. A copy that must wait is
//! planned there, counts there, and queues at the gate that is closed.

use super::ledger::Seat;
use super::plans::Plan;
use super::policy::NO_LIMIT;
use super::rules::{Rule, Seeker};
use super::{Placer, back_off};
use crate::state::routing::*;
use crate::state::{Draft, Time};
use std::sync::Arc;
use std::time::Duration;

/// How often in a row a copy that misses writes goes back to the same server.
const RETURNS: u32 = 3;

/// What becomes of an unassigned copy.
#[derive(Clone, Copy)]
pub(super) enum Fate {
    Goes(Seat),
    BacksOff(Time),
    /// It waits for its server, until then at most.
    Delayed(Time),
    Disabled,
    NoInSyncCopy,
    /// No server may take it.
    Refused {
        /// Whether moving other copies might make room.
        crowded: bool,
    },
}

impl Placer {
    /// Does all that can be done for one shard now, and notes what the rest waits for.
    pub(super) fn visit(&mut self, draft: &mut Draft, id: ShardId, now: Time) {
        self.spend(80);
        let earlier = self.forget(id);
        let Some(mut shard) = draft.state().routing.shard(id).cloned() else { return };
        if self.ledger.indices[&id.index].policy.promote_on_disconnect && self.promote_on_disconnect(draft, &shard, now)
        {
            return draft.end_transaction();
        }
        let generation = self.generation;
        let earlier = |position| earlier.iter().find(|plan| plan.position == position && plan.generation == generation);
        for position in 0..shard.copies.len() {
            self.fill(draft, &mut shard, position, earlier(position), now);
        }
        // Replicas go first, since they move at less cost. A move that has to wait holds back the others, which it may
        // make needless.
        let restricted = if self.is_unrestricted(&shard) { 0 } else { shard.copies.len() };
        for position in (0..restricted).rev() {
            if self.evict(draft, &mut shard, position, earlier(position)) {
                break;
            }
        }
        draft.end_transaction();
    }

    /// Drops all that the placer has in mind for a shard, and returns its plans.
    pub(super) fn forget(&mut self, id: ShardId) -> Vec<Plan> {
        self.blocked.remove(&id);
        self.repair.forget(id);
        let plans = self.plans.take(id);
        for plan in &plans {
            self.ledger.count_copy(id.index, plan.position, plan.seat, -1);
            self.balancer.resume();
        }
        plans
    }

    /// Lets the next shard through a gate that has room.
    pub(super) fn admit(&mut self, draft: &mut Draft, now: Time) {
        let Some(&gate) = self.ledger.opened.first() else { return };
        self.spend(10);
        let Some((shard, gates)) = self.ledger.dequeue(gate) else {
            self.ledger.opened.pop_first();
            return;
        };
        if let Some(other) = self.ledger.closed(gates) {
            return self.ledger.enqueue(other, shard, gates);
        }
        if self.plans.dequeue(shard, gates) {
            self.visit(draft, shard, now);
        }
    }

    fn fill(&mut self, draft: &mut Draft, shard: &mut Arc<Shard>, position: usize, earlier: Option<&Plan>, now: Time) {
        let ShardCopy::Unassigned(vacancy) = &shard.copies[position] else { return };
        let (id, mut vacancy) = (shard.id, vacancy.clone());
        if vacancy.delayed {
            match self.delay_end(shard, &vacancy) {
                end if end > now => drop(self.timers.insert((end, id))),
                _ => {
                    vacancy = Arc::new(Vacancy { delayed: false, ..Vacancy::clone(&vacancy) });
                    self.put(draft, shard, position, ShardCopy::Unassigned(vacancy.clone()));
                }
            }
        }
        if position > 0 && !self.plans_replicas(draft, shard) {
            return;
        }
        let fate = self.fate(shard, position, &vacancy, earlier.map(|plan| plan.seat), now);
        match fate {
            Fate::Goes(seat) => drop(self.proceed(draft, shard, position, seat, earlier)),
            Fate::BacksOff(end) => drop(self.timers.insert((end, id))),
            Fate::Refused { crowded } => self.block(id, position, crowded),
            Fate::Delayed(_) | Fate::NoInSyncCopy => self.block(id, position, false),
            Fate::Disabled => {}
        }
        let is_hopeless = matches!(fate, Fate::Refused { .. } | Fate::Disabled);
        if position == 0 && is_hopeless && !vacancy.refused {
            let vacancy = Vacancy { refused: true, ..Vacancy::clone(&vacancy) };
            self.put(draft, shard, 0, ShardCopy::Unassigned(Arc::new(vacancy)));
        }
    }

    /// Planning a new shard's replicas with its primary gives an even spread with no later moves. But where room is
    /// short, the other primaries must get it first.
    fn plans_replicas(&self, draft: &Draft, shard: &Shard) -> bool {
        if shard.primary().is_some() {
            return true;
        }
        let index = &self.ledger.indices[&shard.id.index];
        let fits = |copies: usize, limit: u32| limit == NO_LIMIT || copies <= limit as usize * self.ledger.usable.len();
        (shard.copies[0].holder().is_some() || !self.plans.of(shard.id).is_empty())
            && shard.in_sync.is_empty()
            && fits(index.index.shards as usize * shard.copies.len(), index.policy.per_node)
            && fits(draft.state().routing.health().copies(), self.ledger.policy.per_node)
    }

    pub(super) fn fate(
        &self,
        shard: &Shard,
        position: usize,
        vacancy: &Vacancy,
        plan: Option<Seat>,
        now: Time,
    ) -> Fate {
        let retry = self.began(vacancy) + back_off(vacancy.failures);
        if vacancy.failures > 0 && vacancy.since > self.forgiven && retry > now {
            return Fate::BacksOff(retry);
        }
        let seeker = self.seeker(shard, position);
        if position == 0 && !shard.in_sync.is_empty() {
            return self.stored_primary(&seeker, vacancy).map_or(Fate::NoInSyncCopy, Fate::Goes);
        }
        if !self.is_enabled(shard, position) {
            return Fate::Disabled;
        }
        let last = vacancy.node.and_then(|node| self.ledger.seat_of(node));
        let returns = vacancy.cause != VacancyCause::Failed && vacancy.failures <= RETURNS;
        let home = last.filter(|_| returns);
        if vacancy.delayed && home.is_some_and(|home| !self.ledger.nodes[home].usable) {
            return Fate::Delayed(self.delay_end(shard, vacancy));
        }
        match home.into_iter().chain(plan).find(|&seat| self.objection(&seeker, seat).is_none()) {
            Some(seat) => Fate::Goes(seat),
            None => self.choose(&seeker, last),
        }
    }

    /// A server with an in-sync copy on disk. The data matters more than the rules, which can move it afterwards.
    fn stored_primary(&self, seeker: &Seeker<'_>, vacancy: &Vacancy) -> Option<Seat> {
        let seats = seeker.shard.in_sync.values().filter_map(|node| self.ledger.seat_of(*node));
        let seats: Vec<_> = seats.filter(|&seat| self.ledger.nodes[seat].usable).collect();
        if vacancy.failures > 0 {
            // Each gets its turn, so one bad disk can't hide a good one.
            let failed = seats.iter().position(|&seat| Some(self.ledger.nodes[seat].id) == vacancy.node);
            return seats.get(failed.map_or(0, |failed| (failed + 1) % seats.len())).copied();
        }
        let alone = Seeker { others: Vec::new(), ..seeker.clone() };
        let is_new = |seat: Seat| Some(self.ledger.nodes[seat].id) != vacancy.node;
        seats.into_iter().min_by_key(|&seat| (!self.may_stay(&alone, seat), is_new(seat)))
    }

    /// The allowed server with the fewest copies of the index, and then of all indices.
    fn choose(&self, seeker: &Seeker<'_>, avoid: Option<Seat>) -> Fate {
        self.spend(self.ledger.usable.len() / 2);
        let (mut best, mut least, mut crowded, mut refused) = (None, u64::MAX, false, 0);
        for &seat in &self.ledger.usable {
            let weight = u64::from(Some(seat) == avoid) << 63 | self.weight(seeker, seat);
            if weight < least {
                match self.screen(seeker, seat, &mut refused) {
                    None => (best, least) = (Some(seat), weight),
                    Some(Rule::IndexLimit | Rule::NodeLimit) => crowded = true,
                    Some(Rule::Awareness) => crowded |= self.ledger.zones.len() > 1,
                    Some(_) => {}
                }
            }
        }
        best.map_or(Fate::Refused { crowded }, Fate::Goes)
    }

    /// Orders servers for a copy, the best first. The limits on shards and copies keep the parts apart.
    pub(super) fn weight(&self, seeker: &Seeker<'_>, seat: Seat) -> u64 {
        let primaries = if seeker.position == 0 { self.ledger.nodes[seat].primaries } else { 0 };
        u64::from(seeker.index.load(seat)) << 48 | u64::from(self.ledger.loads[seat]) << 24 | u64::from(primaries)
    }

    /// Moves a copy that breaks a rule. Returns whether it is left with a plan.
    fn evict(&mut self, draft: &mut Draft, shard: &mut Arc<Shard>, position: usize, earlier: Option<&Plan>) -> bool {
        let Some(seat) = self.movable(shard, position) else { return false };
        if self.may_stay(&self.resident(shard, position), seat) || !self.is_enabled(shard, position) {
            return false;
        }
        let seeker = self.seeker(shard, position);
        let planned = earlier.map(|plan| plan.seat).filter(|&seat| self.objection(&seeker, seat).is_none());
        match planned.map_or_else(|| self.choose(&seeker, None), Fate::Goes) {
            Fate::Goes(seat) => !self.proceed(draft, shard, position, seat, earlier),
            fate => {
                self.block(shard.id, position, matches!(fate, Fate::Refused { crowded: true }));
                false
            }
        }
    }

    /// Whether no rule could ask a copy to move, which spares most clusters the asking.
    fn is_unrestricted(&self, shard: &Shard) -> bool {
        let (cluster, index) = (&self.ledger.policy, &self.ledger.indices[&shard.id.index].policy);
        let lists = cluster.awareness.len() + cluster.filters.size() + index.filters.size() + self.rules.custom.len();
        lists == 0 && cluster.per_node.min(index.per_node) == NO_LIMIT
    }

    /// A copy beside those that are really there. Plans and absent copies are no reason to move.
    pub(super) fn resident<'a>(&'a self, shard: &'a Shard, position: usize) -> Seeker<'a> {
        let others =
            shard.copies.iter().enumerate().filter(|(other, copy)| *other != position && copy.holder().is_some());
        Seeker {
            index: &self.ledger.indices[&shard.id.index],
            shard,
            position,
            from: self.ledger.spot(&shard.copies[position]),
            others: others.filter_map(|(_, copy)| self.ledger.spot(copy)).collect(),
            shifts: &[],
        }
    }

    /// Sends a copy to a server if it can go now, and else plans it there. Returns whether it went.
    fn proceed(
        &mut self,
        draft: &mut Draft,
        shard: &mut Arc<Shard>,
        position: usize,
        seat: Seat,
        earlier: Option<&Plan>,
    ) -> bool {
        let queued = self.gates(shard, position, seat);
        if let Some(gates) = queued {
            let Some(closed) = self.ledger.closed(gates) else {
                self.send(draft, shard, position, seat, None);
                return true;
            };
            if earlier.is_none_or(|plan| plan.queued != queued) {
                self.ledger.enqueue(closed, shard.id, gates);
            }
        }
        self.ledger.count_copy(shard.id.index, position, seat, 1);
        self.plans.add(shard.id, Plan { position, seat, generation: self.generation, queued });
        false
    }

    /// Assigns an unassigned copy to a server, or starts to move a started one there.
    pub(super) fn send(
        &mut self,
        draft: &mut Draft,
        shard: &mut Arc<Shard>,
        position: usize,
        seat: Seat,
        forced: Option<Recovery>,
    ) {
        let member = self.ledger.nodes[seat].member.as_ref().expect("only a member is sent a copy");
        let (node, lease, since) = (member.id(), member.lease, draft.revision());
        let mut holder = Holder { node, lease, allocation: AllocationId(self.draw(draft)), since };
        let mut new = Shard::clone(shard);
        new.copies[position] = match &shard.copies[position] {
            ShardCopy::Started(source) => ShardCopy::Relocating { holder: *source, target: holder },
            ShardCopy::Unassigned(vacancy) => {
                let stored = shard.in_sync.iter().find(|(_, stored_on)| **stored_on == node);
                let recovery = match (forced, stored) {
                    _ if position > 0 => Recovery::Peer,
                    (Some(forced), _) => forced,
                    (None, None) => Recovery::Empty,
                    (None, Some((allocation, _))) => {
                        holder.allocation = *allocation;
                        Recovery::Existing
                    }
                };
                // The replica that waited for this server now waits for the one that this copy had.
                for other in new.copies.iter_mut().skip(1).filter(|_| position == 0) {
                    if let ShardCopy::Unassigned(waiting) = other
                        && waiting.node == Some(node)
                    {
                        Arc::make_mut(waiting).node = vacancy.node;
                    }
                }
                ShardCopy::Initializing { holder, recovery, vacancy: vacancy.clone() }
            }
            _ => unreachable!("a copy that is on its way is not sent again"),
        };
        self.write(draft, shard, &new);
        *shard = Arc::new(new);
    }

    fn put(&mut self, draft: &mut Draft, shard: &mut Arc<Shard>, position: usize, copy: ShardCopy) {
        let mut new = Shard::clone(shard);
        new.copies[position] = copy;
        self.write(draft, shard, &new);
        *shard = Arc::new(new);
    }

    fn block(&mut self, shard: ShardId, position: usize, crowded: bool) {
        self.blocked.insert(shard);
        if crowded {
            self.repair.note(shard, position);
        }
    }

    fn delay_end(&self, shard: &Shard, vacancy: &Vacancy) -> Time {
        self.began(vacancy) + self.ledger.indices[&shard.id.index].policy.delay
    }

    /// Another master's clock means nothing here, so its vacancies count from the start of this term.
    fn began(&self, vacancy: &Vacancy) -> Time {
        match vacancy.since > self.first.0 {
            true => Time(0) + Duration::from_millis(vacancy.at + 1).saturating_sub(self.rules.epoch),
            false => self.first.1,
        }
    }
}
