//! The master's two connections to each server, and whether that server is alive.

use super::super::ConnId;
use super::super::context::Context;
use super::super::options::RoundTrip;
use super::pace::Pace;
use super::replica::Replica;
use crate::state::{Draft, NodeId, Peer, Position, Term, Text, Time, Version};
use crate::wire::Message;
use std::collections::BTreeMap;
use std::time::Duration;

const LAST_RETRY: Duration = Duration::from_millis(500);
/// Until a joiner is added, only this shows that its data connection is lost while heartbeats still pass.
const ADMISSION_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Links {
    links: BTreeMap<NodeId, Link>,
    by_conn: BTreeMap<ConnId, NodeId>,
    /// Servers that have just closed or fallen silent.
    failed: Vec<NodeId>,
    /// Whether there is a new publication or commit to send.
    has_news: bool,
    pace: Pace,
    round: u64,
}

pub struct Link {
    pub peer: Peer,
    line: Option<Line>,
    /// Absent from a failure until it is heard again. A new link has the benefit of the doubt.
    heard: Option<Time>,
    /// Until it first answers a heartbeat or fails.
    is_new: bool,
    pub failure: Option<Text>,
    retry_at: Time,
    retry: Duration,
    round_trip: RoundTrip,
    /// The last round that it answered in this term.
    round: u64,
    /// The last round that it answered in any term.
    pub echo: u64,
}

struct Line {
    control: ConnId,
    data: ConnId,
    handshakes: u8,
    since: Time,
    /// When it was dialled, or last answered a heartbeat.
    active: Time,
    /// A heartbeat whose round trip is being measured.
    timed: Option<(u64, Time)>,
    /// Present once it has been asked to follow.
    replica: Option<Replica>,
}

impl Link {
    fn new(peer: Peer, now: Time) -> Self {
        let (retry, round_trip) = (Duration::ZERO, RoundTrip::default());
        Self {
            peer,
            line: None,
            heard: Some(now),
            is_new: true,
            failure: None,
            retry_at: now,
            retry,
            round_trip,
            round: 0,
            echo: 0,
        }
    }

    fn open_line(&self) -> Option<&Line> {
        self.line.as_ref().filter(|line| line.handshakes == 2)
    }

    pub fn data(&self) -> Option<ConnId> {
        self.open_line().map(|line| line.data)
    }

    pub fn replica(&self) -> Option<&Replica> {
        self.line.as_ref()?.replica.as_ref()
    }

    fn replica_mut(&mut self) -> Option<&mut Replica> {
        self.line.as_mut()?.replica.as_mut()
    }

    /// Its replica, if this is its present data connection.
    fn replica_on(&mut self, conn: ConnId) -> Option<&mut Replica> {
        self.line.as_mut().filter(|line| line.data == conn)?.replica.as_mut()
    }

    pub fn is_alive(&self, context: &Context) -> bool {
        let round_trip = self.round_trip.get().max(context.round_trip.get());
        self.heard.is_some_and(|heard| context.now < heard + context.tuning.silence_limit(round_trip))
    }
}

/// Whether a server is sent the state.
fn belongs(context: &Context, id: NodeId) -> bool {
    context.consensus.voters().contains(id) || context.ledger.accepted().servers.get(&id).is_some()
}

impl Links {
    pub fn new(context: &mut Context, found: Vec<Peer>) -> Self {
        let mut links = Self::default();
        for peer in found {
            if belongs(context, peer.id) {
                links.add(context, &peer);
            }
        }
        links.track(context);
        links
    }

    pub fn get(&self, id: NodeId) -> Option<&Link> {
        self.links.get(&id)
    }

    /// Connects to every member and voter, and asks those that are connected to follow.
    pub fn track(&mut self, context: &mut Context) {
        let state = context.ledger.accepted().clone();
        let wanted = state.voters.all().chain(state.servers.iter().map(|(&id, _)| id));
        for id in wanted {
            if self.links.contains_key(&id) {
                self.lead(context, id);
            } else if let Some(peer) = state.peer(id) {
                self.add(context, &peer);
            }
        }
    }

