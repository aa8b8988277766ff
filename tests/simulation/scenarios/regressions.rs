//! Bugs that the search has found, each cut down to its cause.

use quorate::protocol::{Command, Wish};
use quorate::state::Topic;
use quorate::wire::Operation;

use super::{scenario, with_setting};
use crate::sim::{PATIENCE, Sim, put};
use crate::world::{Crash, HostId, Program, ServerSetup, ms};

/// The master dials its control connection first.
fn data_connection(sim: &Sim, master: HostId, follower: HostId) -> usize {
    sim.world.dialled(master, follower)[1]
}

#[test]
fn an_update_function_returns_only_once_the_state_shows_it() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let ticket = sim.ticket();
        sim.update(sim.roles().0, ms(1000), ticket, put("k/a", ticket, 0));
        sim.succeeds(ticket, ms(100));
    });
}

#[test]
fn a_request_that_a_handover_refused_is_not_applied_in_a_later_term() {
    scenario(|seed| {
        let mut sim = Sim::new(seed);
        sim.add_servers(3, 3, &ServerSetup::default());
        // Only the first may lead, so it follows itself.
        (1..3).for_each(|host| sim.world.hosts[host].setup().roles.voting_only = true);
        sim.heal();
        sim.settle();
        let (caller, term) = (sim.attach(Program::Caller, 1), sim.term());
        sim.world.delay_connection(data_connection(&sim, 0, 1), 1, ms(900));
        let write = sim.begin_write(caller, "k/a", 0);
        sim.world.delay_connection(sim.world.dialled(0, 1)[0], 1, ms(900));
        sim.world.dialled(0, 2).into_iter().for_each(|it| sim.world.delay_connection(it, 2, ms(900)));
        sim.succeeds(write, ms(850));
        assert!(sim.term() > term);
        sim.finish();
        sim.run_for(ms(1000));
    });
}

#[test]
fn an_idle_data_connection_that_is_lost_silently_is_replaced() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let (master, others) = sim.roles();
        sim.run_for(ms(100));
        sim.world.break_connection(data_connection(&sim, master, others[0]), true);
        sim.write(others[0], "k/a", ms(5000));
    });
}

#[test]
fn a_joiner_whose_data_connection_is_lost_silently_still_joins() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 1);
        (sim.world.network.latency, sim.world.network.jitter) = (ms(10), ms(0));
        let joiner = sim.world.add(Program::Server(ServerSetup::default()));
        sim.world.start(joiner);
        sim.within(ms(1000), "the master connects back", |sim| sim.world.dialled(0, joiner).len() == 2);
        sim.run_for(ms(45));
        sim.world.break_connection(data_connection(&sim, 0, joiner), true);
        sim.write(joiner, "k/a", ms(8000));
    });
}

#[test]
fn a_data_connection_that_is_lost_silently_at_the_end_of_a_snapshot_is_replaced_soon() {
    scenario(|seed| {
        let mut sim = Sim::formed_with(seed, 1, &with_setting("cluster.history_size", "0b"));
        let joiner = sim.world.add(Program::Server(ServerSetup::default()));
        sim.world.start(joiner);
        sim.within(ms(1000), "the snapshot is sent", |sim| sim.world.counter("snapshots_sent") == 1);
        sim.world.break_connection(data_connection(&sim, 0, joiner), true);
        sim.write(joiner, "k/a", ms(9000));
    });
}

#[test]
fn elections_end_though_each_new_masters_handshakes_are_slow() {
    scenario(|seed| {
        for (handshake, most_elections) in [(ms(1000), 1), (ms(3000), 6)] {
            let mut sim = Sim::formed(seed, 3);
            let (term, before) = (sim.term(), sim.world.counter("elections_won"));
            sim.world.crash(sim.roles().0, Crash::Kill);
            for won in before.. {
                sim.within(ms(5000), "a master is elected", |sim| {
                    sim.term() > term || sim.world.counter("elections_won") > won
                });
                if sim.term() > term {
                    break;
                }
                assert!(won - before < most_elections, "elections go on");
                let (master, others) = sim.roles();
                for other in others {
                    sim.world
                        .dialled(master, other)
                        .into_iter()
                        .for_each(|it| sim.world.delay_connection(it, other, handshake));
                }
            }
        }
    });
}

