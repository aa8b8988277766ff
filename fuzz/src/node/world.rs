//! Real servers and a real client, joined by connections and disks that the fuzzer controls.

use crate::maker::Maker;
use crate::within_memory;
use quorate::protocol::disk::Store;
use quorate::protocol::*;
use quorate::state::encoding::Encode;
use quorate::state::{Credential, NodeId, Peer, Profile, Roles, Time, Token, Topic};
use quorate::storage::{MemoryDisk, Options, Storage};
use quorate::wire::{Access, Message, PROTOCOL};
use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Duration;

/// No message here is larger than 100 KiB, so nothing should take more than a transaction may hold.
const TURN_BYTES: usize = 2 * quorate::state::limits::TRANSACTION_BYTES;
/// A machine that wants this many turns without the clock moving would spin for ever.
const SPINS: usize = 1000;
const LEASE: Duration = Duration::from_secs(1);

pub enum Process {
    Server(Box<Server>, Box<Storage<MemoryDisk>>),
    Session(Box<Session>),
}

#[derive(Default)]
pub struct Host {
    pub process: Option<Process>,
    pub is_disk_held: bool,
    /// The end on which it was last asked to follow.
    pub led_on: Option<usize>,
    disk: MemoryDisk,
    stores: Vec<(u64, Store)>,
    wants_seeds: bool,
    /// Half of its subscriptions are read, and the others left to fill up.
    consumed: Vec<Command>,
    starts: u64,
}

/// One machine's end of a connection.
pub struct End {
    pub host: usize,
    conn: ConnId,
    /// Absent if the fuzzer is at the other end.
    other: Option<usize>,
    /// Present until the machine has been told of a connection that it did not dial.
    unannounced: Option<Access>,
    /// `None` is the other side's close.
    pub inbox: VecDeque<Option<Message>>,
    pub is_held: bool,
    pub is_open: bool,
}

pub struct World<'a> {
    pub maker: Maker<'a>,
    /// The servers, and then one session.
    pub hosts: Vec<Host>,
    pub ends: Vec<End>,
    now: Time,
    is_member: bool,
}

fn address(host: usize) -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], host as u16 + 1))
}

impl Host {
    fn machine(&mut self) -> Option<&mut dyn Machine> {
        Some(match self.process.as_mut()? {
            Process::Server(server, _) => &mut **server,
            Process::Session(session) => &mut **session,
        })
    }

    pub fn node(&self) -> Option<&Node> {
        if let Some(Process::Server(server, _)) = &self.process { Some(server.node()) } else { None }
    }
}

impl<'a> World<'a> {
    pub fn new(maker: Maker<'a>, servers: usize, is_member: bool) -> Self {
        let hosts = (0..=servers).map(|_| Host::default()).collect();
        let mut world = Self { maker, hosts, ends: Vec::new(), now: Time(1), is_member };
        (0..=servers).for_each(|host| world.restart(host));
        world
    }

    pub fn servers(&self) -> usize {
        self.hosts.len() - 1
    }

    pub fn peer(&self, host: usize) -> Peer {
        let (id, incarnation) = (NodeId(Token(host as u64 + 1)), Token(self.hosts[host].starts));
        let roles = Roles { master: true, voting_only: false, data: true };
        Peer { id, incarnation, name: format!("n{host}").into(), roles, address: address(host) }
    }

