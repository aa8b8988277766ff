//! Which member gets which shard copy or task: state in, changes out.

use crate::state::{Change, ClusterState, Draft, LeaseId, Profile, Refusal, Time};
use std::collections::BTreeSet;

/// The application's own placement rules.
#[derive(Clone, Default)]
pub struct Rules {}

/// The master's planner, for one term.
pub struct Placer {}

impl Placer {
    pub fn new(_rules: Rules, _state: &ClusterState, _now: Time, _seed: u64) -> Self {
        Self {}
    }

    pub fn lease_ending(&mut self, _draft: &mut Draft, _lease: LeaseId, _ending: &BTreeSet<LeaseId>, _now: Time) {}

    pub fn observe(&mut self, _change: &Change) {}

    pub fn deadline(&self) -> Time {
        Time::NEVER
    }

    pub fn work(&mut self, _draft: &mut Draft, _now: Time) {}
}

/// Refuses a server that can't read the data of every index.
pub fn admits(_state: &ClusterState, _profile: &Profile) -> Result<(), Refusal> {
    Ok(())
}
