//! The role of the master: it takes tasks, publishes them in batches, and answers once they are committed.

mod admission;
mod batch;
mod configure;
mod keys;
mod leases;
mod links;
mod locks;
mod members;
mod pace;
mod placing;
mod queue;
mod regroup;
mod replica;
mod rounds;
mod succession;
mod voters;

pub use leases::LeaseMemory;

use super::consensus::Ballot;
use super::context::Context;
use super::disk::Store;
use super::seeker::{Cause, Victory};
use super::{ConnId, Ticket, UpdateFn};
use crate::placement::Placer;
use crate::state::{Change, NodeId, Peer, Position, Reason, Term, Text, Time};
use crate::wire::{Access, Message, Operation, Outcome, Priority, Report, Request};
use admission::Admission;
use batch::Batch;
use leases::LeaseClock;
use links::Links;
use queue::{Answer, Queue, Reply, Work};
use rand::RngExt;
use regroup::Regroup;
use rounds::{Rounds, Waiter};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use succession::Succession;

/// The master commits without its own disk if others are quicker, but runs only this far ahead of it.
const MAX_DISK_BACKLOG: usize = 64 << 20;

pub struct Master {
    links: Links,
    queue: Queue,
    regroup: Regroup,
    rounds: Rounds,
    leases: LeaseClock,
    admission: Admission,
    placer: Placer,
    succession: Succession,
    reports: BTreeMap<NodeId, Report>,
    in_flight: Option<InFlight>,
    /// The voters to publish next, if they are to change.
    next_voters: Option<BTreeSet<NodeId>>,
    /// Whether all servers were down at once, so that the transient settings end.
    cold: bool,
    since: Time,
    next_tick: Time,
}

struct InFlight {
    answers: Vec<Answer>,
    since: Time,
    changes_servers: bool,
}

fn no_longer_master() -> Outcome {
    Reason::NoMaster.because("this node is no longer the master").into()
}

impl Master {
    pub fn new(context: &mut Context, victory: Victory) -> Self {
        say!(info, context, "elected master in term {}", context.term());
        context.count("elections_won");
        let seed = context.rng.random();
        Self {
            links: Links::new(context, victory.found),
            queue: Queue::default(),
            regroup: Regroup::default(),
            rounds: Rounds::default(),
            leases: LeaseClock::default(),
            admission: Admission::default(),
            placer: Placer::new(context.options.rules.clone(), context.ledger.accepted(), context.now, seed),
            succession: Succession::default(),
            reports: BTreeMap::new(),
            in_flight: None,
            next_voters: None,
            cold: victory.cold,
            since: context.now,
            next_tick: context.now + context.tuning.heartbeat,
        }
    }

    /// Whether this term's first publication has committed.
    fn is_established(context: &Context) -> bool {
        context.ledger.base().position().term == context.term()
    }

    pub fn opened(&mut self, context: &mut Context, conn: ConnId, peer: &Peer) {
        self.links.opened(context, conn, peer);
    }

    pub fn closed(&mut self, context: &mut Context, conn: ConnId, why: Text) {
        self.links.closed(context, conn, why);
    }

    /// A server without a master has probed this one.
    pub fn probed(&mut self, context: &mut Context, peer: &Peer, term: Term) {
        self.succession.saw_term(context, term);
        self.links.knock(context, peer);
    }

