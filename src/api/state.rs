//! One committed state, to read.

use super::keys::KeyValue;
use super::lock::LockHolder;
use super::member::{Member, MemberStatus};
use crate::state::encoding::Encode;
use crate::state::{ClusterState, NodeId, Revision, Topic};
use std::sync::Arc;

/// One committed state of the cluster, or the parts of it that a handle follows. It never changes, and is cheap to keep.
#[derive(Clone)]
pub struct State {
    pub(crate) inner: Arc<ClusterState>,
    master: Option<NodeId>,
}

/// A server's own [`State`], which alone also has the keys. Elsewhere, use a [`Mirror`](crate::Mirror) for those.
#[derive(Clone, Debug)]
pub struct ServerState(pub(crate) State);

impl std::ops::Deref for ServerState {
    type Target = State;

    fn deref(&self) -> &State {
        &self.0
    }
}

/// A server whose vote counts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Voter {
    /// Its id.
    pub id: NodeId,
    /// Its name when it was last a member.
    pub name: String,
    /// Absent if it is not a member just now.
    pub status: Option<MemberStatus>,
}

impl State {
    pub(crate) fn new(inner: Arc<ClusterState>, master: Option<NodeId>) -> Self {
        Self { inner, master }
    }

    /// A state that is kept would otherwise keep every value that is overwritten meanwhile.
    #[cfg(feature = "http")]
    pub(crate) fn without_keys(&self) -> Self {
        let mut inner = ClusterState::clone(&self.inner);
        inner.keys = Default::default();
        Self::new(Arc::new(inner), self.master)
    }

    /// Whether a master has confirmed it. Until then it is empty, even on a server that has a state on its disk.
    pub fn is_recovered(&self) -> bool {
        !self.inner.position().is_none()
    }

    /// The cluster's name.
    pub fn cluster_name(&self) -> &str {
        &self.inner.identity.name
    }

    /// Names the cluster's history. It is new after a restore.
    pub fn cluster_uuid(&self) -> String {
        self.inner.identity.uuid.to_string()
    }

    /// Names this very state. It is the same on every node that has it.
    pub fn state_uuid(&self) -> String {
        let bytes = (self.inner.identity.uuid, self.inner.stamp).to_bytes();
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&bytes))
    }

    /// The term of the master that published it.
    pub fn term(&self) -> u64 {
        self.inner.position().term.0
    }

    /// Counts publications. It only grows.
    pub fn version(&self) -> u64 {
        self.inner.position().version.0
    }

    /// Its last transaction.
    pub fn revision(&self) -> Revision {
        self.inner.revision()
    }

    /// The protocol version that all the servers speak. Older servers are refused.
    pub fn protocol_version(&self) -> u32 {
        self.inner.protocol
    }

    /// The master's id, if the handle knew of one when it gave this state.
    pub fn master_id(&self) -> Option<NodeId> {
        self.master
    }

    /// The master, once it is a member too.
    pub fn master(&self) -> Option<Member> {
        self.member(self.master?)
    }

    /// One member.
    pub fn member(&self, id: NodeId) -> Option<Member> {
        self.inner.member(id).cloned().map(Member)
    }

    /// The servers, by id.
    pub fn servers(&self) -> impl Iterator<Item = Member> {
        self.inner.servers.values().cloned().map(Member)
    }

    /// The servers and then the clients. A client's own state has the clients only if it
    /// [follows](crate::ClientOptions::follow_clients) them.
    pub fn members(&self) -> impl Iterator<Item = Member> {
        self.servers().chain(self.inner.clients.values().cloned().map(Member))
    }

    /// Those of [`members`](Self::members) that have this attribute, and are active and ready.
    pub fn select<'a>(&'a self, name: &'a str, value: &'a str) -> impl Iterator<Item = Member> {
        let is_usable = |member: &Member| member.status() == MemberStatus::Active && member.is_ready();
        self.members().filter(move |member| member.attribute(name) == Some(value) && is_usable(member))
    }

    /// The voters. While they are being changed, these are the new ones.
    pub fn voters(&self) -> impl Iterator<Item = Voter> {
        self.inner.voters.accepted.iter().map(|&id| Voter {
            id,
            name: self.inner.peer(id).map(|peer| peer.name.into()).unwrap_or_default(),
            status: self.member(id).map(|member| member.status()),
        })
    }

    /// How many more voters can fail before the cluster stops.
    pub fn failures_tolerated(&self) -> usize {
        let well = self.voters().filter(|voter| voter.status == Some(MemberStatus::Active)).count();
        well.saturating_sub(self.inner.voters.accepted.len() / 2 + 1)
    }

    /// The names and ids that are kept from voting.
    pub fn exclusions(&self) -> impl Iterator<Item = &str> {
        self.inner.exclusions.iter().map(|(node, _)| node.as_str())
    }

    /// A cluster setting's transient value, or else its persistent one. With neither, each server goes by its own.
    pub fn setting(&self, key: &str) -> Option<&str> {
        let mut set = self.transient_settings().chain(self.persistent_settings());
        set.find(|(known, _)| *known == key).map(|(_, value)| value)
    }

    /// The cluster settings that have a persistent value.
    pub fn persistent_settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings(false)
    }

    /// The cluster settings that have a transient value.
    pub fn transient_settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.settings(true)
    }

    fn settings(&self, transient: bool) -> impl Iterator<Item = (&str, &str)> {
        let chosen = self.inner.settings.iter().filter(move |((kind, _), _)| *kind == transient);
        chosen.map(|((_, key), value)| (key.as_str(), value.as_str()))
    }

    /// The locks that are held, each with its holder and the number of those who wait. A server's state has them, and
    /// so has a [fetched](crate::Cluster::fetch_state) one.
    pub fn locks(&self) -> impl Iterator<Item = (&str, LockHolder, usize)> {
        let holders = self.inner.claims.values().filter_map(|claim| Some((&claim.lock, LockHolder::of(claim)?)));
        holders.map(|(name, holder)| (name.as_str(), holder, self.inner.queue(name).count() - 1))
    }
}

impl ServerState {
    /// Reads a key.
    pub fn get(&self, key: impl AsRef<str>) -> Option<KeyValue> {
        self.inner.keys.get(key.as_ref()).map(|entry| KeyValue::new(key.as_ref(), entry.clone()))
    }

    /// The keys that start with the prefix, in order.
    pub fn list(&self, prefix: &str) -> impl Iterator<Item = KeyValue> + use<> {
        self.inner.contents(&Topic::Keys(prefix.into())).filter_map(KeyValue::from_put)
    }
}

impl std::fmt::Debug for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let members: Vec<_> = self.members().collect();
        write!(f, "State {{ {}, master: {:?}, members: {members:?} }}", self.inner.position(), self.master)
    }
}
