//! Rounds of heartbeats. A quorum's answers to one round show that this node still led when the round began.

use super::super::ConnId;
use super::super::context::Context;
use super::Master;
use super::links::Links;
use super::queue::Answer;
use crate::wire::Renewal;
use std::collections::VecDeque;

#[derive(Default)]
pub struct Rounds {
    started: u64,
    confirmed: u64,
    /// Each with the round that it needs.
    waiting: VecDeque<(u64, Waiter)>,
}

pub enum Waiter {
    /// A router's reads and renewals.
    Confirm { conn: ConnId, id: u64, renewals: Vec<Renewal> },
    /// Tasks that changed nothing.
    Answers(Vec<Answer>),
}

impl Rounds {
    /// The first round that begins after now.
    pub fn next(&self) -> u64 {
        self.started + 1
    }

    pub fn wait(&mut self, waiter: Waiter) {
        self.waiting.push_back((self.next(), waiter));
    }

    /// Starts a round on every tick; and in between, for those who wait, whenever the last one is over.
    pub fn advance(&mut self, context: &mut Context, links: &mut Links, is_tick: bool) {
        self.count(context, links);
        let is_wanted = self.waiting.back().is_some_and(|(round, _)| *round > self.started);
        if is_tick || (is_wanted && self.confirmed == self.started) {
            self.started += 1;
            links.send_heartbeats(context, self.started, is_tick);
            self.count(context, links);
        }
    }

    fn count(&mut self, context: &Context, links: &Links) {
        if self.confirmed == self.started {
            return;
        }
        let answered = |id| if id == context.me() { self.started } else { links.round_answered(id).min(self.started) };
        let rounds = context.consensus.voters().all().map(answered);
        let confirmed = rounds.filter(|&round| context.consensus.is_quorum(|id| answered(id) >= round)).max();
        self.confirmed = self.confirmed.max(confirmed.unwrap_or(0));
    }

    /// Until its first commit, a master may not know all that its predecessors committed.
    pub fn take_confirmed(&mut self, context: &Context) -> Option<Waiter> {
        let is_ready = |(round, _): &mut (u64, Waiter)| *round <= self.confirmed && Master::is_established(context);
        self.waiting.pop_front_if(is_ready).map(|(_, waiter)| waiter)
    }

    pub fn into_answers(self) -> impl Iterator<Item = Answer> {
        self.waiting.into_iter().flat_map(|(_, waiter)| match waiter {
            Waiter::Answers(answers) => answers,
            Waiter::Confirm { .. } => Vec::new(),
        })
    }
}
