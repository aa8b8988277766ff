//! Faults at random, aimed mostly at the master and at the moments when the master or the voters change.

use std::time::Duration;

use quorate::protocol::{Bootstrap, Command, Notice};
use quorate::state::{Change, Revision, Time};
use quorate::storage::MemoryDisk;
use quorate::wire::{Operation, SettingChange};
use rand::RngExt;

use crate::sim::{Plugin, Sim};
use crate::world::{Crash, HostId, ms};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Crash,
    CrashAll,
    Stop,
    Move,
    Wipe,
    Pause,
    Isolate,
    Split,
    CutLink,
    CutOneWay,
    Reset,
    BlackHole,
    Delay,
    StallDisk,
    FailDisk,
    Exclude,
    Retune,
}

impl Fault {
    pub const ALL: [Self; 17] = {
        use Fault::*;
        [
            Crash, CrashAll, Stop, Move, Wipe, Pause, Isolate, Split, CutLink, CutOneWay, Reset, BlackHole, Delay,
            StallDisk, FailDisk, Exclude, Retune,
        ]
    };
}

#[derive(Clone, Copy)]
enum Repair {
    Start(HostId),
    Resume(HostId),
    Disk(HostId),
    Network,
}

pub struct Faults {
    kinds: Vec<Fault>,
    /// The longest time between two faults.
    pause: Duration,
    next: Time,
    repairs: Vec<(Time, Repair)>,
    is_over: bool,
}

impl Faults {
    /// A wipe and an exclusion together could leave the only voter without its disk, so exclusions then give way.
    pub fn new(kinds: &[Fault], pause: Duration) -> Self {
        let kinds = kinds.iter().copied().filter(|&kind| kind != Fault::Exclude || !kinds.contains(&Fault::Wipe));
        Self { kinds: kinds.collect(), pause, next: Time::default(), repairs: Vec::new(), is_over: false }
    }

    fn repair_later(&mut self, sim: &mut Sim, repair: Repair) {
        let longest = sim.world.pick(&[ms(20), ms(400), ms(1500), ms(4000)]);
        self.repairs.push((sim.world.now + sim.world.up_to(longest), repair));
    }

    fn strike(&mut self, sim: &mut Sim) {
        let (fault, hosts) = (sim.world.pick(&self.kinds), sim.world.hosts.len());
        let [anyone, other] = [(); 2].map(|()| sim.world.rng.random_range(0..hosts));
        let host = sim.master().filter(|_| sim.world.chance(0.5)).unwrap_or(anyone);
        let crash = sim.world.pick(&[Crash::Kill, Crash::Kill, Crash::PowerCut, Crash::LoseUnsynced]);
        let world = &mut sim.world;
        match fault {
            Fault::Crash => world.crash(host, crash),
            Fault::CrashAll => world.servers().into_iter().for_each(|server| world.crash(server, crash)),
            Fault::Stop => sim.command(host, Command::Stop),
            Fault::Move => {
                world.crash(host, crash);
                let address = &mut world.hosts[host].address;
                address.set_port(address.port() + 1);
            }
            Fault::Wipe => self.wipe(sim, host, crash),
            Fault::Pause => world.set_paused(host, true),
            Fault::Isolate => world.isolate(&[host]),
            Fault::Split => {
                let group: Vec<_> = (0..hosts).filter(|_| world.chance(0.5)).collect();
                world.isolate(&group);
            }
            Fault::CutLink => [(host, other), (other, host)].into_iter().for_each(|(from, to)| world.cut(from, to)),
            Fault::CutOneWay => {
                let is_deaf = world.chance(0.5);
                for other in (0..hosts).filter(|&it| it == other || it % 2 == anyone % 2) {
                    if is_deaf { world.cut(other, host) } else { world.cut(host, other) }
                }
            }
            Fault::Reset | Fault::BlackHole | Fault::Delay if world.connections(host).is_empty() => {}
            Fault::Reset | Fault::BlackHole => {
                let connection = world.pick(&world.connections(host));
                world.break_connection(connection, fault == Fault::BlackHole);
            }
            Fault::Delay => {
                let (connection, delay) = (world.pick(&world.connections(host)), world.up_to(ms(1500)));
                world.delay_connection(connection, host, delay);
            }
            Fault::StallDisk => world.set_disk_stalled(host, true),
            Fault::FailDisk => match world.rng.random_range(0..4) {
                0 => world.hosts[host].disk.make_full(),
                1 => world.hosts[host].disk.make_read_only(),
                _ => world.hosts[host].disk.fail_after(world.rng.random_range(0..10)),
            },
            Fault::Exclude => {
                let exclude = Operation::Exclude(vec![world.hosts[host].name.clone()]);
                let operation = if world.chance(0.7) { exclude } else { Operation::ClearExclusions };
                sim.call(other, ms(1000), |_| operation);
            }
            Fault::Retune => {
                let (key, value) = world.pick(&[
                    ("cluster.fault_detection.timeout", "200ms"),
                    ("cluster.fault_detection.timeout", "1s"),
                    ("cluster.fault_detection.interval", "100ms"),
                    ("cluster.history_size", "0b"),
                ]);
                let change = SettingChange { transient: world.chance(0.5), key: key.into(), value: Some(value.into()) };
                sim.call(other, ms(1000), |_| Operation::Configure(vec![change]));
            }
        }
        match fault {
            Fault::Pause => self.repair_later(sim, Repair::Resume(host)),
            Fault::StallDisk => self.repair_later(sim, Repair::Disk(host)),
            Fault::Isolate | Fault::Split | Fault::CutLink | Fault::CutOneWay => {
                self.repair_later(sim, Repair::Network)
            }
            _ => {}
        }
    }

