//! A server's states in memory: the last committed one, the accepted ones after it, and the diffs that led to them.

use crate::state::{Change, ClusterState, Diff, Mismatch, Position, Publication, Revision, Version};
use std::collections::VecDeque;
use std::sync::Arc;

pub struct Ledger {
    /// The last committed state; or a snapshot, which may be uncommitted.
    base: Arc<ClusterState>,
    /// One for each of the last `pending.len()` diffs.
    pending: VecDeque<Step>,
    /// An unbroken chain that ends at the accepted state.
    diffs: VecDeque<Diff>,
    diff_bytes: usize,
}

/// A state, and the changes that made it from the one before.
pub struct Step {
    pub state: Arc<ClusterState>,
    pub changes: Vec<Change>,
}

/// A chain that has been checked, but not yet accepted.
pub struct Staged {
    kept: usize,
    steps: Vec<Step>,
}

impl Staged {
    pub fn state(&self) -> Option<&Arc<ClusterState>> {
        self.steps.last().map(|step| &step.state)
    }
}

impl Ledger {
    pub fn new(base: Arc<ClusterState>, history: Vec<Diff>) -> Self {
        let diff_bytes = history.iter().map(Diff::size).sum();
        Self { base, pending: VecDeque::new(), diffs: history.into(), diff_bytes }
    }

    pub fn base(&self) -> &Arc<ClusterState> {
        &self.base
    }

    pub fn accepted(&self) -> &Arc<ClusterState> {
        self.pending.back().map_or(&self.base, |step| &step.state)
    }

    /// Works out the states of a chain that starts at the base or at a pending state.
    pub fn stage(&self, diffs: &[Diff]) -> Result<Staged, Mismatch> {
        let start = diffs.first().map(|diff| diff.base);
        let kept = self.pending.iter().rposition(|step| Some(step.state.position()) == start).map_or(0, |at| at + 1);
        let mut previous = if kept == 0 { &self.base } else { &self.pending[kept - 1].state };
        let mut steps: Vec<Step> = Vec::with_capacity(diffs.len());
        for diff in diffs {
            let (base, position) = (diff.base, diff.position());
            if position.term < base.term || base.version.0.checked_add(1) != Some(position.version.0) {
                return Err(Mismatch::Base { base, found: position });
            }
            let mut state = ClusterState::clone(previous);
            let changes = state.apply_diff(diff)?;
            previous = &steps.push_mut(Step { state: Arc::new(state), changes }).state;
        }
        Ok(Staged { kept, steps })
    }

    /// Accepts a staged chain, and abandons whatever it does not build on.
    pub fn accept(&mut self, staged: Staged, diffs: &[Diff]) {
        let abandoned = self.pending.drain(staged.kept..).count();
        self.diff_bytes -= self.diffs.drain(self.diffs.len() - abandoned..).map(|diff| diff.size()).sum::<usize>();
        self.pending.extend(staged.steps);
        diffs.iter().for_each(|diff| self.remember(diff.clone()));
    }

    /// Accepts this node's own publication.
    pub fn push(&mut self, Publication { state, diff, changes }: Publication) {
        self.pending.push_back(Step { state: Arc::new(state), changes });
        self.remember(diff);
    }

    /// Moves the base one step towards a committed ancestor of the accepted state.
    pub fn commit_next(&mut self, committed: Version) -> Option<Step> {
        let step = self.pending.pop_front_if(|step| step.state.position().version <= committed)?;
        self.base = step.state.clone();
        Some(step)
    }

    /// The diffs that lead from `position` to the accepted state, if it is an ancestor that the history reaches.
    pub fn chain_from(&self, position: Position) -> Option<impl Iterator<Item = &Diff>> {
        let start = self.diffs.partition_point(|diff| diff.base.version < position.version);
        let there = self.diffs.get(start).map_or(self.accepted().position(), |diff| diff.base);
        (there == position).then(|| self.diffs.range(start..))
    }

    /// The committed diffs with transactions after `revision`, if the history has them all.
    pub fn committed_after(&self, revision: Revision) -> Option<impl Iterator<Item = &Diff>> {
        let end = self.diffs.len() - self.pending.len();
        let start = self.diffs.partition_point(|diff| diff.result.revision <= revision).min(end);
        let there = self.diffs.get(start).map_or(self.base.revision(), |diff| diff.base_revision);
        (there <= revision).then(|| self.diffs.range(start..end))
    }

    /// Drops the oldest diffs beyond `limit` bytes. Those after `needed` stay for as long as they are cheaper than
    /// another snapshot, so that whoever is loading one can catch up afterwards.
    pub fn trim(&mut self, limit: usize, needed: Option<Version>) {
        let hard_limit = limit.saturating_add(2 * self.base.size() as usize);
        while self.diff_bytes > limit && self.diffs.len() > self.pending.len() {
            let is_needed = |diff: &Diff| needed.is_some_and(|version| diff.position().version > version);
            let Some(diff) = self.diffs.pop_front_if(|diff| !is_needed(diff) || self.diff_bytes > hard_limit) else {
                break;
            };
            self.diff_bytes -= diff.size();
        }
    }

    pub fn history_bytes(&self) -> usize {
        self.diff_bytes
    }

    fn remember(&mut self, diff: Diff) {
        self.diff_bytes += diff.size();
        self.diffs.push_back(diff);
    }
}
