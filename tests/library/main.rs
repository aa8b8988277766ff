//! The public API, against real servers in this process.

mod clusters;
mod keys;
mod layers;
mod locks;
mod members;
mod recovery;
mod server;
mod upgrades;
mod watches;

use quorate::testing::LocalCluster;
use quorate::{Client, ClientOptions, Cluster, ErrorKind, Pending, Subscription};
use std::time::{Duration, Instant};

/// No test waits this long unless something is wrong.
const PATIENCE: Duration = Duration::from_secs(30);

fn options() -> ClientOptions {
    ClientOptions::new().timeout(PATIENCE)
}

fn caller(local: &LocalCluster) -> Cluster {
    Cluster::connect(local.addresses(), options()).wait().unwrap()
}

/// A client whose first router is this server.
fn client_of(local: &LocalCluster, server: usize, options: ClientOptions) -> Client {
    Client::join([local.addresses()[server]], options).wait().unwrap()
}

fn embedded(local: &LocalCluster, server: usize) -> Cluster {
    local.cluster(server).with_timeout(PATIENCE)
}

/// Runs a test through an embedded server, a client and a caller, each under a prefix of its own.
fn through_each_handle(test: impl Fn(&Cluster, &str)) {
    let local = LocalCluster::start(3).unwrap();
    test(&embedded(&local, (local.master().unwrap() + 1) % 3), "server/");
    test(local.client("client").unwrap().cluster(), "client/");
    test(&caller(&local), "caller/");
}

#[track_caller]
fn next<T>(subscription: &mut Subscription<T>) -> T {
    subscription.next_timeout(PATIENCE).unwrap().expect("nothing came in time")
}

/// Skips items until `pick` gives something.
#[track_caller]
fn find<T, U>(subscription: &mut Subscription<T>, mut pick: impl FnMut(T) -> Option<U>) -> U {
    loop {
        if let Some(found) = pick(next(subscription)) {
            return found;
        }
    }
}

#[track_caller]
fn soon<T>(mut pending: Pending<T>) -> T {
    pending.wait_timeout(PATIENCE).expect("it did not end in time").unwrap()
}

#[track_caller]
fn kind_of<T>(pending: Pending<T>) -> ErrorKind {
    pending.wait().err().expect("it should have failed").kind()
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came to hold");
        std::thread::sleep(Duration::from_millis(2));
    }
}
