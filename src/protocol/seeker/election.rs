//! When to stand. The answers to probes are the pre-vote, so a node that can't win never raises a term.

use super::super::ConnId;
use super::super::context::Context;
use super::{Cause, Peers, candidacy, is_ready};
use crate::state::{NodeId, Peer, Term, Time};
use crate::wire::{Candidacy, Message, Standing};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

/// How long to wait for voters that have yet to answer, since one of them may rank higher.
const GRACE: Duration = Duration::from_millis(20);
/// How long to leave to another node's attempt, besides its round trips and a random part.
const PATIENCE: Duration = Duration::from_millis(80);
const LONGEST_JITTER: Duration = Duration::from_millis(250);

pub struct Election {
    /// The master that was lost. No one waits for its answer.
    lost: Option<NodeId>,
    /// Whether this node was named as the successor.
    anointed: bool,
    highest_term: Term,
    /// Terms in which this node has stood or voted since it last had a master.
    rounds: u32,
    quiet_until: Time,
    /// Since when a quorum has been willing, and how long this node lets a better one try.
    willing: Option<(Time, Duration)>,
    stand_at: Time,
    /// The term in which it is collecting votes.
    pub campaign: Option<Term>,
}

impl Election {
    pub fn new(context: &mut Context, cause: &Cause, highest_term: Term) -> Self {
        let mut election = Self {
            lost: None,
            anointed: false,
            highest_term,
            rounds: 0,
            quiet_until: context.now,
            willing: None,
            stand_at: Time::NEVER,
            campaign: None,
        };
        match *cause {
            Cause::Lost(master, _) => election.lost = Some(master),
            Cause::Handover(Some(successor)) if successor == context.me() => election.anointed = true,
            Cause::Handover(Some(_)) | Cause::Voted => election.wait_for_outcome(context),
            Cause::Handover(None) | Cause::Start => {}
        }
        election
    }

    /// Leaves time for the attempt that is under way.
    pub fn wait_for_outcome(&mut self, context: &mut Context) {
        self.rounds += 1;
        self.quiet_until = context.now + self.patience(context);
        (self.anointed, self.willing, self.stand_at) = (false, None, Time::NEVER);
    }

    pub fn consider(&mut self, context: &mut Context, peers: &Peers) {
        self.stand_at = Time::NEVER;
        if context.now < self.quiet_until {
            return;
        }
        let answers: BTreeMap<_, _> = peers.answers(context).map(|answer| (answer.0.id, answer)).collect();
        self.highest_term = answers.values().map(|(_, standing)| standing.term).fold(self.highest_term, Term::max);
        if !could_win(context, &answers) {
            self.willing = None;
            return;
        }

        let (since, patience) = self.willing.unwrap_or_else(|| (context.now, self.patience(context)));
        self.willing = Some((since, patience));
        self.stand_at = if self.anointed {
            since
        } else if answers.values().any(|(peer, standing)| self.is_outranked_by(context, peer, standing)) {
            since + patience * if candidacy(context) == Candidacy::Keen { 1 } else { 3 }
        } else if self.rounds == 0 && self.awaits_a_voter(context, peers, &answers) {
            since + GRACE + 2 * context.round_trip.get()
        } else {
            since
        };
        if context.now >= self.stand_at {
            self.stand(context, peers);
        }
    }

    /// Asks a peer for its vote, if this node is standing.
    pub fn canvass(&self, context: &mut Context, conn: ConnId) {
        if let Some(term) = self.campaign.filter(|&term| term == context.term() && context.now < self.quiet_until) {
            context.send(conn, Message::VoteRequest { term });
        }
    }

    pub fn deadline(&self, context: &Context) -> Time {
        if context.now < self.quiet_until { self.quiet_until } else { self.stand_at }
    }

    fn stand(&mut self, context: &mut Context, peers: &Peers) {
        self.wait_for_outcome(context);
        let term = Term(self.highest_term.max(context.term()).0.saturating_add(1));
        let Some(ballot) = context.enter_term(term, context.me()) else { return };
        say!(debug, context, "standing for term {term}");
        context.count(if self.campaign.replace(term).is_some() { "elections_repeated" } else { "elections_started" });
        context.send_when_stored(ConnId::SELF, Message::Vote { term, accepted: ballot.accepted });
        peers.connections().for_each(|conn| self.canvass(context, conn));
    }

    fn patience(&self, context: &mut Context) -> Duration {
        let jitter = (PATIENCE * (self.rounds.min(8) + 1)).min(LONGEST_JITTER) + 2 * context.round_trip.get();
        PATIENCE + 5 * context.round_trip.get() + context.jitter(jitter)
    }

    /// The id counts only in the first round: the lowest node may be unable to reach a quorum.
    fn is_outranked_by(&self, context: &Context, peer: &Peer, theirs: &Standing) -> bool {
        let tie_break = |id: NodeId| (self.rounds == 0).then_some(Reverse(id));
        let mine = (context.consensus.accepted(), candidacy(context), tie_break(context.me()));
        is_free(theirs)
            && theirs.candidacy != Candidacy::Unable
            && (theirs.accepted, theirs.candidacy, tie_break(peer.id)) > mine
    }

    fn awaits_a_voter(&self, context: &Context, peers: &Peers, answers: &Answers<'_>) -> bool {
        let is_down = |id| {
            let address = context.ledger.accepted().peer(id).map(|peer| peer.address);
            peers.targets().any(|(known, target)| Some(*known) == address && target.failure.is_some())
        };
        let has_answered = |id| answers.get(&id).is_some_and(|(_, standing)| standing.master.is_none());
        let mut others = context.consensus.voters().all().filter(|&id| id != context.me() && Some(id) != self.lost);
        others.any(|id| !has_answered(id) && !is_down(id))
    }
}

type Answers<'a> = BTreeMap<NodeId, (&'a Peer, &'a Standing)>;

fn is_free(standing: &Standing) -> bool {
    standing.master.is_none() && standing.ready
}

fn could_win(context: &Context, answers: &Answers<'_>) -> bool {
    let me = &context.options.me;
    let leads_already = |(peer, standing): &(&Peer, &Standing)| {
        standing.master.as_ref().is_some_and(|master| master.id == peer.id) && standing.term >= context.term()
    };
    let would_vote = |id: NodeId| {
        let agrees = |standing: &Standing| is_free(standing) && standing.accepted <= context.consensus.accepted();
        id == me.id || answers.get(&id).is_some_and(|(_, standing)| agrees(standing))
    };
    let eligible = answers.values().filter(|(peer, _)| peer.roles.master && would_vote(peer.id)).count() + 1;
    // One that can't stay master is of use only if it has someone to hand over to.
    let has_heir = me.roles.leads() || answers.values().any(|(peer, _)| peer.roles.leads());
    candidacy(context) != Candidacy::Unable
        && is_ready(context)
        && has_heir
        && !answers.values().any(leads_already)
        && context.consensus.is_quorum(would_vote)
        && eligible >= context.tuning.minimum_masters
}
