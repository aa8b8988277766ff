//! A server's part in the cluster. It only dispatches: to its role, its router, and its own join.

use super::application::Application;
use super::connections::Stage;
use super::consensus::Ballot;
use super::context::Context;
use super::disk::{Recovered, Store};
use super::follower::Follower;
use super::master::Master;
use super::options::{NodeOptions, Tuning};
use super::router::{Router, Uplink};
use super::seeker::{self, Cause, Seeker};
use super::{ConnId, Effect, Failure, Input, Notice, Ticket, UpdateFn};
use crate::state::{ClusterState, Mismatch, NodeId, Peer, Position, Printable, Reason, Refusal, Term, Text, Time};
use crate::wire::{Access, Message, Operation, Outcome, Priority, Request, Status};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub struct Node {
    context: Context,
    role: Role,
    role_since: Time,
    router: Router,
    application: Application,
    /// The driver's clock when it was last read.
    clock: Time,
    /// The last commit that the disk was told of, and when it may next be told.
    commit_stored: (Position, Time),
    /// Whether the master that was just lost had answered every request that it applied.
    handed_over: bool,
}

enum Role {
    Seeking(Box<Seeker>),
    Following(Box<Follower>),
    Leading(Box<Master>),
}

impl Node {
    pub fn new(options: NodeOptions, recovered: Recovered, now: Time) -> Result<Self, Mismatch> {
        let mut context = Context::new(options, recovered)?;
        let role = Role::Seeking(Box::new(Seeker::new(&mut context, &Cause::Start, Term(0))));
        let mut router = Router::default();
        router.add_caller(ConnId::LOCAL, None);
        let (application, commit_stored) = Default::default();
        Ok(Self {
            role_since: context.now,
            context,
            role,
            router,
            application,
            clock: now,
            commit_stored,
            handed_over: false,
        })
    }

    /// A node wakes at least this often, so a much longer step of the clock was a pause.
    fn longest_sleep(&self) -> Duration {
        2 * self.context.tuning.heartbeat
    }

    fn advance(&mut self, now: Time) {
        let step = now - std::mem::replace(&mut self.clock, now);
        self.context.now = self.context.now + step.min(self.longest_sleep() * 5 / 4);
    }

    pub fn handle(&mut self, now: Time, input: Input) {
        self.advance(now);
        match input {
            Input::Accepted { conn, from, access } => self.context.connections.accept(conn, from, access),
            Input::Message(conn, message) => self.receive(conn, message),
            Input::Closed(conn, why) => {
                self.closed(conn, why);
                self.context.forget(conn);
            }
            Input::Stored(number) => self.context.stored(number),
            Input::Seeds(news) => {
                if let Role::Seeking(seeker) = &mut self.role {
                    seeker.seeds(&self.context, news);
                }
            }
        }
        self.settle();
    }

