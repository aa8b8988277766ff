//! Who is sent what, and when, in a quick run of writes or reads.

use std::time::Duration;

use quorate::protocol::Notice;
use quorate::wire::{Operation, SettingChange};

use super::{scenario, with_setting};
use crate::sim::{PATIENCE, Sim};
use crate::world::{HostId, Program, ms};

const DELAY: Duration = ms(20);
/// Enough for a write, and far less than `DELAY`.
const AT_ONCE: Duration = ms(4);
const RUN: u64 = 100;

fn cluster(seed: u64, servers: usize, delay: Duration) -> Sim {
    let mut sim = Sim::formed_with(seed, servers, &with_setting("cluster.replication_delay", &format!("{delay:?}")));
    sim.speed_up();
    // Forming the cluster has hurried everyone.
    sim.run_for(ms(2000));
    sim
}

impl Sim {
    fn run_of_writes(&mut self, host: HostId) {
        (0..RUN).for_each(|_| self.write(host, "k/a", 2 * DELAY));
    }

    fn read(&mut self, host: HostId, limit: Duration) {
        let ticket = self.begin_read(host);
        self.succeeds(ticket, limit);
    }

    /// By how many revisions the state that a server shows is behind.
    fn lag(&self, host: HostId) -> u64 {
        self.revision().0 - self.world.hosts[host].node().unwrap().state().unwrap().revision().0
    }

    fn is_current(&self, host: HostId) -> bool {
        self.lag(host) == 0
    }

    /// The followers and how many messages each sent during `work`, the quietest first.
    fn answers_during(&mut self, work: impl FnOnce(&mut Self)) -> Vec<(u64, HostId)> {
        let before: Vec<_> = self.world.hosts.iter().map(|host| host.sent.messages).collect();
        work(self);
        let sent = |host: HostId| (self.world.hosts[host].sent.messages - before[host], host);
        let mut answers: Vec<_> = self.roles().1.into_iter().map(sent).collect();
        answers.sort();
        answers
    }

    /// Writes until this moment is in a run, and gives a follower that is being held back.
    fn laggard(&mut self) -> HostId {
        let (master, others) = self.roles();
        for _ in 0..RUN {
            self.write(master, "k/a", 2 * DELAY);
            if let Some(&host) = others.iter().find(|&&host| self.lag(host) == 5) {
                return host;
            }
        }
        panic!("no follower is held back");
    }
}

#[test]
fn only_a_quorum_answers_each_write_and_each_read_of_a_run() {
    scenario(|seed| {
        for (servers, delay, spared) in [(3, DELAY, 1), (5, DELAY, 2), (3, ms(0), 0)] {
            let mut sim = cluster(seed, servers, delay);
            let master = sim.master().unwrap();
            let writes = sim.answers_during(|sim| sim.run_of_writes(master));
            sim.within(delay + AT_ONCE, "all have the last write", |sim| (0..servers).all(|it| sim.is_current(it)));
            let reads = sim.answers_during(|sim| (0..RUN).for_each(|_| sim.read(master, AT_ONCE)));
            for answers in [writes, reads] {
                let total: u64 = answers.iter().map(|(count, _)| count).sum();
                assert_eq!((total + RUN / 4) / RUN, (servers - 1 - spared) as u64, "{answers:?}");
            }
            sim.finish();
        }
    });
}

#[test]
fn a_lone_write_and_any_other_change_reach_everyone_at_once() {
    scenario(|seed| {
        let mut sim = cluster(seed, 3, DELAY);
        let master = sim.master().unwrap();
        sim.write(master, "k/a", AT_ONCE);
        sim.within(AT_ONCE, "all have the write", |sim| (0..3).all(|host| sim.is_current(host)));

        let laggard = sim.laggard();
        let lock = sim.lock(master);
        sim.fence(lock);
        sim.within(AT_ONCE, "it knows of the lock", |sim| sim.is_current(laggard));
    });
}