    pub fn handle(&mut self, context: &mut Context, conn: ConnId, from: NodeId, message: Message) {
        match message {
            // One that comes on a connection of an earlier term was refused by that term's `Handover`.
            Message::Forward { request, .. } if conn != ConnId::SELF && !self.links.data_arrived(context, conn) => {
                Reply::Router(conn, request.id).send(context, no_longer_master());
            }
            Message::Forward { access, request } => self.request(context, conn, access, request),
            Message::Pong => drop(self.links.data_arrived(context, conn)),
            Message::Accepted(position) => {
                let is_expected = conn == ConnId::SELF || self.links.accepted(context, conn, position);
                if is_expected {
                    self.count_answer(context, from, position);
                }
            }
            Message::Confirm { id, renewals, lost, reads } => {
                // Idle members renew too, so only reads count.
                if reads.is_some() {
                    context.beat(0);
                }
                lost.into_iter().for_each(|lease| self.leases.connection_lost(context, lease, conn));
                self.rounds.wait(Waiter::Confirm { conn, id, renewals }, reads.unwrap_or(0));
            }
            Message::HeartbeatAck { term, round, storing } => {
                self.succession.saw_term(context, term);
                self.links.heard(context, conn, term, round, storing);
            }
            Message::Follow { term, voted, accepted, base, cluster } => {
                self.succession.saw_term(context, term);
                let is_ours = cluster == context.ledger.accepted().identity.uuid;
                if term == context.term() && self.links.follows(context, conn, accepted, is_ours.then_some(base)) {
                    if voted {
                        context.consensus.count_vote(from, Ballot { term, accepted });
                    }
                    if is_ours {
                        self.count_answer(context, from, accepted);
                    }
                }
            }
            Message::Hurry(length) => self.links.hurry(context, conn, length),
            Message::SnapshotAck { index } => self.links.chunk_arrived(context, conn, index),
            Message::JoinRequest(join) => self.admission.apply(context, &mut self.links, &self.rounds, conn, *join),
            Message::ValidateJoinAnswer { refusal } => self.admission.validated(context, &self.links, from, refusal),
            _ => {}
        }
    }

    fn request(&mut self, context: &mut Context, conn: ConnId, access: Access, request: Request) {
        let (reply, operation) = (Reply::Router(conn, request.id), &request.operation);
        let checked = access.check(operation.needs(), operation.variant()).and_then(|()| operation.check());
        let outcome = match (checked, operation) {
            (Err(refusal), _) => refusal.into(),
            (_, Operation::Reports) => Outcome::Reports(self.reports.clone()),
            (_, Operation::PendingTasks) => Outcome::Tasks(self.queue.list(context.now)),
            (Ok(bytes), _) => {
                let (priority, timeout) = (queue::priority_of(operation), request.timeout);
                return self.queue.push(context, Work::Request(request), reply, priority, timeout, bytes);
            }
        };
        reply.send(context, outcome);
    }

    pub fn update(
        &mut self,
        context: &mut Context,
        ticket: Ticket,
        update: UpdateFn,
        priority: Priority,
        timeout: Duration,
    ) {
        self.queue.push(context, Work::Update(update), Reply::Application(ticket), priority, timeout, 1024);
    }

    fn count_answer(&mut self, context: &mut Context, from: NodeId, position: Position) {
        if !context.consensus.count_answer(from, position) {
            return;
        }
        let first = !Self::is_established(context);
        context.commit(position);
        if first {
            self.leases.start(context);
            // Failures before now, such as the last master's, found no lease to mark.
            self.links.recall_failed();
        }
        let Some(InFlight { answers, since, changes_servers }) = self.in_flight.take() else { return };
        context.count("commits");
        context.add("commit_micros", (context.now - since).as_micros() as u64);
        self.links.committed(position);
        self.regroup.committed(context.now, context.now - since, answers.len(), self.queue.len());
        // With no batch to carry the news, it goes first, so that all servers tell their watchers side by side.
        if self.queue.is_empty() {
            self.links.replicate(context);
        }
        self.answer(context, answers);
        if changes_servers {
            self.links.track(context);
            self.review_voters(context);
        }
    }

    fn answer(&mut self, context: &mut Context, answers: Vec<Answer>) {
        for Answer { reply, outcome, .. } in answers {
            match reply {
                Reply::Applicant(id) => self.admission.decided(context, &self.links, id, outcome),
                _ => reply.send(context, outcome),
            }
        }
    }