    fn receive(&mut self, conn: ConnId, message: Message) {
        if conn == ConnId::LOCAL {
            return self.serve(conn, Access::Node, message);
        }
        let Some(connection) = self.context.connections.get(conn) else { return };
        let access = connection.access;
        let what =
            if let Message::Request(request) = &message { request.operation.variant() } else { message.variant() };
        if let Err(refusal) = access.check(message.needs(), what) {
            return match message {
                Message::Request(Request { id, .. }) => {
                    self.context.send(conn, Message::Response { id, outcome: refusal.into() })
                }
                Message::Subscribe(it) => self.context.send(conn, Message::SubscriptionRefused { id: it.id, refusal }),
                _ => self.refuse(conn, refusal),
            };
        }
        match (&connection.stage, message) {
            (Stage::Caller, message) => self.serve(conn, access, message),
            (Stage::Server(_) | Stage::AwaitingResponse, Message::Refused(refusal)) => {
                if refusal.reason == Reason::DuplicateId && self.router.uplink().is_none() {
                    self.context.effects.push(Effect::Notify(Notice::Stopped(Some(refusal.clone()))));
                }
                self.closed(conn, smol_str::format_smolstr!("refused: {refusal}"));
                self.context.close(conn);
            }
            (Stage::Server(peer), message) => self.converse(conn, peer.id, message),
            (Stage::AwaitingRequest, Message::HandshakeRequest(greeting)) => {
                // Of two processes with one id, the older stays. The younger stops when its own dial is refused.
                let is_older = greeting.uptime.is_some_and(|uptime| uptime > self.context.now - Time::default());
                match self.context.welcome(conn, &greeting, self.router.served_master().cloned()) {
                    Ok(()) if greeting.server.is_none() => self.router.add_caller(conn, greeting.cluster_uuid),
                    Ok(()) => {}
                    Err(refusal)
                        if refusal.reason == Reason::DuplicateId && is_older && self.router.uplink().is_none() =>
                    {
                        self.context.close(conn);
                    }
                    Err(refusal) => self.refuse(conn, refusal),
                }
            }
            (Stage::AwaitingResponse, Message::HandshakeResponse(welcome)) => {
                self.context.welcomed(conn, welcome.server.clone());
                match &mut self.role {
                    Role::Seeking(seeker) => seeker.opened(&mut self.context, conn, &welcome.server),
                    Role::Leading(master) => master.opened(&mut self.context, conn, &welcome.server),
                    Role::Following(_) => {}
                }
            }
            (_, other) => self
                .refuse(conn, Reason::Invalid.because(format_args!("{} came before the handshake", other.variant()))),
        }
    }

    fn refuse(&mut self, conn: ConnId, refusal: Refusal) {
        if let Some(connection) = self.context.connections.get(conn).filter(|_| !refusal.reason.is_passing()) {
            let address = connection.address;
            if self.context.is_news(&refusal.detail) {
                say!(warn, self.context, "refused the connection from {address}: {refusal}");
            }
        }
        self.closed(conn, refusal.detail.clone());
        self.context.send(conn, Message::Refused(refusal));
        self.context.close(conn);
    }

    /// The context must still know the connection.
    fn closed(&mut self, conn: ConnId, why: Text) {
        self.router.remove_caller(&mut self.context, conn);
        match &mut self.role {
            Role::Seeking(seeker) => seeker.peers.closed(&self.context, conn, why),
            Role::Leading(master) => master.closed(&mut self.context, conn, why),
            Role::Following(follower) if follower.owns(conn) => {
                let cause = follower.lost(format_args!("is disconnected: {}", Printable(&why)));
                self.seek(cause);
            }
            Role::Following(_) => {}
        }
    }

    /// Handles a message from a caller, a client, or this server's own session.
    fn serve(&mut self, conn: ConnId, access: Access, message: Message) {
        match message {
            Message::Request(Request { id, operation: Operation::Status, .. }) => {
                let outcome = Outcome::Status(Box::new(self.status()));
                self.context.send(conn, Message::Response { id, outcome });
            }
            Message::JoinRequest(join) if conn == ConnId::LOCAL => self.application.renew(join),
            message => self.router.handle(&mut self.context, conn, access, message),
        }
    }

