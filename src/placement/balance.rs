//! Evens out the load: first each index's copies, then the totals, each to within one copy if the rules allow.
//!
//! A move goes from the fullest server to the emptiest that may take it, so that none has to be made up for. Each makes
//! an index more even, or the totals and no index less so. That is why it ends.

use super::Placer;
use super::ledger::{IndexLedger, Seat};
use crate::state::routing::{IndexId, Routing, Shard, ShardId};
use crate::state::settings::{AllowRebalance, RebalanceEnable};
use crate::state::{Draft, LeaseId};
use std::collections::BTreeSet;

/// How many of a server's copies one step looks at.
const STRIDE: usize = 32;

#[derive(Default)]
pub(super) struct Balancer {
    /// The indices that have changed since their last round began, and whether any has since the totals' began.
    changed: BTreeSet<IndexId>,
    totals_changed: bool,
    index_round: Option<Round>,
    totals_round: Option<Round>,
    /// Whether it waits for something to change.
    paused: bool,
}

struct Round {
    /// None for the totals.
    index: Option<IndexId>,
    /// Servers with nothing to give.
    spent: BTreeSet<Seat>,
    /// Where scans begin. The indices before the last move's are unlikely to have more to give.
    start: IndexId,
    scan: Option<Scan>,
}

/// A search through one server's copies for the one with the best place to go.
struct Scan {
    donor: Seat,
    lease: LeaseId,
    next: ShardId,
    /// No server is emptier than this.
    floor: Level,
    best: Option<(Level, ShardId, Seat)>,
}

/// What a round evens out, and then what breaks ties.
type Level = (u32, u32);

impl Balancer {
    pub fn touch(&mut self, index: IndexId) {
        self.changed.insert(index);
        self.totals_changed = true;
        self.resume();
    }

    pub fn resume(&mut self) {
        self.paused = false;
    }

    pub fn has_work(&self) -> bool {
        let in_round = self.index_round.is_some() || self.totals_round.is_some();
        !self.paused && (in_round || self.totals_changed || !self.changed.is_empty())
    }

    fn take_round(&mut self) -> Option<Round> {
        let new =
            |index: Option<_>| Round { index, spent: BTreeSet::new(), start: index.unwrap_or_default(), scan: None };
        let of_index = self.index_round.take().or_else(|| Some(new(Some(self.changed.pop_first()?))));
        of_index
            .or_else(|| self.totals_round.take())
            .or_else(|| std::mem::take(&mut self.totals_changed).then(|| new(None)))
    }
}

