//! Whether batches and reads come so close together that the next is worth waiting up for.

use crate::state::Time;
use std::time::Duration;

/// This many short gaps make a rhythm, and one long gap takes as many away.
const ENOUGH: u8 = 4;
/// A batch with this many transactions is worth twice the wait.
const MANY: u64 = 8;

#[derive(Default)]
pub struct Rhythm {
    next_by: Time,
    short_gaps: u8,
}

impl Rhythm {
    pub fn beat(&mut self, now: Time, busy_poll: Duration, transactions: u64) {
        let longest_gap = if transactions < MANY { busy_poll } else { 2 * busy_poll };
        self.short_gaps = match now < std::mem::replace(&mut self.next_by, now + longest_gap) {
            true => (self.short_gaps + 1).min(2 * ENOUGH),
            false => self.short_gaps.saturating_sub(ENOUGH),
        };
    }

    /// How long the next beat may take. Zero without a rhythm.
    pub fn expectation(&self, now: Time) -> Duration {
        if self.short_gaps >= ENOUGH { self.next_by - now } else { Duration::ZERO }
    }
}