    pub fn restart(&mut self, host: usize) {
        self.kill(host);
        self.hosts[host].starts += 1;
        let me = self.peer(host);
        let seed = 256 * me.incarnation.0 + host as u64 + 1;
        let (id, incarnation, name) = (me.id, me.incarnation, me.name.clone());
        let profile = Profile { id, incarnation, name, protocol: PROTOCOL, ready: true, ..Profile::default() };
        let session = |route, profile| {
            let seed = std::array::from_fn(|index| (seed >> (8 * (index % 2))) as u8);
            Session::new(SessionOptions { route, profile, lease: LEASE, seed }, self.now)
        };
        self.hosts[host].process = if host == self.servers() {
            let follows = vec![Topic::Clients, Topic::Routing];
            let route = Route::Remote { protocol: PROTOCOL, cluster_name: None, follows, patience: 10 * LEASE };
            Some(Process::Session(Box::new(session(route, self.is_member.then_some(profile)))))
        } else {
            let profile = Profile { roles: me.roles, address: Some(me.address), ..profile };
            let session = session(Route::Local, Some(profile));
            let options = NodeOptions {
                me,
                cluster_name: "a".into(),
                protocol: PROTOCOL,
                bootstrap: Bootstrap::Listed((0..self.servers()).map(|host| self.peer(host).name).collect()),
                settings: Default::default(),
                validators: Vec::new(),
                rules: Default::default(),
                max_bytes_in_flight: 64 << 10,
                batch_bytes: 512,
                seed,
            };
            // After a lying master, the disk may hold what it refuses to start from.
            Storage::open(self.hosts[host].disk.clone(), id, Options::TINY).ok().and_then(|(storage, recovered)| {
                let node = Node::new(options, recovered, self.now).ok()?;
                Some(Process::Server(Box::new(Server::new(node, session)), Box::new(storage)))
            })
        };
        self.flush(host);
    }

    pub fn kill(&mut self, host: usize) {
        let it = &mut self.hosts[host];
        *it = Host { disk: it.disk.clone(), starts: it.starts, ..Host::default() };
        for end in 0..self.ends.len() {
            if self.ends[end].host == host {
                self.close(end);
            }
        }
    }

    /// Opens a connection to a server, and returns the server's end.
    pub fn connect(&mut self, host: usize, other: Option<usize>, access: Access) -> usize {
        self.add_end(host, ConnId::accepted(self.ends.len() as u64), other, Some(access))
    }

    fn add_end(&mut self, host: usize, conn: ConnId, other: Option<usize>, unannounced: Option<Access>) -> usize {
        self.ends.push(End { host, conn, other, unannounced, inbox: VecDeque::new(), is_held: false, is_open: true });
        self.ends.len() - 1
    }

    pub fn deliver(&mut self, end: usize, message: Option<Message>) {
        let End { host, conn, is_open: true, .. } = self.ends[end] else { return };
        let Some(message) = message else {
            self.close(end);
            if self.ends[end].unannounced.is_none() {
                self.input(host, Input::Closed(conn, "closed".into()));
            }
            return;
        };
        if let Some(access) = self.ends[end].unannounced.take() {
            self.input(host, Input::Accepted { conn, from: address(99), access });
        }
        if matches!(message, Message::Lead { .. }) {
            self.hosts[host].led_on = Some(end);
        }
        self.input(host, Input::Message(conn, message));
    }

    pub fn command(&mut self, host: usize, command: Command) {
        self.drive(host, |machine, now| machine.command(now, command));
    }

    /// Lets everything run for a while, but for what is held.
    pub fn run(&mut self, length: Duration) {
        let until = self.now + length;
        // A cap on the rounds keeps an input short, whatever it makes the machines say to each other.
        for _ in 0..200 {
            let was_busy = self.round();
            let deadlines = self.hosts.iter_mut().filter_map(|host| Some(host.machine()?.deadline()));
            let next = if was_busy { self.now + Duration::from_micros(50) } else { deadlines.fold(until, Time::min) };
            if self.now >= until {
                return;
            }
            self.now = self.now.max(next);
        }
    }

    /// Stops the world, as a suspended machine does.
    pub fn pause(&mut self, length: Duration) {
        self.now = self.now + length;
    }

    fn round(&mut self) -> bool {
        let mut was_busy = false;
        for end in 0..self.ends.len() {
            while !self.ends[end].is_held
                && let Some(message) = self.ends[end].inbox.pop_front()
            {
                self.deliver(end, message);
                was_busy = true;
            }
        }
        for host in 0..self.hosts.len() {
            if std::mem::take(&mut self.hosts[host].wants_seeds) {
                self.input(host, Input::Seeds(SeedNews::Found((0..self.servers()).map(address).collect())));
                self.input(host, Input::Seeds(SeedNews::RoundOver));
            }
            std::mem::take(&mut self.hosts[host].consumed).into_iter().for_each(|it| self.command(host, it));
            self.finish_stores(host);
            self.flush(host);
            let Host { wants_seeds, stores, is_disk_held, .. } = &self.hosts[host];
            was_busy |= *wants_seeds || !(stores.is_empty() || *is_disk_held);
        }
        was_busy || self.ends.iter().any(|end| !end.is_held && !end.inbox.is_empty())
    }

