//! Shards and tasks under faults: one primary and one owner at a time, each told before a successor is named.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use quorate::placement::{CopyEvent, CopyReport, Reroute, RerouteAction, RerouteCommand};
use quorate::protocol::{Membership, Notice, Ticket};
use quorate::state::routing::{AllocationId, Holder, RoutingChange, Shard, ShardCopy, ShardId};
use quorate::state::{Change, ClusterState, LeaseId, Revision, Text, Time, Topic};
use quorate::wire::{Operation, PlacementRequest as Request};
use rand::RngExt;

use crate::search::{random_cluster, run_with_faults};
use crate::seeds::each_seed;
use crate::sim::{Plugin, Sim};
use crate::world::{HostId, Program, ms};

const KIND: &str = "job";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Duty {
    Primary(ShardId),
    Task(Text),
}

/// One process's application. It knows only what its own node has told it.
#[derive(Default)]
struct Application {
    state: Arc<ClusterState>,
    lease: Option<LeaseId>,
    /// What it acts as the owner of while its lease is valid, each with its fence.
    duties: BTreeMap<Duty, u64>,
    /// The answers that it has sent, and the assignments that it has failed.
    sent: BTreeSet<String>,
    failed: BTreeSet<(ShardId, Revision)>,
}

#[derive(Default)]
struct Placement {
    applications: BTreeMap<HostId, Application>,
    /// The committed state, one transaction at a time.
    committed: ClusterState,
    /// Copies that a primary is marking as stale, and those for which that was acknowledged.
    marking: BTreeMap<Ticket, AllocationId>,
    stale: BTreeSet<AllocationId>,
    /// Makes owners answer a recall but carry on, for the checks to find.
    clings: bool,
    is_over: bool,
}

fn send(sim: &mut Sim, host: HostId, request: Request, timeout: Duration) -> Ticket {
    sim.call(host, timeout, |_| Operation::Placement(Box::new(request)))
}

/// The owner's lease, and its fence.
fn owner(state: &ClusterState, duty: &Duty) -> Option<(LeaseId, u64)> {
    match duty {
        Duty::Primary(id) => state.routing.shard(*id).and_then(|shard| Some((shard.primary()?.lease, shard.term))),
        Duty::Task(name) => state.routing.task(name)?.owner.map(|owner| (owner.lease, owner.fence.0)),
    }
}

impl Placement {
    /// Does what the host's own state asks. Each answer may wait for a later turn.
    fn obey(&mut self, sim: &mut Sim, host: HostId) {
        let application = self.applications.entry(host).or_default();
        let (Some(lease), state) = (application.lease, application.state.clone()) else { return };
        let (mut duties, mut answers) = (BTreeMap::new(), Vec::new());
        for shard in state.routing.held_by(lease).filter(|_| sim.world.hosts[host].is_server()) {
            let (position, holder, copy) = own_copy(shard, lease);
            let mut answer = |event| answers.push(Request::Report(CopyReport { shard: shard.id, holder, event }));
            match copy {
                _ if application.failed.contains(&(shard.id, holder.since)) => {
                    answer(CopyEvent::Failed("broken".into()))
                }
                ShardCopy::Initializing { .. } => answer(CopyEvent::Started),
                ShardCopy::Relocating { target, .. } if *target == holder => answer(CopyEvent::Started),
                ShardCopy::Releasing { holder: primary, .. } if *primary == holder => {
                    answer(CopyEvent::Released(shard.term))
                }
                ShardCopy::Releasing { .. } => {}
                _ => duties.extend((position == 0).then_some((Duty::Primary(shard.id), shard.term))),
            }
        }
        for (task, owner) in state.routing.tasks_of(lease).filter_map(|task| Some((task, task.owner?))) {
            match owner.releasing {
                true => answers.push(Request::ReleaseTask { name: task.name.clone(), fence: owner.fence }),
                false => _ = duties.insert(Duty::Task(task.name.clone()), owner.fence.0),
            }
        }
        answers.push(Request::Work { kind: KIND.into(), present: true });

        if sim.world.chance(0.5) {
            return;
        }
        if !self.clings {
            application.duties.clear();
        }
        application.duties.extend(duties);
        for answer in answers.into_iter().filter(|answer| application.sent.insert(format!("{lease} {answer:?}"))) {
            send(sim, host, answer, Duration::MAX);
        }
        self.check_owners(sim);
    }

