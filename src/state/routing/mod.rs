//! Who owns which shard copy and which task.

use super::LeaseId;
use super::encoding::{Text, union};
use super::table::Weight;

union! {
    pub enum RoutingChange {
        IndexRemoved(name: Text) = 1,
    }
}

impl RoutingChange {
    /// The leases whose holders must hear of this change.
    pub fn leases(&self) -> impl Iterator<Item = LeaseId> + use<> {
        std::iter::empty()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Routing {}

impl Routing {
    pub(super) fn apply(&mut self, _change: &RoutingChange) {}

    pub(super) fn weight(&self) -> Weight {
        Weight::default()
    }

    /// Changes that build all of it from nothing.
    pub(super) fn contents(&self) -> impl Iterator<Item = RoutingChange> + Send + use<> {
        std::iter::empty()
    }

    /// Changes that build the part that one lease owns.
    pub(super) fn contents_of(&self, _lease: LeaseId) -> impl Iterator<Item = RoutingChange> + Send + use<> {
        std::iter::empty()
    }
}
