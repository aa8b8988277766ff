//! The example store, under load and crashes.

#[path = "../../../examples/sharded_store/store.rs"]
mod example;

use super::*;
use quorate::routing::IndexSettings;
use quorate::{Client, ClientOptions};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

/// Ends the writers even if the test fails.
struct RaiseOnDrop<'a>(&'a AtomicBool);

impl Drop for RaiseOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn no_acknowledged_write_is_lost_while_servers_crash_and_join() {
    let (mut local, folder) = (with_short_leases(3), tempfile::tempdir().unwrap());
    let run = |local: &LocalCluster, server: usize| {
        example::start(local.server(server), folder.path().join(server.to_string())).unwrap()
    };
    let mut stores = Vec::from_iter((0..3).map(|server| Some(run(&local, server))));
    let client =
        Client::join(local.addresses(), ClientOptions::new().follow_placement().timeout(PATIENCE)).wait().unwrap();
    let (cluster, is_over, written) = (client.cluster(), AtomicBool::new(false), AtomicUsize::new(0));
    // Waits until these servers have all the copies, in equal shares, and more has been written.
    let carry_on = |local: &LocalCluster, servers: &[usize]| {
        until(cluster, "the copies are spread", |state| {
            let is_even = servers.iter().all(|&server| held(state, local.server(server)) == 12 / servers.len());
            is_even && state.routing().health().active == 12 && state.routing().health().relocating == 0
        });
        let (goal, start) = (written.load(Relaxed) + 60, Instant::now());
        while written.load(Relaxed) < goal {
            assert!(start.elapsed() < PATIENCE, "the writes have stopped");
            thread::sleep(Duration::from_millis(5));
        }
    };

    let counts = thread::scope(|scope| {
        let write = |writer: usize| {
            let mut count = 0;
            while !is_over.load(Relaxed) {
                example::put(cluster, &format!("{writer}-{count}"), &format!("value {count}")).unwrap();
                example::put(cluster, &format!("{writer}-last"), &count.to_string()).unwrap();
                written.fetch_add(2, Relaxed);
                count += 1;
            }
            count
        };
        let (stop, writers) = (RaiseOnDrop(&is_over), [0, 1, 2].map(|writer| scope.spawn(move || write(writer))));
        let mut crash = |local: &mut LocalCluster, server: usize| {
            local.kill(server);
            drop(stores[server].take().unwrap().join());
        };
        carry_on(&local, &[0, 1, 2]);

        let master = local.master().unwrap();
        crash(&mut local, master);
        until(cluster, "its replicas have taken over", |state| state.routing().health().delayed == 4);
        local.restart(master).unwrap();
        run(&local, master);
        carry_on(&local, &[0, 1, 2]);

        let new = local.add().unwrap();
        run(&local, new);
        carry_on(&local, &[0, 1, 2, 3]);

        // This one never comes back, and its copies are rebuilt.
        let (lost, delay) = ((master + 1) % 3, IndexSettings::new().set("unassigned.node_left.delayed_timeout", "0"));
        cluster.configure_index(example::INDEX, delay).wait().unwrap();
        crash(&mut local, lost);
        carry_on(&local, &Vec::from_iter((0..4).filter(|server| *server != lost)));

        // Each remaining copy must be whole, so the reads come after a last change of primaries.
        crash(&mut local, (master + 2) % 3);
        carry_on(&local, &[master, 3]);
        drop(stop);
        writers.map(|writer| writer.join().unwrap())
    });

    for (writer, count) in counts.into_iter().enumerate() {
        for number in 0..count {
            assert_eq!(example::get(cluster, &format!("{writer}-{number}")).unwrap(), Some(format!("value {number}")));
        }
        assert_eq!(example::get(cluster, &format!("{writer}-last")).unwrap(), Some((count - 1).to_string()));
    }
    assert_eq!(example::get(cluster, "never-written").unwrap(), None);
}
