//! Members, and who among them votes.

use super::encoding::{Text, Token, record};
use super::{LeaseId, NodeId, Revision};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;

record! {
    #[derive(Copy, Default, Eq)]
    pub struct Roles {
        /// May vote and lead.
        pub master: bool,
        /// With `master`: leads only to hand its state on.
        pub voting_only: bool,
        /// Hosts shards and tasks.
        pub data: bool,
    }

    /// A span of versions, both ends included.
    #[derive(Copy, Default, Eq)]
    pub struct Versions {
        pub oldest: u32,
        pub newest: u32,
    }

    /// A server, as others need to know it to reach it.
    #[derive(Eq)]
    pub struct Peer {
        pub id: NodeId,
        /// New at each start.
        pub incarnation: Token,
        pub name: Text,
        pub roles: Roles,
        pub address: SocketAddr,
    }

    /// The machine that a member runs on.
    #[derive(Default, Eq)]
    pub struct Host {
        /// The host name.
        pub name: Text,
        /// The operating system, such as `linux`.
        pub os: Text,
        /// The processor's architecture, such as `x86_64`.
        pub arch: Text,
        /// How many CPUs the process may use.
        pub cpus: u32,
        /// How much memory the process may use, in bytes.
        pub memory: u64,
        /// The IP addresses of the machine's interfaces.
        pub addresses: Vec<Text>,
        /// The member's process id.
        pub pid: u32,
    }

    /// What a member says about itself when it joins.
    #[derive(Default)]
    pub struct Profile {
        pub id: NodeId,
        /// New at each start of a server. A client sends any value.
        pub incarnation: Token,
        pub name: Text,
        /// All false for a client.
        pub roles: Roles,
        pub attributes: BTreeMap<Text, Text>,
        /// Whether the application is ready for work.
        pub ready: bool,
        pub host: Host,
        /// The protocol versions that it speaks.
        pub protocol: Versions,
        /// Where a server listens. A member without one is a client.
        pub address: Option<SocketAddr>,
        /// Where a server's HTTP API listens.
        pub http_address: Option<SocketAddr>,
        /// The versions of the application's data that a server can read.
        pub data_versions: Option<Versions>,
    }

    pub struct Member {
        pub profile: Profile,
        /// The revision at which it was added: unique, and growing with each join.
        pub order: Revision,
        pub lease: LeaseId,
        /// False while a server is `joining`. It is reported as joined only once this is true.
        pub active: bool,
        /// False while its lease is marked as silent.
        pub reachable: bool,
    }

    /// A voter that is not a member just now.
    pub struct Absentee {
        pub peer: Peer,
        /// Whether it is expected back, because it left on purpose or has yet to join. The voters then don't shrink.
        pub expected: bool,
    }

    /// The two sets of voters. A quorum is a majority of both.
    #[derive(Default, Eq, Hash)]
    pub struct Voters {
        pub committed: BTreeSet<NodeId>,
        pub accepted: BTreeSet<NodeId>,
    }
}

impl Roles {
    /// Whether a server with these roles may stay master.
    pub fn leads(self) -> bool {
        self.master && !self.voting_only
    }

    /// The roles as `node.roles` spells them.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let all = [(self.data, "data"), (self.master, "master"), (self.voting_only, "voting_only")];
        all.into_iter().filter_map(|(has, name)| has.then_some(name))
    }
}

impl Versions {
    pub fn contains(self, version: u32) -> bool {
        (self.oldest..=self.newest).contains(&version)
    }

    /// The newest version in both spans.
    pub fn agree(self, other: Self) -> Option<u32> {
        Some(self.newest.min(other.newest)).filter(|&version| self.contains(version) && other.contains(version))
    }
}

impl fmt::Display for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} to {}", self.oldest, self.newest)
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name.escape_debug(), self.address)
    }
}

impl Profile {
    pub fn is_server(&self) -> bool {
        self.address.is_some()
    }

    pub fn describe(&mut self, set: &BTreeMap<Text, Text>, remove: &[Text], ready: Option<bool>) {
        self.attributes.retain(|name, _| !remove.contains(name));
        self.attributes.extend(set.clone());
        self.ready = ready.unwrap_or(self.ready);
    }

    /// How to reach it, if it is a server.
    pub fn peer(&self) -> Option<Peer> {
        let Self { id, incarnation, roles, .. } = *self;
        self.address.map(|address| Peer { id, incarnation, name: self.name.clone(), roles, address })
    }
}

impl Member {
    pub fn id(&self) -> NodeId {
        self.profile.id
    }
}

impl Voters {
    pub fn contains(&self, id: NodeId) -> bool {
        self.accepted.contains(&id) || self.committed.contains(&id)
    }

    pub fn all(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.accepted.union(&self.committed).copied()
    }
}
