//! The wait for events. Waking an idle core costs more than most turns do, and a write needs many wake-ups, so a loop
//! that expects input at any moment polls for it. It gives way to any other thread that wants the core.

use super::super::clock;
use crate::state::Time;
use mio::{Events, Poll};
use std::cell::LazyCell;
use std::io;
use std::thread;
use std::time::Duration;

/// A thread that keeps the core this long is not just passing on a message. A sleeper would have been woken ahead of it.
const CROWDED_OUT: Duration = Duration::from_millis(1);
/// Once is no more than the system's housekeeping. Twice within this time is a rival.
const AGAIN_WITHIN: Duration = Duration::from_millis(50);
/// Polling then pauses for this many times as long, which bounds the share of time that is lost.
const PAUSE_FACTOR: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Waiter {
    poll: Poll,
    pub events: Events,
    paused_until: Time,
    wary_until: Time,
    /// Polling could use up all of a smaller CPU quota.
    has_two_cores: LazyCell<bool>,
}

impl Waiter {
    pub fn new(poll: Poll) -> Self {
        let has_two_cores =
            LazyCell::<bool>::new(|| thread::available_parallelism().is_ok_and(|cores| cores.get() > 1));
        let (paused_until, wary_until) = Default::default();
        Self { poll, events: Events::with_capacity(1024), paused_until, wary_until, has_two_cores }
    }

    pub fn wait(&mut self, timeout: Duration, expected_by: Time) -> io::Result<()> {
        let mut now = clock::now();
        let end = now + timeout;
        while (self.paused_until..expected_by.min(end)).contains(&now) && *self.has_two_cores {
            thread::yield_now();
            self.poll.poll(&mut self.events, Some(Duration::ZERO))?;
            let before = std::mem::replace(&mut now, clock::now());
            if now - before > CROWDED_OUT {
                if before < self.wary_until {
                    self.paused_until = now + ((now - before) * PAUSE_FACTOR).min(LONGEST_PAUSE);
                }
                self.wary_until = self.paused_until.max(now) + AGAIN_WITHIN;
            }
            if !self.events.is_empty() {
                return Ok(());
            }
        }
        self.poll.poll(&mut self.events, Some(end - now))
    }
}
