//! A machine with its clock and disk, and the process that runs on it.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use quorate::placement::Rules;
use quorate::protocol::{
    Bootstrap, Command, ConnId, Input, Machine, Node, NodeOptions, Route, Server, Session, SessionOptions,
};
use quorate::state::settings::Settings;
use quorate::state::{NodeId, Profile, Roles, Text, Time, Token, Topic};
use quorate::storage::{self, MemoryDisk, Storage};
use quorate::wire::PROTOCOL;
use rand::RngExt;

use super::disk::Drive;
use super::network::Packet;
use super::{Seen, World, ms};

pub type HostId = usize;

const FIRST_ADDRESS: u32 = Ipv4Addr::LOCALHOST.to_bits();

/// All but `process` may be changed at any time. Most of it takes effect at the next start.
pub struct Host {
    pub name: Text,
    pub program: Program,
    pub lease: Duration,
    pub attributes: BTreeMap<Text, Text>,
    pub address: SocketAddr,
    /// Every server, unless given.
    pub seeds: Option<Vec<HostId>>,
    pub clock: Clock,
    pub disk: MemoryDisk,
    /// The longest that a usual sync takes, and that the process takes to wake.
    pub sync_time: Duration,
    pub wake_time: Duration,
    /// The member id of its latest process.
    pub id: NodeId,
    /// Why its latest process gave up.
    pub failure: Option<String>,
    pub sent: Traffic,
    pub(super) is_powered: bool,
    pub(super) process: Option<Process>,
}

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Clone)]
pub enum Program {
    Server(ServerSetup),
    /// A member that follows these topics.
    Client(Vec<Topic>),
    Caller,
}

#[derive(Clone)]
pub struct ServerSetup {
    pub roles: Roles,
    pub bootstrap: Bootstrap,
    pub settings: Settings,
    pub rules: Rules,
    pub batch_bytes: usize,
    pub storage: storage::Options,
}

