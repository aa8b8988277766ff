//! Large states and slow peers.

use quorate::protocol::{Command, Notice, WINDOW};
use quorate::storage;

use super::{scenario, with_setting};
use crate::sim::Sim;
use crate::world::{HostId, Program, ServerSetup, ms};

const STATE_BYTES: usize = 2 << 20;
const VALUE_BYTES: usize = 8 << 10;

fn setup() -> ServerSetup {
    ServerSetup {
        batch_bytes: 16 << 10,
        storage: storage::Options::default(),
        ..with_setting("cluster.history_size", "16kb")
    }
}

/// One server with a large state, on links over which that takes ten seconds.
fn large_and_slow(seed: u64) -> Sim {
    let mut sim = Sim::formed_with(seed, 1, &setup());
    for key in 0..STATE_BYTES / VALUE_BYTES {
        sim.begin_write(0, &format!("k/{key}"), VALUE_BYTES);
    }
    sim.settle();
    sim.world.network.bytes_per_second = STATE_BYTES as u64 / 10;
    sim
}

fn add_server(sim: &mut Sim) -> HostId {
    let host = sim.world.add(Program::Server(setup()));
    sim.world.start(host);
    host
}

fn is_active(sim: &Sim, host: HostId) -> bool {
    sim.history.head().member(sim.id(host)).is_some_and(|member| member.active)
}

#[test]
fn many_servers_load_a_large_state_at_once_without_a_time_out_or_a_copy_each() {
    scenario(|seed| {
        let mut sim = large_and_slow(seed);
        let joiners: Vec<_> = (0..8).map(|_| add_server(&mut sim)).collect();
        sim.within(ms(15_000), "all have joined", |sim| {
            // All that the master has encoded and not yet got rid of.
            assert!(sim.world.bytes_in_flight(0) < STATE_BYTES as u64);
            joiners.iter().all(|&host| is_active(sim, host))
        });
        assert_eq!(sim.world.counter("snapshots_sent"), 8);
        sim.finish();
    });
}

#[test]
fn a_slow_follower_catches_up_under_writes_with_one_snapshot() {
    scenario(|seed| {
        let mut sim = large_and_slow(seed);
        let joiner = add_server(&mut sim);
        // Writes take 40% of the link, and pass the size of the history five times a second.
        for _ in 0..250 {
            sim.begin_write(0, "k/0", VALUE_BYTES);
            sim.run_for(ms(100));
        }
        let shown = sim.world.hosts[joiner].node().unwrap().state().unwrap().revision();
        assert!(is_active(&sim, joiner) && shown.0 + 3 >= sim.revision().0);
        assert_eq!(sim.world.counter("snapshots_sent"), 1);
        sim.finish();
    });
}

#[test]
fn an_unread_watch_costs_one_window_slows_no_write_and_is_told_that_it_fell_behind() {
    scenario(|seed| {
        let mut sim = Sim::formed_with(seed, 1, &setup());
        let caller = sim.attach(Program::Caller, 0);
        let unread = sim.tally(caller, |notice| if let Notice::Update(_, update) = notice { update.cost } else { 0 });
        let watch = sim.watch(caller, "k/", false);
        let resets = sim.tally(caller, |notice| matches!(notice, Notice::Update(_, update) if update.reset).into());
        for _ in 0..3 * WINDOW as usize / VALUE_BYTES {
            let write = sim.begin_write(0, "k/a", VALUE_BYTES);
            sim.succeeds(write, ms(50));
        }
        assert!((WINDOW..WINDOW + 2 * VALUE_BYTES as u64).contains(&unread.get()));
        assert!(sim.world.hosts[0].node().unwrap().status().figures["history_bytes"] < 32 << 10);
        sim.command(caller, Command::Consumed { ticket: watch, cost: unread.get() });
        sim.finish();
        assert_eq!(resets.get(), 1);
    });
}
