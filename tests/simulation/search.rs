//! The random search. A seed draws a cluster, its limits, a workload and a mix of faults.

use std::collections::BTreeMap;
use std::time::Duration;

use quorate::protocol::NodeOptions;
use quorate::state::{Roles, Topic};
use quorate::storage;
use rand::RngExt;

use crate::faults::{Fault, Faults};
use crate::seeds::each_seed;
use crate::sim::Sim;
use crate::transcript;
use crate::workload::{Action, Workload};
use crate::world::{Program, ServerSetup, World, ms};

/// A search of `ENOUGH_SEEDS` fails if it never counts one of these.
const RARE_PATHS: [&str; 24] = [
    "accepted_states_abandoned",
    "batches_bunched",
    "calls_done",
    "calls_unavailable",
    "calls_unknown",
    "conditions_failed",
    "disks_failed",
    "disks_wiped",
    "elections_repeated",
    "elections_won",
    "handovers",
    "hurries",
    "joins_refused",
    "locks_granted",
    "masters_lost",
    "members_expired",
    "members_resumed",
    "quorums_lost",
    "regroupings_tried",
    "snapshots_installed",
    "subscriptions_fell_behind",
    "terms_bumped",
    "watches_resynced",
    "writes_interrupted",
];
const ENOUGH_SEEDS: u64 = 1000;

/// Some of the choices, and at least one. Leaving most out lets the rest meet more often.
fn some_of<T: Copy>(world: &mut World, all: &[T]) -> Vec<T> {
    let (share, first) = (world.pick(&[0.15, 0.4, 0.9]), world.pick(all));
    all.iter().copied().filter(|_| world.chance(share)).chain([first]).collect()
}

/// A cluster of any shape, with small limits, that has yet to be started.
pub fn random_cluster(seed: u64) -> Sim {
    let mut sim = Sim::new(seed);
    let world = &mut sim.world;
    let (latency, jitter) =
        world.pick(&[(50, 100), (200, 1000), (200, 1000), (1000, 10_000), (15_000, 15_000), (200, 40_000)]);
    (world.network.latency, world.network.jitter) = (Duration::from_micros(latency), Duration::from_micros(jitter));
    world.network.encodes = world.chance(0.3);

    let mut setup =
        ServerSetup { batch_bytes: world.pick(&[64, 512, NodeOptions::BATCH_BYTES]), ..ServerSetup::default() };
    if world.chance(0.5) {
        setup.storage = storage::Options {
            first_segment_bytes: 4096,
            segment_bytes: 8192,
            snapshot_threshold: 8192,
            step_bytes: 4096,
        };
    }
    setup.settings.set("cluster.history_size", world.pick(&["0b", "1kb", "4kb", "16mb"])).unwrap();
    setup.settings.set("cluster.disk_stall_timeout", world.pick(&["500ms", "2s"])).unwrap();
    setup.settings.set("cluster.replication_delay", world.pick(&["0ms", "3ms", "25ms", "25ms"])).unwrap();
    let servers = world.pick(&[1, 2, 3, 3, 3, 3, 3, 4, 4, 5, 5, 6, 7]);
    let founders = world.pick(&[1, 2, 3, 3, 3, 5]).min(servers);
    sim.add_servers(servers, founders, &setup);

    let world = &mut sim.world;
    for host in 1..servers {
        let (master, voting_only) =
            world.pick(&[(true, false), (true, false), (true, false), (true, true), (host < founders, false)]);
        world.hosts[host].setup().roles = Roles { master, voting_only, data: true };
    }
    for _ in 0..world.rng.random_range(0..=3) {
        let follows = vec![Topic::Keys("k/".into()), Topic::Clients];
        let program = world.pick(&[Program::Client(follows), Program::Client(Vec::new()), Program::Caller]);
        world.add(program);
    }
    for host in 0..world.hosts.len() {
        world.hosts[host].lease = world.pick(&[ms(1000), ms(1000), ms(2000)]);
        world.hosts[host].sync_time = world.pick(&[ms(1), ms(1), ms(5), ms(25)]);
        world.hosts[host].wake_time = Duration::from_micros(world.pick(&[20, 200, 2000]));
    }
    sim
}

/// Starts the cluster, lets some of the faults loose on it, and then makes it converge.
pub fn run_with_faults(sim: &mut Sim) {
    sim.heal();
    let (calm, pause) = (sim.world.pick(&[ms(0), ms(300), ms(600)]), sim.world.pick(&[ms(200), ms(600), ms(1500)]));
    sim.run_for(calm);
    let kinds = some_of(&mut sim.world, &Fault::ALL);
    note!("* the faults are {kinds:?}");
    sim.plug(Faults::new(&kinds, pause));
    let length = sim.world.pick(&[ms(1500), ms(3000), ms(6000)]);
    sim.run_for(length);
    sim.finish();
    if sim.world.chance(0.05) {
        // By now every connection that was lost silently has been replaced.
        sim.run_for(ms(6000));
        let elections = sim.world.counter("elections_won");
        sim.run_for(ms(2000));
        assert_eq!(sim.world.counter("elections_won"), elections, "elections go on without a fault");
    }
    assert_eq!(sim.world.counter("state_mismatches"), 0, "a server's state differed from its master's");
}

fn run(seed: u64) -> Sim {
    let mut sim = random_cluster(seed);
    let actions = [some_of(&mut sim.world, &Action::ALL), vec![Action::Put, Action::Read]].concat();
    let (pause, value_bytes) =
        (sim.world.pick(&[ms(15), ms(40), ms(40), ms(120), ms(120), ms(300), ms(300)]), sim.world.pick(&[0, 0, 200]));
    sim.plug(Workload::new(&actions, pause, value_bytes));
    run_with_faults(&mut sim);
    sim
}

#[test]
fn the_guarantees_hold_under_random_faults() {
    let (mut reached, mut seeds, mut simulated) = (BTreeMap::<_, u64>::new(), 0, 0);
    each_seed(0..30, |seed| {
        let sim = run(seed);
        RARE_PATHS.into_iter().for_each(|path| *reached.entry(path).or_default() += sim.world.counter(path));
        (seeds, simulated) = (seeds + 1, simulated + sim.world.now.0);
    });
    println!("{seeds} seeds and {} simulated seconds were clean, and reached {reached:#?}", simulated / 1_000_000);
    reached.retain(|_, count| *count == 0);
    assert!(seeds < ENOUGH_SEEDS || reached.is_empty(), "these paths were never reached: {reached:?}");
}

#[test]
fn a_seed_replays_exactly() {
    let transcript = |seed| transcript::record(|| run(seed)).1;
    for seed in 0..3 {
        assert!(transcript(seed) == transcript(seed), "seed {seed} ran in two ways");
    }
    assert!(transcript(0) != transcript(1));
}