#[test]
fn a_frozen_voter_holds_up_one_write_or_read_by_the_delay() {
    scenario(|seed| {
        for writes in [true, false] {
            let mut sim = cluster(seed, 3, DELAY);
            let master = sim.master().unwrap();
            let work = |sim: &mut Sim, limit| match writes {
                true => sim.write(master, "k/a", limit),
                false => sim.read(master, limit),
            };
            let (_, busiest) = sim.answers_during(|sim| (0..10).for_each(|_| work(sim, AT_ONCE)))[1];
            sim.world.set_paused(busiest, true);
            work(&mut sim, DELAY + AT_ONCE);
            (0..RUN).for_each(|_| work(&mut sim, AT_ONCE));
            sim.finish();
        }
    });
}

#[test]
fn a_follower_is_not_held_back_while_anyone_waits_for_it() {
    scenario(|seed| {
        let mut sim = cluster(seed, 3, DELAY);
        let laggard = sim.laggard();
        sim.read(laggard, AT_ONCE);
        sim.run_for(ms(2000));
        let laggard = sim.laggard();
        (0..RUN).for_each(|_| sim.write(laggard, "k/a", AT_ONCE));

        let (master, others) = sim.roles();
        for watcher in others {
            sim.watch(watcher, "k/", true);
            sim.run_for(ms(2000));
            sim.run_of_writes(master);
            // For longer than one request to hurry lasts.
            for _ in 0..1000 {
                sim.write(master, "k/a", AT_ONCE);
                sim.within(AT_ONCE, "the watcher's server has the write", |sim| sim.is_current(watcher));
                sim.run_for(ms(1));
            }
        }
        sim.finish();
    });
}

#[test]
fn no_one_is_held_back_beyond_the_history() {
    scenario(|seed| {
        let mut sim = cluster(seed, 3, DELAY);
        let master = sim.master().unwrap();
        let change = SettingChange { transient: false, key: "cluster.history_size".into(), value: Some("1kb".into()) };
        let ticket = sim.call(master, PATIENCE, |_| Operation::Configure(vec![change]));
        sim.succeeds(ticket, AT_ONCE);
        let before = sim.world.counter("snapshots_sent");
        (0..5).for_each(|_| sim.run_of_writes(master));
        assert_eq!(sim.world.counter("snapshots_sent"), before);
    });
}

#[test]
fn a_server_polls_only_during_a_run() {
    let polls = |sim: &Sim, host: HostId| {
        let host = &sim.world.hosts[host];
        host.node().unwrap().expects_input_by() > host.clock.read(sim.world.now)
    };
    scenario(|seed| {
        let mut sim = cluster(seed, 3, DELAY);
        let master = sim.master().unwrap();
        for _ in 0..RUN {
            sim.write(master, "k/a", AT_ONCE);
            assert!(!sim.run_until(ms(2), |sim| (0..3).any(|host| polls(sim, host))));
        }
        sim.run_of_writes(master);
        assert!(polls(&sim, master));
        sim.run_for(ms(2));
        assert!(!polls(&sim, master));

        for (writes, is_worth_it) in [(1, false), (16, true)] {
            for _ in 0..10 {
                (0..writes).for_each(|_| _ = sim.begin_write(master, "k/a", 0));
                sim.run_for(ms(1));
            }
            assert_eq!(polls(&sim, master), is_worth_it, "{writes} writes each millisecond");
        }
    });
}

#[test]
fn a_join_goes_right_behind_the_handshake() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 1);
        (sim.world.network.latency, sim.world.network.jitter) = (ms(10), ms(0));
        let client = sim.world.add(Program::Client(Vec::new()));
        sim.world.hosts[client].seeds = Some(vec![0]);
        let joins = sim.tally(client, |notice| matches!(notice, Notice::Membership(_)).into());
        sim.world.start(client);
        // One round trip opens the connection, and one more is enough.
        sim.within(ms(50), "it has joined", |_| joins.get() == 1);
    });
}