    fn finish_stores(&mut self, host: usize) {
        let Host { process: Some(Process::Server(_, storage)), stores, is_disk_held: false, .. } =
            &mut self.hosts[host]
        else {
            return;
        };
        let (numbers, stores): (Vec<_>, Vec<_>) = stores.drain(..).unzip();
        let Some(&last) = numbers.last() else { return };
        storage.store(&stores).expect("the protocol must store only what fits the log");
        if let Some(chore) = storage.take_chore() {
            storage.finish_chore(chore.run()).expect("a chore on a sound disk");
        }
        self.input(host, Input::Stored(last));
    }

    fn flush(&mut self, host: usize) {
        for _ in 0..SPINS {
            self.drive(host, |machine, now| machine.flush(now));
            if self.hosts[host].machine().is_none_or(|machine| machine.deadline() > self.now) {
                return;
            }
        }
        panic!("host {host} spins: its deadline never moves");
    }

    fn input(&mut self, host: usize, input: Input) {
        if *super::TRACES {
            println!("{:>9} {host} {input:?}", self.now.0);
        }
        self.drive(host, |machine, now| machine.handle(now, input));
    }

    fn drive(&mut self, host: usize, step: impl FnOnce(&mut dyn Machine, Time)) {
        let Some(machine) = self.hosts[host].machine() else { return };
        within_memory(TURN_BYTES, || step(machine, self.now));
        for effect in std::mem::take(machine.effects()) {
            let end_of = |conn| self.ends.iter().rposition(|end| end.is_open && (end.host, end.conn) == (host, conn));
            match effect {
                Effect::Dial(conn, to) => self.dial(host, conn, to),
                Effect::Send(conn, message) => self.send(end_of(conn), &message),
                Effect::Close(conn) => end_of(conn).into_iter().for_each(|end| self.close(end)),
                Effect::Store(number, store) => self.hosts[host].stores.push((number, store)),
                Effect::FindSeeds => self.hosts[host].wants_seeds = true,
                Effect::Notify(Notice::Stopped(_)) => return self.kill(host),
                Effect::Notify(Notice::Update(ticket, update)) if ticket.0 % 2 == 0 => {
                    self.hosts[host].consumed.push(Command::Consumed { ticket, cost: update.cost });
                }
                Effect::Notify(Notice::State(state)) if host == 0 => {
                    // A lone server sends its state to no one.
                    let leases = state.leases.values().map(|it| Credential { lease: it.id, secret: it.secret });
                    leases.take(8).for_each(|credential| self.maker.overhear(&credential));
                    state.contents(&Topic::Routing).take(8).for_each(|change| self.maker.overhear(&change));
                }
                Effect::Notify(_) | Effect::Trust(..) | Effect::Discard(_) => {}
            }
        }
    }

    /// An address of no server is left for the fuzzer to answer.
    fn dial(&mut self, host: usize, conn: ConnId, to: SocketAddr) {
        let end = self.add_end(host, conn, None, None);
        match (0..self.servers()).find(|&server| address(server) == to) {
            Some(server) if self.hosts[server].process.is_some() => {
                self.ends[end].other = Some(self.connect(server, Some(end), Access::Node));
            }
            Some(_) => self.ends[end].inbox.push_back(None),
            None => {}
        }
    }

    fn send(&mut self, from: Option<usize>, message: &Message) {
        let received = Message::from_bytes(&message.to_bytes());
        let received = received.unwrap_or_else(|error| panic!("its {} is malformed: {error}", message.variant()));
        self.maker.overhear(message);
        if let Message::Publish { diffs, .. } = message {
            let changes = diffs.iter().flat_map(|diff| diff.changes().unwrap_or_default());
            changes.for_each(|change| self.maker.overhear(&change));
        }
        if let Some(to) = from.and_then(|end| self.ends[end].other) {
            self.ends[to].inbox.push_back(Some(received));
        }
    }

    fn close(&mut self, end: usize) {
        if std::mem::take(&mut self.ends[end].is_open) {
            self.ends[end].other.into_iter().for_each(|other| self.ends[other].inbox.push_back(None));
        }
    }
}
