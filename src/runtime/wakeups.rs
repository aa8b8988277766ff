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
    queue: Mutex<Queue>,
    loop_thread: ThreadId,
}

#[derive(Default)]
struct Queue {
    wakers: VecDeque<Waker>,
    /// How many have been taken from it so far.
    taken: u64,
    /// One task helps at a time, or wakers that poll would nest without bound.
    is_helped: bool,
}

/// The task that waits for a recipient. It is kept under that recipient's lock.
#[derive(Default)]
pub struct Sleeper {
    waker: Option<Waker>,
    /// Where its waker went, and how many went there before it.
    queued: Option<(Arc<Wakeups>, u64)>,
}

impl Wakeups {
    pub(super) fn for_this_thread() -> Arc<Self> {
        Arc::new(Self { queue: Mutex::default(), loop_thread: thread::current().id() })
    }

    pub(super) fn count(&self) -> usize {
        self.queue().wakers.len()
    }

    /// One at a time, so that a thread that is held up in a waker keeps no other task waiting.
    pub(super) fn wake_all(&self) {
        std::iter::from_fn(|| self.queue().take()).for_each(Waker::wake);
    }

    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Queue {
    fn take(&mut self) -> Option<Waker> {
        self.wakers.pop_front().inspect(|_| self.taken += 1)
    }
}

impl Sleeper {
    pub fn new(waker: &Waker) -> Self {
        Self { waker: Some(waker.clone()), queued: None }
    }

    /// Leaves the waking to a loop. Without one it gives the waker, to be used once the lock has been let go.
    #[must_use]
    pub fn rouse(&mut self, wakeups: Option<&Arc<Wakeups>>) -> Option<Waker> {
        let waker = self.waker.take()?;
        let Some(wakeups) = wakeups else { return Some(waker) };
        let mut queue = wakeups.queue();
        self.queued = Some((wakeups.clone(), queue.taken + queue.wakers.len() as u64));
        queue.wakers.push_back(waker);
        None
    }

    /// The task calls this when it runs, with no lock held. It does nothing if it runs before its own waking, or inside
    /// it on the loop's thread, since such a task may hold a lock that a waker needs.
    pub fn wake_the_rest(self) {
        let Some((wakeups, place)) = self.queued else { return };
        let mut queue = wakeups.queue();
        let can_help = !queue.wakers.is_empty() && !queue.is_helped && place < queue.taken;
        if can_help && thread::current().id() != wakeups.loop_thread {
            queue.is_helped = true;
            drop(queue);
            wakeups.wake_all();
            wakeups.queue().is_helped = false;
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

    /// Three tasks that have had notices, of which the loop has woken the first; and how often each has been woken.
    fn roused(wakeups: &Arc<Wakeups>) -> ([Sleeper; 3], impl Fn() -> [u32; 3] + use<>) {
        let tasks: [Arc<Task>; 3] = Default::default();
        let sleepers = tasks.clone().map(|task| {
            let mut sleeper = Sleeper::new(&task.into());
            (0..2).for_each(|_| assert!(sleeper.rouse(Some(wakeups)).is_none()));
            sleeper
        });
        wakeups.queue().take().unwrap().wake();
        (sleepers, move || tasks.each_ref().map(|task| task.0.load(SeqCst)))
    }

    #[test]
    fn a_task_that_runs_before_the_loop_goes_on_wakes_the_rest_once() {
        let wakeups = Wakeups::for_this_thread();
        for _ in 0..2 {
            let ([first, ..], wakings) = roused(&wakeups);
            thread::spawn(|| first.wake_the_rest()).join().unwrap();
            assert_eq!(wakings(), [1; 3]);
            wakeups.wake_all();
            assert_eq!(wakings(), [1; 3]);
        }
    }

    #[test]
    fn a_task_on_the_loop_or_ahead_of_its_waking_leaves_the_rest_to_the_loop() {
        let wakeups = Wakeups::for_this_thread();
        let ([first, second, _], wakings) = roused(&wakeups);
        first.wake_the_rest();
        thread::spawn(|| second.wake_the_rest()).join().unwrap();
        assert_eq!(wakings(), [1, 0, 0]);
        wakeups.wake_all();
        assert_eq!(wakings(), [1; 3]);
    }
}
