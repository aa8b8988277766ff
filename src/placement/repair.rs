//! Gets out of dead ends: a copy has nowhere to go, but would have if others moved.
//!
//! Filters, the limits per server and one awareness attribute make a flow network. So a fuller placement exists only if
//! a chain of moves leads to it, in which each copy makes room for the one before. The search is breadth first, and finds
//! the shortest.

use super::Placer;
use super::ledger::Seat;
use super::policy::NO_LIMIT;
use super::rules::{Rule, Seeker, Shift};
use crate::state::routing::{IndexId, Routing, Shard, ShardCopy, ShardId};
use crate::state::{Draft, Time};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{self, Excluded, Unbounded};
use std::time::Duration;

/// How long a pass waits for recoveries to end, since they may make it needless.
const PATIENCE: Duration = Duration::from_secs(1);

/// A shard, and a position among its copies.
type Place = (ShardId, usize);

/// A server's room, for one index or for any.
type Room = (Seat, Option<IndexId>);

#[derive(Default)]
pub(super) struct Repair {
    crowded: BTreeSet<Place>,
    /// Whether anything has changed since the last pass began.
    outdated: bool,
    last_pass: Time,
    pass: Option<Pass>,
}

struct Pass {
    next: Bound<Place>,
    /// The full servers that searches have gone through, by the room that the first copy would leave behind. What led
    /// nowhere once does so again, so a pass costs about as much as one search.
    tried: BTreeMap<Option<Room>, BTreeSet<Room>>,
    search: Option<Search>,
}

struct Search {
    position: usize,
    leaves: Option<Room>,
    links: Vec<Link>,
    next: usize,
}

/// A copy that would have to find another server.
#[derive(Clone, Copy)]
struct Link {
    shard: ShardId,
    from: Option<Seat>,
    /// The link that it makes room for, and where that one would go.
    behind: Option<(usize, Seat)>,
}

#[derive(Clone, Copy)]
pub(super) struct Move {
    pub shard: ShardId,
    pub position: usize,
    pub from: Option<Seat>,
    pub to: Seat,
}

impl Repair {
    pub fn note(&mut self, shard: ShardId, position: usize) {
        self.crowded.insert((shard, position));
    }

    pub fn forget(&mut self, shard: ShardId) {
        self.crowded.extract_if((shard, 0)..=(shard, usize::MAX), |_| true).for_each(drop);
    }

    pub fn touch(&mut self) {
        self.outdated = true;
    }

    pub fn deadline(&self, quiet: bool) -> Time {
        match &self.pass {
            None if self.crowded.is_empty() || !self.outdated => Time::NEVER,
            None if !quiet => self.last_pass + PATIENCE,
            _ => Time(0),
        }
    }
}

impl Placer {
    pub(super) fn repair(&mut self, draft: &mut Draft, now: Time) {
        let mut pass = self.repair.pass.take().unwrap_or_else(|| {
            (self.repair.outdated, self.repair.last_pass) = (false, now);
            Pass { next: Unbounded, tried: BTreeMap::new(), search: None }
        });
        if let Some(mut search) = pass.search.take() {
            let tried = pass.tried.entry(search.leaves).or_default();
            if let Some(chain) = self.extend(&draft.state().routing, &mut search, tried) {
                pass.tried.clear();
                self.carry_out(draft, (0..chain.len()).map(|start| chain[start..].to_vec()));
            } else if search.next < search.links.len() {
                pass.search = Some(search);
            }
        } else {
            let Some(&(id, position)) = self.repair.crowded.range((pass.next, Unbounded)).next() else { return };
            pass.next = Excluded((id, position));
            self.visit(draft, id, now);
            let shard = draft.state().routing.shard(id).filter(|_| self.repair.crowded.contains(&(id, position)));
            pass.search = shard.map(|shard| self.begin_search(shard, position));
            if let Some(moves) = shard.and_then(|shard| self.respread(shard, position)) {
                let singly = moves.iter().flat_map(|one| moves.iter().map(|other| vec![Move { to: other.to, ..*one }]));
                if self.carry_out(draft, [moves.clone()].into_iter().chain(singly)) {
                    pass.search = None;
                }
            }
        }
        self.repair.pass = Some(pass);
    }

    fn begin_search(&self, shard: &Shard, position: usize) -> Search {
        let Seeker { from, index, .. } = self.seeker(shard, position);
        let leaves = from.map(|seat| (seat, Some(shard.id.index).filter(|_| index.policy.per_node != NO_LIMIT)));
        let links = vec![Link { shard: shard.id, from, behind: None }];
        Search { position, leaves, links, next: 0 }
    }

