//! A world under the checks, with whatever workloads and faults are plugged in.

use std::sync::Arc;
use std::time::Duration;

use quorate::protocol::{Bootstrap, Command, Failure, Notice, Ticket};
use quorate::state::{Member, Revision, Text, Time, Verdict};
use quorate::wire::{Operation, Outcome, Priority, Transaction, Write};

use crate::checks::{Calls, History, Leases, Watches, tagged};
use crate::transcript::brief;
use crate::world::{Host, HostId, Program, Seen, ServerSetup, World, ms};

/// How long a cluster without faults may take to do anything that it must.
pub const PATIENCE: Duration = ms(30_000);

/// A workload, a source of faults or a further check. It sees each thing after the standard checks have.
pub trait Plugin {
    /// Is called at once, and then at each time that it returns.
    fn act(&mut self, _sim: &mut Sim) -> Time {
        Time::NEVER
    }

    fn notice(&mut self, _sim: &mut Sim, _host: HostId, _notice: &Notice) {}

    /// A transaction has been shown as committed for the first time. It is in `sim.history`.
    fn committed(&mut self, _sim: &mut Sim, _revision: Revision) {}

    /// A host's process has ended.
    fn ended(&mut self, _sim: &mut Sim, _host: HostId) {}

    /// The run is ending: start nothing new, and let go of what is held.
    fn wind_down(&mut self, _sim: &mut Sim) {}

    /// What has yet to happen before the run may end.
    fn unsettled(&self, _sim: &Sim) -> Option<String> {
        None
    }
}

pub struct Sim {
    pub world: World,
    pub history: History,
    pub calls: Calls,
    pub watches: Watches,
    pub leases: Leases,
    plugins: Vec<(Time, Box<dyn Plugin>)>,
    tickets: u64,
}

pub fn put(key: &str, ticket: Ticket, size: usize) -> Transaction {
    Transaction {
        conditions: Vec::new(),
        writes: vec![Write::Put { key: key.into(), value: tagged(ticket, size), lease: None }],
    }
}

impl Sim {
    pub fn new(seed: u64) -> Self {
        let (history, calls, watches, leases, plugins) = Default::default();
        Self { world: World::new(seed), history, calls, watches, leases, plugins, tickets: 0 }
    }

    /// Adds servers, of which the first `founders` are the initial master nodes. They are not started.
    pub fn add_servers(&mut self, count: usize, founders: usize, setup: &ServerSetup) {
        let hosts: Vec<_> = (0..count).map(|_| self.world.add(Program::Server(setup.clone()))).collect();
        let mut names: Vec<Text> = hosts[..founders].iter().map(|&host| self.world.hosts[host].name.clone()).collect();
        names.sort();
        hosts[..founders]
            .iter()
            .for_each(|&host| self.world.hosts[host].setup().bootstrap = Bootstrap::Listed(names.clone()));
    }

    pub fn plug(&mut self, plugin: impl Plugin + 'static) {
        self.plugins.push((self.world.now, Box::new(plugin)));
    }

    pub fn ticket(&mut self) -> Ticket {
        self.tickets += 1;
        Ticket(self.tickets)
    }

    /// Gives a command to a host's process, if it runs.
    pub fn command(&mut self, host: HostId, command: Command) {
        if !self.world.hosts[host].is_up() {
            return;
        }
        let name = &self.world.hosts[host].name;
        match &command {
            Command::Call { ticket, operation, .. } => {
                note!("{name} calls {ticket:?} {}", brief(operation));
                self.calls.begin(&self.history, host, *ticket, operation.clone());
            }
            Command::Subscribe { ticket, wish } => {
                note!("{name} subscribes {ticket:?} {wish:?}");
                self.watches.begin(&self.history, host, *ticket, wish.clone());
            }
            Command::Lock { ticket, name: lock, .. } => {
                note!("{name} wants {lock} {ticket:?}");
                self.leases.lock(host, *ticket, lock.clone());
            }
            Command::Unlock { lock, .. } => {
                note!("{name} unlocks {lock:?}");
                self.leases.unlock(*lock);
            }
            Command::Unsubscribe(ticket) => self.watches.end(*ticket),
            Command::Stop => note!("* {name} is told to stop"),
            _ => {}
        }
        self.world.command(host, command);
    }