    pub fn add(&mut self, context: &mut Context, peer: &Peer) {
        if peer.id != context.me() && !self.links.contains_key(&peer.id) {
            self.links.insert(peer.id, Link::new(peer.clone(), context.now));
            self.dial(context, peer.id);
        }
    }

    /// A server has shown itself at this address. Unless its link works, that is dialled now.
    pub fn knock(&mut self, context: &mut Context, peer: &Peer) {
        let Some(link) = self.links.get(&peer.id) else { return };
        let is_dialling_it = link.line.is_some() && link.open_line().is_none() && link.peer.address == peer.address;
        let is_same = link.peer.incarnation == peer.incarnation;
        let is_recent =
            |line: &Line| context.now < line.active + context.tuning.silence_limit(context.round_trip.get());
        if is_dialling_it || link.open_line().is_some_and(|line| is_recent(line) || (is_same && link.is_alive(context)))
        {
            return;
        }
        self.hang_up(context, peer.id);
        self.links.entry(peer.id).and_modify(|link| link.peer = peer.clone());
        self.dial(context, peer.id);
    }

    fn dial(&mut self, context: &mut Context, id: NodeId) {
        let Some(link) = self.links.get_mut(&id) else { return };
        let (control, data) = (context.dial(link.peer.address), context.dial(link.peer.address));
        link.line = Some(Line {
            control,
            data,
            handshakes: 0,
            since: context.now,
            active: context.now,
            timed: None,
            replica: None,
        });
        link.failure = None;
        self.by_conn.extend([(control, id), (data, id)]);
    }

    pub fn opened(&mut self, context: &mut Context, conn: ConnId, peer: &Peer) {
        let Some((link, line)) = self.line_of(conn) else { return };
        let id = link.id;
        if peer.id != id || (line.handshakes == 1 && peer.incarnation != link.incarnation) {
            return self.fail(context, id, format!("{peer} answers there, with the id {}", peer.id).into());
        }
        // Keep the address that is known to work.
        *link = Peer { address: link.address, ..peer.clone() };
        line.handshakes += 1;
        self.lead(context, id);
    }

    fn lead(&mut self, context: &mut Context, id: NodeId) {
        let line = self.links.get_mut(&id).and_then(|link| link.line.as_mut());
        if let Some(line) = line.filter(|line| line.handshakes == 2 && line.replica.is_none() && belongs(context, id)) {
            line.replica = Some(Replica::new(context, line.data));
        }
    }

    pub fn closed(&mut self, context: &mut Context, conn: ConnId, why: Text) {
        if let Some(&id) = self.by_conn.get(&conn) {
            self.fail(context, id, why);
        }
    }

    fn fail(&mut self, context: &mut Context, id: NodeId, why: Text) {
        if let Some(link) = self.links.get(&id).filter(|link| link.replica().is_some()) {
            say!(info, context, "lost the connection to {}: {}", link.peer, crate::state::Printable(&why));
        }
        self.hang_up(context, id);
        let Some(link) = self.links.get_mut(&id) else { return };
        (link.heard, link.failure, link.retry_at) = (None, Some(why), context.now + link.retry);
        link.is_new = false;
        link.retry = (link.retry * 2).max(context.tuning.heartbeat).min(LAST_RETRY);
        self.failed.push(id);
    }

    fn hang_up(&mut self, context: &mut Context, id: NodeId) {
        let Some(line) = self.links.get_mut(&id).and_then(|link| link.line.take()) else { return };
        for conn in [line.control, line.data] {
            self.by_conn.remove(&conn);
            context.close(conn);
        }
        context.discard(line.replica);
    }

    /// Reports again each server that has failed and not been heard since.
    pub fn recall_failed(&mut self) {
        self.failed.extend(self.links.iter().filter(|(_, link)| link.heard.is_none()).map(|(&id, _)| id));
    }

    pub fn take_failed(&mut self) -> Vec<NodeId> {
        std::mem::take(&mut self.failed)
    }

