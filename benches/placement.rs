//! What placement costs the master, on 200 simulated servers: `cargo bench --bench placement`.
//!
//! The times are those of one thread that does all of the master's part: planning, taking the servers' reports, and
//! applying, encoding and hashing every change. The network and the disk are left out.

#[path = "../tests/placement/model.rs"]
mod model;

use model::Model;
use quorate::placement::Rules;
use quorate::state::encoding::Encode;
use std::time::Instant;

/// As in `quorate-server`.
#[cfg(feature = "cli")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SERVERS: u64 = 200;

/// Prints what `event` and all that follows from it cost.
fn measure(model: &mut Model, what: &str, event: impl FnOnce(&mut Model)) {
    (model.sent, model.moves) = (0, 0);
    model.slices.clear();
    let start = Instant::now();
    event(model);
    model.settle();
    let took = start.elapsed();
    let health = model.state.routing.health();
    assert_eq!(health.active, health.copies());
    model.slices.sort();
    let (usual, longest) = (model.slices[model.slices.len() * 99 / 100], model.slices[model.slices.len() - 1]);
    let (sent, moves) = (model.sent, model.moves);
    println!(
        "  {what:<22} {took:>9.1?}  {sent:>7} sent, {moves:>5} moved  slices: p99 {usual:.1?}, longest {longest:.1?}"
    );
}

fn run(indices: usize, shards: usize, replicas: usize, zones: u64) {
    let copies = indices * shards * (replicas + 1);
    println!("{copies} copies: {indices} indices of {shards} shards with {replicas} replicas, {zones} zones");
    let mut model = Model::new(Rules::default());
    let join = |model: &mut Model, number: u64| model.join(number, &[("zone", &(number % zones).to_string())]);
    if zones > 1 {
        model.set("allocation.awareness.attributes", "zone");
    }
    let leases: Vec<_> = (0..SERVERS).map(|number| join(&mut model, number)).collect();
    measure(&mut model, "place all", |model| {
        (0..indices).for_each(|index| model.create(&format!("index-{index}"), shards, replicas, &[]));
    });
    measure(&mut model, "change of master", Model::fail_over);
    measure(&mut model, "add a server", |model| _ = join(model, SERVERS));
    let least = model.state.routing.held_by(model.state.servers.values().last().unwrap().lease).count();
    let mut commit = Default::default();
    measure(&mut model, "lose a server", |model| {
        let start = Instant::now();
        model.end_leases([leases[7]]);
        commit = start.elapsed();
    });

    model.observer = Box::new(|_, publication| {
        if publication.changes.len() == 2 && matches!(publication.changes[1], quorate::state::Change::Routing(_)) {
            print!(" {}", publication.diff.to_bytes().len());
        }
    });
    println!("  the new server got {least} copies; the commit that ended the lost one's lease took {commit:.1?}");
    print!("  bytes in the diffs of one copy's failure, assignment and start:");
    let shard = model.state.routing.held_by(leases[0]).next().unwrap().clone();
    let event = quorate::placement::CopyEvent::Failed("disk full".into());
    model.report([quorate::placement::CopyReport { shard: shard.id, holder: *shard.primary().unwrap(), event }]);
    model.now = model.now + std::time::Duration::from_secs(1);
    model.work();
    let started = model.answers.pop();
    model.report(started);
    println!();
}

fn main() {
    run(10, 500, 1, 1);
    run(100, 500, 1, 1);
    run(1000, 500, 1, 1);
    run(5000, 10, 1, 1);
    run(100, 334, 2, 3);
}