    pub fn call(&mut self, host: HostId, timeout: Duration, operation: impl FnOnce(Ticket) -> Operation) -> Ticket {
        let ticket = self.ticket();
        self.command(host, Command::Call { ticket, operation: operation(ticket), timeout });
        ticket
    }

    /// Queues a transaction as an update function, on a server that runs.
    pub fn update(&mut self, host: HostId, timeout: Duration, ticket: Ticket, transaction: Transaction) {
        note!("{} queues {ticket:?} {}", self.world.hosts[host].name, brief(&transaction));
        self.calls.begin(&self.history, host, ticket, Operation::Transact(transaction.clone()));
        let update = Box::new(|_: &_| Ok(transaction));
        self.command(host, Command::Update { ticket, update, priority: Priority::Low, timeout });
    }

    /// The server that leads in the highest term.
    pub fn master(&self) -> Option<HostId> {
        let nodes = self.world.hosts.iter().enumerate().filter_map(|(host, it)| Some((host, it.node()?)));
        nodes.filter(|(_, node)| node.is_master()).max_by_key(|(_, node)| node.term()).map(|(host, _)| host)
    }

    pub fn run_for(&mut self, duration: Duration) {
        self.run_until(duration, |_| false);
    }

    /// Stops right after the step that makes `is_done` true, and says whether one did.
    pub fn run_until(&mut self, limit: Duration, mut is_done: impl FnMut(&Self) -> bool) -> bool {
        let end = self.world.now + limit;
        loop {
            self.check();
            if is_done(self) {
                return true;
            }
            let next_act = self.plugins.iter().map(|(at, _)| *at).min().unwrap_or(Time::NEVER);
            if self.world.step(end.min(next_act)) {
                continue;
            }
            if next_act > end {
                return false;
            }
            self.each_plugin(|sim, at, plugin| {
                if *at <= sim.world.now {
                    *at = plugin.act(sim);
                }
            });
        }
    }

    fn each_plugin(&mut self, mut visit: impl FnMut(&mut Self, &mut Time, &mut dyn Plugin)) {
        let mut plugins = std::mem::take(&mut self.plugins);
        plugins.iter_mut().for_each(|(at, plugin)| visit(self, at, &mut **plugin));
        self.plugins = plugins;
    }

    fn check(&mut self) {
        while let Some((host, seen)) = self.world.seen.pop_front() {
            self.history.see(&self.world, host, &seen);
            match seen {
                Seen::Notice(notice) => self.notice(host, &notice),
                Seen::Ended => {
                    self.calls.ended(host);
                    self.watches.ended(host);
                    self.leases.ended(host);
                    self.each_plugin(|sim, _, plugin| plugin.ended(sim, host));
                }
                _ => {}
            }
        }
    }

    fn notice(&mut self, host: HostId, notice: &Notice) {
        let known = self.history.head().revision();
        match notice {
            Notice::State(state) if self.world.hosts[host].is_server() => self.history.shown(&self.world, host, state),
            Notice::State(_) => {}
            other => note!("{} is told {}", self.world.hosts[host].name, brief(other)),
        }
        for revision in (known.0 + 1..=self.history.head().revision().0).map(Revision) {
            self.calls.committed(&self.history, revision);
            self.leases.committed(self.world.now, &self.history, revision);
            self.each_plugin(|sim, _, plugin| plugin.committed(sim, revision));
        }
        match notice {
            Notice::State(state) => self.watches.view(&self.world, &self.history, host, state),
            Notice::Update(ticket, update) => self.watches.update(&self.history, *ticket, update),
            Notice::Done(ticket, result) => self.done(host, *ticket, result),
            _ => {}
        }
        self.leases.notice(&self.world, &self.history, host, notice);
        self.each_plugin(|sim, _, plugin| plugin.notice(sim, host, notice));
    }

