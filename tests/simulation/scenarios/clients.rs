//! Watches, locks, leases and clients.

use quorate::protocol::{Command, Failure, Membership, Notice};
use quorate::state::{Change, Reason};
use quorate::wire::{Condition, Operation, Transaction};

use super::{Tally, scenario, with_setting};
use crate::sim::{Sim, put};
use crate::world::{Crash, HostId, ms};

fn suspensions(sim: &mut Sim, host: HostId) -> Tally {
    sim.tally(host, |notice| matches!(notice, Notice::Membership(Membership::Suspended)).into())
}

#[test]
fn a_watch_resumes_within_the_history_and_is_resynced_beyond_it() {
    scenario(|seed| {
        let mut sim = Sim::formed_with(seed, 3, &with_setting("cluster.history_size", "8kb"));
        let (master, others) = sim.roles();
        let client = sim.client(others[0]);
        sim.watch(client, "k/", true);
        let resets = sim.tally(client, |notice| matches!(notice, Notice::Update(_, update) if update.reset).into());

        sim.world.crash(others[0], Crash::Kill);
        (0..3).for_each(|_| sim.write(master, "k/a", ms(100)));
        sim.finish();
        assert_eq!(resets.get(), 0);

        // One server shares its fate, and needs a snapshot afterwards.
        sim.world.isolate(&[client, others[1]]);
        sim.run_for(ms(3000));
        (0..100).for_each(|key| sim.write(master, &format!("k/{key}"), ms(100)));
        sim.finish();
        assert_eq!(resets.get(), 1);
        assert!(sim.world.counter("snapshots_installed") > 0);
    });
}

#[test]
fn a_client_leaves_a_router_that_is_frozen_or_cut_off_from_the_master() {
    scenario(|seed| {
        for is_frozen in [true, false] {
            let mut sim = Sim::formed(seed, 3);
            let (master, others) = sim.roles();
            let client = sim.client(others[0]);
            let (suspended, since) = (suspensions(&mut sim, client), sim.revision());
            sim.world.set_paused(others[0], is_frozen);
            sim.world.cut(master, others[0]);
            // It does nothing itself, so only its renewals can show it the fault.
            sim.run_for(ms(4000));
            sim.write(client, "k/a", ms(100));
            assert_eq!((suspended.get(), sim.removed_after(since)), (0, vec![sim.id(others[0])]));

            sim.world.isolate(&[client]);
            sim.within(ms(2000), "it reports that it is stale", |_| suspended.get() == 1);
            sim.finish();
        }
    });
}

#[test]
fn every_pending_call_ends_when_the_router_is_killed_though_a_consumer_is_blocked() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let router = sim.roles().1[0];
        let client = sim.client(router);
        sim.watch(client, "other/", false);
        let big: Vec<_> = (0..3).map(|_| sim.begin_write(client, "other/big", 500_000)).collect();
        big.into_iter().for_each(|write| sim.succeeds(write, ms(2000)));
        let mut pending: Vec<_> = (0..20).map(|_| sim.begin_write(client, "k/a", 0)).collect();
        pending.push(sim.call(client, ms(5000), |_| Operation::Get { key: "k/a".into(), local: false }));
        sim.run_for(ms(1));
        sim.world.crash(router, Crash::Kill);
        pending.into_iter().for_each(|call| sim.succeeds(call, ms(1000)));
    });
}

#[test]
fn a_waiter_whose_lease_ran_out_is_not_granted_and_an_old_fence_guards_nothing() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let [holder, lapsed, next] = [0, 1, 2].map(|router| sim.client(router));
        let first = sim.lock(holder);
        let old_fence = sim.fence(first);
        let granted = sim.tally(lapsed, |notice| matches!(notice, Notice::Granted { .. }).into());
        let waiters = [lapsed, next].map(|host| (sim.lock(host), sim.run_for(ms(100))).0);
        sim.world.isolate(&[lapsed]);
        sim.within(ms(3000), "its lease ends", |sim| sim.history.head().member(sim.id(lapsed)).is_none());
        sim.world.heal_network();
        sim.command(holder, Command::Unlock { lock: first, done: None });
        assert!(sim.fence(waiters[1]) > old_fence);

        let conditions = vec![Condition::Fence { lock: "lock".into(), fence: old_fence }];
        let write =
            sim.call(holder, ms(1000), |it| Operation::Transact(Transaction { conditions, ..put("k/a", it, 0) }));
        sim.finish();
        assert!(
            matches!(sim.calls.result(write), Some(Err(Failure::Refused(it))) if it.reason == Reason::ConditionFailed)
        );
        assert_eq!(granted.get(), 0);
    });
}

#[test]
fn frequent_elections_keep_no_abandoned_lease_alive_and_end_no_renewed_one() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let [abandoned, renewed] = [0, 1].map(|router| sim.client(router));
        let (lease, start, since) = (sim.world.hosts[abandoned].lease, sim.world.now, sim.revision());
        sim.world.crash(abandoned, Crash::PowerCut);
        while sim.history.head().member(sim.id(abandoned)).is_some() {
            // Each server may lead for two thirds of the lease before one marks it, and then the lease itself runs.
            assert!(sim.world.now - start < 4 * lease, "the abandoned lease lives on");
            let (term, master) = (sim.term(), sim.roles().0);
            sim.world.connections(master).into_iter().for_each(|it| sim.world.break_connection(it, false));
            sim.within(ms(1000), "a new term begins", |sim| sim.term() > term);
            sim.run_for(ms(300));
        }
        sim.write(renewed, "k/a", ms(1000));
        assert_eq!(sim.removed_after(since), [sim.id(abandoned)]);
        assert!(sim.changes_after(since).filter(|change| matches!(change, Change::Master(_))).count() > 4);
    });
}

/// No machine is given a wall clock, so there is none to step here.
#[test]
fn a_holder_that_was_paused_past_its_lease_knows_before_it_acts_again() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let [sleeper, rival] = [0, 1].map(|router| sim.client(router));
        let first = sim.lock(sleeper);
        let old_fence = sim.fence(first);
        sim.world.set_paused(sleeper, true);
        let second = sim.lock(rival);
        assert!(sim.fence(second) > old_fence);
        assert_eq!(sim.leases.held(first, sim.world.now), None);

        let notices = sim.tally(sleeper, |_| 1);
        let before_the_lapse = notices.clone();
        let lapse = sim.tally(sleeper, move |notice| match notice {
            Notice::LeaseLapsed { ended: false, .. } => before_the_lapse.get(),
            _ => 0,
        });
        sim.world.set_paused(sleeper, false);
        sim.finish();
        assert_eq!(lapse.get(), 1, "the lapse is the first thing that it is told");
    });
}

#[test]
fn a_members_retry_after_a_lost_reply_and_a_new_master_returns_the_first_result() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let master = sim.roles().0;
        let client = sim.client(master);
        sim.world.cut(master, client);
        // A second attempt, if it were run, would fail its condition.
        let conditions = vec![Condition::Revision { key: "k/a".into(), revision: 0.into() }];
        let write =
            sim.call(client, ms(5000), |it| Operation::Transact(Transaction { conditions, ..put("k/a", it, 0) }));
        sim.within(ms(100), "it commits", |sim| sim.calls.applied(write).is_some());
        sim.world.crash(master, Crash::PowerCut);
        sim.succeeds(write, ms(2000));
        sim.finish();
    });
}
