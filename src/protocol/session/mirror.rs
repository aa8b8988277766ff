//! A local copy of the parts of the state that a subscription covers.

use crate::state::{Change, ClusterState};
use crate::wire::Update;

#[derive(Default)]
pub struct Mirror {
    state: ClusterState,
}

impl Mirror {
    /// Returns the copy, unless its contents are still arriving.
    pub fn apply(&mut self, update: &Update) -> Option<&ClusterState> {
        self.apply_each(update, |_| {});
        update.reached.map(|_| &self.state)
    }

    /// Shows the copy once its contents are whole, and after each transaction.
    pub fn apply_each(&mut self, update: &Update, mut show: impl FnMut(&ClusterState)) {
        if update.reset {
            self.state = ClusterState::default();
        }
        for (place, change) in update.changes.iter().enumerate() {
            if place > 0 && matches!(change, Change::Begin(_)) {
                show(&self.state);
            }
            self.state.apply(change);
        }
        if let Some(stamp) = update.reached {
            self.state.stamp = stamp;
            show(&self.state);
        }
    }
}
