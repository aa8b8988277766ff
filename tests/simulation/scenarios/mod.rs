//! Scripted failures, each under all the checks and on several seeds.

mod clients;
mod disks;
mod elections;
mod identity;
mod pace;
mod regressions;
mod regrouping;
mod scale;
mod transfers;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use quorate::protocol::disk::{Recovered, Store};
use quorate::protocol::{Command, Notice, Ticket, Wish};
use quorate::state::{Change, NodeId, Revision, Term, Topic, Value};
use quorate::storage::{self, Storage};
use quorate::wire::Operation;

use crate::seeds::each_seed;
use crate::sim::{PATIENCE, Plugin, Sim, put};
use crate::workload::{Action, Workload};
use crate::world::{HostId, Program, ServerSetup, ms};

fn scenario(run: impl FnMut(u64)) {
    each_seed(0..2, run);
}

/// Counts something about the notices, from when it was made.
#[derive(Clone, Default)]
struct Tally(Rc<Cell<u64>>);

struct Tallying<F>(Tally, HostId, F);

impl Tally {
    fn get(&self) -> u64 {
        self.0.get()
    }
}

impl<F: Fn(&Notice) -> u64> Plugin for Tallying<F> {
    fn notice(&mut self, _: &mut Sim, host: HostId, notice: &Notice) {
        self.0.0.update(|count| count + if host == self.1 { self.2(notice) } else { 0 });
    }
}

fn with_setting(key: &str, value: &str) -> ServerSetup {
    let mut setup = ServerSetup::default();
    setup.settings.set(key, value).unwrap();
    setup
}

impl Sim {
    fn formed(seed: u64, servers: usize) -> Self {
        Self::formed_with(seed, servers, &ServerSetup::default())
    }

    fn formed_with(seed: u64, servers: usize, setup: &ServerSetup) -> Self {
        let mut sim = Self::new(seed);
        sim.add_servers(servers, servers, setup);
        sim.heal();
        sim.settle();
        sim
    }

    /// Gives it the network and the disks of one quick machine.
    fn speed_up(&mut self) {
        (self.world.network.latency, self.world.network.jitter) =
            (Duration::from_micros(50), Duration::from_micros(20));
        for host in &mut self.world.hosts {
            (host.sync_time, host.wake_time) = (Duration::from_micros(100), Duration::from_micros(20));
        }
    }

    /// Starts a host that knows only of this server, and waits until it is in place.
    fn attach(&mut self, program: Program, router: HostId) -> HostId {
        let host = self.world.add(program);
        self.world.hosts[host].seeds = Some(vec![router]);
        self.world.start(host);
        self.run_for(ms(20));
        self.settle();
        host
    }

    fn client(&mut self, router: HostId) -> HostId {
        self.attach(Program::Client(vec![Topic::Keys("k/".into())]), router)
    }

    /// The master, and the other servers by id.
    fn roles(&self) -> (HostId, Vec<HostId>) {
        let (master, mut others) = (self.master().expect("there is a master"), self.world.servers());
        others.retain(|&host| host != master);
        others.sort_by_key(|&host| self.id(host));
        (master, others)
    }

    fn id(&self, host: HostId) -> NodeId {
        self.world.hosts[host].id
    }

    fn term(&self) -> Term {
        self.history.head().position().term
    }

    fn revision(&self) -> Revision {
        self.history.head().revision()
    }

    fn load(&mut self, actions: &[Action]) {
        self.plug(Workload::new(actions, ms(50), 0));
    }

    fn tally(&mut self, host: HostId, count: impl Fn(&Notice) -> u64 + 'static) -> Tally {
        let tally = Tally::default();
        self.plug(Tallying(tally.clone(), host, count));
        tally
    }

    #[track_caller]
    fn within(&mut self, limit: Duration, what: &str, is_done: impl FnMut(&Self) -> bool) {
        assert!(self.run_until(limit, is_done), "not within {limit:?}: {what}");
    }

    fn begin_write(&mut self, host: HostId, key: &str, size: usize) -> Ticket {
        self.call(host, PATIENCE, |ticket| Operation::Transact(put(key, ticket, size)))
    }

    fn begin_read(&mut self, host: HostId) -> Ticket {
        self.call(host, PATIENCE, |_| Operation::Get { key: "k/a".into(), local: false })
    }

    #[track_caller]
    fn succeeds(&mut self, ticket: Ticket, limit: Duration) {
        self.within(limit, "the call ends", |sim| sim.calls.result(ticket).is_some());
        assert!(matches!(self.calls.result(ticket), Some(Ok(_))), "the call ended as {:?}", self.calls.result(ticket));
    }

    #[track_caller]
    fn write(&mut self, host: HostId, key: &str, limit: Duration) {
        let ticket = self.begin_write(host, key, 0);
        self.succeeds(ticket, limit);
    }

    fn has(&self, key: &str) -> bool {
        self.history.head().keys.get(key).is_some()
    }

    /// No one reads it until `Command::Consumed` is given.
    fn watch(&mut self, host: HostId, prefix: &str, mirrored: bool) -> Ticket {
        let wish =
            Wish { topics: vec![Topic::Keys(prefix.into())], after: None, once: false, mirrored, timeout: PATIENCE };
        let ticket = self.ticket();
        self.command(host, Command::Subscribe { ticket, wish });
        self.settle();
        ticket
    }

    fn lock(&mut self, host: HostId) -> Ticket {
        let (ticket, value) = (self.ticket(), Value::from(&b""[..]));
        self.command(host, Command::Lock { ticket, name: "lock".into(), value, wait: true, timeout: None });
        ticket
    }

    #[track_caller]
    fn fence(&mut self, lock: Ticket) -> Revision {
        self.within(ms(5000), "the lock is granted", |sim| sim.leases.held(lock, sim.world.now).is_some());
        self.leases.held(lock, self.world.now).unwrap()
    }

    fn changes_after(&self, revision: Revision) -> impl Iterator<Item = &Change> {
        (revision.0 + 1..=self.revision().0).flat_map(|revision| self.history.transaction(Revision(revision)))
    }

    fn removed_after(&self, revision: Revision) -> Vec<NodeId> {
        let removed = |change: &Change| if let Change::MemberRemoved { id, .. } = change { Some(*id) } else { None };
        self.changes_after(revision).filter_map(removed).collect()
    }

    /// Reads the disk of a server that is down, and stores something more on it.
    fn tamper(&mut self, host: HostId, stores: &[Store]) -> Recovered {
        let disk = self.world.hosts[host].disk.clone();
        let (mut storage, recovered) = Storage::open(disk, self.id(host), storage::Options::TINY).unwrap();
        storage.store(stores).unwrap();
        recovered
    }
}