    /// An error ends the role.
    pub fn flush(&mut self, context: &mut Context) -> Result<(), Cause> {
        let is_tick = context.now >= self.next_tick;
        if is_tick {
            self.next_tick = context.now + context.tuning.heartbeat;
            self.links.maintain(context, |id| self.admission.has(id));
            self.queue.expire(context);
            self.review_voters(context);
        }
        let failed = self.links.take_failed();
        if is_tick || !failed.is_empty() {
            self.check_quorum(context)?;
        }
        for member in failed.iter().filter_map(|id| context.ledger.accepted().servers.get(id)) {
            self.leases.suspect(member.lease, context.now);
        }
        self.succession.check(context, &self.links, self.in_flight.is_some())?;

        if self.admission.is_busy() {
            // A joiner must hold the commit of its join by the time that it is told of it.
            self.links.replicate(context);
            self.admission.advance(context, &mut self.links, &mut self.queue);
        }
        if self.next_batch(context) <= context.now {
            self.publish(context);
        }
        self.links.replicate(context);
        self.rounds.advance(context, &mut self.links, is_tick);
        while let Some(waiter) = self.rounds.take_confirmed(context) {
            self.confirmed(context, waiter);
        }
        Ok(())
    }

    pub fn deadline(&self, context: &Context) -> Time {
        self.next_tick.min(self.next_batch(context)).min(self.links.deadline()).min(self.rounds.deadline())
    }

    /// When there will be something to publish, and room for it.
    fn next_batch(&self, context: &Context) -> Time {
        let is_full = self.in_flight.is_some() || context.journal.backlog_bytes() > MAX_DISK_BACKLOG;
        // Followers learn durably that a change of voters has committed only from the publication after it.
        let voters_changed =
            self.next_voters.is_some() || *context.consensus.voters() != context.ledger.accepted().voters;
        if is_full {
            Time::NEVER
        } else if !Self::is_established(context) {
            context.now
        } else if self.succession.is_retiring() {
            Time::NEVER
        } else if voters_changed || self.queue.is_pressing(context) {
            context.now
        } else if !self.queue.is_empty() {
            self.regroup.start(self.queue.len()).max(context.now)
        } else if context.ledger.accepted().is_quarantined() {
            self.leases.deadline()
        } else {
            self.leases.deadline().min(self.placer.deadline())
        }
    }

    fn publish(&mut self, context: &mut Context) {
        self.regroup.started(context, self.queue.len());
        let voters = self.next_voters.take().filter(|voters| context.consensus.may_publish(voters).is_ok());
        let voters = voters.unwrap_or_else(|| context.consensus.voters().accepted.clone());
        let mut batch = Batch::new(context, &mut self.leases, &mut self.placer);
        if !Self::is_established(context) {
            batch.begin_term(self.cold);
        }
        batch.set_voters(&voters);
        batch.settle_leases();
        let mut answers = Vec::new();
        // A master that is about to go leaves the queue to its successor.
        if !self.succession.is_retiring() {
            while !batch.is_full(answers.len())
                && (!self.regroup.is_enough(answers.len()) || self.queue.is_pressing(context))
                && let Some(task) = self.queue.pop()
            {
                answers.push(batch.run(task));
            }
            batch.place();
            batch.raise_protocol();
        }
        let draft = batch.finish();
        if draft.changes().is_empty() {
            // All were reads in effect, and need only to know that this node still leads.
            self.rounds.wait(Waiter::Answers(answers), 0);
            return;
        }

        let (position, voters) = context.consensus.publish(&voters).expect("checked above, with nothing in flight");
        assert_eq!(voters, draft.state().voters, "a publication carries the master's voters");
        let changes_servers = self.observe(draft.changes());
        self.links.published(context, position, &draft);
        let publication = draft.finish(position);
        context.beat(publication.diff.transactions());
        context.add("tasks_published", answers.len() as u64);
        context.add("bytes_published", publication.diff.body.len() as u64);
        context.store(Store::Accept(vec![publication.diff.clone()]));
        context.ledger.push(publication);
        context.send_when_stored(ConnId::SELF, Message::Accepted(position));
        self.in_flight = Some(InFlight { answers, since: context.now, changes_servers });
    }

