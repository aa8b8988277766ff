//! Identity, bootstrap and joining.

use quorate::state::Change;
use quorate::storage::MemoryDisk;

use super::scenario;
use crate::sim::Sim;
use crate::world::{Crash, Program, ServerSetup, ms};

#[test]
fn a_listed_node_with_an_empty_disk_joins_under_a_new_id_and_votes_once_caught_up() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        sim.write(0, "k/a", ms(100));
        let (old_id, uuid) = (sim.id(0), sim.history.head().identity.uuid);
        sim.world.crash(0, Crash::Kill);
        sim.world.hosts[0].disk = MemoryDisk::new();
        sim.world.start(0);
        assert_ne!(sim.id(0), old_id);
        sim.within(ms(5000), "it votes", |sim| sim.history.head().voters.contains(sim.id(0)));
        assert!(sim.world.hosts[0].node().unwrap().state().unwrap().keys.get("k/a").is_some());
        sim.finish();
        assert!(!sim.history.head().voters.contains(old_id));
        assert_eq!((sim.history.head().identity.uuid, sim.world.counter("clusters_founded")), (uuid, 1));
    });
}

#[test]
fn a_node_of_another_cluster_is_refused_with_both_uuids_and_a_remedy() {
    scenario(|seed| {
        let (mut sim, other) = (Sim::formed(seed, 3), Sim::formed(!seed, 3));
        let stranger = sim.world.add(Program::Server(ServerSetup::default()));
        sim.world.hosts[stranger].disk = other.world.hosts[0].disk.fork();
        // Its old peers' addresses are those of this cluster now.
        sim.world.start(stranger);
        sim.run_for(ms(2000));
        let reason = sim.world.hosts[stranger].node().unwrap().status().reason.unwrap();
        for uuid in [&sim, &other].map(|sim| sim.history.head().identity.uuid) {
            assert!(reason.contains(&uuid.to_string()), "{reason}");
        }
        assert!(reason.contains("quorate recover detach"), "{reason}");
        assert_eq!(sim.history.head().servers.len(), 3);
    });
}

#[test]
fn a_copy_of_a_data_directory_is_refused_and_the_original_is_undisturbed() {
    scenario(|seed| {
        for original in 0..3 {
            let mut sim = Sim::formed(seed, 3);
            sim.run_for(ms(1000));
            let (since, term) = (sim.revision(), sim.term());
            let copy = sim.world.add(sim.world.hosts[original].program.clone());
            sim.world.hosts[copy].disk = sim.world.hosts[original].disk.fork();
            sim.world.start(copy);
            sim.within(ms(2000), "the copy stops", |sim| !sim.world.hosts[copy].is_up());
            assert!(sim.world.hosts[copy].failure.as_ref().unwrap().contains("Was this data directory copied"));
            sim.run_for(ms(1000));
            assert_eq!((sim.revision(), sim.term()), (since, term));
            sim.write(original, "k/a", ms(100));
        }
    });
}

#[test]
fn a_node_that_rejoins_during_its_removal_ends_with_one_stable_membership() {
    scenario(|seed| {
        for restarts in [false, true] {
            let mut sim = Sim::formed(seed, 3);
            let ((master, others), since) = (sim.roles(), sim.revision());
            let id = sim.id(others[0]);
            sim.world.isolate(&[others[0]]);
            sim.within(ms(1000), "it is marked", |sim| !sim.history.head().servers.get(&id).unwrap().reachable);
            // Its removal is published while the disks stand still, and it is back before that commits.
            sim.run_for(ms(800));
            [master, others[1]].into_iter().for_each(|host| sim.world.set_disk_stalled(host, true));
            sim.run_for(ms(1000));
            if restarts {
                sim.world.crash(others[0], Crash::Kill);
                sim.world.start(others[0]);
            }
            sim.world.heal_network();
            sim.run_for(ms(400));
            assert_eq!(sim.removed_after(since), []);
            sim.finish();
            assert_eq!(sim.removed_after(since), [id]);

            let (settled, losses) = (sim.revision(), sim.world.counter("masters_lost"));
            sim.run_for(ms(8000));
            assert!(
                !sim.changes_after(settled).any(|it| matches!(it, Change::Member(_) | Change::MemberRemoved { .. }))
            );
            assert_eq!(sim.world.counter("masters_lost"), losses);
        }
    });
}
