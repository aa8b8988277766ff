//! A local copy of the parts of the state that a subscription covers.

use crate::state::ClusterState;
use crate::wire::Update;

#[derive(Default)]
pub struct Mirror {
    state: ClusterState,
}

impl Mirror {
    /// Returns the copy, unless its contents are still arriving.
    pub fn apply(&mut self, update: &Update) -> Option<&ClusterState> {
        if update.reset {
            self.state = ClusterState::default();
        }
        update.changes.iter().for_each(|change| self.state.apply(change));
        self.state.stamp = update.reached?;
        Some(&self.state)
    }
}
