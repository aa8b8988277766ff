//! What an operator asks of placement.

use super::super::cluster::{Cluster, committed};
use super::super::member::Member;
use super::super::pending::Pending;
use super::super::server::{ServerBuilder, guarded};
use super::{CopySelector, Explanation, Index, Reroute, Rerouted};
use crate::placement::SettingEdits;
use crate::state::settings::{INDEX_NUMBER_OF_REPLICAS, INDEX_NUMBER_OF_SHARDS, INDEX_TABLE};
use crate::state::{Revision, Versions};
use crate::wire::{Operation, Outcome, PlacementAnswer, PlacementRequest};
use std::ops::RangeInclusive;
use std::time::UNIX_EPOCH;

/// The settings of a new index, or changes to those of one that exists. The master validates them.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct IndexSettings(SettingEdits);

impl IndexSettings {
    /// Nothing set. A new index then has one shard and one replica.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many shards a new index has, from 1 to 1,024.
    pub fn shards(self, count: u32) -> Self {
        self.set(INDEX_NUMBER_OF_SHARDS.name(), count)
    }

    /// How many copies each shard has besides its primary, from 0 to 31.
    pub fn replicas(self, count: u32) -> Self {
        self.set(INDEX_NUMBER_OF_REPLICAS.name(), count)
    }

    /// Sets any `index.*` setting. The key may leave out `index.`.
    pub fn set(mut self, key: &str, value: impl ToString) -> Self {
        self.0.push((key.into(), Some(value.to_string().into())));
        self
    }

    /// Puts a setting back to its default. The key may end in `*`.
    pub fn reset(mut self, key: &str) -> Self {
        self.0.push((key.into(), None));
        self
    }

    /// The settings that have a default, each with that.
    pub fn defaults() -> impl Iterator<Item = (&'static str, &'static str)> {
        INDEX_TABLE.specs().map(|spec| (spec.name, spec.default)).filter(|(_, default)| !default.is_empty())
    }
}

impl Cluster {
    /// Creates an index. Its copies start afterwards: see [`wait_for_health`](Self::wait_for_health).
    pub fn create_index(&self, name: impl AsRef<str>, settings: IndexSettings) -> Pending<Revision> {
        let created = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
        self.place(PlacementRequest::CreateIndex { name: name.as_ref().into(), settings: settings.0, created })
    }

    /// Changes an index's settings, all or none.
    pub fn configure_index(&self, name: impl AsRef<str>, settings: IndexSettings) -> Pending<Revision> {
        self.place(PlacementRequest::ConfigureIndex { name: name.as_ref().into(), settings: settings.0 })
    }

    /// Deletes an index. Its servers are told to stop its copies and delete their data.
    pub fn delete_index(&self, name: impl AsRef<str>) -> Pending<Revision> {
        self.place(PlacementRequest::DeleteIndex(name.as_ref().into()))
    }

    /// Has all copies and tasks leave the server with this name or id, by adding it to
    /// `cluster.routing.allocation.exclude._name`. Those with nowhere else to go stay.
    pub fn drain(&self, node: impl AsRef<str>) -> Pending<Revision> {
        self.place(PlacementRequest::Drain { node: node.as_ref().into(), drained: true })
    }

    /// Lets a drained server have copies and tasks again.
    pub fn undrain(&self, node: impl AsRef<str>) -> Pending<Revision> {
        self.place(PlacementRequest::Drain { node: node.as_ref().into(), drained: false })
    }

    /// Asks the master why a copy is where it is, or is nowhere. `None` means the first unassigned copy.
    pub fn explain(&self, copy: Option<CopySelector>) -> Pending<Explanation> {
        self.call(Operation::Placement(Box::new(PlacementRequest::Explain(copy))), |outcome| match answer(outcome)? {
            PlacementAnswer::Explanation(explanation) => Some(*explanation),
            PlacementAnswer::Rerouted(_) => None,
        })
    }

    /// Moves, cancels or assigns copies by hand. The result is empty if the master changed just as it had done that.
    pub fn reroute(&self, request: Reroute) -> Pending<Rerouted> {
        self.call(Operation::Placement(Box::new(PlacementRequest::Reroute(request))), |outcome| match outcome {
            Outcome::Verdict(_) => committed(outcome).map(|_| Rerouted::default()),
            _ => match answer(outcome)? {
                PlacementAnswer::Rerouted(result) => Some(result),
                PlacementAnswer::Explanation(_) => None,
            },
        })
    }
}

fn answer(outcome: Outcome) -> Option<PlacementAnswer> {
    if let Outcome::Placement(answer) = outcome { Some(*answer) } else { None }
}

/// A copy, and a server that it might go to or stay on.
#[derive(Debug)]
#[non_exhaustive]
pub struct Candidate<'a> {
    /// The copy's index.
    pub index: &'a Index,
    /// The number of its shard.
    pub shard: u32,
    /// Whether it is the primary.
    pub primary: bool,
    /// The server in question.
    pub server: Member,
    /// The servers that have the shard's other copies, or are about to.
    pub others: Vec<Member>,
}

impl ServerBuilder {
    /// Adds a rule for where copies may be. An error says why not, and shows in explanations under `name`. Give the
    /// same rules to every server that may be master.
    ///
    /// It runs on the cluster's loop, so it must be quick, and must not wait on the cluster. It is asked again when
    /// the shard or a server changes. If it depends on anything else, [`reroute`](Cluster::reroute) when that changes.
    pub fn placement_rule(
        mut self,
        name: &str,
        rule: impl Fn(&Candidate<'_>) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.rules.add(name, move |copy| {
            let (server, others) =
                (Member(copy.server.clone()), copy.others.iter().map(|&other| Member(other.clone())));
            let (index, shard, primary) = (copy.index, copy.shard, copy.primary);
            guarded(|| rule(&Candidate { index, shard, primary, server, others: others.collect() }))
        });
        self
    }

    /// The versions of the application's data that this server can read. A new index records the newest that all
    /// servers can read, and a server that can't read some index is refused at its join.
    pub fn data_versions(self, versions: RangeInclusive<u32>) -> Self {
        Self { data_versions: Some(Versions { oldest: *versions.start(), newest: *versions.end() }), ..self }
    }
}
