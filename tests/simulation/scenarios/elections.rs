//! Elections and partitions.

use quorate::protocol::Command;
use quorate::protocol::disk::Store;
use quorate::state::{Change, Term};
use quorate::wire::Operation;

use super::scenario;
use crate::sim::Sim;
use crate::workload::Action;
use crate::world::{Crash, ServerSetup, ms};

#[test]
fn no_quorum_or_timing_setting_splits_a_cluster() {
    const TIMINGS: [(&str, &str); 3] = [("10ms", "20ms"), ("50ms", "300ms"), ("500ms", "3s")];
    scenario(|seed| {
        for (floor, timing) in ["1", "3", "4"].into_iter().flat_map(|floor| (0..4).map(move |timing| (floor, timing))) {
            let mut sim = Sim::new(seed);
            sim.add_servers(5, 5, &ServerSetup::default());
            for (host, server) in sim.world.hosts.iter_mut().enumerate() {
                // In the last round, the servers disagree about the time-out.
                let (interval, timeout) = TIMINGS.get(timing).copied().unwrap_or(("10ms", TIMINGS[host % 3].1));
                let settings = &mut server.setup().settings;
                settings.set("discovery.zen.minimum_master_nodes", floor).unwrap();
                settings.set("cluster.fault_detection.interval", interval).unwrap();
                settings.set("cluster.fault_detection.timeout", timeout).unwrap();
            }
            sim.heal();
            sim.settle();
            let (master, others) = sim.roles();
            sim.world.isolate(&[master, others[0]]);
            let [minority, majority] = [others[0], others[1]].map(|host| sim.begin_write(host, "k/a", 0));
            sim.run_for(ms(5000));
            assert_eq!(sim.calls.applied(minority), None);
            assert_eq!(sim.calls.applied(majority).is_some(), floor != "4");
            sim.finish();
        }
    });
}

#[test]
fn every_later_master_holds_every_acknowledged_write() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 5);
        let keys: Vec<_> = (0..8).map(|round| format!("k/{round}")).collect();
        for key in &keys {
            // Those who were cut off come back just as the next two go, and have had no time to catch up.
            let (master, mut others) = sim.roles();
            others.sort_by_key(|&host| sim.world.hosts[host].node().unwrap().master().is_none());
            sim.world.heal_network();
            sim.world.isolate(&[master, others[0]]);
            sim.write(others[1], key, ms(10_000));
        }
        sim.finish();
        assert!(keys.iter().all(|key| sim.has(key)));
    });
}

#[test]
fn a_killed_master_is_marked_unreachable_straight_after_the_election() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        sim.speed_up();
        let master = sim.master().unwrap();
        let (id, term) = (sim.id(master), sim.term());
        sim.world.crash(master, Crash::Kill);
        sim.within(ms(1000), "another leads", |sim| sim.term() > term);
        sim.within(ms(2), "it is marked", |sim| !sim.history.head().servers.get(&id).unwrap().reachable);
        sim.finish();
    });
}

#[test]
fn with_one_link_cut_writes_resume_and_the_master_stays_put() {
    scenario(|seed| {
        for cuts in [&[(0, 1)][..], &[(1, 0)], &[(0, 1), (1, 0)], &[(1, 2)], &[(1, 2), (2, 1)]] {
            let mut sim = Sim::formed(seed, 3);
            let (master, others) = sim.roles();
            let hosts = [master, others[0], others[1]];
            cuts.iter().for_each(|&(from, to)| sim.world.cut(hosts[from], hosts[to]));
            sim.write(hosts[2], "k/a", ms(1000));
            sim.run_for(ms(1000));
            let term = sim.term();
            sim.run_for(ms(6000));
            sim.write(hosts[2], "k/a", ms(100));
            assert_eq!(sim.term(), term);
            sim.finish();
        }
    });
}