    /// Drops the reports of those who go, and says whether the set of servers or voters is touched.
    fn observe(&mut self, changes: &[Change]) -> bool {
        let mut changes_servers = false;
        for change in changes {
            changes_servers |= match change {
                Change::MemberRemoved { id, server } => {
                    self.reports.remove(id);
                    *server
                }
                Change::Member(member) => member.profile.is_server(),
                Change::Master(_) | Change::Voters(_) | Change::Exclusion { .. } => true,
                _ => false,
            };
        }
        changes_servers
    }

    fn confirmed(&mut self, context: &mut Context, waiter: Waiter) {
        match waiter {
            Waiter::Answers(answers) => self.answer(context, answers),
            Waiter::Confirm { conn, id, renewals } => {
                let mut outcomes = Vec::with_capacity(renewals.len());
                for renewal in renewals {
                    let granted = self.leases.renew(context, renewal.credential, conn);
                    let member = context.ledger.accepted().member_of(renewal.credential.lease);
                    if let (Ok(_), Some(member), Some(report)) = (&granted, member, renewal.report) {
                        self.reports.insert(member.id(), report);
                    }
                    outcomes.push(granted.map_or_else(Outcome::from, Outcome::Renewed));
                }
                context.send(conn, Message::Confirmed { id, revision: context.ledger.base().revision(), outcomes });
            }
        }
    }

    fn review_voters(&mut self, context: &mut Context) {
        if Self::is_established(context) {
            match voters::review(context, &self.links) {
                voters::Review::Keep => self.next_voters = None,
                voters::Review::Change(voters) => self.next_voters = Some(voters),
                voters::Review::LacksVotes => self.succession.stand_again(context.term()),
            }
        }
    }

    fn check_quorum(&self, context: &mut Context) -> Result<(), Cause> {
        /// Master-eligible servers that are not voters need a moment to join a new master.
        const GRACE: Duration = Duration::from_secs(2);
        let why = if !context.consensus.is_quorum(|id| self.links.may_answer(context, id)) {
            "it can't reach a quorum of the voters"
        } else if context.now > self.since + GRACE && self.links.eligible(context) < context.tuning.minimum_masters {
            "it reaches fewer master-eligible nodes than discovery.zen.minimum_master_nodes"
        } else {
            return Ok(());
        };
        say!(warn, context, "stepping down as master: {why}");
        context.count("quorums_lost");
        context.false_starts += u32::from(!Self::is_established(context));
        Err(Cause::Handover(None))
    }

    /// Whether stopping should still wait for a handover.
    pub fn is_handing_over(&self, context: &Context) -> bool {
        self.succession.is_retiring() || self.links.has_heir(context)
    }

    pub fn highest_term(&self) -> Term {
        self.succession.highest_term
    }

    /// The oldest version from which a follower still needs the history.
    pub fn history_needed(&self, context: &Context) -> Option<crate::state::Version> {
        self.links.history_needed(context)
    }

    pub fn figures(&self, context: &Context) -> impl Iterator<Item = (Text, u64)> {
        self.links.lags(context).chain([("queued_tasks".into(), self.queue.len() as u64)])
    }

    /// Answers every task, and tells the followers.
    pub fn leave(mut self, context: &mut Context, successor: Option<NodeId>) {
        let in_flight = self.in_flight.into_iter().flat_map(|in_flight| in_flight.answers);
        for Answer { reply, changed_state, .. } in in_flight.chain(self.rounds.into_answers()) {
            reply.send(context, if changed_state { Outcome::Unknown } else { no_longer_master() });
        }
        while let Some(task) = self.queue.pop() {
            task.reply.send(context, no_longer_master());
        }
        self.leases.stop(context);
        self.links.hand_over(context, successor);
        context.discard(self.placer);
    }
}
