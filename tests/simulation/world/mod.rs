//! Machines, and all that lies between them. It takes the place of the runtime, and judges nothing but a busy loop.

mod disk;
mod host;
mod network;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::time::Duration;

use quorate::protocol::{Command, Effect, Input, Notice, SeedNews};
use quorate::state::{Diff, Position, Term, Time};
use quorate::wire::Message;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

pub use host::{Crash, Host, HostId, Program, ServerSetup};
use host::{Inbound, Process};
pub use network::Network;

use crate::transcript;

/// A machine that asks for this many turns in a row without a wait would keep a core busy.
const MAX_EAGER_TURNS: u32 = 5000;

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub struct World {
    /// True time. Each host's clock has its own start and speed.
    pub now: Time,
    pub rng: Xoshiro256PlusPlus,
    pub hosts: Vec<Host>,
    pub network: Network,
    /// What the checks have yet to look at.
    pub seen: VecDeque<(HostId, Seen)>,
    /// The counters of the servers that have ended, and the simulator's own.
    counters: BTreeMap<&'static str, u64>,
    agenda: BinaryHeap<Reverse<(Time, Event)>>,
}

pub enum Seen {
    Recovered {
        term: Term,
        accepted: Position,
    },
    Storing(Vec<Diff>),
    StoredTerm(Term),
    StoredState(Position),
    /// It has told another server that it holds this on disk.
    Vouched {
        term: Term,
        accepted: Position,
    },
    Leads(Term),
    Notice(Notice),
    TurnOver,
    Ended,
}

/// Each is void if what it names no longer waits for that very moment.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival { connection: usize, to: usize },
    Sync(HostId),
    Chore(HostId),
    Seeds(HostId),
    Turn(HostId),
}

impl World {
    pub fn new(seed: u64) -> Self {
        let (now, hosts, network, seen, counters, agenda) = Default::default();
        Self { now, rng: Xoshiro256PlusPlus::seed_from_u64(seed), hosts, network, seen, counters, agenda }
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())].clone()
    }

    pub fn up_to(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.rng.random_range(0..=most.as_micros() as u64))
    }

    pub fn count(&mut self, counter: &'static str) {
        *self.counters.entry(counter).or_default() += 1;
    }

    /// Summed over all servers, past and present.
    pub fn counter(&self, name: &str) -> u64 {
        let live = self.hosts.iter().filter_map(Host::node).map(|node| node.counters());
        live.chain([&self.counters]).filter_map(|counters| counters.get(name)).sum()
    }

    pub fn command(&mut self, host: HostId, command: Command) {
        self.process(host).into_iter().for_each(|process| process.is_stopping |= matches!(command, Command::Stop));
        self.deliver(host, Inbound::Command(command));
    }

    /// Lets the next thing happen, if that is no later than `limit`. Otherwise moves on to `limit`.
    pub fn step(&mut self, limit: Time) -> bool {
        let next = self.agenda.peek().map(|next| next.0).filter(|(at, _)| *at <= limit);
        self.now = self.now.max(next.map_or(limit, |(at, _)| at));
        transcript::set_time(self.now);
        let Some((_, event)) = next else { return false };
        self.agenda.pop();
        match event {
            Event::Arrival { connection, to } => self.arrive(connection, to),
            Event::Sync(host) => self.finish_sync(host),
            Event::Chore(host) => self.advance_chore(host),
            Event::Seeds(host) => self.answer_seeds(host),
            Event::Turn(host) => self.turn(host),
        }
        true
    }

    fn schedule(&mut self, at: Time, event: Event) {
        self.agenda.push(Reverse((at, event)));
    }

    fn process(&mut self, host: HostId) -> Option<&mut Process> {
        self.hosts[host].process.as_mut()
    }

    /// A process takes a moment to wake, so a turn often has several inputs.
    fn deliver(&mut self, host: HostId, inbound: Inbound) {
        let at = self.now + self.up_to(self.hosts[host].wake_time);
        if let Some(process) = self.process(host) {
            process.inbox.push_back(inbound);
            self.wake(host, at);
        }
    }

    fn wake(&mut self, host: HostId, at: Time) {
        if let Some(process) = self.process(host).filter(|process| at < process.wake_at && !process.is_paused) {
            process.wake_at = at;
            self.schedule(at, Event::Turn(host));
        }
    }

    fn turn(&mut self, host: HostId) {
        let (now, local) = (self.now, self.hosts[host].clock.read(self.now));
        let Some(process) = self.process(host).filter(|process| process.wake_at == now) else { return };
        let was_idle = process.inbox.is_empty();
        while let Some(inbound) = self.process(host).and_then(|process| process.inbox.pop_front()) {
            match inbound {
                Inbound::Command(command) => self.process(host).unwrap().machine().command(local, command),
                Inbound::Input(input) => self.process(host).unwrap().machine().handle(local, input),
                Inbound::Packet { connection, to, packet } => self.receive(host, connection, to, packet),
            }
        }
        let Some(process) = self.process(host) else { return };
        process.machine().flush(local);
        let deadline = process.machine().deadline();
        process.wake_at = Time::NEVER;
        process.eager_turns = if deadline <= local && was_idle { process.eager_turns + 1 } else { 0 };
        assert!(process.eager_turns < MAX_EAGER_TURNS, "{} spins", self.hosts[host].name);
        let led = self.hosts[host].node().filter(|node| node.is_master()).map(|node| node.term());
        self.seen.extend(led.map(|term| (host, Seen::Leads(term))));
        self.carry_out(host);
        self.seen.push_back((host, Seen::TurnOver));
        self.wake(host, self.hosts[host].clock.true_time(deadline).max(now + Duration::from_micros(10)));
    }

    fn carry_out(&mut self, host: HostId) {
        let Some(process) = self.process(host) else { return };
        let (mut effects, mut stopped) = (std::mem::take(process.machine().effects()), None);
        for effect in effects.drain(..) {
            match effect {
                Effect::Dial(conn, address) => self.dial(host, conn, address),
                Effect::Send(conn, message) => {
                    self.seen.extend(vouched(&message).map(|seen| (host, seen)));
                    self.send(host, conn, message);
                }
                Effect::Trust(conn, limit) => self.trust(host, conn, limit),
                Effect::Close(conn) => self.close(host, conn),
                Effect::Store(number, store) => self.store(host, number, store),
                Effect::FindSeeds => {
                    let at = self.now + self.up_to(ms(3));
                    self.schedule(at, Event::Seeds(host));
                }
                Effect::Discard(_) => {}
                Effect::Notify(notice) => {
                    if let Notice::Stopped(why) = &notice {
                        stopped = Some(why.as_ref().map(ToString::to_string));
                    }
                    self.seen.push_back((host, Seen::Notice(notice)));
                }
            }
        }
        *self.process(host).unwrap().machine().effects() = effects;
        if let Some(why) = stopped {
            self.end(host, why);
        }
    }

    fn answer_seeds(&mut self, host: HostId) {
        let seeds = self.hosts[host].seeds.clone().unwrap_or_else(|| self.servers());
        let addresses = seeds.into_iter().map(|seed| self.hosts[seed].address).collect();
        for news in [SeedNews::Found(addresses), SeedNews::RoundOver] {
            self.deliver(host, Inbound::Input(Input::Seeds(news)));
        }
    }
}

fn vouched(message: &Message) -> Option<Seen> {
    match *message {
        Message::Vote { term, accepted } | Message::Follow { term, accepted, .. } => {
            Some(Seen::Vouched { term, accepted })
        }
        Message::Accepted(accepted) => Some(Seen::Vouched { term: accepted.term, accepted }),
        _ => None,
    }
}
