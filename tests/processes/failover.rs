//! Servers that are killed or stopped.

use crate::harness::PATIENCE;
use crate::rig::{Server, master_first, single, start, three, wait_until};
use quorate::{Client, ClientOptions, Cluster, Config, ErrorKind};
use rustix::process::Signal;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

#[test]
fn writes_go_on_after_the_master_is_killed_and_survive_the_death_of_all() {
    let (mut servers, cli) = three();
    cli.ok("put a 1");
    let before = cli.json("status");
    servers[0].kill();
    cli.ok("put b 2");
    assert_ne!(cli.settled(2), servers[0].name);
    let written = cli.json("list");

    servers.iter_mut().for_each(|server| server.kill());
    cli.fails("--timeout 300ms put c 3", 3, &["no server can be reached", "connection refused"]);
    start(&mut servers);
    assert_eq!(cli.json("list"), written);
    let after = cli.json("status");
    assert_eq!(after["cluster_uuid"], before["cluster_uuid"]);
    assert!(after["term"].as_u64() > before["term"].as_u64() && after["version"].as_u64() > before["version"].as_u64());
}

#[test]
fn a_single_node_keeps_its_keys_through_a_kill_and_a_stop() {
    let (mut server, cli) = single();
    cli.ok("put a 1");
    server.spawn().joined().ok("put b 2");
    server.signal(Signal::INT);
    server.ends(0, &[]);
    server.spawn();
    assert_eq!([cli.ok("get a"), cli.ok("get b")], ["1", "2"]);
}

#[test]
fn a_join_that_was_given_up_during_a_freeze_makes_no_member() {
    let (server, _) = single();
    let join = |name, timeout| Client::join([server.address], ClientOptions::new().name(name).timeout(timeout)).wait();
    server.signal(Signal::STOP);
    wait_until("a join to time out", || join("gone", Duration::from_millis(300)).is_err());
    server.signal(Signal::CONT);

    let later = join("later", PATIENCE).unwrap();
    let state = later.cluster().fetch_state().wait().unwrap();
    assert_eq!(state.members().map(|member| member.name().to_owned()).collect::<Vec<_>>(), ["solo", "later"]);
}

#[test]
fn stopping_each_master_in_turn_fails_no_request() {
    let (mut servers, cli) = three();
    let (seeds, options) = (servers.each_ref().map(|it| it.address), ClientOptions::new().timeout(PATIENCE));
    let member = Client::join(seeds, options.clone().lease(PATIENCE)).wait().unwrap();
    let caller = Cluster::connect(&seeds[..1], options).wait().unwrap();
    let is_over = Arc::new(AtomicBool::new(false));
    let writers = [("member", member.cluster().clone()), ("caller", caller)].map(|(key, cluster)| {
        let (count, is_over) = (Arc::new(AtomicUsize::new(0)), is_over.clone());
        let counted = count.clone();
        let thread = std::thread::spawn(move || {
            let mut revision = 0.into();
            while !is_over.load(Relaxed) {
                revision = cluster.compare_and_set(key, revision, "x").wait().expect(key);
                counted.fetch_add(1, Relaxed);
            }
        });
        (count, thread)
    });
    let see_writes = || {
        for (count, thread) in &writers {
            let goal = count.load(Relaxed) + 10;
            wait_until("more writes", || count.load(Relaxed) >= goal || thread.is_finished());
        }
    };
    for _ in 0..3 {
        see_writes();
        servers[0].signal(Signal::TERM);
        servers[0].ends(0, &[]);
        see_writes();
        servers[0].spawn().joined();
        master_first(&mut servers, &cli);
    }
    is_over.store(true, Relaxed);
    writers.into_iter().for_each(|(_, thread)| thread.join().unwrap());
}

#[test]
fn a_voter_is_added_and_another_is_retired() {
    let (mut servers, cli) = three();
    let mut new = Server::seeking("d", [servers[1].address]);
    new.spawn().joined();
    let voters = cli.json(&format!("voters exclude {}", servers[0].name));
    assert_eq!(voters["exclusions"][0], servers[0].name);
    assert_ne!(cli.settled(3), servers[0].name);
    servers[0].signal(Signal::TERM);
    servers[0].ends(0, &[]);
    assert_eq!(cli.json("voters clear")["failures_tolerated"], 1);

    servers[1].kill();
    new.cli().ok("put still works");
}

/// A waker runs on the loop's thread, which makes it the one way to kill that from outside.
#[test]
fn a_server_whose_loop_dies_fails_visibly() {
    struct Fatal;
    impl Wake for Fatal {
        fn wake(self: Arc<Self>) {
            panic!("this ends the loop, on purpose");
        }
    }
    let folder = tempfile::tempdir().unwrap();
    let config = Config::new().set("discovery.type", "single-node").and_then(|it| it.set("transport.port", 0));
    let server = quorate::Server::start(config.unwrap().data_dir(folder.path())).unwrap();
    let guard = server.cluster().lock("busy").wait().unwrap();
    let (mut waiter, waker) = (server.cluster().lock("busy"), Waker::from(Arc::new(Fatal)));
    assert!(Pin::new(&mut waiter).poll(&mut Context::from_waker(&waker)).is_pending());
    drop(guard);

    assert!(server.stopped().wait_timeout(PATIENCE).expect("it stayed up").is_err());
    assert_eq!(server.cluster().get("a").wait().unwrap_err().kind(), ErrorKind::Closed);
    wait_until("its port to close", || std::net::TcpListener::bind(server.address()).is_ok());
}