    /// Handles a message from another server, or from this one to itself.
    fn converse(&mut self, conn: ConnId, from: NodeId, message: Message) {
        let context = &mut self.context;
        let is_uplink =
            |router: &Router| router.uplink().is_some_and(|uplink| [uplink.data, uplink.control].contains(&conn));
        match (message, &mut self.role) {
            (message @ (Message::Response { .. } | Message::Confirmed { .. }), _) if is_uplink(&self.router) => {
                self.router.answered(context, message);
            }
            (Message::Heartbeat { term, round, committed, round_trip }, role) => {
                if let Role::Following(follower) = role
                    && (follower.master.id, context.term()) == (from, term)
                {
                    follower.heartbeat(context, conn, committed, round_trip);
                }
                // This says only that the node has entered no higher term, so it need not wait for the disk.
                context.send(
                    conn,
                    Message::HeartbeatAck { term: context.term(), round, storing: !context.journal.is_idle() },
                );
            }
            (Message::Probe(standing), role) => {
                let Some(peer) = context.connections.peer(conn).cloned() else { return };
                let (master, peers) = match role {
                    Role::Seeking(seeker) => {
                        seeker.peers.probed(context, &peer, &standing);
                        (None, Some(&seeker.peers))
                    }
                    Role::Following(follower) => (Some(follower.master.clone()), None),
                    Role::Leading(master) => {
                        master.probed(context, &peer, standing.term);
                        (Some(context.options.me.clone()), None)
                    }
                };
                context.send(conn, Message::ProbeAnswer(seeker::standing(context, master, peers)));
            }
            (Message::ProbeAnswer(standing), Role::Seeking(seeker)) => seeker.peers.answered(context, conn, *standing),
            (Message::VoteRequest { term }, _) => self.vote(conn, from, term),
            (Message::Vote { term, accepted }, role) => {
                let has_won = context.consensus.count_vote(from, Ballot { term, accepted });
                if has_won && matches!(role, Role::Seeking(seeker) if seeker.is_standing_in(term)) {
                    self.lead();
                }
            }
            (Message::Lead { term }, _) => self.follow(conn, term),
            (Message::ValidateJoin { servers, .. }, _) => self.application.validate(context, conn, &servers),
            (
                message @ (Message::JoinReceipt { .. } | Message::NodeAdded { .. } | Message::NodeAddFinished { .. }),
                _,
            ) => {
                self.application.answered(context, message);
            }
            (message, Role::Leading(master)) => master.handle(context, conn, from, message),
            (Message::Forward { request, .. }, _) => {
                let outcome = Reason::NoMaster.because("this node is not the master").into();
                context.send(conn, Message::Response { id: request.id, outcome });
            }
            (message, Role::Following(follower)) if conn == follower.data => {
                if let Err(cause) = follower.handle(context, message) {
                    self.handed_over = matches!(cause, Cause::Handover(_));
                    self.seek(cause);
                }
            }
            _ => {}
        }
    }

    fn vote(&mut self, conn: ConnId, candidate: NodeId, term: Term) {
        if term <= self.context.term() {
            return;
        }
        match &mut self.role {
            Role::Seeking(seeker) => seeker.voted(&mut self.context),
            _ => self.seek(Cause::Voted),
        }
        if let Some(Ballot { term, accepted }) = self.context.enter_term(term, candidate) {
            self.context.send_when_stored(conn, Message::Vote { term, accepted });
        }
    }

    fn follow(&mut self, conn: ConnId, term: Term) {
        let Some(master) = self.context.connections.peer(conn).cloned() else { return };
        let leads_this_term = term == self.context.term() && matches!(self.role, Role::Leading(_));
        if term < self.context.term() || leads_this_term {
            return self.context.send_when_stored(conn, Follower::report(&self.context, &master));
        }
        if !matches!(self.role, Role::Seeking(_)) {
            self.seek(Cause::Voted);
        }
        self.context.enter_term(term, master.id);
        let follower = Follower::new(&mut self.context, master, conn);
        self.change_role(Role::Following(Box::new(follower)), None);
    }

    fn lead(&mut self) {
        if let Role::Seeking(seeker) = &self.role {
            let victory = seeker.victory(&self.context);
            let master = Master::new(&mut self.context, victory);
            self.change_role(Role::Leading(Box::new(master)), None);
        }
    }

    fn seek(&mut self, cause: Cause) {
        if let Cause::Lost(_, why) = &cause {
            say!(info, self.context, "{why}");
            self.context.count("masters_lost");
        }
        let highest_term = if let Role::Leading(master) = &self.role { master.highest_term() } else { Term(0) };
        let seeker = Seeker::new(&mut self.context, &cause, highest_term);
        let successor = if let Cause::Handover(successor) = cause { successor } else { None };
        self.change_role(Role::Seeking(Box::new(seeker)), successor);
        // The old role's last answers reach the router before it learns that the master is gone.
        self.settle();
    }

