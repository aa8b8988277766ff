//! Keeps callers that come straight back in groups of the best size.
//!
//! A few writers fall into two groups that take turns, and each write waits for two commits; so the next batch waits for
//! those that the last one has answered. Readers fall into many, and a round for each costs more than its reads do. Two
//! equal groups suit them best, and suit many writers too: one is at work while the other waits.
//!
//! Calls that come regardless of the answers gain nothing. They can't arrive in time again and again, and so are told apart.

use super::super::context::Context;
use crate::state::Time;
use std::time::Duration;

const LONGEST_WAIT: Duration = Duration::from_millis(2);
/// More writers do better in two groups.
const MOST_WRITERS: usize = 128;
/// Smaller batches spend too much on their syncs to be worth making.
const SMALLEST_HALF: usize = 128;
/// A commit that takes longer than these two add up to waits mostly for a disk or the network.
const QUICK_COMMIT: Duration = Duration::from_millis(1);
const WORK_PER_WRITE: Duration = Duration::from_micros(5);
const WAIT_FOR_READS: Duration = Duration::from_micros(250);
/// Fewer reads in a round are not worth a wait, and more readers fill their rounds anyway.
const FEWEST_READS: usize = 8;
const MOST_READERS: usize = 64;
/// All the callers are seldom here at once, so their number falls slowly: in this many turns, by one for each this many.
const MEMORY: usize = 64;
/// This many returns in a row are no accident.
const CONVINCING: u32 = 8;
/// How many commits or rounds pass before the next try. It doubles with each miss.
const SHORTEST_REST: u32 = 8;
const LONGEST_REST: u32 = 512;

#[derive(Default)]
pub struct Regroup {
    /// How many calls are waited for, and until when.
    wait: Option<(usize, Time)>,
    returns: u32,
    rest: u32,
    rest_left: u32,
    /// The most callers that were lately here at once, times `MEMORY`.
    crowd: usize,
    /// The most that the next batch should take.
    share: Option<usize>,
}

impl Regroup {
    pub fn committed(&mut self, now: Time, took: Duration, answered: usize, queued: usize) {
        let writers = Some(answered + queued).filter(|writers| answered > 0 && (2..=MOST_WRITERS).contains(writers));
        self.expect(writers, now + (2 * took).min(LONGEST_WAIT));
        let half = self.lately_seen(answered + queued).div_ceil(2);
        let is_quick = took < QUICK_COMMIT + WORK_PER_WRITE * answered as u32;
        self.share = (is_quick && half >= SMALLEST_HALF).then_some(half);
    }

    pub fn confirmed(&mut self, now: Time, answered: usize, queued: usize) {
        let half = self.lately_seen((answered + queued).min(MOST_READERS)) / 2;
        self.expect((answered >= FEWEST_READS).then_some(half), now + WAIT_FOR_READS);
    }

    /// The most callers that were lately here at once, given those here now.
    fn lately_seen(&mut self, callers: usize) -> usize {
        self.crowd = (self.crowd - self.crowd.div_ceil(MEMORY * MEMORY)).max(callers * MEMORY);
        self.crowd.div_ceil(MEMORY)
    }

    fn expect(&mut self, count: Option<usize>, until: Time) {
        self.wait = count.filter(|_| self.rest_left == 0).map(|count| (count, until));
        self.rest_left = self.rest_left.saturating_sub(1);
        if self.wait.is_none() {
            self.returns = 0;
        }
    }

    /// When a batch or round for this many calls may start.
    pub fn start(&self, queued: usize) -> Time {
        self.wait.filter(|&(count, _)| queued < count).map_or(Time::default(), |(_, until)| until)
    }

    /// Whether a batch with this many calls should leave the rest to the next.
    pub fn is_enough(&self, calls: usize) -> bool {
        self.share.is_some_and(|share| calls >= share)
    }

    pub fn started(&mut self, context: &mut Context, queued: usize) {
        let Some((count, until)) = self.wait.take() else { return };
        context.count("regroupings_tried");
        if queued >= count && context.now <= until {
            self.returns = self.returns.saturating_add(1);
            return;
        }
        let is_mishap = std::mem::take(&mut self.returns) >= CONVINCING;
        self.rest = if is_mishap { 0 } else { (2 * self.rest).clamp(SHORTEST_REST, LONGEST_REST) };
        self.rest_left = self.rest;
    }
}
