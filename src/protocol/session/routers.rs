//! Which server a session talks to, and when it moves to another.

use super::super::options::RoundTrip;
use super::super::{ConnId, Effect, SeedNews};
use super::{Route, Turn};
use crate::state::{ClusterState, Peer, Printable, Refusal, Term, Text, Time, Versions};
use crate::wire::{FrameLimit, Greeting, Message, Welcome};
use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

/// A router that owes an answer is pinged after this long, and one that owes none after `IDLE_PING`.
const PING_AFTER: Duration = Duration::from_millis(80);
const IDLE_PING: Duration = Duration::from_secs(2);
/// How long a ping may go unanswered, or a router have no master, before another is sought.
const SILENCE: Duration = Duration::from_millis(200);
/// A ping waits behind what was sent before it.
const SLOWEST_BYTES_PER_MILLI: usize = 2048;
/// A dial that hangs holds up the next address for this long.
const STAGGER: Duration = Duration::from_millis(50);
const DIAL_LIMIT: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How long a silent router that was left may still answer the writes that can't be repeated.
const PARTING: Duration = Duration::from_secs(1);
/// The same for one that was well when it was left. It may fail afterwards, and some calls have no time-out.
const SLOW_PARTING: Duration = Duration::from_secs(5);

pub enum RouterEvent {
    Switched {
        old: Option<ConnId>,
        is_suspect: bool,
    },
    Gone(ConnId, Text),
    Master(Option<Peer>),
    /// Every address has been tried, and a server has said no for good.
    Hopeless(Refusal),
}

#[derive(Clone, Copy, Default)]
pub struct Demand {
    pub needs_master: bool,
    /// A busy caller saves a hop by talking to the master itself.
    pub prefers_master: bool,
    pub is_waiting: bool,
    pub bytes_in_flight: usize,
}

#[derive(Default)]
pub struct Routers {
    active: Option<Link>,
    /// Left, but still owing answers.
    parting: Vec<Link>,
    dials: Vec<Dial>,
    dial_count: u64,
    /// Absent for a server's own session.
    greeting: Option<Greeting>,
    seeds: Vec<SocketAddr>,
    servers: Vec<SocketAddr>,
    /// The addresses still to try in this pass, last first.
    pass: Vec<SocketAddr>,
    rotation: Option<u64>,
    next_dial: Time,
    pause: Duration,
    next_seeds: Time,
    next_master_dial: Time,
    failures: BTreeMap<Text, Text>,
    final_refusal: Option<Refusal>,
    round_trip: RoundTrip,
    demand: Demand,
    deadline: Time,
    pub events: VecDeque<RouterEvent>,
}

struct Link {
    conn: ConnId,
    /// Absent for a server's own node.
    server: Option<Peer>,
    term: Term,
    /// The master, or since when there has been none.
    master: Result<Peer, Time>,
    heard: Time,
    /// Since when it has owed an answer and sent nothing.
    owing: Option<Time>,
    pinged: Option<Time>,
    is_going: bool,
}

struct Dial {
    conn: ConnId,
    address: SocketAddr,
    since: Time,
    /// Whether the greeting named the cluster's UUID, so that the server has checked it.
    is_checked: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Nothing,
    AnyServer,
    ServerWithMaster,
    Master(SocketAddr),
}

impl Link {
    fn new(conn: ConnId, server: Option<Peer>, term: Term, master: Option<Peer>, now: Time) -> Self {
        Self { conn, server, term, master: master.ok_or(now), heard: now, owing: None, pinged: None, is_going: false }
    }
}

impl Routers {
    pub fn new(route: Route, rotation: Option<u64>) -> Self {
        let greet = |protocol: Versions, cluster_name| Greeting {
            protocol,
            cluster_name,
            cluster_uuid: None,
            server: None,
            uptime: None,
        };
        match route {
            Route::Local => {
                let active = Some(Link::new(ConnId::LOCAL, None, Term(0), None, Time::default()));
                Self { active, deadline: Time::NEVER, ..Self::default() }
            }
            Route::Remote { protocol, cluster_name, .. } => {
                Self { greeting: Some(greet(protocol, cluster_name)), rotation, ..Self::default() }
            }
        }
    }

    pub fn active(&self) -> Option<ConnId> {
        self.active.as_ref().map(|link| link.conn)
    }

    /// The active connection, if its server has a master.
    pub fn to_master(&self) -> Option<ConnId> {
        self.active.as_ref().filter(|link| link.master.is_ok()).map(|link| link.conn)
    }

