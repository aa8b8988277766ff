//! Who should vote: an odd number of live, caught-up, master-eligible members.

use super::super::consensus::{Forbidden, is_majority};
use super::super::context::Context;
use super::links::Links;
use crate::state::{NodeId, limits};
use std::collections::BTreeSet;

pub enum Review {
    Keep,
    Change(BTreeSet<NodeId>),
    /// The change needs a new election first.
    LacksVotes,
}

/// From best to worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fitness {
    Master,
    LiveVoter,
    /// Could vote, and could lead.
    Spare,
    SpareVotingOnly,
    /// Silent, or gone on purpose. It gives way to a spare, but the set does not shrink for it.
    AwayVoter,
    DeadVoter,
}

pub fn review(context: &Context, links: &Links) -> Review {
    let current = &context.consensus.voters().accepted;
    let candidates = context.ledger.accepted().servers.iter().map(|(&id, _)| id).filter(|id| !current.contains(id));
    let mut ranked: Vec<(Fitness, NodeId)> =
        current.iter().copied().chain(candidates).filter_map(|id| Some((fitness(context, links, id)?, id))).collect();
    ranked.sort();

    let count = |test: fn(Fitness) -> bool| ranked.iter().filter(|(fitness, _)| test(*fitness)).count();
    let live = count(|fitness| fitness < Fitness::AwayVoter);
    let staying = ranked.iter().filter(|(_, id)| current.contains(id)).count();
    let expected = staying - count(|fitness| fitness == Fitness::DeadVoter);
    let odd = |size: usize| size.saturating_sub(1) | 1;
    let size = odd(live.max(expected).min(limits::VOTERS)).max(if staying >= 3 { 3 } else { 1 });

    ranked.truncate(size);
    let voters: BTreeSet<_> = ranked.iter().map(|(_, id)| *id).collect();
    let could_commit = is_majority(&voters, |id| links.is_in_step(context, id));
    match context.consensus.may_publish(&voters) {
        _ if voters == *current || !could_commit => Review::Keep,
        // Whether it may is checked again when the next batch is built.
        Ok(()) | Err(Forbidden::PublicationInFlight) if has_votes(context, &voters) => Review::Change(voters),
        Ok(()) | Err(Forbidden::PublicationInFlight | Forbidden::TooFewVotes) => Review::LacksVotes,
        Err(_) => Review::Keep,
    }
}

fn has_votes(context: &Context, voters: &BTreeSet<NodeId>) -> bool {
    is_majority(voters, |id| context.consensus.votes().contains(&id))
}

/// Nothing for a server that must not vote, or not yet.
fn fitness(context: &Context, links: &Links, id: NodeId) -> Option<Fitness> {
    let state = context.ledger.accepted();
    let peer = state.peer(id).filter(|peer| peer.roles.master && !state.is_excluded(id, &peer.name))?;
    let member = state.servers.get(&id);
    let is_well = member.is_some_and(|member| member.active && member.reachable);
    let is_voter = context.consensus.voters().accepted.contains(&id);
    Some(match (is_voter, is_well) {
        _ if id == context.me() && peer.roles.leads() => Fitness::Master,
        (true, true) => Fitness::LiveVoter,
        // A voter that is back, and is only waiting for its join or its unmarking.
        (true, false) if links.is_in_step(context, id) => Fitness::LiveVoter,
        (true, false) if state.absentees.get(&id).is_none_or(|absentee| absentee.expected) => Fitness::AwayVoter,
        (true, false) => Fitness::DeadVoter,
        (false, true) if links.is_in_step(context, id) && peer.roles.leads() => Fitness::Spare,
        (false, true) if links.is_in_step(context, id) => Fitness::SpareVotingOnly,
        (false, _) => return None,
    })
}