    fn change_role(&mut self, role: Role, successor: Option<NodeId>) {
        let stint = self.context.now - std::mem::replace(&mut self.role_since, self.context.now);
        match std::mem::replace(&mut self.role, role) {
            Role::Seeking(seeker) => seeker.peers.close_all(&mut self.context),
            Role::Leading(master) => master.leave(&mut self.context, successor),
            Role::Following(follower) => {
                self.context.leases.followed_for(stint);
                follower.leave(&mut self.context);
            }
        }
    }

    /// Passes on what the parts of this node have for each other.
    fn settle(&mut self) {
        loop {
            if let Some(applied) = self.context.applied.pop_front() {
                if self.router.state().is_none_or(|old| !old.settings.is_same(&applied.state.settings)) {
                    self.context.tuning = Tuning::new(&self.context.options.settings, &applied.state);
                }
                if self.router.state().is_none() {
                    self.router.drop_strangers(&mut self.context);
                }
                self.context.leases.observe(&applied, self.context.now);
                self.context.effects.push(Effect::Notify(Notice::State(applied.state.clone())));
                self.router.applied(&mut self.context, applied);
            } else if let Some(result) = self.context.results.pop_front() {
                self.context.effects.push(Effect::Notify(result));
            } else if let Some(message) = self.context.loopback.pop_front() {
                self.converse(ConnId::SELF, self.context.me(), message);
            } else {
                break;
            }
        }
        let line = match &self.role {
            Role::Seeking(_) => None,
            Role::Following(follower) => follower.control.map(|control| (&follower.master, control, follower.data)),
            Role::Leading(_) => Some((&self.context.options.me, ConnId::SELF, ConnId::SELF)),
        };
        if line.map(|(_, control, data)| (control, data)) != self.router.uplink().map(|it| (it.control, it.data)) {
            let uplink = line.map(|(master, control, data)| Uplink { master: master.clone(), control, data });
            self.router.set_uplink(&mut self.context, uplink, self.handed_over);
        }
        self.handed_over = false;
    }

    pub fn flush(&mut self, now: Time) {
        self.advance(now);
        let to_master = match &self.role {
            Role::Seeking(seeker) => seeker.peers.master().map(|(conn, _)| conn),
            _ => self.router.uplink().map(|uplink| uplink.control),
        };
        if let Some(conn) = to_master {
            self.application.send(&mut self.context, conn, matches!(self.role, Role::Seeking(_)));
        }
        self.router.flush(&mut self.context);
        self.settle();

        let ended = match &mut self.role {
            Role::Following(follower) => follower.check(&self.context),
            Role::Leading(master) => master.flush(&mut self.context),
            Role::Seeking(_) => Ok(()),
        };
        if let Err(cause) = ended {
            self.seek(cause);
        }
        if let Role::Seeking(seeker) = &mut self.role {
            seeker.flush(&mut self.context);
        }
        self.settle();
        self.tidy();
    }

    fn tidy(&mut self) {
        let context = &mut self.context;
        context.close_lingering();
        let committed = context.ledger.base();
        if context.showing && committed.position() > self.commit_stored.0 && context.now >= self.commit_stored.1 {
            self.commit_stored = (committed.position(), context.now + Duration::from_millis(50));
            context.store(Store::Committed(committed.clone()));
        }
        if context.ledger.history_bytes() > context.tuning.history_bytes {
            let by_followers =
                if let Role::Leading(master) = &self.role { master.history_needed(context) } else { None };
            let needed = by_followers.into_iter().chain(self.router.history_needed()).min();
            context.ledger.trim(context.tuning.history_bytes, needed);
        }
    }

