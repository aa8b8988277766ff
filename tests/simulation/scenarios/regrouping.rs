//! When a batch or a round waits for callers that are coming back, and when a batch leaves some for the next.

use std::time::Duration;

use quorate::protocol::{NodeOptions, Notice, Ticket};
use quorate::state::Time;

use super::{Tally, scenario};
use crate::sim::{Plugin, Sim};
use crate::world::{HostId, Program, ms};

/// Each of its hosts makes its call again as soon as it is answered.
struct Eager(Vec<HostId>, fn(&mut Sim, HostId) -> Ticket);

impl Plugin for Eager {
    fn notice(&mut self, sim: &mut Sim, host: HostId, notice: &Notice) {
        if self.0.contains(&host) && matches!(notice, Notice::Done(..)) {
            self.1(sim, host);
        }
    }

    fn wind_down(&mut self, _: &mut Sim) {
        self.0.clear();
    }
}

/// A cluster on a quick network, and callers on its master.
fn cluster(seed: u64, callers: usize) -> (Sim, Vec<HostId>) {
    let mut sim = Sim::formed(seed, 3);
    let master = sim.master().unwrap();
    let callers = (0..callers).map(|_| sim.attach(Program::Caller, master)).collect();
    sim.speed_up();
    (sim, callers)
}

/// A cluster whose rounds take far less time than its callers take to come back.
fn cluster_with_quick_rounds(seed: u64) -> (Sim, Vec<HostId>) {
    let (mut sim, callers) = cluster(seed, 32);
    (sim.world.network.latency, sim.world.network.jitter) = (Duration::from_micros(5), Duration::from_micros(5));
    callers.iter().for_each(|&host| sim.world.hosts[host].wake_time = Duration::from_micros(150));
    (sim, callers)
}

impl Sim {
    fn keep_reading(&mut self, hosts: &[HostId]) {
        self.plug(Eager(hosts.to_vec(), Self::begin_read));
        hosts.iter().for_each(|&host| _ = self.begin_read(host));
    }

    #[track_caller]
    fn reads_are_never_held(&mut self, hosts: &[HostId]) {
        self.keep_reading(hosts);
        let [rounds, held] = self.growth(["rounds", "regroupings_tried"]);
        assert!(rounds > 100 && held == 0, "{held} of {rounds} rounds waited");
        self.finish();
    }

    /// By how much these counters grow in 20 ms.
    fn growth<const N: usize>(&mut self, names: [&str; N]) -> [u64; N] {
        let before = names.map(|name| self.world.counter(name));
        self.run_for(ms(20));
        std::array::from_fn(|place| self.world.counter(names[place]) - before[place])
    }

    /// How many batches are committed during `work`, and how many writes.
    fn commits_during(&mut self, work: impl FnOnce(&mut Self)) -> (u64, u64) {
        let before = self.history.head().stamp;
        work(self);
        let after = self.history.head().stamp;
        (after.position.version.0 - before.position.version.0, after.revision.0 - before.revision.0)
    }

    /// The most writes in one commit, once many writers that began together have settled in.
    fn largest_batch(&mut self, caller: HostId, writers: usize, settling: Duration) -> u64 {
        self.plug(Eager(vec![caller], |sim, host| sim.begin_write(host, "k/a", 0)));
        (0..writers).for_each(|_| _ = self.begin_write(caller, "k/a", 0));
        self.run_for(settling);
        let next_commit = |sim: &mut Sim| {
            let before = sim.history.head().stamp;
            while sim.history.head().stamp == before {
                sim.run_for(Duration::from_micros(50));
            }
        };
        (0..4).map(|_| self.commits_during(next_commit).1).max().unwrap()
    }
}

#[test]
fn writers_that_come_straight_back_share_each_commit() {
    scenario(|seed| {
        let (mut sim, callers) = cluster(seed, 8);
        sim.plug(Eager(callers.clone(), |sim, host| sim.begin_write(host, "k/a", 0)));
        for host in callers {
            sim.begin_write(host, "k/a", 0);
            sim.run_for(Duration::from_micros(70));
        }
        sim.run_for(ms(20));
        let (batches, writes) = sim.commits_during(|sim| sim.run_for(ms(50)));
        assert!(batches > 50 && writes > 7 * batches, "{writes} writes in {batches} batches");
        sim.finish();
    });
}

#[test]
fn many_writers_take_turns_in_equal_groups() {
    scenario(|seed| {
        let (mut sim, callers) = cluster(seed, 1);
        assert_eq!(sim.largest_batch(callers[0], 400, ms(3)), 200);
        sim.finish();
    });
}

