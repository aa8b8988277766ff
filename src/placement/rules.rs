//! The rules that say where a copy may be.

use super::Placer;
use super::ledger::{Gate, Gates, IndexLedger, Seat};
use crate::state::routing::{Index, IndexId, Shard, ShardCopy};
use crate::state::settings::{AllocationEnable, RebalanceEnable, Settings};
use crate::state::{Member, Text};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A copy, and a server that it might go to or stay on.
#[derive(Debug)]
pub struct Candidate<'a> {
    /// The copy's index.
    pub index: &'a Index,
    /// The number of its shard.
    pub shard: u32,
    /// Whether it is the primary.
    pub primary: bool,
    /// The server in question.
    pub server: &'a Arc<Member>,
    /// The servers that have the shard's other copies, or are about to.
    pub others: Vec<&'a Arc<Member>>,
}

type Decide = dyn Fn(&Candidate<'_>) -> Result<(), String> + Send + Sync;

/// What a server brings to placement when it is master.
#[derive(Clone, Default)]
pub struct Rules {
    pub(super) custom: Vec<(Text, Arc<Decide>)>,
    /// The server's own settings, which count where the cluster's say nothing.
    pub settings: Settings,
    /// What the wall clock showed at `Time(0)`. It dates vacancies for people, and decides nothing.
    pub epoch: Duration,
}

impl Rules {
    /// Adds a rule of the application's. An error says why the copy may not be on that server.
    pub fn add(&mut self, name: &str, rule: impl Fn(&Candidate<'_>) -> Result<(), String> + Send + Sync + 'static) {
        self.custom.push((name.into(), Arc::new(rule)));
    }
}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.custom.iter().map(|(name, _)| name)).finish()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    Usable,
    SameShard,
    Filter,
    Custom(usize),
    Awareness,
    IndexLimit,
    NodeLimit,
}

/// A move that is only being thought about.
#[derive(Clone, Copy)]
pub(super) struct Shift {
    pub index: IndexId,
    pub from: Option<Seat>,
    pub to: Seat,
}

/// A copy that looks for a server.
#[derive(Clone)]
pub(super) struct Seeker<'a> {
    pub index: &'a IndexLedger,
    pub shard: &'a Shard,
    pub position: usize,
    /// Where it counts now.
    pub from: Option<Seat>,
    /// Where the shard's other copies count.
    pub others: Vec<Seat>,
    pub shifts: &'a [Shift],
}

impl Seeker<'_> {
    fn is_assigned(&self) -> bool {
        self.shard.copies[self.position].holder().is_some()
    }

    /// What `load` would be without this copy, and after the shifts.
    fn adjust(&self, load: u32, seat: Seat, index: Option<IndexId>) -> u32 {
        let shifts = self.shifts.iter().filter(|shift| index.is_none_or(|index| index == shift.index));
        let (came, left) = shifts.fold((0, u32::from(self.from == Some(seat))), |(came, left), shift| {
            (came + u32::from(shift.to == seat), left + u32::from(shift.from == Some(seat)))
        });
        (load + came).saturating_sub(left)
    }
}

impl Placer {
    pub(super) fn seeker<'a>(&'a self, shard: &'a Shard, position: usize) -> Seeker<'a> {
        let others = shard.copies.iter().enumerate().filter(|(other, _)| *other != position);
        let planned = self.plans.of(shard.id).iter().filter(|plan| plan.position != position);
        Seeker {
            index: &self.ledger.indices[&shard.id.index],
            shard,
            position,
            from: self.ledger.spot(&shard.copies[position]),
            others: others
                .filter_map(|(_, copy)| self.ledger.spot(copy))
                .chain(planned.map(|plan| plan.seat))
                .collect(),
            shifts: &[],
        }
    }

    /// Those that moving other copies can satisfy come last, so naming one of them says that the rest agree.
    pub(super) fn rules(&self) -> impl Iterator<Item = Rule> + use<> {
        let custom = (0..self.rules.custom.len()).map(Rule::Custom);
        let movable = [Rule::Awareness, Rule::IndexLimit, Rule::NodeLimit];
        [Rule::Usable, Rule::SameShard, Rule::Filter].into_iter().chain(custom).chain(movable)
    }

    /// The rules that also hold for a copy that is there already.
    pub(super) fn rules_for_staying(&self) -> impl Iterator<Item = Rule> + use<> {
        self.rules().skip(2)
    }

    /// The first rule that keeps the copy from going to a server.
    pub(super) fn objection(&self, seeker: &Seeker<'_>, seat: Seat) -> Option<Rule> {
        self.spend(3 + seeker.others.len() + seeker.shifts.len());
        self.rules().find(|rule| self.breaks(*rule, seeker, seat))
    }

    /// The same, for one of many servers. `refused` remembers the zones that awareness has ruled out.
    #[inline]
    pub(super) fn screen(&self, seeker: &Seeker<'_>, seat: Seat, refused: &mut u64) -> Option<Rule> {
        let class = self.ledger.nodes[seat].class;
        if *refused & class != 0 {
            return Some(Rule::Awareness);
        }
        self.objection(seeker, seat).inspect(|rule| *refused |= if *rule == Rule::Awareness { class } else { 0 })
    }

