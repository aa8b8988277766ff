//! Members, and what a member says about itself.

use super::cluster::Cluster;
use super::error::Error;
use super::pending::{Pending, lock, outcome};
use crate::protocol::Command;
use crate::state::{self, Host, LeaseId, NodeId, Revision, Text};
use crate::wire::{Operation, Outcome, Report};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

/// A server or a client, as some state has it.
#[derive(Clone, PartialEq)]
pub struct Member(pub(crate) Arc<state::Member>);

/// How a member is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberStatus {
    /// A server that is still loading the state.
    Joining,
    /// It renews its lease.
    Active,
    /// It has fallen silent. It keeps what it owns until its lease ends.
    Unreachable,
}

impl MemberStatus {
    /// The name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Joining => "joining",
            Self::Active => "active",
            Self::Unreachable => "unreachable",
        }
    }
}

impl Member {
    /// Its identity. A server keeps it across restarts.
    pub fn id(&self) -> NodeId {
        self.0.id()
    }

    /// Its name, which need not be unique.
    pub fn name(&self) -> &str {
        &self.0.profile.name
    }

    /// Whether this is its name or its id.
    pub fn is_called(&self, name_or_id: &str) -> bool {
        self.name() == name_or_id || self.id().to_string() == name_or_id
    }

    /// Whether it is a server rather than a client.
    pub fn is_server(&self) -> bool {
        self.0.profile.is_server()
    }

    /// Where a server listens for other nodes and clients.
    pub fn address(&self) -> Option<SocketAddr> {
        self.0.profile.address
    }

    /// Where a server's HTTP API listens.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.0.profile.http_address
    }

    /// A server's roles, as `node.roles` spells them.
    pub fn roles(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.0.profile.roles.names()
    }

    /// How it is doing.
    pub fn status(&self) -> MemberStatus {
        match (self.0.reachable, self.0.active) {
            (false, _) => MemberStatus::Unreachable,
            (true, false) => MemberStatus::Joining,
            (true, true) => MemberStatus::Active,
        }
    }

    /// The revision at which it joined. The oldest member has the lowest.
    pub fn order(&self) -> Revision {
        self.0.order
    }

    /// Whether its application says that it is ready for work.
    pub fn is_ready(&self) -> bool {
        self.0.profile.ready
    }

    /// One of its attributes.
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.0.profile.attributes.get(name).map(Text::as_str)
    }

    /// All its attributes, by name.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.profile.attributes.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// The machine that it runs on.
    pub fn host(&self) -> &Host {
        &self.0.profile.host
    }

    /// The lease that its membership hangs on.
    pub fn lease(&self) -> LeaseId {
        self.0.lease
    }

    #[cfg(feature = "http")]
    pub(crate) fn encoded_size(&self) -> usize {
        state::encoding::Encode::to_bytes(&self.0).len()
    }
}

impl std::fmt::Debug for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} ({}, {})", self.name(), self.id(), self.status().as_str())
    }
}

impl Cluster {
    /// Sets one of this member's attributes. It outlasts an expiry, but not a restart.
    pub fn set_attribute(&self, name: impl AsRef<str>, value: impl AsRef<str>) -> Pending<Revision> {
        self.describe([(name.as_ref().into(), value.as_ref().into())].into(), Vec::new(), None)
    }

    /// Removes one of this member's attributes.
    pub fn remove_attribute(&self, name: impl AsRef<str>) -> Pending<Revision> {
        self.describe(BTreeMap::new(), vec![name.as_ref().into()], None)
    }

    /// Says whether this member is ready for work. Shards and tasks are given only to those that are.
    pub fn set_ready(&self, ready: bool) -> Pending<Revision> {
        self.describe(BTreeMap::new(), Vec::new(), Some(ready))
    }

    /// Reports this member's own gauges, in place of its earlier ones, and ends when the master has them.
    ///
    /// They are sent again to each new master, along with the load figures that every member reports by itself. They
    /// never touch a disk or the state. All together they may take 4 KiB.
    pub fn report(&self, gauges: impl IntoIterator<Item = (impl AsRef<str>, f64)>) -> Pending<()> {
        let gauges: BTreeMap<Text, f64> =
            gauges.into_iter().map(|(name, value)| (name.as_ref().into(), value)).collect();
        if let Err(refusal) = (Report { gauges: gauges.clone() }).check(Report::APPLICATION_BYTES) {
            return Pending::from_steps(async { Err(Error::refused(refusal)) });
        }
        lock(&self.handle.gauges).1 = gauges;
        let ticket = self.handle.ticket();
        let command = Command::Report { report: self.handle.report(), done: Some((ticket, self.timeout)) };
        self.handle.ask(ticket, command, |reply| outcome(reply).map(drop))
    }

    /// Every member's last report: `cpu_percent`, `memory_bytes` and `load_1m`; and the application's own gauges. A server
    /// adds `disk_total_bytes`, `disk_free_bytes`, `host_load_5m`, `host_load_15m`, `host_memory_bytes`,
    /// `host_memory_used_bytes`, `process_open_files`, `process_open_files_limit` and `process_uptime_seconds`. The
    /// load figures are a few seconds old at most.
    pub fn reports(&self) -> Pending<BTreeMap<NodeId, BTreeMap<String, f64>>> {
        self.call(Operation::Reports, |outcome| {
            let Outcome::Reports(reports) = outcome else { return None };
            let plain = |report: Report| report.gauges.into_iter().map(|(name, value)| (name.into(), value)).collect();
            Some(reports.into_iter().map(|(id, report)| (id, plain(report))).collect())
        })
    }

    fn describe(&self, set: BTreeMap<Text, Text>, remove: Vec<Text>, ready: Option<bool>) -> Pending<Revision> {
        self.write(Operation::Describe { set, remove, ready }, |committed| committed.revision)
    }
}
