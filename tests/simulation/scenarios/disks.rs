//! Disks that lose, tear, rot, stall and fill up.

use std::sync::Arc;

use quorate::protocol::disk::Store;
use quorate::state::{Change, ClusterState};
use quorate::storage::{self, MemoryDisk};

use super::scenario;
use crate::sim::Sim;
use crate::workload::{Action, Workload};
use crate::world::{Crash, Program, ServerSetup, ms};

#[test]
fn a_write_survives_the_loss_of_every_unsynced_byte_right_after_its_acknowledgement() {
    scenario(|seed| {
        for voters in [1, 3, 5] {
            let mut sim = Sim::formed(seed, voters);
            sim.write(sim.roles().0, "k/a", ms(100));
            (0..voters).for_each(|host| sim.world.crash(host, Crash::LoseUnsynced));
            sim.finish();
            assert!(sim.world.hosts.iter().all(|host| host.node().unwrap().state().unwrap().keys.get("k/a").is_some()));
        }
    });
}

#[test]
fn all_nodes_agree_after_a_kill_at_any_write() {
    scenario(|seed| {
        // From the first write of the founding on.
        for point in 0..40 {
            let mut sim = Sim::new(seed);
            sim.add_servers(3, 3, &ServerSetup::default());
            sim.heal();
            sim.load(&[Action::Put]);
            sim.world.hosts.iter().for_each(|host| host.disk.fail_after(point));
            sim.within(ms(5000), "a server reaches that write", |sim| sim.world.hosts.iter().any(|host| !host.is_up()));
            (0..3).for_each(|host| sim.world.crash(host, Crash::PowerCut));
            sim.finish();
        }
    });
}

#[test]
fn a_node_whose_state_has_another_hash_notices_and_loads_the_masters() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let (master, others) = sim.roles();
        sim.write(master, "k/a", ms(100));
        sim.settle();
        sim.run_for(ms(50));
        let mut forged = ClusterState::clone(sim.history.head());
        forged.apply(&Change::Delete { key: "k/a".into() });
        forged.seal(forged.position());
        sim.world.crash(others[0], Crash::Kill);
        sim.tamper(others[0], &[Store::Install(Arc::new(forged))]);
        sim.write(master, "k/b", ms(100));
        sim.finish();
        assert_eq!(sim.world.counter("state_mismatches"), 1);
    });
}

#[test]
fn a_node_starts_with_all_that_it_acknowledged_whatever_becomes_of_its_unsynced_tail() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 1);
        sim.plug(Workload::new(&[Action::Put], ms(1), 300));
        for _ in 0..40 {
            let (shown, moment) = (sim.revision(), sim.world.up_to(ms(5)));
            sim.within(ms(1000), "it commits again", |sim| sim.revision().0 > shown.0 + 4);
            sim.run_for(moment);
            sim.world.crash(0, Crash::PowerCut);
            sim.world.start(0);
            assert_eq!(sim.world.hosts[0].failure, None);
        }
        sim.finish();
        assert!(sim.world.counter("writes_interrupted") > 0);
    });
}

#[test]
fn a_node_with_damaged_data_does_not_start_and_the_cluster_loses_nothing() {
    const LOG: &str = "log-0000000001";
    let damages: [fn(&MemoryDisk); 2] = [|disk| disk.flip(LOG, 200), |disk| disk.remove_file(LOG)];
    scenario(|seed| {
        for damage in damages {
            let setup = ServerSetup { storage: storage::Options::default(), ..ServerSetup::default() };
            let mut sim = Sim::formed_with(seed, 3, &setup);
            let (master, others) = sim.roles();
            sim.write(master, "k/a", ms(100));
            sim.world.crash(master, Crash::Kill);
            damage(&sim.world.hosts[master].disk);
            sim.world.start(master);
            assert!(sim.world.hosts[master].failure.as_ref().is_some_and(|why| why.contains(LOG)));
            sim.write(others[0], "k/b", ms(1000));
            sim.finish();
            assert!(sim.has("k/a") && !sim.world.hosts[master].is_up());
        }
    });
}

#[test]
fn a_master_whose_sync_blocks_is_replaced_and_no_renewed_lease_expires() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let (master, others) = sim.roles();
        let (client, since) = (sim.client(others[0]), sim.revision());
        sim.load(&[Action::Put]);
        sim.world.set_disk_stalled(master, true);
        sim.within(ms(3000), "another leads", |sim| sim.master().is_some_and(|new| new != master));
        sim.write(client, "k/a", ms(500));
        sim.run_for(ms(8000));
        assert!(sim.removed_after(since).iter().all(|&id| id == sim.id(master)));
        sim.finish();
    });
}

#[test]
fn a_node_with_a_full_or_read_only_disk_says_why_and_keeps_its_files_valid() {
    let faults: [(fn(&MemoryDisk), _); 2] =
        [(MemoryDisk::make_full, "free some space"), (MemoryDisk::make_read_only, "read-only")];
    scenario(|seed| {
        for (fault, why) in faults {
            let mut sim = Sim::formed(seed, 3);
            let (master, others) = sim.roles();
            sim.load(&[Action::Put]);
            fault(&sim.world.hosts[master].disk);
            sim.within(ms(10_000), "it gives up", |sim| !sim.world.hosts[master].is_up());
            assert!(sim.world.hosts[master].failure.as_ref().unwrap().contains(why));
            sim.write(others[0], "k/a", ms(1000));
            sim.finish();
            assert!(sim.world.hosts[master].is_up());
        }
    });
}

#[test]
fn a_replacement_voter_that_never_catches_up_is_not_counted() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let (master, others) = sim.roles();
        let voters = sim.history.head().voters.clone();
        sim.world.crash(others[0], Crash::Kill);
        let replacement = sim.world.add(Program::Server(ServerSetup::default()));
        sim.world.start(replacement);
        sim.within(ms(1000), "it is added", |sim| sim.history.head().member(sim.id(replacement)).is_some());
        sim.world.set_disk_stalled(replacement, true);
        for _ in 0..20 {
            sim.run_for(ms(500));
            sim.write(master, "k/a", ms(100));
            assert_eq!(sim.history.head().voters, voters);
        }
        sim.world.set_disk_stalled(replacement, false);
        sim.within(ms(5000), "it votes once it can", |sim| sim.history.head().voters.contains(sim.id(replacement)));
    });
}
