//! A result that is on its way.

use super::error::{Error, ErrorKind, Result};
use crate::protocol::{Notice, Ticket};
use crate::runtime::{Recipient, Sleeper, Wakeups};
use crate::wire::Outcome;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// A call that is under way. [`wait`](Self::wait) for it, or `.await` it on any executor.
///
/// The call starts when it is made, so many can be in flight at once; those have no order among themselves. Dropping
/// this does not undo a write, but it does give up an attempt at a lock or a join.
///
/// A task's waker is called on the loop's thread, or by another task while it polls one of these or a subscription.
#[must_use = "the call's error is lost unless it is waited for"]
pub struct Pending<T>(Inner<T>);

enum Inner<T> {
    /// The function runs on the waiter's thread, never on the loop.
    Slot(Arc<Slot>, Option<Box<dyn FnOnce(Reply) -> Result<T> + Send>>),
    Steps(Pin<Box<dyn Future<Output = Result<T>> + Send>>),
}

/// A call's notice; or nothing, for a plain signal.
pub(crate) type Reply = Option<Notice>;

/// Holds one result until it is taken.
#[derive(Default)]
pub(crate) struct Slot(Mutex<(Option<Result<Reply>>, Sleeper)>);

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Slot {
    fn fill(&self, result: Result<Reply>, wakeups: Option<&Arc<Wakeups>>) {
        let mut slot = lock(&self.0);
        slot.0 = Some(result);
        let waker = slot.1.rouse(wakeups);
        drop(slot);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Recipient for Slot {
    fn hear(&self, notice: Notice, wakeups: Option<&Arc<Wakeups>>) {
        let reply = match notice {
            Notice::Done(_, Err(failure)) => Err(Error::failed(failure)),
            notice => Ok(Some(notice)),
        };
        self.fill(reply, wakeups);
    }

    fn ring(&self) {
        self.fill(Ok(None), None);
    }

    fn abandon(&self, was_started: bool) {
        let unknown = || Error::new(ErrorKind::Unknown, "the server or client stopped while the call was open");
        self.fill(Err(if was_started { unknown() } else { Error::closed() }), None);
    }
}

/// Something that happens once, for which any number may wait.
#[derive(Default)]
pub(crate) struct Signal(Mutex<(Option<Result<()>>, Waiting)>);

type Waiting = Vec<Arc<Slot>>;

impl Signal {
    /// Only the first counts.
    pub fn raise(&self, result: Result<()>, wakeups: Option<&Arc<Wakeups>>) {
        let mut signal = lock(&self.0);
        let (result, waiting) = (signal.0.get_or_insert(result).clone(), std::mem::take(&mut signal.1));
        drop(signal);
        waiting.iter().for_each(|slot| slot.fill(result.clone().map(|()| None), wakeups));
    }

    pub fn is_raised(&self) -> bool {
        lock(&self.0).0.is_some()
    }

    pub fn pending(&self) -> Pending<()> {
        let (slot, mut signal) = (Arc::new(Slot::default()), lock(&self.0));
        match signal.0.clone() {
            Some(result) => slot.fill(result.map(|()| None), None),
            None => {
                signal.1.retain(|slot| Arc::strong_count(slot) > 1);
                signal.1.push(slot.clone());
            }
        }
        Pending::new(slot, |_| Ok(()))
    }
}

impl<T> Pending<T> {
    pub(crate) fn new(slot: Arc<Slot>, finish: impl FnOnce(Reply) -> Result<T> + Send + 'static) -> Self {
        Self(Inner::Slot(slot, Some(Box::new(finish))))
    }

    /// For a call of several steps. Only what was started before this goes on while no one waits.
    pub(crate) fn from_steps(steps: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(Inner::Steps(Box::pin(steps)))
    }

    /// Blocks this thread until the call ends.
    pub fn wait(mut self) -> Result<T> {
        block_on(None, &mut self).expect("only a time-out gives nothing")
    }

    /// Blocks for at most this long. After `None` the call is still under way, and can be waited for again.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<Result<T>> {
        block_on(Some(timeout), self)
    }
}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        match &mut self.0 {
            Inner::Steps(steps) => steps.as_mut().poll(context),
            Inner::Slot(slot, finish) => {
                let mut slot = lock(&slot.0);
                let Some(result) = slot.0.take() else {
                    slot.1 = Sleeper::new(context.waker());
                    return Poll::Pending;
                };
                let sleeper = std::mem::take(&mut slot.1);
                drop(slot);
                sleeper.wake_the_rest();
                Poll::Ready(result.and_then(finish.take().expect("a slot is filled once")))
            }
        }
    }
}

impl<T> std::fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Pending")
    }
}

/// The outcome in a `Done`.
pub(crate) fn outcome(reply: Reply) -> Result<Outcome> {
    match reply {
        Some(Notice::Done(Ticket(_), Ok(outcome))) => Ok(outcome),
        _ => Err(Error::unexpected()),
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub(crate) fn block_on<T>(timeout: Option<Duration>, future: impl Future<Output = T>) -> Option<T> {
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    let (waker, mut future) = (Waker::from(Arc::new(Unpark(thread::current()))), std::pin::pin!(future));
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(value);
        }
        match deadline {
            None => thread::park(),
            Some(deadline) => thread::park_timeout(deadline.checked_duration_since(Instant::now())?),
        }
    }
}

/// The next item of a stream.
pub(crate) fn next<S: futures_core::Stream + Unpin>(stream: &mut S) -> impl Future<Output = Option<S::Item>> {
    poll_fn(move |context| Pin::new(&mut *stream).poll_next(context))
}