#[test]
fn a_burst_after_a_quiet_spell_is_not_split() {
    scenario(|seed| {
        let (mut sim, callers) = cluster(seed, 1);
        sim.write(callers[0], "k/a", ms(100));
        let (batches, writes) = sim.commits_during(|sim| {
            (0..250).for_each(|_| _ = sim.begin_write(callers[0], "k/a", 0));
            sim.run_for(ms(10));
        });
        // The first write may go ahead alone.
        assert!(writes == 250 && batches <= 2, "{writes} writes in {batches} batches");
        sim.finish();
    });
}

#[test]
fn many_writers_are_not_split_where_a_second_commit_is_slow() {
    scenario(|seed| {
        let (mut sim, callers) = cluster(seed, 1);
        sim.world.hosts.iter_mut().for_each(|host| host.sync_time = ms(10));
        let largest = sim.largest_batch(callers[0], 400, ms(40));
        assert!(largest > 300, "at most {largest} writes shared a commit");
        sim.finish();
    });
}

#[test]
fn writes_that_come_regardless_of_answers_are_seldom_held() {
    scenario(|seed| {
        for longest_gap in [200, 600].map(Duration::from_micros) {
            let (mut sim, callers) = cluster(seed, 1);
            let arrive_until = |sim: &mut Sim, end: Time| {
                while sim.world.now < end {
                    sim.begin_write(callers[0], "k/a", 0);
                    let gap = sim.world.up_to(longest_gap);
                    sim.run_for(gap);
                }
            };
            let start = sim.world.now;
            arrive_until(&mut sim, start + ms(200));
            let held = sim.world.counter("regroupings_tried");
            let (batches, writes) = sim.commits_during(|sim| arrive_until(sim, start + ms(500)));
            let held = sim.world.counter("regroupings_tried") - held;
            assert!(writes > batches && 50 * held < batches, "{held} of {batches} batches waited");
            sim.finish();
        }
    });
}

#[test]
fn a_writer_that_does_not_come_back_holds_up_a_batch_briefly_and_a_full_one_not_at_all() {
    for (size, limit) in [(0, ms(3)), (NodeOptions::BATCH_BYTES, Duration::from_micros(500))] {
        scenario(|seed| {
            let (mut sim, callers) = cluster(seed, 2);
            // Those that formed the cluster did not come back either, so the master rests from waiting at first.
            (0..50).for_each(|_| sim.write(callers[0], "k/c", ms(100)));
            sim.world.hosts.iter_mut().for_each(|host| host.sync_time = ms(20));
            sim.begin_write(callers[0], "k/a", 0);
            sim.run_for(ms(1));
            let (before, next) = (sim.world.counter("regroupings_tried"), sim.begin_write(callers[1], "k/b", size));
            sim.within(ms(100), "the first has committed", |sim| sim.has("k/a"));
            sim.within(limit, "the next has started", |sim| sim.world.counter("regroupings_tried") > before);
            sim.succeeds(next, ms(100));
            sim.finish();
        });
    }
}

#[test]
fn readers_that_come_straight_back_share_rounds_and_see_no_stale_state() {
    scenario(|seed| {
        let (mut sim, callers) = cluster_with_quick_rounds(seed);
        sim.keep_reading(&callers);
        sim.run_for(ms(10));
        let tallies: Vec<_> =
            callers.iter().map(|&host| sim.tally(host, |it| matches!(it, Notice::Done(..)).into())).collect();
        let [rounds] = sim.growth(["rounds"]);
        let reads: u64 = tallies.iter().map(Tally::get).sum();
        // Without the wait, a round serves fewer than five.
        assert!(rounds > 100 && reads > 8 * rounds, "{reads} reads in {rounds} rounds");

        let (master, others) = sim.roles();
        sim.world.isolate(&[&[master], &callers[..]].concat());
        sim.write(others[0], "k/a", ms(5000));
        sim.finish();
    });
}

#[test]
fn a_few_readers_are_never_held() {
    scenario(|seed| {
        let (mut sim, callers) = cluster_with_quick_rounds(seed);
        sim.reads_are_never_held(&callers[..7]);
    });
}

#[test]
fn a_lone_voter_holds_no_reads() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 1);
        let caller = sim.attach(Program::Caller, 0);
        sim.speed_up();
        sim.reads_are_never_held(&[caller; 32]);
    });
}

#[test]
fn bursts_of_reads_that_come_regardless_of_answers_are_seldom_held() {
    scenario(|seed| {
        let (mut sim, callers) = cluster_with_quick_rounds(seed);
        let before = sim.world.counter("regroupings_tried");
        for _ in 0..100 {
            (0..16).for_each(|_| _ = sim.begin_read(callers[0]));
            sim.run_for(Duration::from_micros(100));
            let straggler = sim.begin_read(callers[1]);
            sim.succeeds(straggler, ms(1));
            sim.run_for(ms(1));
        }
        let held = sim.world.counter("regroupings_tried") - before;
        assert!((1..10).contains(&held), "{held} rounds waited");
        sim.finish();
    });
}
