//! Many servers. `SIM_SERVERS` says how many, and the figures are printed.

use std::time::Duration;

use crate::seeds::each_seed;
use crate::sim::{PATIENCE, Sim};
use crate::world::{Crash, HostId, ServerSetup, ms};

const WRITES: u32 = 20;
const VALUE_BYTES: usize = 256;

/// The messages and bytes that a host sends while `work` runs, and how long that takes.
fn traffic(sim: &mut Sim, host: HostId, work: impl FnOnce(&mut Sim)) -> ([f64; 2], Duration) {
    let (before, start) = (sim.world.hosts[host].sent, sim.world.now);
    work(sim);
    let after = sim.world.hosts[host].sent;
    ([(after.messages - before.messages) as f64, (after.bytes - before.bytes) as f64], sim.world.now - start)
}

#[test]
fn a_change_costs_the_master_about_one_message_for_each_server() {
    let count = std::env::var("SIM_SERVERS").map_or(30, |count| count.parse().expect("SIM_SERVERS is a number"));
    each_seed(0..1, |seed| {
        let mut sim = Sim::new(seed);
        sim.add_servers(count, 3, &ServerSetup { storage: Default::default(), ..ServerSetup::default() });
        for (place, host) in sim.world.hosts.iter_mut().enumerate() {
            (host.seeds, host.lease) = (Some(vec![0, 1, 2]), ms(5000));
            host.setup().roles.master = place < 3;
        }
        let start = sim.world.now;
        sim.heal();
        sim.settle();
        let (forming, master) = (sim.world.now - start, sim.master().unwrap());

        let (idle, second) = traffic(&mut sim, master, |sim| sim.run_for(ms(1000)));
        let (busy, length) = traffic(&mut sim, master, |sim| {
            for _ in 0..WRITES {
                let ticket = sim.begin_write(master, "k/a", VALUE_BYTES);
                sim.succeeds(ticket, PATIENCE);
            }
            sim.settle();
        });
        let [messages, bytes] =
            [0, 1].map(|it| (busy[it] - idle[it] * length.div_duration_f64(second)) / f64::from(WRITES));
        assert!((1.0..1.2 * count as f64).contains(&messages), "a change took {messages} messages");
        assert!(bytes < (2 * VALUE_BYTES * count) as f64, "a change took {bytes} bytes");

        let (heir, start) = ((master + 1) % 3, sim.world.now);
        sim.world.crash(master, Crash::Kill);
        sim.write(heir, "k/b", ms(1000));
        let outage = sim.world.now - start;
        sim.settle();
        println!(
            "{count} servers form in {forming:.0?}. Idle, the master sends {} messages and {} bytes a second, and \
             for a change {messages:.0} and {bytes:.0}. After it is killed, a write takes {outage:.0?}.",
            idle[0], idle[1]
        );
    });
}
