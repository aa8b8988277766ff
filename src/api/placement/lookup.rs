//! Reading the routing table, and following it.

use super::super::cluster::Cluster;
use super::super::member::Member;
use super::super::pending::Pending;
use super::super::state::State;
use super::super::subscription::Subscription;
use super::{Colour, Holder, Rerouted, Routing, Shard};
use crate::protocol::Mirror;
use crate::state::routing::RoutingChange;
use crate::state::{Change, ClusterState, Topic};
use std::sync::Arc;

/// Where a key lives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Location {
    /// Its shard.
    pub shard: Arc<Shard>,
    /// The server of the primary, if that is active.
    pub primary: Option<Member>,
    /// The servers of the active replicas.
    pub replicas: Vec<Member>,
}

impl State {
    /// The indices, shards and tasks. A client has them if it [follows](crate::ClientOptions::follow_placement) them.
    pub fn routing(&self) -> &Routing {
        &self.inner.routing
    }

    /// A key's shard in an index, and that shard's servers. `None` if there is no such index.
    pub fn locate(&self, index: &str, key: impl AsRef<[u8]>) -> Option<Location> {
        let shard = self.routing().locate(index, key)?.clone();
        let replicas = shard.copies.iter().skip(1).filter_map(|copy| self.host_of(copy.active()?)).collect();
        Some(Location { primary: shard.primary().and_then(|primary| self.host_of(primary)), replicas, shard })
    }

    /// The server that a copy is assigned to, unless that has restarted since and so no longer serves it.
    pub fn host_of(&self, holder: &Holder) -> Option<Member> {
        self.member(holder.node).filter(|member| member.lease() == holder.lease)
    }

    /// This state with the shards that a [`reroute`](Cluster::reroute) gave. It shows what a dry run would do.
    pub fn with_rerouted(&self, result: &Rerouted) -> Self {
        let (mut state, mut inner) = (self.clone(), ClusterState::clone(&self.inner));
        for new in &result.shards {
            let edit = self.routing().shard(new.id).map(|old| RoutingChange::Shard(Box::new(old.edit_to(new))));
            edit.into_iter().for_each(|edit| inner.apply(&Change::Routing(edit)));
        }
        state.inner = Arc::new(inner);
        state
    }
}

impl Cluster {
    /// The servers, settings, shards and tasks as of a moment after this call, and again whenever they have changed.
    pub fn watch_routing(&self) -> Subscription<State> {
        let (mut mirror, shared) = (Mirror::default(), self.handle.shared.clone());
        self.subscribe(self.wish(vec![Topic::Servers, Topic::Routing]), move |update, out| {
            out.extend(mirror.apply(&update).map(|state| shared.view(Arc::new(state.clone()))));
            Ok(())
        })
    }

    /// Waits until the shards are at least this healthy. It gives false if the handle's time-out comes first.
    pub fn wait_for_health(&self, colour: Colour) -> Pending<bool> {
        let is_reached = move |state: &ClusterState| (state.routing.health().colour() <= colour).then_some(());
        let reached = self.wait_until(vec![Topic::Routing], is_reached);
        Pending::from_steps(async move { Ok(reached.await?.is_some()) })
    }
}