    /// The session's first connection, until it is answered. What is sent right behind its handshake saves a round trip.
    /// With more than one seed another might win, and a join would then be left behind on this one.
    pub fn first_dial(&self) -> Option<ConnId> {
        self.dials.first().filter(|_| self.dial_count == 1 && self.seeds.len() == 1).map(|dial| dial.conn)
    }

    pub fn seeds(&mut self, news: SeedNews) {
        match news {
            SeedNews::Found(addresses) => {
                for address in addresses {
                    if !self.seeds.contains(&address) {
                        // Names change their addresses, so the oldest give way.
                        self.seeds.drain(..self.seeds.len().saturating_sub(255));
                        self.seeds.push(address);
                        self.next_dial =
                            self.next_dial.min(self.dials.last().map_or(Time::default(), |dial| dial.since + STAGGER));
                    }
                }
            }
            SeedNews::Problem { source, why } => drop(self.failures.insert(source, why)),
            SeedNews::RoundOver => {}
        }
    }

    pub fn learn(&mut self, state: &ClusterState) {
        self.servers = state.servers.values().filter_map(|member| member.profile.address).collect();
        if let Some(greeting) = &mut self.greeting {
            greeting.cluster_uuid = Some(state.identity.uuid);
        }
    }

    /// Says whether it is the active connection.
    pub fn heard(&mut self, now: Time, conn: ConnId) -> bool {
        if let Some(link) = self.active.iter_mut().chain(&mut self.parting).find(|link| link.conn == conn) {
            (link.heard, link.owing, link.pinged) = (now, None, None);
        }
        self.active() == Some(conn)
    }

    pub fn expect_answer(&mut self, now: Time) {
        // A deadline in the past would pass for a pause of this process, and excuse the router's silence.
        if let Some(link) = self.active.as_mut().filter(|link| link.conn != ConnId::LOCAL && link.owing.is_none()) {
            link.owing = Some(now);
            self.wake_at(now + PING_AFTER + self.round_trip.get());
        }
    }

    /// The round trip is measured in the handshake. If that was held up, this corrects it.
    pub fn answered_in(&mut self, took: Duration) {
        self.round_trip.at_most(took);
    }

    pub fn handle(&mut self, turn: &mut Turn, conn: ConnId, message: Message) {
        match (message, self.active.as_mut().filter(|link| link.conn == conn)) {
            (Message::HandshakeResponse(welcome), _) => self.welcomed(turn, conn, *welcome),
            (Message::Refused(refusal), _) => {
                turn.effects.push(Effect::Close(conn));
                self.closed(turn.now, conn, refusal.detail.clone());
                self.final_refusal =
                    Some(refusal).filter(|refusal| !refusal.reason.is_passing()).or(self.final_refusal.take());
            }
            (Message::MasterNotice { term, master }, Some(link)) => {
                (link.term, link.master) = (term, master.map(|master| *master).ok_or(turn.now));
                self.next_master_dial = turn.now;
                self.events.push_back(RouterEvent::Master(link.master.clone().ok()));
            }
            (Message::GoAway, Some(link)) => link.is_going = true,
            _ => {}
        }
    }

    fn welcomed(&mut self, turn: &mut Turn, conn: ConnId, welcome: Welcome) {
        let Some(dial) = self.dials.extract_if(.., |dial| dial.conn == conn).next() else { return };
        let (need, Some(greeting)) = (self.need(turn.now), &mut self.greeting) else { return };
        // It keeps to the first cluster that answers, though it may have greeted several at once.
        let is_ours = *greeting.cluster_name.get_or_insert_with(|| welcome.cluster_name.clone())
            == welcome.cluster_name
            && (dial.is_checked || greeting.cluster_uuid.is_none() || greeting.cluster_uuid == welcome.cluster_uuid);
        let is_better = match need {
            Need::Nothing => false,
            Need::AnyServer => true,
            Need::ServerWithMaster => welcome.master.is_some(),
            Need::Master(_) => welcome.master.as_ref().is_some_and(|master| master.id == welcome.server.id),
        };
        if !(is_ours && is_better) {
            turn.effects.push(Effect::Close(conn));
            let why = if is_ours { "it has no master" } else { "it is in another cluster" };
            return self.dial_failed(turn.now, dial.address, why.into());
        }
        greeting.cluster_uuid = welcome.cluster_uuid.or(greeting.cluster_uuid);
        turn.effects.push(Effect::Trust(conn, FrameLimit::FromServer));
        self.round_trip.sample((turn.now - dial.since) / 2);
        self.dials.drain(..).for_each(|dial| turn.effects.push(Effect::Close(dial.conn)));
        (self.pause, self.final_refusal, self.next_dial) = (Duration::ZERO, None, turn.now);
        self.pass.clear();
        self.failures.clear();

        let is_suspect = self.active.as_ref().is_some_and(|link| self.is_silent(link, turn.now));
        let link = Link::new(conn, Some(welcome.server), welcome.term, welcome.master.clone(), turn.now);
        let old = self.active.replace(link);
        self.events.push_back(RouterEvent::Switched { old: old.as_ref().map(|link| link.conn), is_suspect });
        self.events.push_back(RouterEvent::Master(welcome.master));
        self.parting.extend(old.map(|link| Link { owing: Some(turn.now), ..link }));
    }

