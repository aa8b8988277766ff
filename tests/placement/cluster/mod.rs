//! Real servers on loopback, through the public API.

#[cfg(feature = "cli")]
mod commands;
mod shards;
mod store;
mod tasks;

use quorate::routing::Order;
use quorate::testing::LocalCluster;
use quorate::{Cluster, Server, State, Subscription};
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(30);

/// Servers with the shortest lease, so that a crash is acted on soon.
fn with_short_leases(count: usize) -> LocalCluster {
    LocalCluster::start_with(count, |_, config| Ok(Server::builder(config.set("node.lease", "1s")?))).unwrap()
}

/// Starts every copy that the server is given, until it stops.
fn obey(server: &Server) {
    let orders = server.shards();
    std::thread::spawn(move || {
        for order in orders.flatten() {
            if let Order::Start(start) = order {
                start.started();
            }
        }
    });
}

fn next<T>(stream: &mut Subscription<T>) -> T {
    stream.next_timeout(PATIENCE).unwrap().expect("nothing came")
}

fn until(cluster: &Cluster, what: &str, holds: impl Fn(&State) -> bool) -> State {
    let (mut states, start) = (cluster.watch_routing(), Instant::now());
    let mut last = None;
    while let Some(state) = states.next_timeout(PATIENCE.saturating_sub(start.elapsed())).unwrap() {
        if holds(&state) {
            return state;
        }
        last = Some(state);
    }
    panic!("waited in vain until {what}: {:#?}", last.map(|state| state.routing().health()));
}

/// Waits until there are this many copies, all started, and none is moving.
fn until_settled(cluster: &Cluster, copies: usize) -> State {
    until(cluster, "all copies have started", |state| {
        let health = state.routing().health();
        (health.active, health.copies(), health.relocating) == (copies, copies, 0)
    })
}

fn held(state: &State, server: &Server) -> usize {
    server.cluster().own_lease().map_or(0, |lease| state.routing().held_by(lease).count())
}