    fn done(&mut self, host: HostId, ticket: Ticket, result: &Result<Outcome, Failure>) {
        self.calls.done(&self.history, ticket, result);
        self.watches.end(ticket);
        if let (Ok(Outcome::Verdict(Verdict::Committed { revision, .. })), Some(key)) =
            (result, self.calls.key_put(ticket))
        {
            self.watches.acknowledged(&self.world, host, key, *revision);
        }
    }

    /// Mends every fault but the connections that were lost silently, and starts every host.
    pub fn heal(&mut self) {
        self.world.heal_network();
        for host in 0..self.world.hosts.len() {
            self.world.hosts[host].disk.heal();
            self.world.set_disk_stalled(host, false);
            self.world.set_paused(host, false);
            self.world.start(host);
        }
    }

    /// Ends the plugins' work and heals. Then the cluster must converge, and take a write from every host.
    pub fn finish(&mut self) {
        self.each_plugin(|sim, _, plugin| plugin.wind_down(sim));
        self.heal();
        self.settle();
        let end = self.world.now + PATIENCE;
        let mut writers: Vec<_> = (0..self.world.hosts.len()).filter(|&host| self.world.hosts[host].is_up()).collect();
        // A connection that was lost silently may cost a call before it is noticed.
        while !writers.is_empty() {
            assert!(self.world.now < end, "the hosts {writers:?} can't write");
            // Background work that failed just before the disk was mended stops its server just after.
            for &host in &writers {
                let Host { name, failure, .. } = &self.world.hosts[host];
                assert!(failure.as_ref().is_none_or(|why| why.contains("\"memory")), "{name}: {failure:?}");
                self.world.start(host);
            }
            let write =
                |&host: &HostId| self.call(host, ms(5000), |ticket| Operation::Transact(put("k/last", ticket, 0)));
            let tickets: Vec<_> = writers.iter().map(write).collect();
            self.run_until(PATIENCE, |sim| sim.calls.unsettled().is_none());
            let mut results = tickets.iter().map(|&ticket| self.calls.result(ticket));
            writers.retain(|_| !matches!(results.next(), Some(Some(Ok(_)))));
        }
        self.settle();
    }

    /// Runs until all hosts that are up agree, and nothing is left to happen.
    pub fn settle(&mut self) {
        let end = self.world.now + PATIENCE;
        self.check();
        while let Some(why) = self.unsettled() {
            assert!(self.world.now < end, "the cluster does not settle: {why}");
            self.run_for(ms(50));
        }
    }

    fn unsettled(&self) -> Option<String> {
        let Some(master) = self.master() else { return Some("there is no master".into()) };
        let (master, state) = (self.world.hosts[master].id, self.history.head());
        for host in self.world.hosts.iter().filter(|host| host.is_up() && host.is_member()) {
            let is_in = |it: &&Arc<Member>| it.active && it.reachable;
            let why = match host.node() {
                Some(node) if node.master().map(|peer| peer.id) != Some(master) => "does not follow the master",
                Some(node) if node.state().map(|state| state.stamp) != Some(state.stamp) => "is behind",
                _ if state.member(host.id).filter(is_in).is_none() => "is not a member",
                _ => continue,
            };
            return Some(format!("{} {why}", host.name));
        }
        let is_changing = state.voters.committed != state.voters.accepted;
        (is_changing.then(|| "the voters are changing".into()))
            .or_else(|| self.calls.unsettled())
            .or_else(|| self.leases.unsettled(self.world.now, &self.history))
            .or_else(|| self.watches.unsettled(&self.history))
            .or_else(|| self.plugins.iter().find_map(|(_, plugin)| plugin.unsettled(self)))
    }
}
