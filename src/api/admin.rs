//! What operators ask and change.

use super::cluster::Cluster;
use super::error::{Error, ErrorKind};
use super::pending::Pending;
use crate::state::{NodeId, Printable, Revision, Text, Topic};
use crate::wire::{self, Operation, Outcome, Priority, SettingChange};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

/// The cluster as one server sees it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Status {
    /// The name of the server that answered.
    pub name: String,
    /// Its id.
    pub id: NodeId,
    /// Its address.
    pub address: SocketAddr,
    /// The cluster's name.
    pub cluster_name: String,
    /// Absent until the server has been in a cluster.
    pub cluster_uuid: Option<String>,
    /// The server's current term.
    pub term: u64,
    /// The version of the state that it shows. Zero until a master has confirmed one.
    pub version: u64,
    /// The revision of that state.
    pub revision: Revision,
    /// A digest of that state's contents. It is the same on every server at the same version.
    pub state_hash: String,
    /// The master's name.
    pub master: Option<String>,
    /// Why there is no master: who is needed, who was found, what each address answered, and the last refused join.
    pub reason: Option<String>,
    /// Counters and gauges of the server's own work, by name.
    pub figures: BTreeMap<String, u64>,
}

/// A task in the master's queue.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PendingTask {
    /// Counts the tasks of this term.
    pub order: u64,
    /// How soon it is taken.
    pub priority: Priority,
    /// What kind of task it is.
    pub source: String,
    /// How long it has waited.
    pub waited: Duration,
}

/// Changes to cluster settings, for [`Cluster::configure`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SettingsChange(Vec<SettingChange>);

impl SettingsChange {
    /// No changes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a value that lasts; or with `None` resets it. A key to reset may end in `*`.
    pub fn persistent(self, key: &str, value: Option<&str>) -> Self {
        self.with(false, key, value)
    }

    /// The same for a value that overrides the persistent one, until all servers have been down at once.
    pub fn transient(self, key: &str, value: Option<&str>) -> Self {
        self.with(true, key, value)
    }

    fn with(mut self, transient: bool, key: &str, value: Option<&str>) -> Self {
        self.0.push(SettingChange { transient, key: key.into(), value: value.map(Into::into) });
        self
    }
}

impl Cluster {
    /// Asks the server that this handle talks to. It answers with or without a master.
    pub fn status(&self) -> Pending<Status> {
        let own_loop = self.handle.is_server.then(|| self.handle.address.event_loop().figures());
        self.call(Operation::Status, move |outcome| {
            let Outcome::Status(status) = outcome else { return None };
            let wire::Status { server, cluster_name, term, state, figures, cluster_uuid, master, reason } = *status;
            let figures = figures.into_iter().map(|(name, value)| (name.into(), value));
            Some(Status {
                name: server.name.into(),
                id: server.id,
                address: server.address,
                cluster_name: cluster_name.into(),
                cluster_uuid: cluster_uuid.map(|uuid| uuid.to_string()),
                term: term.0,
                version: state.position.version.0,
                revision: state.revision,
                state_hash: state.hash.to_string(),
                master: master.map(|master| master.name.into()),
                reason: reason.map(|reason| Printable(&reason).to_string()),
                figures: figures
                    .chain(own_loop.into_iter().flatten().map(|(name, value)| (name.into(), value)))
                    .collect(),
            })
        })
    }

    /// The first thousand tasks in the master's queue.
    pub fn pending_tasks(&self) -> Pending<Vec<PendingTask>> {
        self.call(Operation::PendingTasks, |outcome| {
            let Outcome::Tasks(tasks) = outcome else { return None };
            let plain = |wire::PendingTask { order, priority, source, waited }| PendingTask {
                order,
                priority,
                source: source.into(),
                waited,
            };
            Some(tasks.into_iter().map(plain).collect())
        })
    }

    /// Changes cluster settings, all or none. The master validates them first.
    pub fn configure(&self, change: SettingsChange) -> Pending<Revision> {
        self.write(Operation::Configure(change.0), |committed| committed.revision)
    }

    /// Keeps servers from voting, by name or id, so that they can be shut down for good. It ends once none of them
    /// votes. If that can't be, as when no other server could, it times out and the exclusions stay.
    pub fn exclude_voters(&self, nodes: impl IntoIterator<Item = impl AsRef<str>>) -> Pending<()> {
        let nodes: Vec<Text> = nodes.into_iter().map(|node| node.as_ref().into()).collect();
        let excluded = self.write(Operation::Exclude(nodes.clone()), drop);
        let are_out = self.wait_until(vec![Topic::Servers], move |state| {
            let is_named = |id: NodeId| {
                nodes.iter().any(|node| *node == id.to_string() || state.peer(id).is_some_and(|it| it.name == *node))
            };
            (!state.voters.all().any(is_named)).then_some(())
        });
        Pending::from_steps(async move {
            excluded.await?;
            let late = "the exclusions are in force, but the servers still vote; there must be others that can";
            are_out.await?.ok_or_else(|| Error::new(ErrorKind::Unknown, late))
        })
    }

    /// Lets all servers vote again.
    pub fn clear_exclusions(&self) -> Pending<Revision> {
        self.write(Operation::ClearExclusions, |committed| committed.revision)
    }
}