    /// Runs on every tick: notices silence, dials again, and drops those who are gone.
    pub fn maintain(&mut self, context: &mut Context, is_applying: impl Fn(NodeId) -> bool) {
        for id in self.links.keys().copied().collect::<Vec<_>>() {
            let Some(link) = self.links.get_mut(&id) else { continue };
            if link.heard.is_some() && !link.is_alive(context) {
                link.heard = None;
                self.failed.push(id);
            }
            let is_stuck = link.line.as_mut().is_some_and(|line| match &mut line.replica {
                Some(replica) => replica.tick(context),
                None => context.now > line.since + ADMISSION_LIMIT,
            });
            match &link.line {
                _ if !belongs(context, id) && !is_applying(id) && context.ledger.base().servers.get(&id).is_none() => {
                    self.hang_up(context, id);
                    self.links.remove(&id);
                }
                Some(line) if is_stuck || context.now > line.active + context.answer_limit() => {
                    self.fail(context, id, "no answer in time".into());
                }
                None if context.now >= link.retry_at => self.dial(context, id),
                _ => {}
            }
        }
    }

    /// Without a list, to every server.
    pub fn send_heartbeats(&mut self, context: &mut Context, round: u64, to: Option<&[NodeId]>) {
        self.round = round;
        let Some(to) = to else { return self.links.values_mut().for_each(|link| heartbeat(context, link, round)) };
        to.iter().for_each(|id| self.links.get_mut(id).into_iter().for_each(|link| heartbeat(context, link, round)));
    }

    pub fn heard(&mut self, context: &mut Context, conn: ConnId, term: Term, round: u64, storing: bool) {
        let Some(link) = self.link_of(conn) else { return };
        let Some(line) = &mut link.line else { return };
        (link.heard, line.active, link.echo) = (Some(context.now), context.now, link.echo.max(round));
        link.is_new = false;
        if term == context.term() {
            link.round = link.round.max(round);
        }
        if let Some((_, sent)) = line.timed.take_if(|(timed, _)| *timed <= round) {
            link.round_trip.sample(context.now - sent);
            context.round_trip.sample(context.now - sent);
        }
        if let Some(replica) = line.replica.as_mut().filter(|_| storing) {
            replica.is_busy(context.now);
        }
    }

    /// `base` is absent if its states are of no use here. Says whether this is the answer that a link waited for.
    pub fn follows(&mut self, context: &mut Context, conn: ConnId, accepted: Position, base: Option<Position>) -> bool {
        let round = self.round;
        let Some(link) = self.link_of(conn) else { return false };
        link.retry = Duration::ZERO;
        // The follower learns from this which connection is for control.
        heartbeat(context, link, round);
        self.drive(context, conn, |replica, now| replica.follows(accepted, base, now))
    }

    pub fn accepted(&mut self, context: &mut Context, conn: ConnId, position: Position) -> bool {
        self.drive(context, conn, |replica, now| replica.accepted(position, now))
    }

    pub fn chunk_arrived(&mut self, context: &mut Context, conn: ConnId, index: u64) {
        self.drive(context, conn, |replica, now| replica.chunk_arrived(index, now));
    }

    pub fn hurry(&mut self, context: &mut Context, conn: ConnId, length: Duration) {
        self.drive(context, conn, |replica, now| replica.hurried_until = now + length);
    }

    /// Says whether it is a follower's present data connection.
    pub fn data_arrived(&mut self, context: &Context, conn: ConnId) -> bool {
        let replica = self.link_of(conn).and_then(|link| link.replica_on(conn));
        replica.map(|replica| replica.heard(context.now)).is_some()
    }

    fn drive(&mut self, context: &mut Context, conn: ConnId, step: impl FnOnce(&mut Replica, Time)) -> bool {
        let Some(&id) = self.by_conn.get(&conn) else { return false };
        let Some(replica) = self.links.get_mut(&id).and_then(|link| link.replica_on(conn)) else { return false };
        replica.heard(context.now);
        step(replica, context.now);
        replica.send(context, id, &self.pace);
        true
    }

    pub fn published(&mut self, context: &Context, position: Position, draft: &Draft) {
        self.pace.published(context, position, draft);
        self.has_news = true;
    }

    pub fn committed(&mut self, position: Position) {
        let replicas = self.links.values_mut().filter_map(Link::replica_mut);
        replicas.for_each(|replica| replica.was_in_quorum = replica.stored() >= position);
        self.has_news = true;
    }