#[test]
fn fresh_nodes_with_an_old_term_win_in_a_half_finished_change_of_voters() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 5);
        let (master, others) = sim.roles();
        let excluded = sim.world.hosts[others[3]].name.clone();
        sim.call(master, ms(1000), |_| Operation::Exclude(vec![excluded]));
        sim.within(ms(1000), "the exclusion commits", |sim| !sim.history.head().exclusions.is_empty());
        sim.world.isolate(&[master, others[0]]);
        sim.run_for(ms(100));
        (0..5).for_each(|host| sim.world.crash(host, Crash::Kill));

        let last = sim.tamper(others[0], &[]).pending.pop().unwrap().changes().unwrap();
        assert!(last.iter().any(|change| matches!(change, Change::Voters(it) if it.accepted != it.committed)));
        others[1..].iter().for_each(|&stale| drop(sim.tamper(stale, &[Store::Term(Term(50))])));
        sim.world.heal_network();
        others[..3].iter().for_each(|&host| sim.world.start(host));
        sim.write(others[1], "k/a", ms(3000));
        assert!(sim.term() > Term(50));
        sim.finish();
    });
}

#[test]
fn a_handover_to_a_dead_node_times_out() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 5);
        sim.plug(crate::workload::Workload::new(&[Action::Read], ms(2), 0));
        let (master, others) = sim.roles();
        sim.run_for(ms(200));
        // The heir is the voter with the lowest id.
        sim.world.crash(others[0], Crash::PowerCut);
        sim.command(master, Command::Stop);
        sim.within(ms(100), "the master hands over", |sim| sim.world.counter("handovers") == 1);
        sim.run_for(ms(50));
        assert_eq!(sim.master(), None);
        sim.write(others[1], "k/a", ms(1500));
        sim.run_for(ms(3000));
        sim.finish();
    });
}

#[test]
fn a_paused_or_starved_node_evicts_no_one_else() {
    scenario(|seed| {
        for (is_master, is_starved) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut sim = Sim::formed(seed, 3);
            let ((master, others), since, term) = (sim.roles(), sim.revision(), sim.term());
            let victim = if is_master { master } else { others[0] };
            sim.load(&[Action::Put]);
            for _ in 0..if is_starved { 12 } else { 1 } {
                sim.world.set_paused(victim, true);
                sim.run_for(if is_starved { ms(500) } else { ms(6000) });
                sim.world.set_paused(victim, false);
                sim.run_for(ms(1));
            }
            sim.finish();
            assert!(sim.removed_after(since).iter().all(|&id| id == sim.id(victim)));
            assert!(is_master || sim.term() == term);
        }
    });
}

#[test]
fn a_node_comes_back_unaided_from_a_long_isolation() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let (master, since) = (sim.roles().0, sim.revision());
        sim.world.isolate(&[master]);
        sim.run_for(ms(70_000));
        assert_eq!(sim.removed_after(since), [sim.id(master)]);
        let term = sim.term();
        sim.world.heal_network();
        sim.write(master, "k/a", ms(3000));
        sim.finish();
        assert_eq!(sim.term(), term);
    });
}

#[test]
fn a_master_whose_packets_are_dropped_is_replaced() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let (master, others) = sim.roles();
        // The others go on dialling it, and get no answer.
        sim.world.crash(master, Crash::PowerCut);
        sim.write(others[0], "k/a", ms(600));
        sim.finish();
    });
}

#[test]
fn round_trips_of_150_ms_with_jitter_cause_no_election() {
    scenario(|seed| {
        let mut sim = Sim::new(seed);
        (sim.world.network.latency, sim.world.network.jitter) = (ms(50), ms(50));
        sim.add_servers(5, 5, &ServerSetup::default());
        sim.world.add(crate::world::Program::Client(Vec::new()));
        sim.world.hosts.iter_mut().for_each(|host| host.lease = ms(5000));
        sim.heal();
        sim.settle();
        let (elections, since) = (sim.world.counter("elections_started"), sim.revision());
        sim.load(&[Action::Put, Action::Read]);
        sim.run_for(ms(60_000));
        sim.finish();
        assert_eq!(sim.world.counter("elections_started"), elections);
        assert!(
            !sim.changes_after(since).any(|change| matches!(change, Change::Member(_) | Change::MemberRemoved { .. }))
        );
    });
}