    fn acting(&self, sim: &Sim) -> impl Iterator<Item = (&Duty, LeaseId, u64)> {
        let valid =
            |application: &Application| application.lease.filter(|lease| sim.leases.is_valid(*lease, sim.world.now));
        let applications = self.applications.values().filter_map(move |it| Some((it, valid(it)?)));
        applications.flat_map(|(it, lease)| it.duties.iter().map(move |(duty, fence)| (duty, lease, *fence)))
    }

    fn check_owners(&self, sim: &Sim) {
        let mut seen = BTreeSet::new();
        for (duty, ..) in self.acting(sim) {
            assert!(seen.insert(duty), "{duty:?} has two owners");
        }
    }

    fn operate(&mut self, sim: &mut Sim, host: HostId) {
        let (index, task) = (Text::from(sim.world.pick(&["a", "b"])), Text::from(sim.world.pick(&["s", "t", "u"])));
        let servers = sim.world.servers();
        let [node, to] = [(); 2].map(|()| sim.world.pick(&servers)).map(|host| sim.world.hosts[host].name.clone());
        let (shard, replicas) = (sim.world.rng.random_range(0..3), sim.world.pick(&["0", "1", "1", "2"]));
        let settings = [
            ("number_of_replicas", replicas),
            ("unassigned.node_left.delayed_timeout", "1s"),
            ("number_of_shards", "3"),
        ];
        let settings = Vec::from(settings.map(|(key, value)| (key.into(), Some(value.into()))));
        let command = |action| {
            let commands = vec![RerouteCommand { index: index.clone(), shard, node: node.clone(), action }];
            Request::Reroute(Reroute { commands, ..Reroute::default() })
        };
        let request = match sim.world.rng.random_range(0..20) {
            0..3 => Request::CreateIndex { name: index, settings, created: 0 },
            3 if sim.world.chance(0.2) => Request::DeleteIndex(index),
            4 => Request::ConfigureIndex { name: index, settings: settings[..1].into() },
            5..9 => command(RerouteAction::Move(to)),
            9 => command(RerouteAction::Cancel { allow_primary: true }),
            10 | 11 => Request::Drain { node, drained: sim.world.chance(0.3) },
            12..15 => Request::CreateTask { name: task, kind: KIND.into(), parameters: Default::default() },
            15 => Request::RemoveTask(task),
            _ => return self.trouble(sim, host),
        };
        if sim.world.hosts[host].is_server() {
            send(sim, host, request, ms(1000));
        }
    }

    /// Fails one of the host's copies, or has one of its primaries mark a copy as stale.
    fn trouble(&mut self, sim: &mut Sim, host: HostId) {
        let Some(Application { state, lease: Some(lease), duties, failed, .. }) = self.applications.get_mut(&host)
        else {
            return;
        };
        let held = Vec::from_iter(state.routing.held_by(*lease).cloned());
        if held.is_empty() || !sim.world.hosts[host].is_server() {
            return;
        }
        let shard = sim.world.pick(&held);
        let (_, own, _) = own_copy(&shard, *lease);
        match (duties.get(&Duty::Primary(shard.id)), shard.holders().filter(|holder| **holder != own).last()) {
            (Some(&term), Some(&Holder { allocation: copy, .. })) if sim.world.chance(0.7) => {
                let request = Request::MarkStale { shard: shard.id, term, copy, detail: "lag".into() };
                self.marking.insert(send(sim, host, request, ms(1000)), copy);
            }
            _ => _ = failed.insert((shard.id, own.since)),
        }
    }
}

fn own_copy(shard: &Shard, lease: LeaseId) -> (usize, Holder, &ShardCopy) {
    let mut copies = shard.copies.iter().enumerate();
    copies.find_map(|(position, copy)| Some((position, *copy.holders().find(|one| one.lease == lease)?, copy))).unwrap()
}

impl Plugin for Placement {
    fn act(&mut self, sim: &mut Sim) -> Time {
        for host in 0..sim.world.hosts.len() {
            if sim.world.hosts[host].is_up() {
                self.obey(sim, host);
                if !self.is_over && sim.world.chance(0.3) {
                    self.operate(sim, host);
                }
            }
        }
        sim.world.now + sim.world.up_to(ms(60))
    }

    fn notice(&mut self, sim: &mut Sim, host: HostId, notice: &Notice) {
        let application = self.applications.entry(host).or_default();
        match notice {
            Notice::State(state) => application.state = state.clone(),
            Notice::Membership(Membership::Joined(lease)) => {
                (application.lease, application.duties) = (Some(*lease), BTreeMap::new())
            }
            Notice::Done(ticket, result) => {
                self.stale.extend(self.marking.remove(ticket).filter(|_| result.is_ok()));
                return;
            }
            _ => {}
        }
        self.check_owners(sim);
    }