    pub fn deadline(&self) -> Time {
        self.pace.deadline()
    }

    pub fn replicate(&mut self, context: &mut Context) {
        if std::mem::take(&mut self.has_news) | self.pace.release(context) {
            for (&id, link) in &mut self.links {
                if let Some(replica) = link.replica_mut() {
                    replica.send(context, id, &self.pace);
                }
            }
        }
    }

    pub fn is_alive(&self, context: &Context, id: NodeId) -> bool {
        id == context.me() || self.get(id).is_some_and(|link| link.is_alive(context))
    }

    /// Whether it is alive, or its first connections of this term may still be opening. Handshakes can be slow.
    pub fn may_answer(&self, context: &Context, id: NodeId) -> bool {
        self.is_alive(context, id) || self.get(id).is_some_and(|link| link.is_new)
    }

    /// Whether it is alive and keeps up.
    pub fn is_in_step(&self, context: &Context, id: NodeId) -> bool {
        let keeps_up = |link: &Link| link.is_alive(context) && link.replica().is_some_and(Replica::keeps_up);
        id == context.me() || self.get(id).is_some_and(keeps_up)
    }

    /// The servers that could take over, voters first.
    pub fn heirs<'a>(&'a self, context: &'a Context) -> impl Iterator<Item = &'a Link> {
        let voters = context.consensus.voters().accepted.iter().filter_map(|&id| self.get(id));
        voters.chain(self.links.values()).filter(|Link { peer, .. }| {
            let may_lead = peer.roles.leads() && !context.ledger.accepted().is_excluded(peer.id, &peer.name);
            may_lead && self.is_in_step(context, peer.id)
        })
    }

    pub fn has_heir(&self, context: &Context) -> bool {
        self.heirs(context).next().is_some()
    }

    /// How many master-eligible servers are alive, this one included.
    pub fn eligible(&self, context: &Context) -> usize {
        1 + self.links.values().filter(|link| link.peer.roles.master && link.is_alive(context)).count()
    }

    pub fn round_answered(&self, id: NodeId) -> u64 {
        self.get(id).map_or(0, |link| link.round)
    }

    pub fn round_trip(&self, id: NodeId) -> Duration {
        self.get(id).map_or(RoundTrip::LONGEST, |link| link.round_trip.get())
    }

    pub fn history_needed(&self, context: &Context) -> Option<Version> {
        let alive = self.links.values().filter(|link| link.is_alive(context));
        alive.filter_map(|link| link.replica()?.history_needed()).min()
    }

    pub fn lags(&self, context: &Context) -> impl Iterator<Item = (Text, u64)> {
        let committed = context.ledger.base().position().version.0;
        self.links.values().filter_map(move |link| {
            let lag = committed.saturating_sub(link.replica()?.stored().version.0);
            Some((smol_str::format_smolstr!("follower_lag.{}", link.peer.name), lag))
        })
    }

    pub fn hand_over(self, context: &mut Context, successor: Option<NodeId>) {
        for line in self.links.into_values().filter_map(|link| link.line) {
            if let Some(mut replica) = line.replica {
                replica.announce_commit(context);
                context.send(line.data, Message::Handover { successor });
                context.discard(replica);
            }
            [line.control, line.data].into_iter().for_each(|conn| context.close_later(conn));
        }
    }

    fn link_of(&mut self, conn: ConnId) -> Option<&mut Link> {
        self.links.get_mut(self.by_conn.get(&conn)?)
    }

    fn line_of(&mut self, conn: ConnId) -> Option<(&mut Peer, &mut Line)> {
        let link = self.link_of(conn)?;
        Some((&mut link.peer, link.line.as_mut()?))
    }
}

fn heartbeat(context: &mut Context, link: &mut Link, round: u64) {
    let Some(line) = link.line.as_mut().filter(|line| line.handshakes == 2) else { return };
    line.timed.get_or_insert((round, context.now));
    let round_trip = link.round_trip.get().max(context.round_trip.get());
    let committed = context.ledger.base().position();
    context.send(line.control, Message::Heartbeat { term: context.term(), round, committed, round_trip });
}
