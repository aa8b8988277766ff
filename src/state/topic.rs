//! The parts of the state that can be followed, and each part's contents as changes.

use super::encoding::{Text, union};
use super::{Change, ClusterState, LeaseId, Revision};
use std::ops::Bound::{Included, Unbounded};

union! {
    /// A part of the state.
    #[derive(Eq, PartialOrd, Ord, Hash)]
    pub enum Topic {
        /// `Put` and `Delete`, for the keys that start with the prefix.
        Keys(prefix: Text) = 1,
        /// `Member` and `MemberRemoved` for servers, and `Master`, `Voters`, `Absent`, `Exclusion`, `Identity`,
        /// `Protocol` and `Setting`.
        Servers = 2,
        /// `Member` and `MemberRemoved` for clients.
        Clients = 3,
        /// `Event`. It has no contents.
        Events = 4,
        /// `Claim`, `ClaimRemoved` and `Routing` for what one lease owns or waits for, and its `LeaseEnded`.
        Lease(id: LeaseId) = 5,
        /// The `Claim` that holds one lock, and the `ClaimRemoved` of any claim on it.
        Lock(name: Text) = 6,
        /// Every `Claim` and `ClaimRemoved`.
        Locks = 7,
        /// Every `Routing`.
        Routing = 8,
        /// Every change, leases' secrets included. It needs the `admin` role.
        Everything = 9,
    }
}

/// Changes that build a part of the state from nothing. It holds on to that state, and borrows nothing.
pub type Contents = Box<dyn Iterator<Item = Change> + Send>;

impl Change {
    /// The key that it touches.
    pub fn key(&self) -> Option<&Text> {
        match self {
            Self::Put { key, .. } | Self::Delete { key } => Some(key),
            _ => None,
        }
    }

    /// Calls `visit` with each topic that has this change, except `Keys` and `Everything`.
    pub fn visit_topics(&self, mut visit: impl FnMut(Topic)) {
        let members = |server| if server { Topic::Servers } else { Topic::Clients };
        match self {
            Self::Member(member) => visit(members(member.profile.is_server())),
            Self::MemberRemoved { server, .. } => visit(members(*server)),
            Self::Master(_)
            | Self::Voters(_)
            | Self::Absent { .. }
            | Self::Exclusion { .. }
            | Self::Identity(_)
            | Self::Protocol(_)
            | Self::Setting { .. } => visit(Topic::Servers),
            Self::Event(_) => visit(Topic::Events),
            Self::LeaseEnded(id) => visit(Topic::Lease(*id)),
            Self::Claim(claim) => {
                let held = claim.fence.map(|_| Topic::Lock(claim.lock.clone()));
                [Topic::Lease(claim.lease), Topic::Locks].into_iter().chain(held).for_each(visit);
            }
            Self::ClaimRemoved { lock, lease, .. } => {
                [Topic::Lease(*lease), Topic::Locks, Topic::Lock(lock.clone())].into_iter().for_each(visit);
            }
            Self::Routing(change) => change.leases().map(Topic::Lease).chain([Topic::Routing]).for_each(visit),
            Self::Begin(_)
            | Self::Put { .. }
            | Self::Delete { .. }
            | Self::Lease(_)
            | Self::Remember { .. }
            | Self::Forget { .. } => {}
        }
    }
}

impl Topic {
    pub fn has(&self, change: &Change) -> bool {
        match self {
            Self::Everything => true,
            Self::Keys(prefix) => change.key().is_some_and(|key| key.starts_with(prefix.as_str())),
            _ => {
                let mut found = false;
                change.visit_topics(|topic| found |= topic == *self);
                found
            }
        }
    }
}

impl ClusterState {
    /// The contents of a topic. Those of `Everything` are a snapshot: apply them, then `verify` the stamp.
    pub fn contents(&self, topic: &Topic) -> Contents {
        match topic {
            Topic::Keys(prefix) => {
                let (rows, prefix) = (self.keys.scan(Included(prefix.clone())), prefix.clone());
                let rows = rows.take_while(move |(key, _)| key.starts_with(prefix.as_str()));
                Box::new(rows.map(|(key, entry)| Change::Put { key, entry }))
            }
            Topic::Servers => Box::new(self.server_contents().into_iter()),
            Topic::Clients => Box::new(self.clients.scan(Unbounded).map(|(_, member)| Change::Member(member))),
            Topic::Events => Box::new(std::iter::empty()),
            Topic::Lease(id) => {
                let tickets = self.holdings(*id).into_iter().flat_map(|holdings| &holdings.claims);
                let claims = tickets.filter_map(|((lock, _), ticket)| self.claims.get(&(lock.clone(), *ticket)));
                let claims: Vec<_> = claims.cloned().map(Change::Claim).collect();
                Box::new(claims.into_iter().chain(self.routing.contents_of(*id).map(Change::Routing)))
            }
            Topic::Lock(name) => Box::new(self.holder(name).cloned().map(Change::Claim).into_iter()),
            Topic::Locks => {
                let claims = self.claims.scan(Included((Text::default(), Revision(0))));
                Box::new(claims.map(|(_, claim)| Change::Claim(claim)))
            }
            Topic::Routing => Box::new(self.routing.contents().map(Change::Routing)),
            Topic::Everything => {
                let parts = [Topic::Servers, Topic::Clients, Topic::Locks, Topic::Routing, Topic::Keys("".into())];
                let leases = self.leases.scan(Unbounded).map(|(_, lease)| Change::Lease(lease));
                let forgotten = self.forgotten.scan(Unbounded).map(|(lease, below)| Change::Forget { lease, below });
                let verdicts = self.verdicts.scan(Unbounded);
                let verdicts = verdicts.map(|((lease, number), verdict)| Change::Remember { lease, number, verdict });
                let parts = parts.map(|part| self.contents(&part)).into_iter().flatten();
                Box::new(leases.chain(forgotten).chain(verdicts).chain(parts))
            }
        }
    }

    fn server_contents(&self) -> Vec<Change> {
        let mut changes = vec![
            Change::Identity(self.identity.clone()),
            Change::Protocol(self.protocol),
            Change::Voters(self.voters.clone()),
        ];
        changes.extend(self.servers.values().cloned().map(Change::Member));
        changes.extend(self.absentees.iter().map(|(&id, known)| Change::Absent { id, absentee: Some(known.clone()) }));
        changes
            .extend(self.exclusions.iter().map(|(node, _)| Change::Exclusion { node: node.clone(), excluded: true }));
        changes.extend(self.settings.iter().map(|((transient, key), value)| Change::Setting {
            transient: *transient,
            key: key.clone(),
            value: Some(value.clone()),
        }));
        changes.extend(self.master.map(Change::Master));
        changes
    }
}
