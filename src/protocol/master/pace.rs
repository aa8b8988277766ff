//! What every server must have been sent by now.
//!
//! In a quick run of writes to keys, a server that no one waits for gets several batches at once. That saves it most of
//! its syncs and wake-ups, and the master most of its sends. If the usual quorum is slow, the rest step in at that pace.

use super::super::context::Context;
use crate::state::{Change, Diff, Draft, Position, Time};

/// A larger batch is worth a sync of its own.
const SMALL_BYTES: usize = 32 << 10;

#[derive(Default)]
pub struct Pace {
    /// No voter's publications are held back up to here.
    pub accepted: Position,
    /// Nor is anyone's news of a commit.
    pub committed: Position,
    /// Until when another publication would continue the run.
    run_ends: Time,
    /// When to release what is held back, if anything is.
    due: Option<Time>,
    held_bytes: usize,
}

impl Pace {
    pub fn published(&mut self, context: &Context, position: Position, draft: &Draft) {
        let later = context.now + context.tuning.replication_delay;
        let is_in_run = context.now < std::mem::replace(&mut self.run_ends, later);
        self.held_bytes += draft.bytes() + size_of::<Diff>();
        // Whoever falls behind the history needs a snapshot.
        let has_room = self.held_bytes < context.tuning.history_bytes / 4;
        if is_in_run && has_room && draft.bytes() < SMALL_BYTES && draft.changes().iter().all(may_wait) {
            self.due.get_or_insert(later);
        } else {
            self.release_through(position);
        }
    }

    /// Says whether it has released anything.
    pub fn release(&mut self, context: &mut Context) -> bool {
        if context.now < self.deadline() {
            return false;
        }
        context.count("batches_bunched");
        let (committed, delay) =
            (self.committed.max(context.ledger.base().position()), context.tuning.replication_delay);
        self.release_through(context.ledger.accepted().position());
        // The news of a commit that is still to come can go with the next bunch.
        if committed < self.accepted && !delay.is_zero() {
            (self.committed, self.due) = (committed, Some(context.now + delay));
        }
        true
    }

    fn release_through(&mut self, position: Position) {
        (self.accepted, self.committed, self.due, self.held_bytes) = (position, position, None, 0);
    }

    pub fn deadline(&self) -> Time {
        self.due.unwrap_or(Time::NEVER)
    }
}

fn may_wait(change: &Change) -> bool {
    change.key().is_some() || matches!(change, Change::Begin(_) | Change::Remember { .. } | Change::Forget { .. })
}