    pub fn closed(&mut self, now: Time, conn: ConnId, why: Text) {
        let dial = self.dials.extract_if(.., |dial| dial.conn == conn).next();
        if let Some(dial) = dial {
            return self.dial_failed(now, dial.address, why);
        }
        self.parting.retain(|link| link.conn != conn);
        self.events.push_back(RouterEvent::Gone(conn, why));
        if self.active.take_if(|link| link.conn == conn).is_some() {
            self.events.push_back(RouterEvent::Master(None));
        }
    }

    fn dial_failed(&mut self, now: Time, address: SocketAddr, why: Text) {
        if self.failures.len() < 20 || self.failures.contains_key(address.to_string().as_str()) {
            self.failures.insert(address.to_string().into(), why);
        }
        if !self.pass.is_empty() {
            self.next_dial = now;
        }
    }

    fn silent_at(&self, link: &Link) -> Time {
        let sending = Duration::from_millis((self.demand.bytes_in_flight / SLOWEST_BYTES_PER_MILLI) as u64);
        link.pinged.map_or(Time::NEVER, |pinged| pinged + SILENCE + 4 * self.round_trip.get() + sending)
    }

    fn is_silent(&self, link: &Link, now: Time) -> bool {
        now >= self.silent_at(link)
    }

    fn need(&self, now: Time) -> Need {
        let Some(link) = self.active.as_ref().filter(|link| !link.is_going && !self.is_silent(link, now)) else {
            return Need::AnyServer;
        };
        match &link.master {
            Err(since) if self.demand.needs_master && now >= *since + SILENCE => Need::ServerWithMaster,
            Ok(master) if self.demand.prefers_master && link.server.as_ref().is_some_and(|it| it.id != master.id) => {
                Need::Master(master.address)
            }
            _ => Need::Nothing,
        }
    }

    pub fn flush(&mut self, turn: &mut Turn, demand: Demand, waits_on: impl Fn(ConnId) -> bool) {
        let now = turn.now;
        if self.greeting.is_none() {
            return;
        }
        if now > self.deadline + STAGGER {
            // It was paused itself, and blames no one for that.
            self.active.iter_mut().filter_map(|link| link.pinged.as_mut()).for_each(|pinged| *pinged = now);
        }
        (self.demand, self.deadline) = (demand, Time::NEVER);
        self.ping(turn);
        self.part(turn, waits_on);
        for dial in self.dials.extract_if(.., |dial| now >= dial.since + DIAL_LIMIT).collect::<Vec<_>>() {
            turn.effects.push(Effect::Close(dial.conn));
            self.dial_failed(now, dial.address, "no answer in time".into());
        }
        match self.need(now) {
            Need::Nothing => {}
            Need::Master(address) if now >= self.next_master_dial => {
                self.next_master_dial = now + DIAL_LIMIT;
                self.dial(turn, address);
            }
            Need::Master(_) => {}
            Need::AnyServer | Need::ServerWithMaster => {
                self.search(turn);
                self.wake_at(self.next_dial);
            }
        }
        self.wake_at(self.dials.first().map_or(Time::NEVER, |dial| dial.since + DIAL_LIMIT));
    }

    fn ping(&mut self, turn: &mut Turn) {
        let Some(link) = &mut self.active else { return };
        if self.demand.is_waiting {
            link.owing.get_or_insert(link.heard);
        }
        let ping_at = link.owing.map_or(link.heard + IDLE_PING, |since| since + PING_AFTER + self.round_trip.get());
        if link.pinged.is_none() && turn.now >= ping_at {
            link.pinged = Some(turn.now);
            turn.send(link.conn, Message::Ping);
        }
        let Some(link) = &self.active else { return };
        let impatient_at = link.master.as_ref().err().map_or(Time::NEVER, |since| *since + SILENCE);
        let times = [ping_at, self.silent_at(link), impatient_at];
        self.wake_at(times.into_iter().filter(|&time| time > turn.now).min().unwrap_or(Time::NEVER));
    }