impl Placer {
    /// The setting that holds back all moves for balance just now.
    pub(super) fn balance_held_by(&self, routing: &Routing) -> Option<&'static str> {
        let (health, policy) = (routing.health(), &self.ledger.policy);
        let is_ready = match policy.allow_rebalance {
            AllowRebalance::Always => true,
            AllowRebalance::IndicesPrimariesActive => health.active_primaries == routing.shard_count(),
            AllowRebalance::IndicesAllActive => health.active == health.copies(),
        };
        match health.relocating < policy.concurrent_rebalance as usize {
            _ if !is_ready => Some("cluster.routing.allocation.allow_rebalance"),
            false => Some("cluster.routing.allocation.cluster_concurrent_rebalance"),
            true => None,
        }
    }

    pub(super) fn balance(&mut self, draft: &mut Draft) {
        if !self.plans.is_empty() || self.balance_held_by(&draft.state().routing).is_some() {
            self.balancer.paused = true;
            return;
        }
        self.spend(20 + self.ledger.usable.len());
        let Some(mut round) = self.balancer.take_round() else { return };
        let Some(mut scan) = round.scan.take().or_else(|| self.begin_scan(&round)) else { return };
        if self.advance(&draft.state().routing, round.index, &mut scan) {
            round.scan = Some(scan);
        } else if round.index.is_none() && round.start.0 > 0 && scan.best.is_none_or(|best| best.0 > scan.floor) {
            round.start = IndexId::default();
            round.scan = Some(Scan { next: ShardId::default(), ..scan });
        } else if let Some((_, shard, seat)) = scan.best {
            round.start = shard.index;
            self.move_for_balance(draft, round.index, shard, scan.donor, seat);
        } else {
            round.spent.insert(scan.donor);
        }
        match round.index {
            Some(_) => self.balancer.index_round = Some(round),
            None => self.balancer.totals_round = Some(round),
        }
    }

    /// Whether moving one of the index's copies would make the index more even, or the totals and the index no less so.
    pub(super) fn evens_out(&self, index: &IndexLedger, from: Seat, to: Seat, totals: bool) -> bool {
        match totals {
            true => self.ledger.loads[from] > self.ledger.loads[to] + 1 && index.load(from) > index.load(to),
            false => index.load(from) > index.load(to) + 1,
        }
    }

    fn level(&self, index: Option<&IndexLedger>, seat: Seat) -> Level {
        index.map_or((self.ledger.loads[seat], 0), |index| (index.load(seat), self.ledger.loads[seat]))
    }

    fn is_balanced_at_all(&self, index: &IndexLedger) -> bool {
        index.policy.rebalance.unwrap_or(self.ledger.policy.rebalance) != RebalanceEnable::None
    }

    /// None when the round is over.
    fn begin_scan(&self, round: &Round) -> Option<Scan> {
        let index = match round.index {
            Some(id) => Some(self.ledger.indices.get(&id).filter(|index| self.is_balanced_at_all(index))?),
            None => None,
        };
        let usable = || self.ledger.usable.iter().copied();
        let accepts = |&seat: &Seat| match index {
            Some(index) => self.passes_filters(index, seat),
            None => self.ledger.nodes[seat].passes_filters,
        };
        let floor = usable().filter(accepts).map(|seat| self.level(index, seat)).min()?;
        let is_donor = |seat: &Seat| self.level(index, *seat).0 > floor.0 + 1 && !round.spent.contains(seat);
        let donor = usable().filter(is_donor).max_by_key(|&seat| self.level(index, seat))?;
        let lease = self.ledger.nodes[donor].member.as_ref()?.lease;
        Some(Scan { donor, lease, next: ShardId { index: round.start, number: 0 }, floor, best: None })
    }

    /// Looks at the donor's next copies of one index. Returns whether it is worth looking further.
    fn advance(&self, routing: &Routing, only: Option<IndexId>, scan: &mut Scan) -> bool {
        let mut held = routing.held_from(scan.lease, scan.next).peekable();
        let Some(first) = held.peek().filter(|first| only.is_none_or(|only| only == first.index)) else { return false };
        let index = &self.ledger.indices[&first.index];
        let level = |seat| self.level(only.map(|_| index), seat);
        let gains =
            |&seat: &Seat| self.evens_out(index, scan.donor, seat, only.is_none()) && self.passes_filters(index, seat);
        let mut targets: Vec<_> =
            self.ledger.usable.iter().copied().filter(gains).map(|seat| (level(seat), seat)).collect();
        targets.retain(|(level, _)| self.is_balanced_at_all(index) && scan.best.is_none_or(|best| *level < best.0));
        targets.sort_unstable();
        self.spend(4 * targets.len());
        if targets.is_empty() {
            scan.next = ShardId { index: IndexId(index.index.id.0 + 1), number: 0 };
            return true;
        }
        for id in held.take_while(|id| id.index == index.index.id).take(STRIDE) {
            self.spend(60 + targets.len() / 4);
            scan.next = ShardId { number: id.number + 1, ..id };
            let Some(shard) = routing.shard(id) else { continue };
            let Some(position) = self.balanced_copy(shard, scan.donor) else { continue };
            let (seeker, mut refused) = (self.seeker(shard, position), 0);
            let mut better = targets.iter().take_while(|(level, _)| scan.best.is_none_or(|best| *level < best.0));
            if let Some(&(level, seat)) = better.find(|(_, seat)| self.screen(&seeker, *seat, &mut refused).is_none()) {
                scan.best = Some((level, id, seat));
                if level <= scan.floor {
                    return false;
                }
            }
        }
        true
    }

    /// The position of the shard's copy on a server, if it may move for balance.
    fn balanced_copy(&self, shard: &Shard, seat: Seat) -> Option<usize> {
        let (position, _) = shard.find(|holder| holder.node == self.ledger.nodes[seat].id)?;
        let is_free = self.movable(shard, position).is_some() && shard.copies[0].target().is_none();
        (is_free && self.is_enabled(shard, position) && self.may_rebalance(shard, position)).then_some(position)
    }

    /// The scan may have begun in an earlier slice, so all is checked again.
    fn move_for_balance(&mut self, draft: &mut Draft, only: Option<IndexId>, id: ShardId, from: Seat, to: Seat) {
        let Some(mut shard) = draft.state().routing.shard(id).cloned() else { return };
        let Some(position) = self.balanced_copy(&shard, from) else { return };
        let seeker = self.seeker(&shard, position);
        if !self.evens_out(seeker.index, from, to, only.is_none()) || self.objection(&seeker, to).is_some() {
            return;
        }
        if self.gates(&shard, position, to).is_none_or(|gates| self.ledger.closed(gates).is_some()) {
            self.balancer.paused = true;
            return;
        }
        self.send(draft, &mut shard, position, to, None);
        draft.end_transaction();
    }
}