#[test]
fn a_slow_handshake_does_not_tie_a_client_to_a_dead_connection() {
    scenario(|seed| {
        for renews_first in [false, true] {
            let mut sim = Sim::formed(seed, 1);
            let client = sim.world.add(Program::Client(Vec::new()));
            sim.world.hosts[client].lease = ms(1000);
            sim.world.cut(client, 0);
            sim.world.start(client);
            sim.run_for(ms(900));
            sim.world.heal_network();
            sim.within(ms(1000), "it joins", |sim| sim.history.head().member(sim.id(client)).is_some());
            sim.run_for(ms(if renews_first { 100 } else { 0 }));
            sim.world.break_connection(sim.world.dialled(client, 0)[0], true);
            // Each new call once passed for a pause of the client itself, and began the router's time-out anew.
            let write = sim.begin_write(client, "k/a", 0);
            for _ in 0..if renews_first { 5 } else { 30 } {
                sim.call(client, ms(100), |_| Operation::Status);
                sim.run_for(ms(100));
            }
            assert!(sim.calls.applied(write).is_some());
        }
    });
}

#[test]
fn a_release_does_not_wait_for_ever_on_a_router_that_was_left() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let (master, others) = sim.roles();
        let caller = sim.attach(Program::Caller, others[0]);
        sim.world.cut(caller, master);
        let lock = sim.lock(caller);
        sim.fence(lock);
        // The release is lost, and the caller moves to the master before it has reason to suspect its router.
        sim.world.heal_network();
        sim.within(ms(1000), "it is about to move", |sim| sim.world.connections(master).len() > 4);
        sim.world.break_connection(sim.world.dialled(caller, others[0])[0], true);
        sim.command(caller, Command::Unlock { lock, done: None });
        sim.within(ms(6000), "the lock is free", |sim| sim.history.head().claims.is_empty());
    });
}

#[test]
fn a_callers_mirror_holds_a_write_that_a_router_which_it_has_left_answers() {
    scenario(|seed| {
        let mut sim = Sim::formed(seed, 3);
        let (master, others) = sim.roles();
        let caller = sim.attach(Program::Caller, others[0]);
        sim.watch(caller, "k/", true);
        // The write is held up, so the caller moves on. Its mirror then lags on the new connection.
        sim.world.delay_connection(sim.world.dialled(caller, others[0])[0], caller, ms(500));
        sim.world.crash(others[1], Crash::Kill);
        let write = sim.begin_write(caller, "k/a", 0);
        sim.run_for(ms(480));
        sim.world.delay_connection(sim.world.dialled(caller, master)[0], master, ms(150));
        sim.succeeds(write, ms(1000));
    });
}

#[test]
fn a_servers_writes_wait_for_a_mirror_that_is_loading_and_not_for_one_that_is_quiet() {
    scenario(|seed| {
        let mut sim = Sim::formed_with(seed, 1, &ServerSetup { batch_bytes: 1, ..ServerSetup::default() });
        for key in 0..1000 {
            sim.begin_write(0, &format!("k/{key}"), 0);
        }
        sim.watch(0, "quiet/", true);
        let (ticket, topics) = (sim.ticket(), vec![Topic::Keys("k/".into())]);
        let wish = Wish { topics, after: None, once: false, mirrored: true, timeout: PATIENCE };
        sim.command(0, Command::Subscribe { ticket, wish });
        let update = sim.ticket();
        sim.update(0, PATIENCE, update, put("k/a", update, 0));
        let write = sim.begin_write(0, "k/b", 0);
        sim.succeeds(update, ms(1000));
        sim.succeeds(write, ms(1000));
    });
}
