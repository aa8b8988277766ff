//! When a batch waits for the writers that the last one has answered.

use std::time::Duration;

use quorate::protocol::{NodeOptions, Notice};
use quorate::state::Time;

use super::scenario;
use crate::sim::{Plugin, Sim};
use crate::world::{HostId, Program, ms};

/// Each of its hosts writes again as soon as it is answered.
struct Writers(Vec<HostId>);

impl Plugin for Writers {
    fn notice(&mut self, sim: &mut Sim, host: HostId, notice: &Notice) {
        if self.0.contains(&host) && matches!(notice, Notice::Done(..)) {
            sim.begin_write(host, "k/a", 0);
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

impl Sim {
    /// How many batches are committed during `work`, and how many writes.
    fn commits_during(&mut self, work: impl FnOnce(&mut Self)) -> (u64, u64) {
        let before = self.history.head().stamp;
        work(self);
        let after = self.history.head().stamp;
        (after.position.version.0 - before.position.version.0, after.revision.0 - before.revision.0)
    }
}

#[test]
fn writers_that_come_straight_back_share_each_commit() {
    scenario(|seed| {
        let (mut sim, callers) = cluster(seed, 8);
        sim.plug(Writers(callers.clone()));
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
