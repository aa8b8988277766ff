//! Rounds of heartbeats. A quorum's answers to one round show that this node still led when the round began.

use super::super::ConnId;
use super::super::context::Context;
use super::Master;
use super::links::Links;
use super::queue::Answer;
use super::regroup::Regroup;
use crate::state::{NodeId, Time};
use crate::wire::Renewal;
use std::cmp::Reverse;
use std::collections::VecDeque;

#[derive(Default)]
pub struct Rounds {
    started: u64,
    confirmed: u64,
    /// When to ask all the voters, if the open round has gone to only a quorum of them.
    widen_at: Option<Time>,
    /// Each with the round that it needs.
    waiting: VecDeque<(u64, Waiter)>,
    /// How many reads the last round was started for, and how many wait for the next.
    reads_asked: usize,
    reads_unasked: usize,
    regroup: Regroup,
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

    pub fn wait(&mut self, waiter: Waiter, reads: u32) {
        self.reads_unasked += reads as usize;
        self.waiting.push_back((self.next(), waiter));
    }

    /// Starts a round on every tick; and in between, for those who wait, once the last is over and readers have gathered.
    pub fn advance(&mut self, context: &mut Context, links: &mut Links, is_tick: bool) {
        if self.confirmed < self.started {
            self.count(context, links);
            // A lone voter's rounds never get here. They are free, so nothing waits to share one.
            if self.confirmed == self.started {
                self.regroup.confirmed(context.now, self.reads_asked, self.reads_unasked);
            }
        }
        let is_due = context.now >= self.deadline();
        if is_tick || is_due {
            let is_late = is_due && self.confirmed < self.started;
            if is_due {
                self.regroup.started(context, self.reads_unasked);
            }
            context.count("rounds");
            self.reads_asked = std::mem::take(&mut self.reads_unasked);
            (self.started, self.widen_at) = (self.started + 1, None);
            let asked = (!is_tick).then(|| self.choose_voters(context, links, is_late));
            links.send_heartbeats(context, self.started, asked.as_deref());
            self.count(context, links);
        }
    }

    /// When a round must start, apart from the ticks.
    pub fn deadline(&self) -> Time {
        if self.confirmed < self.started {
            self.widen_at.unwrap_or(Time::NEVER)
        } else if self.waiting.back().is_some_and(|(round, _)| *round > self.started) {
            self.regroup.start(self.reads_unasked)
        } else {
            Time::NEVER
        }
    }

    /// The quickest quorum is enough, if it is likely to answer well before the rest would be asked.
    fn choose_voters(&mut self, context: &Context, links: &Links, is_late: bool) -> Vec<NodeId> {
        let (me, delay) = (context.me(), context.tuning.replication_delay);
        let mut voters: Vec<_> = context.consensus.voters().all().filter(|&id| id != me).collect();
        voters.sort_by_key(|&id| (Reverse(links.round_answered(id)), links.round_trip(id)));
        let is_enough = |few: &[NodeId]| {
            context.consensus.is_quorum(|id| id == me || few.contains(&id))
                && few.iter().all(|&id| 2 * links.round_trip(id) < delay)
        };
        if let Some(count) = (0..voters.len()).find(|&count| !is_late && is_enough(&voters[..count])) {
            voters.truncate(count);
            self.widen_at = Some(context.now + delay);
        }
        voters
    }

    fn count(&mut self, context: &Context, links: &Links) {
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
