//! Waking the tasks that wait for a loop's notices.
//!
//! A thread that is woken often takes the loop's place on the core. If it found only one task ready, it would sleep
//! again, and the two would swap places for every notice. So the first task that runs wakes all that the loop has not.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::thread::{self, ThreadId};

/// The tasks that have had their notices, and have yet to be woken.
pub struct Wakeups {
    wakers: Mutex<VecDeque<Waker>>,
    loop_thread: ThreadId,
}

/// The task that waits for a recipient. It is kept under that recipient's lock.
#[derive(Default)]
pub struct Sleeper {
    waker: Option<Waker>,
    woken_by: Option<Arc<Wakeups>>,
}

impl Wakeups {
    pub(super) fn for_this_thread() -> Arc<Self> {
        Arc::new(Self { wakers: Mutex::default(), loop_thread: thread::current().id() })
    }

    pub(super) fn count(&self) -> usize {
        self.wakers().len()
    }

    pub(super) fn wake_all(&self) {
        std::iter::from_fn(|| self.wakers().pop_front()).for_each(Waker::wake);
    }

    fn wakers(&self) -> MutexGuard<'_, VecDeque<Waker>> {
        self.wakers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sleeper {
    pub fn new(waker: &Waker) -> Self {
        Self { waker: Some(waker.clone()), woken_by: None }
    }

    /// Leaves the waking to a loop. Without one it gives the waker, to be used once the lock has been let go.
    #[must_use]
    pub fn rouse(&mut self, wakeups: Option<&Arc<Wakeups>>) -> Option<Waker> {
        let waker = self.waker.take()?;
        let Some(wakeups) = wakeups else { return Some(waker) };
        wakeups.wakers().push_back(waker);
        self.woken_by = Some(wakeups.clone());
        None
    }

    /// The task calls this when it runs, with no lock held.
    pub fn wake_the_rest(self) {
        let Some(wakeups) = self.woken_by else { return };
        let mut wakers = wakeups.wakers();
        // On the loop's thread it runs inside a waker, which need not expect another.
        if !wakers.is_empty() && thread::current().id() != wakeups.loop_thread {
            let rest = std::mem::take(&mut *wakers);
            drop(wakers);
            rest.into_iter().for_each(Waker::wake);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
    use std::task::Wake;

    #[derive(Default)]
    struct Task(AtomicU32);

    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    /// Three tasks that have had notices, the last one's sleeper, and a way to count how often each was woken.
    fn roused(wakeups: &Arc<Wakeups>) -> (Sleeper, impl Fn() -> [u32; 3] + use<>) {
        let tasks: [Arc<Task>; 3] = Default::default();
        let [.., last] = tasks.clone().map(|task| {
            let mut sleeper = Sleeper::new(&task.into());
            (0..2).for_each(|_| assert!(sleeper.rouse(Some(wakeups)).is_none()));
            sleeper
        });
        (last, move || tasks.each_ref().map(|task| task.0.load(SeqCst)))
    }

    #[test]
    fn a_task_that_runs_before_the_loop_goes_on_wakes_the_rest_once() {
        let wakeups = Wakeups::for_this_thread();
        let (sleeper, wakings) = roused(&wakeups);
        assert_eq!(wakings(), [0; 3]);
        thread::spawn(|| sleeper.wake_the_rest()).join().unwrap();
        assert_eq!(wakings(), [1; 3]);
        wakeups.wake_all();
        assert_eq!(wakings(), [1; 3]);
    }

    #[test]
    fn the_loop_needs_no_help_and_gets_none_on_its_own_thread() {
        let wakeups = Wakeups::for_this_thread();
        let (sleeper, wakings) = roused(&wakeups);
        sleeper.wake_the_rest();
        assert_eq!(wakings(), [0; 3]);
        wakeups.wake_all();
        assert_eq!(wakings(), [1; 3]);
    }
}