    /// On the driver's clock.
    pub fn deadline(&self) -> Time {
        let role = match &self.role {
            Role::Seeking(seeker) => seeker.deadline(&self.context),
            Role::Following(follower) => follower.deadline(&self.context),
            Role::Leading(master) => master.deadline(&self.context),
        };
        self.clock + (role.min(self.router.deadline(&self.context)) - self.context.now).min(self.longest_sleep())
    }

    /// On the driver's clock.
    pub fn expects_input_by(&self) -> Time {
        self.clock + self.context.rhythm.expectation(self.context.now)
    }

    pub fn effects(&mut self) -> &mut Vec<Effect> {
        &mut self.context.effects
    }

    pub fn update(&mut self, now: Time, ticket: Ticket, update: UpdateFn, priority: Priority, timeout: Duration) {
        self.advance(now);
        if let Role::Leading(master) = &mut self.role {
            return master.update(&mut self.context, ticket, update, priority, timeout);
        }
        let refusal = Reason::NoMaster.because("an update function runs only on the master, and this server is not");
        self.context.effects.push(Effect::Notify(Notice::Done(ticket, Err(Failure::Refused(refusal)))));
    }

    /// From now on it hands over if it can, takes no new callers, and does not join again.
    pub fn begin_stop(&mut self) {
        self.context.stopping = true;
        self.application.withdraw();
    }

    /// Whether some master, this node or another, is settled in its place.
    pub fn has_lasting_master(&self) -> bool {
        let is_going = matches!(&self.role, Role::Leading(master) if master.is_handing_over(&self.context));
        self.router.served_master().is_some() && !is_going
    }

    pub fn send_callers_away(&mut self) {
        self.router.remote_callers().for_each(|conn| self.context.send(conn, Message::GoAway));
    }

    pub fn has_callers(&self) -> bool {
        self.router.remote_callers().next().is_some()
    }

    /// The committed state that it shows.
    pub fn state(&self) -> Option<&Arc<ClusterState>> {
        self.router.state()
    }

    pub fn term(&self) -> Term {
        self.context.term()
    }

    pub fn is_master(&self) -> bool {
        matches!(self.role, Role::Leading(_))
    }

    pub fn master(&self) -> Option<&Peer> {
        self.router.served_master()
    }

    pub fn counters(&self) -> &BTreeMap<&'static str, u64> {
        &self.context.counters
    }

    pub fn status(&self) -> Status {
        let context = &self.context;
        let gauges = [
            ("history_bytes", context.ledger.history_bytes()),
            ("disk_backlog_bytes", context.journal.backlog_bytes()),
        ];
        let gauges = gauges.into_iter().chain(self.router.figures()).map(|(name, value)| (name, value as u64));
        let figures = context.counters.iter().map(|(&name, &count)| (name, count)).chain(gauges);
        let mut figures: BTreeMap<Text, u64> = figures.map(|(name, value)| (name.into(), value)).collect();
        figures.extend(self.state().map(|state| ("state_bytes".into(), state.size())));
        let mut reasons = Vec::new();
        match &self.role {
            Role::Seeking(seeker) => reasons.push(seeker.diagnosis(context)),
            Role::Leading(master) => figures.extend(master.figures(context)),
            Role::Following(_) => {}
        }
        if reasons.is_empty() && self.master().is_none() {
            reasons.push("a master has been elected, and this node waits for its state to be committed here".into());
        }
        reasons.extend(
            self.application.last_refusal.iter().map(|refusal| format!("its last join was refused: {refusal}")),
        );
        Status {
            server: context.options.me.clone(),
            cluster_name: context.options.cluster_name.clone(),
            term: context.term(),
            state: self.state().map(|state| state.stamp).unwrap_or_default(),
            figures,
            cluster_uuid: context.cluster,
            master: self.master().cloned(),
            reason: (!reasons.is_empty()).then(|| reasons.join("; ").into()),
        }
    }
}
