//! The thread for a loop's odd jobs: freeing large states, and whatever must be done every second.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

const TICK: Duration = Duration::from_secs(1);

/// Runs now and then once a second, for as long as it returns true.
pub type Routine = Box<dyn FnMut() -> bool + Send>;

pub enum OddJob {
    Discard(Box<dyn Send>),
    Repeat(Routine),
}

/// The thread ends when the sender is dropped.
pub fn start(alarm: impl Send + 'static) -> io::Result<Sender<OddJob>> {
    let (jobs, queue) = mpsc::channel();
    thread::Builder::new().name("quorate-side".into()).spawn(move || {
        let _alarm = alarm;
        let (mut routines, mut next_tick) = (Vec::<Routine>::new(), Instant::now() + TICK);
        loop {
            match queue.recv_timeout(next_tick.saturating_duration_since(Instant::now())) {
                Ok(OddJob::Discard(large)) => drop(large),
                Ok(OddJob::Repeat(mut routine)) => routines.extend(routine().then_some(routine)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if Instant::now() >= next_tick {
                routines.retain_mut(|routine| routine());
                next_tick = Instant::now() + TICK;
            }
        }
    })?;
    Ok(jobs)
}
