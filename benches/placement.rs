//! What placement costs the master, on 200 simulated servers: `cargo bench --bench placement`.
//!
//! The times are the processor time of one thread that does all of the master's part: planning, taking the servers'
//! reports, and applying, encoding and hashing every change. The network and the disk are left out.

#[path = "../tests/placement/model.rs"]
mod model;

use model::{Model, cpu_time};
use quorate::placement::{CopyEvent, CopyReport, Rules};
use quorate::state::encoding::Encode;
use quorate::state::{Change, LeaseId};
use std::time::Duration;

/// As in `quorate-server`.
#[cfg(feature = "cli")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SERVERS: u64 = 200;

/// Prints what `event` and all that follows from it cost.
fn measure(model: &mut Model, what: &str, event: impl FnOnce(&mut Model)) {
    (model.sent, model.moves) = (0, 0);
    model.slices.clear();
    let took = cpu_time(|| {
        event(model);
        model.settle();
    });
    let health = model.state.routing.health();
    assert_eq!(health.active, health.copies());
    let (sent, moves, longest) = (model.sent, model.moves, model.slices.iter().max().unwrap());
    println!("  {what:<18} {took:>9.2?}  {sent:>7} sent, {moves:>5} of them moves; longest slice {longest:.1?}");
}

/// Fails a primary, and prints the size of each diff until it has been replaced.
fn print_diffs(model: &mut Model, lease: LeaseId) {
    print!("  bytes in the diffs of one copy's failure, assignment and start:");
    model.observer = Box::new(|_, publication| {
        if matches!(publication.changes[..], [_, Change::Routing(_)]) {
            print!(" {}", publication.diff.to_bytes().len());
        }
    });
    let shard = model.state.routing.held_by(lease).next().unwrap().clone();
    let (holder, event) = (*shard.primary().unwrap(), CopyEvent::Failed("disk full".into()));
    model.report([CopyReport { shard: shard.id, holder, event }]);
    model.now = model.now + Duration::from_secs(1);
    model.work();
    let started = model.answers.pop();
    model.report(started);
    println!();
}

fn run(indices: usize, shards: usize, replicas: usize, zones: u64) {
    let copies = indices * shards * (replicas + 1);
    println!("{copies} copies: {indices} indices of {shards} shards with {replicas} replicas, in {zones} zones");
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
    let (mut new, mut commit) = Default::default();
    measure(&mut model, "add a server", |model| new = join(model, SERVERS));
    let least = model.state.routing.held_by(new).count();
    measure(&mut model, "lose a server", |model| commit = cpu_time(|| model.end_leases([leases[7]])));
    println!("  the new server got {least} copies; the commit that ended the lost one's lease took {commit:.1?}");
    print_diffs(&mut model, leases[0]);
}

fn main() {
    run(10, 500, 1, 1);
    run(100, 500, 1, 1);
    run(5000, 10, 1, 1);
    run(100, 334, 2, 3);
    run(1000, 500, 1, 1);
}