impl Default for ServerSetup {
    fn default() -> Self {
        Self {
            roles: Roles { master: true, voting_only: false, data: true },
            bootstrap: Bootstrap::Never,
            settings: Settings::default(),
            rules: Rules::default(),
            batch_bytes: NodeOptions::BATCH_BYTES,
            storage: storage::Options::TINY,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Clock {
    start: u64,
    /// Its ticks in a thousand true ones.
    speed: u64,
}

impl Clock {
    pub fn read(self, now: Time) -> Time {
        Time(self.start + now.0 * self.speed / 1000)
    }

    /// When it first shows this.
    pub fn true_time(self, shown: Time) -> Time {
        shown.0.saturating_sub(self.start).checked_mul(1000).map_or(Time::NEVER, |it| Time(it.div_ceil(self.speed)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Crash {
    /// Its sockets close, and what it wrote stays in the page cache.
    Kill,
    /// It falls silent, and any part of what was not synced is lost or torn.
    PowerCut,
    /// It falls silent, and all that was not synced is lost.
    LoseUnsynced,
}

pub(super) struct Process {
    running: Running,
    pub inbox: VecDeque<Inbound>,
    pub wake_at: Time,
    pub is_paused: bool,
    pub is_stopping: bool,
    pub eager_turns: u32,
    /// Each connection's place in the network, and which end this is.
    pub sockets: BTreeMap<ConnId, (usize, usize)>,
    pub accepted: u64,
    pub drive: Option<Drive>,
}

enum Running {
    Server(Box<Server>),
    Session(Box<Session>),
}

pub(super) enum Inbound {
    Command(Command),
    Input(Input),
    Packet { connection: usize, to: usize, packet: Packet },
}

impl Process {
    pub fn machine(&mut self) -> &mut dyn Machine {
        match &mut self.running {
            Running::Server(server) => &mut **server,
            Running::Session(session) => &mut **session,
        }
    }
}

impl Host {
    pub fn is_up(&self) -> bool {
        self.process.is_some()
    }

    pub fn is_stopping(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.is_stopping)
    }

    pub fn is_server(&self) -> bool {
        matches!(self.program, Program::Server(_))
    }

    pub fn is_member(&self) -> bool {
        !matches!(self.program, Program::Caller)
    }

    pub fn node(&self) -> Option<&Node> {
        match &self.process.as_ref()?.running {
            Running::Server(server) => Some(server.node()),
            Running::Session(_) => None,
        }
    }

    pub fn setup(&mut self) -> &mut ServerSetup {
        let Program::Server(setup) = &mut self.program else { panic!("{} is not a server", self.name) };
        setup
    }
}

pub(super) fn host_at(address: SocketAddr) -> HostId {
    let SocketAddr::V4(address) = address else { panic!("no host has the address {address}") };
    (address.ip().to_bits() - FIRST_ADDRESS) as usize
}

impl World {
    /// Adds a host, whose clock is up to 4% off. Its process is not started.
    pub fn add(&mut self, program: Program) -> HostId {
        let host = self.hosts.len();
        let kind = match program {
            Program::Server(_) => "s",
            Program::Client(_) => "client",
            Program::Caller => "caller",
        };
        let clock = Clock { start: self.rng.random_range(0..1 << 40), speed: self.pick(&[960, 990, 1000, 1010, 1040]) };
        self.hosts.push(Host {
            name: format!("{kind}{host}").into(),
            program,
            lease: ms(2000),
            attributes: BTreeMap::new(),
            address: (Ipv4Addr::from_bits(FIRST_ADDRESS + host as u32), 4747).into(),
            seeds: None,
            clock,
            disk: MemoryDisk::new(),
            sync_time: ms(2),
            wake_time: Duration::from_micros(100),
            id: NodeId::default(),
            failure: None,
            sent: Traffic::default(),
            is_powered: true,
            process: None,
        });
        host
    }

    pub fn servers(&self) -> Vec<HostId> {
        (0..self.hosts.len()).filter(|&host| self.hosts[host].is_server()).collect()
    }

    /// Starts the host's process, unless it runs. If its disk is refused, `failure` says why.
    pub fn start(&mut self, host: HostId) {
        if self.hosts[host].is_up() {
            return;
        }
        self.hosts[host].is_powered = true;
        self.retransmit();
        match self.boot(host) {
            Ok((running, drive)) => {
                let (inbox, sockets) = Default::default();
                let wake_at = Time::NEVER;
                let process = Process {
                    running,
                    inbox,
                    wake_at,
                    is_paused: false,
                    is_stopping: false,
                    eager_turns: 0,
                    sockets,
                    accepted: 0,
                    drive,
                };
                (self.hosts[host].process, self.hosts[host].failure) = (Some(process), None);
                note!("* {} starts as {} at {}", self.hosts[host].name, self.hosts[host].id, self.hosts[host].address);
                self.wake(host, self.now);
                self.take_chore(host);
            }
            Err(error) => {
                note!("* {} can't start: {error}", self.hosts[host].name);
                self.hosts[host].failure = Some(error.to_string());
            }
        }
    }

    fn boot(&mut self, host: HostId) -> Result<(Running, Option<Drive>), storage::StorageError> {
        let (this, rng) = (&mut self.hosts[host], &mut self.rng);
        let now = this.clock.read(self.now);
        let mut profile = Profile {
            id: NodeId(Token(rng.random())),
            incarnation: Token(rng.random()),
            name: this.name.clone(),
            attributes: this.attributes.clone(),
            ready: true,
            protocol: PROTOCOL,
            ..Profile::default()
        };
        let (lease, seed) = (this.lease, rng.random());
        let session = |route, profile| Session::new(SessionOptions { route, profile, lease, seed }, now);
        let Program::Server(setup) = this.program.clone() else {
            let follows = if let Program::Client(follows) = &this.program { follows.clone() } else { Vec::new() };
            let route = Route::Remote { protocol: PROTOCOL, cluster_name: None, follows, patience: Duration::MAX };
            this.id = profile.id;
            return Ok((Running::Session(Box::new(session(route, this.is_member().then_some(profile)))), None));
        };
        let (storage, recovered) = Storage::open(this.disk.clone(), profile.id, setup.storage)?;
        let accepted = recovered.pending.last().map_or(recovered.base.position(), |diff| diff.position());
        self.seen.push_back((host, Seen::Recovered { term: recovered.term, accepted }));
        (this.id, profile.id, profile.roles, profile.address) =
            (recovered.id, recovered.id, setup.roles, Some(this.address));
        let options = NodeOptions {
            me: profile.peer().unwrap(),
            cluster_name: "simulated".into(),
            protocol: PROTOCOL,
            bootstrap: setup.bootstrap,
            settings: setup.settings,
            validators: Vec::new(),
            rules: setup.rules,
            max_bytes_in_flight: 64 << 20,
            batch_bytes: setup.batch_bytes,
            seed: rng.random(),
        };
        let node = Node::new(options, recovered, now).expect("what was stored fits together");
        let server = Server::new(node, session(Route::Local, Some(profile)));
        Ok((Running::Server(Box::new(server)), Some(Drive::new(storage))))
    }

    pub fn crash(&mut self, host: HostId, crash: Crash) {
        note!("* {}: {crash:?}", self.hosts[host].name);
        self.hosts[host].is_powered &= crash == Crash::Kill;
        if crash != Crash::LoseUnsynced {
            self.interrupt_disk(host);
        }
        self.end(host, None);
        match crash {
            Crash::Kill => {}
            Crash::PowerCut => self.hosts[host].disk.crash(&mut self.rng),
            Crash::LoseUnsynced => self.hosts[host].disk.lose_unsynced(),
        }
    }

    pub(super) fn end(&mut self, host: HostId, failure: Option<String>) {
        for (&name, count) in self.hosts[host].node().into_iter().flat_map(Node::counters) {
            *self.counters.entry(name).or_default() += count;
        }
        self.drop_sockets(host);
        if self.hosts[host].process.take().is_some() {
            note!("* {} ends: {failure:?}", self.hosts[host].name);
            self.hosts[host].failure = failure;
            self.seen.push_back((host, Seen::Ended));
        }
    }

    /// Its clock runs on, and its inputs pile up.
    pub fn set_paused(&mut self, host: HostId, is_paused: bool) {
        if let Some(process) = self.process(host).filter(|process| process.is_paused != is_paused) {
            (process.is_paused, process.wake_at) = (is_paused, Time::NEVER);
            note!("* {} {}", self.hosts[host].name, if is_paused { "is paused" } else { "resumes" });
            self.wake(host, self.now);
        }
    }
}
