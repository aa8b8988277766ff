//! A master with nothing but its placer, and servers that do as they are told. The benchmark uses it too.

use quorate::placement::{CopyEvent, CopyReport, Placer, Rules};
use quorate::state::routing::{RoutingChange, ShardCopy};
use quorate::state::*;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// Sees each publication, and the state before it.
pub type Observer = Box<dyn FnMut(&ClusterState, &Publication)>;

pub struct Model {
    pub state: ClusterState,
    pub placer: Placer,
    pub now: Time,
    /// What the servers have yet to report.
    pub answers: Vec<CopyReport>,
    /// How many copies have been sent to a server, and how many of those were moves.
    pub sent: usize,
    pub moves: usize,
    /// How long each call of `work` took.
    pub slices: Vec<Duration>,
    pub observer: Observer,
    rules: Rules,
}

impl Model {
    pub fn new(rules: Rules) -> Self {
        let (state, now) = (ClusterState::default(), Time(1_000_000));
        let placer = Placer::new(rules.clone(), &state, now, 1);
        let observer = Box::new(|_: &_, _: &_| {});
        Self { state, placer, now, answers: Vec::new(), sent: 0, moves: 0, slices: Vec::new(), observer, rules }
    }

    pub fn fail_over(&mut self) {
        self.placer = Placer::new(self.rules.clone(), &self.state, self.now, 1);
    }

    pub fn publish<T>(&mut self, change: impl FnOnce(&mut Placer, &mut Draft, Time) -> T) -> T {
        let mut draft = Draft::on(&self.state);
        let result = change(&mut self.placer, &mut draft, self.now);
        let published = draft.finish(Position { term: Term(1), version: Version(self.state.position().version.0 + 1) });
        (self.observer)(&self.state, &published);
        for change in &published.changes {
            let Change::Routing(RoutingChange::Shard(edit)) = change else { continue };
            for (_, copy) in &edit.copies {
                let (holder, event) = match *copy {
                    ShardCopy::Initializing { holder, .. } => (holder, CopyEvent::Started),
                    ShardCopy::Relocating { target, .. } => (target, CopyEvent::Started),
                    ShardCopy::Releasing { holder, .. } => (holder, CopyEvent::Released(edit.term)),
                    _ => continue,
                };
                self.sent += usize::from(event == CopyEvent::Started);
                self.moves += usize::from(matches!(copy, ShardCopy::Relocating { .. }));
                self.answers.push(CopyReport { shard: edit.id, holder, event });
            }
        }
        self.state = published.state;
        result
    }

    pub fn apply(&mut self, change: Change) {
        self.publish(|placer, draft, _| {
            placer.observe(&change);
            draft.change(change);
        });
    }

    /// Starts, or restarts, the server `n{number}`. Returns its new lease.
    pub fn join(&mut self, number: u64, attributes: &[(&str, &str)]) -> LeaseId {
        self.admit(Profile {
            id: NodeId(Token(number)),
            name: format!("n{number}").into(),
            roles: Roles { data: true, ..Roles::default() },
            attributes: attributes.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            ready: true,
            address: Some(([127, 0, 0, 1], 1).into()),
            ..Profile::default()
        })
    }

    pub fn admit(&mut self, profile: Profile) -> LeaseId {
        let order = Revision(self.state.revision().0 + 1);
        let (id, member, length) = (LeaseId(order.0), Some(profile.id), Duration::from_secs(5));
        self.apply(Change::Lease(Arc::new(Lease { id, secret: Token(0), length, revoked: false, member, mark: None })));
        self.apply(Change::Member(Arc::new(Member { profile, order, lease: id, active: true, reachable: true })));
        id
    }

    pub fn end_leases(&mut self, ending: impl IntoIterator<Item = LeaseId>) {
        let ending = BTreeSet::from_iter(ending);
        self.publish(|placer, draft, now| {
            for &lease in &ending {
                placer.lease_ending(draft, lease, &ending, now);
                if let Some(member) = draft.state().member_of(lease) {
                    let removal = Change::MemberRemoved { id: member.id(), server: member.profile.is_server() };
                    placer.observe(&removal);
                    draft.change(removal);
                }
                draft.change(Change::LeaseEnded(lease));
                draft.end_transaction();
            }
        });
    }

    /// Sets a setting under `cluster.routing.`.
    pub fn set(&mut self, key: &str, value: &str) {
        let (key, value) = settings::validate_dynamic(&format!("cluster.routing.{key}"), value).unwrap();
        self.apply(Change::Setting { transient: false, key: key.into(), value: Some(value.into()) });
    }

    pub fn create(&mut self, name: &str, shards: usize, replicas: usize, more: &[(&str, &str)]) {
        let (shards, replicas) = (shards.to_string(), replicas.to_string());
        let counts = [("number_of_shards", shards.as_str()), ("number_of_replicas", &replicas)];
        let settings = edits(&[&counts, more].concat());
        self.publish(|placer, draft, now| placer.create_index(draft, name.into(), &settings, 0, now)).unwrap();
    }

    /// Lets the placer do all that is due now.
    pub fn work(&mut self) {
        for _ in 0..1_000_000 {
            if self.placer.deadline() > self.now {
                return;
            }
            self.slice();
        }
        panic!("the placer never rests");
    }

    pub fn slice(&mut self) {
        let took = self.publish(|placer, draft, now| cpu_time(|| placer.work(draft, now)));
        self.slices.push(took);
    }

    pub fn report(&mut self, reports: impl IntoIterator<Item = CopyReport>) {
        self.publish(|placer, draft, now| {
            for report in reports {
                placer.report(draft, report.holder.lease, report, now);
                draft.end_transaction();
            }
        });
    }

    /// Works and answers until nothing is left but to wait. Time stands still.
    pub fn run(&mut self) {
        let limit = self.sent + 20 * self.state.routing.health().copies() + 100;
        self.work();
        while !self.answers.is_empty() {
            let answers = std::mem::take(&mut self.answers);
            self.report(answers);
            self.work();
            assert!(self.sent < limit, "placement does not settle");
        }
    }

    /// Runs, and lets time pass, until the placer has nothing more in mind.
    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            self.run();
            match self.placer.deadline() {
                Time::NEVER => return,
                deadline => self.now = deadline,
            }
        }
        panic!("the placer keeps setting timers");
    }
}

/// How much of this thread's processor time something takes.
pub fn cpu_time(run: impl FnOnce()) -> Duration {
    let now = || Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime)).unwrap();
    let start = now();
    run();
    now() - start
}

pub fn edits(settings: &[(&str, &str)]) -> Vec<(Text, Option<Text>)> {
    settings.iter().map(|&(key, value)| (key.into(), Some(value.into()))).collect()
}
