//! The changes that lead from one state to the next.

use super::encoding::{Encode, Malformed, Text, record, take_all, union};
use super::routing::RoutingChange;
use super::{
    Absentee, Claim, Entry, Identity, Lease, LeaseId, Member, NodeId, Position, Revision, Stamp, Value, Verdict, Voters,
};
use bytes::Bytes;
use std::sync::Arc;

union! {
    /// One change to the state. A diff, a snapshot and a subscription's update are all made of these.
    pub enum Change {
        /// Starts a transaction: the changes up to the next `Begin` happen at once, at this revision.
        Begin(revision: Revision) = 1,
        Put { key: Text, entry: Entry } = 2,
        Delete { key: Text } = 3,
        /// Adds a member, or replaces the one with its id.
        Member(member: Arc<Member>) = 4,
        MemberRemoved { id: NodeId, server: bool } = 5,
        /// The master that published this.
        Master(id: NodeId) = 6,
        Voters(voters: Arc<Voters>) = 7,
        /// Adds a voter that is not a member, or without `absentee` forgets it.
        Absent { id: NodeId, absentee: Option<Arc<Absentee>> } = 8,
        /// Keeps the server with this name or id from voting, or lets it vote again.
        Exclusion { node: Text, excluded: bool } = 9,
        Identity(identity: Arc<Identity>) = 10,
        /// The protocol version that all servers speak. Older ones are refused.
        Protocol(version: u32) = 11,
        /// Sets a cluster setting, or without `value` resets it.
        Setting { transient: bool, key: Text, value: Option<Text> } = 12,
        /// Adds a lease, or replaces the one with its id.
        Lease(lease: Arc<Lease>) = 13,
        /// Ends a lease, and forgets its requests. What hung on it is released earlier in the same transaction.
        LeaseEnded(id: LeaseId) = 14,
        /// Adds a claim, or replaces the one with its lock and ticket.
        Claim(claim: Arc<Claim>) = 15,
        ClaimRemoved { lock: Text, ticket: Revision, lease: LeaseId } = 16,
        /// A custom event. It leaves nothing in the state.
        Event(event: Arc<CustomEvent>) = 17,
        /// Remembers how a numbered request ended.
        Remember { lease: LeaseId, number: u64, verdict: Verdict } = 18,
        /// Forgets the lease's requests below this number. None of them is applied from now on.
        Forget { lease: LeaseId, below: u64 } = 19,
        Routing(change: RoutingChange) = 20,
    }
}

record! {
    pub struct CustomEvent {
        pub topic: Text,
        pub payload: Value,
        /// The name of the member that sent it. Empty if the sender is not a member.
        pub sender: Text,
    }

    /// One publication, encoded once for the log and for every socket.
    pub struct Diff {
        /// The state that it applies to.
        pub base: Position,
        pub base_revision: Revision,
        /// The state that it gives.
        pub result: Stamp,
        /// `Change`s, one after another, with no count.
        pub body: Bytes,
    }
}

impl Diff {
    pub fn changes(&self) -> Result<Vec<Change>, Malformed> {
        take_all(&self.body)
    }

    pub fn position(&self) -> Position {
        self.result.position
    }

    pub fn transactions(&self) -> u64 {
        self.result.revision.0.saturating_sub(self.base_revision.0)
    }

    /// A master publishes only on top of what it has committed, except for the first time in its term.
    pub fn proves_base_committed(&self) -> bool {
        self.base.term == self.position().term && !self.base.is_none()
    }

    /// About how much memory it takes.
    pub fn size(&self) -> usize {
        self.body.len() + size_of::<Self>()
    }
}

impl Change {
    /// About how many bytes it takes, encoded.
    pub fn size(&self) -> usize {
        match self {
            Self::Begin(_) => 8,
            Self::Put { key, entry } => key.len() + entry.value().len() + 20,
            Self::Delete { key } => key.len() + 8,
            Self::Event(event) => event.topic.len() + event.payload.len() + event.sender.len() + 16,
            Self::Remember { verdict: Verdict::Committed { .. }, .. } => 32,
            other => other.to_bytes().len(),
        }
    }
}

/// Encodes changes until they fill `limit` bytes or run out. An empty result means that none was left.
pub fn encode_chunk(changes: &mut impl Iterator<Item = Change>, limit: usize) -> Vec<u8> {
    let mut chunk = Vec::new();
    while chunk.len() < limit
        && let Some(change) = changes.next()
    {
        change.put(&mut chunk);
    }
    chunk
}
