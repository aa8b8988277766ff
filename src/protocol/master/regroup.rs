//! Whether the next batch waits for the writers that the last one has answered, and the next round for readers.
//!
//! Writers that come straight back otherwise fall into two groups that take turns, and each write waits for two commits.
//! Readers fall into many, and a round for each costs more than its reads do. Two suit them best: with no sync to share,
//! one group is at work while the other waits.
//!
//! Calls that come regardless of the answers gain nothing. They can't arrive in time again and again, and so are told apart.

use super::super::context::Context;
use crate::state::Time;
use std::time::Duration;

const LONGEST_WAIT: Duration = Duration::from_millis(2);
/// More writers do better in two groups, since one is then at work while the other waits for its sync.
const MOST_WRITERS: usize = 128;
const WAIT_FOR_READS: Duration = Duration::from_micros(250);
/// Fewer reads in a round are not worth a wait, and more readers fill their rounds anyway.
const FEWEST_READS: usize = 8;
const MOST_READERS: usize = 64;
/// All the readers are seldom here at once, so their number falls by only one in this many rounds.
const ROUNDS_PER_READER: usize = 64;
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
    /// The most readers that were lately here at once, times `ROUNDS_PER_READER`.
    crowd: usize,
}

impl Regroup {
    pub fn committed(&mut self, now: Time, took: Duration, answered: usize, queued: usize) {
        let writers = Some(answered + queued).filter(|writers| answered > 0 && (2..=MOST_WRITERS).contains(writers));
        self.expect(writers, now + (2 * took).min(LONGEST_WAIT));
    }

    pub fn confirmed(&mut self, now: Time, answered: usize, queued: usize) {
        let readers = (answered + queued).min(MOST_READERS);
        self.crowd = self.crowd.saturating_sub(1).max(readers * ROUNDS_PER_READER);
        let half = self.crowd.div_ceil(ROUNDS_PER_READER) / 2;
        self.expect((answered >= FEWEST_READS).then_some(half), now + WAIT_FOR_READS);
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
