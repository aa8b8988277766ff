//! Gets out of the dead ends that several awareness attributes make within one shard: the server that the next copy
//! needs is in one copy's zone and another's rack.

use super::ledger::Seat;
use super::repair::Move;
use super::rules::Seeker;
use super::{Placer, SLICE};
use crate::state::routing::Shard;
use std::collections::BTreeSet;

struct Choice<'a> {
    /// Its `others` are the servers chosen so far.
    seeker: Seeker<'a>,
    /// How many copies there are to be, and how many of them stay where they are.
    copies: usize,
    staying: usize,
    present: &'a [Seat],
    fresh: &'a [Seat],
    /// The problem is hard in general, so the search gives up at this effort.
    limit: usize,
}

impl Placer {
    /// The fewest moves after which the copy at `position` has a server, and no copy of the shard breaks a rule.
    pub(super) fn respread(&self, shard: &Shard, position: usize) -> Option<Vec<Move>> {
        if self.ledger.zones.len() < 2 || !self.plans.of(shard.id).is_empty() || self.source(shard).is_none() {
            return None;
        }
        let mut movers = Vec::new();
        for (other, copy) in shard.copies.iter().enumerate() {
            if copy.holder().is_some() {
                movers.push((other, Some(self.movable(shard, other)?)));
            } else if other == position {
                movers.push((other, self.ledger.spot(copy)));
            }
        }
        let alone = |position| Seeker { others: Vec::new(), ..self.seeker(shard, position) };
        let assigned = movers.iter().filter(|(position, _)| shard.copies[*position].holder().is_some());
        let present =
            assigned.filter_map(|&(position, seat)| seat.filter(|&seat| self.may_stay(&alone(position), seat)));
        let (present, seeker) = (Vec::from_iter(present), alone(position));
        let mut fresh = self.ledger.usable.clone();
        fresh.retain(|&seat| self.objection(&seeker, seat).is_none());
        fresh.sort_by_key(|&seat| self.weight(&seeker, seat));

        let (copies, limit) = (movers.len(), self.effort.get() + SLICE);
        let mut choice = Choice { seeker, copies, staying: copies, present: &present, fresh: &fresh, limit };
        loop {
            choice.staying = choice.staying.checked_sub(1)?;
            if self.complete(&mut choice, 0) {
                break;
            }
        }
        let (kept, new) = choice.seeker.others.split_at(choice.staying);
        movers.retain(|(_, seat)| seat.is_none_or(|seat| !kept.contains(&seat)));
        let moves =
            movers.into_iter().zip(new).map(|((position, from), &to)| Move { shard: shard.id, position, from, to });
        Some(Vec::from_iter(moves)).filter(|moves| moves.iter().all(|one| self.is_enabled(shard, one.position)))
    }

    /// Chooses the remaining servers, from `start` on in the list that the next one comes from.
    fn complete(&self, choice: &mut Choice<'_>, start: usize) -> bool {
        let chosen = choice.seeker.others.len();
        if chosen == choice.copies {
            return true;
        }
        let pool = if chosen < choice.staying { choice.present } else { choice.fresh };
        let mut tried = BTreeSet::new();
        for (at, &seat) in pool.iter().enumerate().skip(start) {
            self.spend(10);
            if self.effort.get() > choice.limit {
                return false;
            }
            if tried.insert(&self.ledger.nodes[seat].zones) && self.crowded_attribute(&choice.seeker, seat).is_none() {
                choice.seeker.others.push(seat);
                if self.complete(choice, if chosen + 1 == choice.staying { 0 } else { at + 1 }) {
                    return true;
                }
                choice.seeker.others.pop();
            }
        }
        false
    }
}