    pub(super) fn may_stay(&self, seeker: &Seeker<'_>, seat: Seat) -> bool {
        !self.rules_for_staying().any(|rule| self.breaks(rule, seeker, seat))
    }

    pub(super) fn breaks(&self, rule: Rule, seeker: &Seeker<'_>, seat: Seat) -> bool {
        let (node, index) = (&self.ledger.nodes[seat], seeker.index);
        match rule {
            Rule::Usable => !node.usable || (node.rests_until.is_some() && seeker.is_assigned()),
            Rule::SameShard => seeker.others.contains(&seat) || seeker.shard.holders().any(|one| one.node == node.id),
            Rule::Filter => !self.passes_filters(index, seat),
            Rule::Custom(rule) => self.ask_application(rule, seeker, seat).is_err(),
            Rule::Awareness => self.crowded_attribute(seeker, seat).is_some(),
            Rule::IndexLimit => seeker.adjust(index.load(seat), seat, Some(index.index.id)) >= index.policy.per_node,
            Rule::NodeLimit => seeker.adjust(self.ledger.loads[seat], seat, None) >= self.ledger.policy.per_node,
        }
    }

    pub(super) fn passes_filters(&self, index: &IndexLedger, seat: Seat) -> bool {
        let (node, filters) = (&self.ledger.nodes[seat], &index.policy.filters);
        self.spend(5 * filters.size());
        node.passes_filters && node.member.as_ref().is_some_and(|member| filters.against(&member.profile).is_none())
    }

    /// The awareness attribute that the server lacks, or whose value has its share of the copies already.
    pub(super) fn crowded_attribute(&self, seeker: &Seeker<'_>, seat: Seat) -> Option<usize> {
        let zone_of = |seat: Seat, attribute: usize| self.ledger.nodes[seat].zones.get(attribute).copied().flatten();
        (0..self.ledger.zones.len()).find(|&attribute| {
            let zone = zone_of(seat, attribute);
            let there = seeker.others.iter().filter(|&&other| zone_of(other, attribute) == zone).count();
            zone.is_none() || there >= self.share(seeker.shard, attribute)
        })
    }

    /// The most copies of a shard that one value of an awareness attribute may have.
    pub(super) fn share(&self, shard: &Shard, attribute: usize) -> usize {
        shard.copies.len().div_ceil(self.ledger.zones[attribute].len().max(1))
    }

    pub(super) fn ask_application(&self, rule: usize, seeker: &Seeker<'_>, seat: Seat) -> Result<(), String> {
        self.spend(30);
        let member = |seat: Seat| self.ledger.nodes[seat].member.as_ref();
        let Some(server) = member(seat) else { return Ok(()) };
        let others = seeker.others.iter().filter_map(|&other| member(other)).collect();
        let (index, shard) = (&*seeker.index.index, seeker.shard.id.number);
        self.rules.custom[rule].1(&Candidate { index, shard, primary: seeker.position == 0, server, others })
    }

    /// Whether `allocation.enable` lets this copy go to a new server.
    pub(super) fn is_enabled(&self, shard: &Shard, position: usize) -> bool {
        match self.ledger.indices[&shard.id.index].policy.enable.unwrap_or(self.ledger.policy.enable) {
            AllocationEnable::All => true,
            AllocationEnable::Primaries => position == 0,
            AllocationEnable::NewPrimaries => position == 0 && shard.in_sync.is_empty(),
            AllocationEnable::None => false,
        }
    }

    /// Whether `rebalance.enable` lets this copy move.
    pub(super) fn may_rebalance(&self, shard: &Shard, position: usize) -> bool {
        match self.ledger.indices[&shard.id.index].policy.rebalance.unwrap_or(self.ledger.policy.rebalance) {
            RebalanceEnable::All => true,
            RebalanceEnable::Primaries => position == 0,
            RebalanceEnable::Replicas => position > 0,
            RebalanceEnable::None => false,
        }
    }

    /// The seat of the primary, if a copy can recover from it now.
    pub(super) fn source(&self, shard: &Shard) -> Option<Seat> {
        match shard.copies.first()? {
            ShardCopy::Started(holder) | ShardCopy::Relocating { holder, .. } => self.ledger.live_seat(holder),
            _ => None,
        }
    }

    /// The seat of a copy that could start to move now.
    pub(super) fn movable(&self, shard: &Shard, position: usize) -> Option<Seat> {
        let ShardCopy::Started(holder) = shard.copies.get(position)? else { return None };
        // A change of primary would make the other recoveries start over.
        let recovers = |copy: &ShardCopy| matches!(copy, ShardCopy::Initializing { .. } | ShardCopy::Relocating { .. });
        let disturbs = position == 0 && shard.copies.iter().any(recovers);
        self.ledger.live_seat(holder).filter(|_| !disturbs && self.source(shard).is_some())
    }

    /// The gates on the way to a server. None if the copy needs a primary to recover from, and there is none.
    pub(super) fn gates(&self, shard: &Shard, position: usize, seat: Seat) -> Option<Gates> {
        if position == 0 && shard.primary().is_none() {
            return Some([(seat, Gate::Primaries); 2]);
        }
        Some([(seat, Gate::Incoming), (self.source(shard)?, Gate::Outgoing)])
    }
}