    /// Tries every server for the next link. Returns the whole chain if one has room.
    fn extend(&self, routing: &Routing, search: &mut Search, tried: &mut BTreeSet<Room>) -> Option<Vec<Move>> {
        self.spend(100);
        let (current, link) = (search.next, search.links[search.next]);
        search.next += 1;
        let mut chain = Vec::new();
        let mut behind = link.behind;
        while let Some((earlier, to)) = behind {
            chain.insert(0, self.resolve(routing, search, search.links[earlier], to)?);
            behind = search.links[earlier].behind;
        }
        if chain.iter().any(|earlier: &Move| (earlier.shard, earlier.from) == (link.shard, link.from)) {
            return None;
        }
        let own = self.resolve(routing, search, link, 0)?;
        let (shard, shifts) = (routing.shard(link.shard)?, shifts(&chain));
        let seeker = self.seeker_after(shard, own.position, &chain, &shifts);
        let mut refused = 0;
        for &to in &self.ledger.usable {
            let behind = Some((current, to));
            match self.screen(&seeker, to, &mut refused) {
                None => {
                    let whole = [&chain[..], &[Move { to, ..own }]].concat();
                    if self.is_allowed(routing, &whole) {
                        return Some(whole);
                    }
                }
                Some(rule @ (Rule::IndexLimit | Rule::NodeLimit)) => {
                    let index = (rule == Rule::IndexLimit).then_some(link.shard.index);
                    if let Some(member) = self.ledger.nodes[to].member.as_ref().filter(|_| tried.insert((to, index))) {
                        let held =
                            routing.held_from(member.lease, ShardId { index: index.unwrap_or_default(), number: 0 });
                        let held = held.take_while(|id| index.is_none_or(|index| index == id.index));
                        search.links.extend(held.inspect(|_| self.spend(3)).map(|shard| Link {
                            shard,
                            from: Some(to),
                            behind,
                        }));
                    }
                }
                Some(_) => {}
            }
        }
        None
    }

    /// The move that a link stands for, if its copy is still free to make one.
    fn resolve(&self, routing: &Routing, search: &Search, link: Link, to: Seat) -> Option<Move> {
        let shard = routing.shard(link.shard)?;
        let position = match link.behind {
            None => search.position,
            Some(_) => shard.copies.iter().position(|copy| self.ledger.spot(copy) == link.from)?,
        };
        let copy = shard.copies.get(position)?;
        let is_free = match copy {
            ShardCopy::Unassigned(_) => link.behind.is_none() && (position > 0 || shard.in_sync.is_empty()),
            _ => self.movable(shard, position).is_some(),
        };
        let is_planned = self.plans.of(link.shard).iter().any(|one| one.position == position);
        (is_free && !is_planned && self.ledger.spot(copy) == link.from && self.is_enabled(shard, position))
            .then_some(Move { shard: link.shard, position, from: link.from, to })
    }

    fn seeker_after<'a>(
        &'a self,
        shard: &'a Shard,
        position: usize,
        moves: &[Move],
        shifts: &'a [Shift],
    ) -> Seeker<'a> {
        let mut seeker = Seeker { shifts, ..self.seeker(shard, position) };
        for other in moves.iter().filter(|other| other.shard == shard.id) {
            seeker.others.retain(|seat| Some(*seat) != other.from);
            seeker.others.push(other.to);
        }
        seeker
    }

    /// Whether every rule holds once all these moves have begun.
    fn is_allowed(&self, routing: &Routing, chain: &[Move]) -> bool {
        chain.iter().enumerate().all(|(at, one)| {
            let others = [&chain[..at], &chain[at + 1..]].concat();
            let (shard, shifts) = (routing.shard(one.shard), shifts(&others));
            shard.is_some_and(|shard| {
                self.objection(&self.seeker_after(shard, one.position, &others, &shifts), one.to).is_none()
            })
        })
    }

    fn fits_gates(&self, routing: &Routing, chain: &[Move]) -> bool {
        let mut needed = BTreeMap::new();
        for one in chain {
            let gates = routing.shard(one.shard).and_then(|shard| self.gates(shard, one.position, one.to));
            let Some(gates) = gates else { return false };
            BTreeSet::from(gates).into_iter().for_each(|gate| *needed.entry(gate).or_insert(0) += 1);
        }
        needed.into_iter().all(|(gate, count)| count <= self.ledger.room(gate))
    }

    /// Begins the first set of moves that the throttles allow, in one transaction. A later pass finds the rest again.
    fn carry_out(&mut self, draft: &mut Draft, options: impl Iterator<Item = Vec<Move>>) -> bool {
        let routing = &draft.state().routing;
        let allowed = Vec::from_iter(options.filter(|moves| self.is_allowed(routing, moves)));
        // Moves that keep the rules only together may be more than a throttle ever lets through.
        let fits_singly =
            |moves: &&Vec<Move>| self.is_quiet() && moves.iter().all(|one| self.fits_gates(routing, &[*one]));
        let fitting = allowed.iter().find(|moves| self.fits_gates(routing, moves));
        let Some(moves) = fitting.or_else(|| allowed.iter().rfind(fits_singly)) else {
            // While it stays outdated, no move for balance takes the room.
            self.repair.outdated |= !self.is_quiet();
            return false;
        };
        for one in moves.iter().rev() {
            if let Some(mut shard) = draft.state().routing.shard(one.shard).cloned() {
                self.send(draft, &mut shard, one.position, one.to, None);
                self.due.insert(one.shard);
            }
        }
        draft.end_transaction();
        true
    }
}

fn shifts(moves: &[Move]) -> Vec<Shift> {
    moves.iter().map(|one| Shift { index: one.shard.index, from: one.from, to: one.to }).collect()
}
