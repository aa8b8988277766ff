//! The next state, while the master builds it. The diff grows with each change, so no two states are ever compared.

use super::encoding::Encode;
use super::{Change, ClusterState, Diff, Position, Revision};

pub struct Draft {
    base: Position,
    base_revision: Revision,
    state: ClusterState,
    changes: Vec<Change>,
    bytes: usize,
    in_transaction: bool,
}

/// A state, with the step that led to it.
pub struct Publication {
    pub state: ClusterState,
    pub diff: Diff,
    pub changes: Vec<Change>,
}

impl Draft {
    pub fn on(base: &ClusterState) -> Self {
        let (state, changes) = (base.clone(), Vec::new());
        Self { base: base.position(), base_revision: base.revision(), state, changes, bytes: 0, in_transaction: false }
    }

    /// The state with all changes so far.
    pub fn state(&self) -> &ClusterState {
        &self.state
    }

    pub fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// About the size of the diff so far.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The revision that the next change gets.
    pub fn revision(&self) -> Revision {
        Revision(self.state.revision().0 + u64::from(!self.in_transaction))
    }

    /// Makes a change. The first one starts a transaction.
    pub fn change(&mut self, change: Change) {
        if !self.in_transaction {
            self.push(Change::Begin(self.revision()));
            self.in_transaction = true;
        }
        self.push(change);
    }

    pub fn end_transaction(&mut self) {
        self.in_transaction = false;
    }

    pub fn finish(mut self, position: Position) -> Publication {
        self.state.seal(position);
        let mut body = Vec::with_capacity(self.bytes);
        self.changes.iter().for_each(|change| change.put(&mut body));
        // The history keeps these bytes for long, so it must not keep the spare room too.
        let body = body.into_boxed_slice().into();
        let diff = Diff { base: self.base, base_revision: self.base_revision, result: self.state.stamp, body };
        Publication { state: self.state, diff, changes: self.changes }
    }

    fn push(&mut self, change: Change) {
        self.state.apply(&change);
        self.bytes += change.size();
        self.changes.push(change);
    }
}