    /// Once in a run, and only if three or more vote, so that a majority keeps its disks.
    fn wipe(&mut self, sim: &mut Sim, host: HostId, crash: Crash) {
        let voters = &sim.history.head().voters;
        if voters.committed.len().min(voters.accepted.len()) < 3 || !sim.world.hosts[host].is_server() {
            return;
        }
        sim.world.crash(host, crash);
        sim.world.count("disks_wiped");
        let wiped = &mut sim.world.hosts[host];
        note!("* {}'s disk is wiped", wiped.name);
        wiped.disk = MemoryDisk::new();
        // A founder that needs no one who has the state would found a second cluster if it could reach no one.
        if !matches!(&wiped.setup().bootstrap, Bootstrap::Listed(names) if names.len() >= 3) {
            wiped.setup().bootstrap = Bootstrap::Never;
        }
        self.kinds.iter_mut().filter(|kind| **kind == Fault::Wipe).for_each(|kind| *kind = Fault::Crash);
    }
}

impl Plugin for Faults {
    fn act(&mut self, sim: &mut Sim) -> Time {
        let now = sim.world.now;
        for (_, repair) in self.repairs.extract_if(.., |(at, _)| *at <= now) {
            match repair {
                Repair::Start(host) => {
                    sim.world.hosts[host].disk.heal();
                    sim.world.start(host);
                    assert_eq!(sim.world.hosts[host].failure, None, "a server can't start");
                }
                Repair::Resume(host) => sim.world.set_paused(host, false),
                Repair::Disk(host) => sim.world.set_disk_stalled(host, false),
                Repair::Network => sim.world.heal_network(),
            }
        }
        if now >= self.next && !self.is_over {
            self.strike(sim);
            self.next = now + sim.world.up_to(self.pause);
        }
        // Its plans also change in between, when a process ends or the voters change.
        now + sim.world.up_to(ms(10))
    }

    fn notice(&mut self, sim: &mut Sim, host: HostId, notice: &Notice) {
        if let Notice::Stopped(Some(refusal)) = notice {
            panic!("{} gave up: {refusal}", sim.world.hosts[host].name);
        }
    }

    fn committed(&mut self, sim: &mut Sim, revision: Revision) {
        let is_delicate =
            |change: &Change| matches!(change, Change::Voters(_) | Change::Master(_) | Change::Exclusion { .. });
        if sim.history.transaction(revision).iter().any(is_delicate) && sim.world.chance(0.25) {
            self.next = sim.world.now;
        }
    }

    fn ended(&mut self, sim: &mut Sim, host: HostId) {
        self.repair_later(sim, Repair::Start(host));
    }

    fn wind_down(&mut self, _: &mut Sim) {
        self.is_over = true;
    }

    /// A process that was told to stop is still to be started again.
    fn unsettled(&self, sim: &Sim) -> Option<String> {
        let down = sim.world.hosts.iter().find(|host| !host.is_up() || host.is_stopping())?;
        Some(format!("{} is down: {:?}", down.name, down.failure))
    }
}