    fn committed(&mut self, sim: &mut Sim, revision: Revision) {
        let (before, changes) = (self.committed.clone(), sim.history.transaction(revision).to_vec());
        changes.iter().for_each(|change| self.committed.apply(change));
        for change in changes {
            let duty = match change {
                Change::Routing(RoutingChange::Shard(edit)) => Duty::Primary(edit.id),
                Change::Routing(RoutingChange::Task { task, .. }) => Duty::Task(task.name.clone()),
                _ => continue,
            };
            let old = owner(&before, &duty);
            let Some((lease, fence)) = owner(&self.committed, &duty).filter(|new| Some(*new) != old) else { continue };
            // A task that is made again shows the owner that has yet to let go of the removed one.
            if matches!(&duty, Duty::Task(_)) && fence < revision.0 {
                continue;
            }
            let uninformed = self.acting(sim).find(|(other, holder, _)| **other == duty && *holder != lease);
            assert_eq!(uninformed, None, "lease {lease} was named before the last owner had been told");
            if let Duty::Primary(id) = duty {
                let (old, new) = (before.routing.shard(id).unwrap(), self.committed.routing.shard(id).unwrap());
                let allocation = new.primary().unwrap().allocation;
                assert!(new.term > old.term, "a new primary has an old term");
                assert!(
                    old.in_sync.is_empty() || old.in_sync.contains_key(&allocation),
                    "a copy out of sync was promoted"
                );
                assert!(!self.stale.contains(&allocation), "a stale copy was promoted");
                sim.world.count(match old.copies[0] {
                    ShardCopy::Releasing { .. } => "primaries_handed_over",
                    ShardCopy::Initializing { .. } => "primaries_started",
                    _ => "replicas_promoted",
                });
            } else {
                sim.world.count("tasks_assigned");
            }
        }
    }

    fn ended(&mut self, _: &mut Sim, host: HostId) {
        self.applications.remove(&host);
    }

    fn wind_down(&mut self, _: &mut Sim) {
        self.is_over = true;
    }

    fn unsettled(&self, sim: &Sim) -> Option<String> {
        let (state, acting) =
            (sim.history.head(), BTreeSet::from_iter(self.acting(sim).map(|(duty, ..)| duty.clone())));
        let drained = state.settings.get(&(false, "cluster.routing.allocation.exclude._name".into()));
        let is_open = |name: &Text| drained.is_none_or(|names| names.split(',').all(|listed| listed != name));
        let open = state.servers.values().filter(|member| is_open(&member.profile.name)).count();
        let is_lacking = |shard: &&Arc<Shard>| {
            // A wiped disk may have taken the last copy with it.
            let can_start = shard.in_sync.values().any(|node| state.member(*node).is_some())
                || (shard.in_sync.is_empty() && open > 0);
            let is_moving =
                shard.copies.iter().any(|copy| !matches!(copy, ShardCopy::Started(_) | ShardCopy::Unassigned(_)));
            let is_served =
                acting.contains(&Duty::Primary(shard.id)) && shard.active().count() >= shard.copies.len().min(open);
            is_moving || (can_start && !is_served)
        };
        let shard = state.routing.indices().flat_map(|index| state.routing.shards(index.id)).find(is_lacking);
        let task = state.routing.tasks().find(|task| open > 0 && !acting.contains(&Duty::Task(task.name.clone())));
        shard.map(|shard| format!("{shard:?} is not complete")).or(task.map(|task| format!("no one runs {task:?}")))
    }
}

fn run(seed: u64, placement: Placement) -> Sim {
    let mut sim = random_cluster(seed);
    for host in &mut sim.world.hosts {
        if let Program::Client(follows) = &mut host.program {
            follows.push(Topic::Routing);
        }
    }
    sim.plug(placement);
    run_with_faults(&mut sim);
    sim
}

#[test]
fn each_shard_has_one_primary_and_each_task_one_owner() {
    let mut reached =
        ["primaries_started", "primaries_handed_over", "replicas_promoted", "tasks_assigned"].map(|path| (path, 0));
    each_seed(0..20, |seed| {
        let sim = run(seed, Placement::default());
        reached.iter_mut().for_each(|(path, count)| *count += sim.world.counter(path));
    });
    println!("reached {reached:?}");
    assert!(std::env::var_os("SIM_SEED").is_some() || reached.iter().all(|(_, count)| *count > 0), "{reached:?}");
}

#[test]
#[should_panic(expected = "before the last owner had been told")]
fn an_owner_that_does_not_let_go_is_found_out() {
    (0..20).for_each(|seed| drop(run(seed, Placement { clings: true, ..Placement::default() })));
}
