//! Decides which chore comes next.

use super::chore::{Snapshot, Work};
use super::disk::Disk;
use super::frame::Address;
use super::names::Name;
use super::store::Options;
use crate::state::{ClusterState, NodeId};

/// Each segment is this many times as large as the one before, up to the limit.
const GROWTH: u64 = 4;

pub(super) struct Upkeep<D: Disk> {
    options: Options,
    /// How many 1,024ths of the allowance it gives up. The voters differ in this, so that they seldom write snapshots at
    /// once, and a quorum is usually not slowed by one.
    haste: u64,
    /// The size of the state in the newest snapshot, be it only planned.
    snapshot_bytes: u64,
    /// How much has been logged since.
    pub log_bytes: u64,
    state_bytes: u64,
    last_snapshot: u64,
    planned: Option<Box<Snapshot<D>>>,
    /// Begun, and waiting for its next chore.
    pub begun: Option<Box<Snapshot<D>>>,
    /// Segments that a snapshot covers. Writing over one saves zeroing a new one.
    pub spares: Vec<u64>,
    pub garbage: Vec<Name>,
}

impl<D: Disk> Upkeep<D> {
    pub fn new(options: Options, id: NodeId, last_snapshot: u64, snapshot_bytes: u64, log_bytes: u64) -> Self {
        let (state_bytes, (planned, begun, spares, garbage)) = (snapshot_bytes, Default::default());
        let haste = id.0.0 % 341;
        Self { options, haste, snapshot_bytes, log_bytes, state_bytes, last_snapshot, planned, begun, spares, garbage }
    }

    /// Plans a snapshot if the files have outgrown this committed state. Otherwise the state is not kept.
    pub fn consider(&mut self, state: &ClusterState, start: Address) {
        self.state_bytes = state.size();
        let shrinkage = self.snapshot_bytes.saturating_sub(self.state_bytes);
        if self.log_bytes + shrinkage > self.allowance() - self.allowance() / 1024 * self.haste {
            self.planned = Some(self.snapshot(state, start));
        }
    }

    /// How long the log may get. Replaying it is about three times as slow as loading a snapshot.
    /// A state that is quick to load anyway gets a longer one, so that snapshots don't slow its writes.
    fn allowance(&self) -> u64 {
        let threshold = self.options.snapshot_threshold;
        threshold.saturating_add((self.state_bytes / 2).max(self.state_bytes.min(threshold).saturating_mul(4)))
    }

    /// A snapshot that takes the place of any that is planned.
    pub fn snapshot(&mut self, state: &ClusterState, start: Address) -> Box<Snapshot<D>> {
        self.state_bytes = state.size();
        (self.snapshot_bytes, self.log_bytes, self.planned) = (self.state_bytes, 0, None);
        self.last_snapshot += 1;
        Box::new(Snapshot::new(self.last_snapshot, state, start))
    }

    /// The segment to follow one of this size.
    pub fn prepare(&mut self, segment: u64, previous_size: u64) -> Work<D> {
        let size = (previous_size * GROWTH).max(self.options.first_segment_bytes).min(self.options.segment_bytes);
        Work::Prepare { segment, size: size.max(1), spare: self.spares.pop() }
    }

    /// Frees before it writes, so that old snapshots can't pile up.
    pub fn other_work(&mut self) -> Option<Work<D>> {
        // The log will grow by about this much before the next snapshot, so more spares would never be used.
        if self.spares.len() as u64 > (self.allowance() / self.options.segment_bytes.max(1)).saturating_add(1) {
            self.garbage.extend(self.spares.pop().map(Name::Log));
        }
        if let Some(name) = self.garbage.pop() {
            return Some(Work::Free(name));
        }
        let snapshot = self.begun.take().or_else(|| self.planned.take())?;
        // Until it is done, the log before it stays too, and a restart would replay all of that.
        let is_hurried = self.log_bytes > self.allowance() / 4 || snapshot.number < self.last_snapshot;
        Some(Work::Write { snapshot, is_hurried })
    }
}
