//! Whether the next batch waits for the writers that the last one has answered.
//!
//! Writers that come straight back otherwise fall into two groups that take turns, and each write waits for two commits.
//! Writes that come regardless of the answers gain nothing. They can't arrive in time again and again, and so are told apart.

use super::super::context::Context;
use crate::state::Time;
use std::time::Duration;

const LONGEST_WAIT: Duration = Duration::from_millis(2);
/// More writers do better in two groups, since one is then at work while the other waits for its sync.
const MOST_WRITERS: usize = 128;
/// This many returns in a row are no accident.
const CONVINCING: u32 = 8;
/// How many commits pass before the next try. It doubles with each miss.
const SHORTEST_REST: u32 = 8;
const LONGEST_REST: u32 = 512;

#[derive(Default)]
pub struct Regroup {
    /// How many tasks the next batch waits for, and until when.
    wait: Option<(usize, Time)>,
    returns: u32,
    rest: u32,
    rest_left: u32,
}

impl Regroup {
    pub fn committed(&mut self, now: Time, took: Duration, answered: usize, queued: usize) {
        let writers = answered + queued;
        if self.rest_left > 0 {
            self.rest_left -= 1;
        } else if answered > 0 && (2..=MOST_WRITERS).contains(&writers) {
            self.wait = Some((writers, now + (2 * took).min(LONGEST_WAIT)));
        } else {
            self.returns = 0;
        }
    }

    /// When a batch of this many tasks may start.
    pub fn start(&self, queued: usize) -> Time {
        self.wait.filter(|&(writers, _)| queued < writers).map_or(Time::default(), |(_, until)| until)
    }

    pub fn started(&mut self, context: &mut Context, queued: usize) {
        let Some((writers, until)) = self.wait.take() else { return };
        context.count("regroupings_tried");
        if queued >= writers && context.now <= until {
            self.returns = self.returns.saturating_add(1);
            return;
        }
        let is_mishap = std::mem::take(&mut self.returns) >= CONVINCING;
        self.rest = if is_mishap { 0 } else { (2 * self.rest).clamp(SHORTEST_REST, LONGEST_REST) };
        self.rest_left = self.rest;
    }
}