    /// Closes the connections that were left, once nothing more can be expected of them.
    fn part(&mut self, turn: &mut Turn, waits_on: impl Fn(ConnId) -> bool) {
        let new_term = self.active.as_ref().filter(|link| link.master.is_ok()).map(|link| link.term);
        for link in std::mem::take(&mut self.parting) {
            let is_deposed = self.is_silent(&link, turn.now) && new_term > Some(link.term);
            let limit = link.owing.unwrap_or(link.heard) + if link.pinged.is_some() { PARTING } else { SLOW_PARTING };
            if !waits_on(link.conn) || is_deposed || turn.now >= limit {
                turn.effects.push(Effect::Close(link.conn));
                self.events.push_back(RouterEvent::Gone(link.conn, "the server fell silent".into()));
            } else {
                self.wake_at(limit);
                self.parting.push(link);
            }
        }
    }

    fn search(&mut self, turn: &mut Turn) {
        let now = turn.now;
        if now < self.next_dial {
            return;
        }
        if self.pass.is_empty() {
            if let Some(refusal) = self.final_refusal.take_if(|_| self.dials.is_empty()) {
                self.events.push_back(RouterEvent::Hopeless(refusal));
            }
            if now >= self.next_seeds {
                self.next_seeds = now + 2 * LONGEST_PAUSE;
                turn.effects.push(Effect::FindSeeds);
            }
            self.plan_pass();
        }
        if let Some(address) = self.pass.pop() {
            self.dial(turn, address);
        }
        if self.pass.is_empty() {
            self.pause = (self.pause * 2).clamp(STAGGER / 8, LONGEST_PAUSE);
        }
        self.next_dial = now + if self.pass.is_empty() { self.pause } else { STAGGER + 2 * self.round_trip.get() };
    }

    fn plan_pass(&mut self) {
        let known = self.servers.iter().chain(self.seeds.iter().filter(|seed| !self.servers.contains(seed)));
        self.pass = known.copied().collect();
        if let Some(rotation) = self.rotation.filter(|_| !self.pass.is_empty()) {
            let steps = (rotation % self.pass.len() as u64) as usize;
            self.pass.rotate_left(steps);
        }
        // The present router comes last: its connection may be all that is wrong with it.
        let present = self.active.as_ref().and_then(|link| link.server.as_ref()).map(|server| server.address);
        self.pass.sort_by_key(|&address| Some(address) == present);
        self.pass.reverse();
    }

    fn dial(&mut self, turn: &mut Turn, address: SocketAddr) {
        let Some(greeting) = self.greeting.clone().filter(|_| self.dials.iter().all(|dial| dial.address != address))
        else {
            return;
        };
        let conn = ConnId::dialled(self.dial_count);
        self.dial_count += 1;
        self.dials.push(Dial { conn, address, since: turn.now, is_checked: greeting.cluster_uuid.is_some() });
        turn.effects.push(Effect::Dial(conn, address));
        turn.send(conn, Message::HandshakeRequest(Box::new(greeting)));
    }

    pub fn close_all(&mut self, turn: &mut Turn) {
        let links = self.active.take().into_iter().chain(self.parting.drain(..)).map(|link| link.conn);
        let conns = links.chain(self.dials.drain(..).map(|dial| dial.conn));
        turn.effects.extend(conns.filter(|&conn| conn != ConnId::LOCAL).map(Effect::Close));
    }

    fn wake_at(&mut self, time: Time) {
        self.deadline = self.deadline.min(time);
    }

    pub fn deadline(&self) -> Time {
        self.deadline
    }

    /// Why a call may have got nowhere.
    pub fn diagnosis(&self) -> String {
        let failed = self.failures.iter().map(|(address, why)| format!("{address}: {why}"));
        let silent = self.dials.iter().map(|dial| dial.address.to_string());
        let silent = silent.filter(|address| !self.failures.contains_key(address.as_str())).take(20);
        let tried: Vec<_> = failed.chain(silent.map(|address| format!("{address}: no answer yet"))).collect();
        let name = |link: &Link| link.server.as_ref().map_or("this server".into(), Peer::to_string);
        let text = match &self.active {
            None if tried.is_empty() => "no server has answered".into(),
            None => format!("no server can be reached ({})", tried.join("; ")),
            Some(link) if link.master.is_err() => format!("{} has no master; `quorate status` says why", name(link)),
            Some(link) => format!("no answer came from {} in time", name(link)),
        };
        Printable(&text).to_string()
    }
}
