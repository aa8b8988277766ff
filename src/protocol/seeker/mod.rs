//! The role of a server without a master: it looks for peers, and joins a master, founds a cluster or stands.

mod bootstrap;
mod diagnosis;
mod election;
mod peers;

use super::context::Context;
use super::{ConnId, Effect, SeedNews};
use crate::state::{NodeId, Peer, Term, Text, Time};
use crate::wire::{Candidacy, Standing};
use election::Election;
use peers::Peers;
use std::collections::BTreeMap;
use std::time::Duration;

const SEED_INTERVAL: Duration = Duration::from_millis(500);

/// Why a node has no master.
pub enum Cause {
    Start,
    /// Its master is gone, as the text says.
    Lost(NodeId, String),
    /// Its master, which may be itself, has given up, perhaps in favour of a successor.
    Handover(Option<NodeId>),
    /// It has voted in a new term.
    Voted,
}

pub struct Seeker {
    pub peers: Peers,
    election: Election,
    seeds_due: Time,
    /// Whether every seed provider has answered or timed out, at least once.
    seeds_known: bool,
    seed_problems: BTreeMap<Text, Text>,
    complain_at: Time,
}

/// What a new master takes over from its election.
pub struct Victory {
    /// The servers that answered, at the addresses that they give now.
    pub found: Vec<Peer>,
    /// Whether all of them have started afresh.
    pub cold: bool,
}

impl Seeker {
    pub fn new(context: &mut Context, cause: &Cause, highest_term: Term) -> Self {
        let election = Election::new(context, cause, highest_term);
        Self {
            peers: Peers::default(),
            election,
            seeds_due: context.now,
            seeds_known: false,
            seed_problems: BTreeMap::new(),
            complain_at: context.now + Duration::from_secs(3),
        }
    }

    pub fn seeds(&mut self, context: &Context, news: SeedNews) {
        match news {
            SeedNews::Found(addresses) => addresses.into_iter().for_each(|address| self.peers.add(context, address)),
            SeedNews::Problem { source, why } => drop(self.seed_problems.insert(source, why)),
            SeedNews::RoundOver => self.seeds_known = true,
        }
    }

    pub fn opened(&mut self, context: &mut Context, conn: ConnId, peer: &Peer) {
        if self.peers.opened(context, conn, peer) {
            self.election.canvass(context, conn);
        }
    }

    /// A master that has stepped down must win a new term, however many votes still come for its old one.
    pub fn is_standing_in(&self, term: Term) -> bool {
        self.election.campaign == Some(term)
    }

    pub fn voted(&mut self, context: &mut Context) {
        self.election.wait_for_outcome(context);
    }

    pub fn flush(&mut self, context: &mut Context) {
        if context.now >= self.seeds_due {
            self.seeds_due = context.now + SEED_INTERVAL;
            self.peers.add_known(context);
            context.effects.push(Effect::FindSeeds);
        }
        if self.seeds_known {
            bootstrap::try_founding(context, &self.peers);
        }
        self.election.consider(context, &self.peers);
        self.peers.flush(context);
        if context.now >= self.complain_at {
            self.complain_at = context.now + Duration::from_secs(10);
            say!(warn, context, "no master: {}", self.diagnosis(context));
            self.seed_problems.clear();
        }
    }

    pub fn deadline(&self, context: &Context) -> Time {
        self.seeds_due.min(self.peers.deadline(context)).min(self.election.deadline(context))
    }

    pub fn victory(&self, context: &Context) -> Victory {
        let found = self.peers.answers(context).map(|(peer, _)| peer.clone()).collect();
        Victory { found, cold: !context.warm && self.peers.answers(context).all(|(_, standing)| !standing.warm) }
    }
}

/// Where this node stands, for a probe or its answer.
pub fn standing(context: &Context, master: Option<Peer>, peers: Option<&Peers>) -> Box<Standing> {
    Box::new(Standing {
        term: context.term(),
        accepted: context.consensus.accepted(),
        ready: is_ready(context),
        warm: context.warm,
        candidacy: candidacy(context),
        initial_nodes: bootstrap::initial_nodes(context).to_vec(),
        peers: peers.map(|peers| peers.worth_sharing(context)).unwrap_or_default(),
        master,
    })
}

fn is_ready(context: &Context) -> bool {
    !context.journal.is_storing_term() && !context.is_disk_stalled()
}

fn candidacy(context: &Context) -> Candidacy {
    let (me, state) = (&context.options.me, context.ledger.accepted());
    let votes = context.consensus.voters().contains(me.id);
    // A voter that has lost the master role may still hold the only copy of the last commit.
    if state.position().is_none() || !(me.roles.master || votes) || context.diverged {
        Candidacy::Unable
    } else if me.roles.leads() && votes && !context.stopping && !state.is_excluded(me.id, &me.name) {
        Candidacy::Keen
    } else {
        Candidacy::Reserve
    }
}
