//! Streams of events.

use super::error::{Error, Result};
use super::handle::Handle;
use super::pending::{Pending, block_on, lock, next};
use crate::protocol::{Command, Notice, Ticket, WINDOW, Wish};
use crate::runtime::{Recipient, Sleeper, Wakeups};
use futures_core::Stream;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// The most notices that wait where the protocol's window does not bound them. Older states give way to newer ones.
pub(crate) const MAX_STATES: usize = 1024;

/// A stream of events: an [`Iterator`] that blocks, and a [`Stream`] for any executor.
///
/// It resumes by itself across servers and masters. An error is its last item; it ends without one when its server or
/// client stops. A slow reader holds no one up and costs bounded memory. Dropping it ends it.
#[must_use = "dropping the stream ends it"]
pub struct Subscription<T> {
    handle: Arc<Handle>,
    /// Absent if it is fed locally.
    ticket: Option<Ticket>,
    inbox: Arc<Inbox>,
    translate: Box<Translate<T>>,
    ready: VecDeque<T>,
    /// The cost of the updates that have been taken but not credited.
    consumed: u64,
    is_over: bool,
}

/// Runs on the reader's thread, never on the loop.
type Translate<T> = dyn FnMut(Notice, &mut VecDeque<T>) -> Result<()> + Send;

#[derive(Default)]
pub(crate) struct Inbox(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    notices: VecDeque<Notice>,
    end: Option<Result<()>>,
    sleeper: Sleeper,
}

impl Inbox {
    fn change(&self, wakeups: Option<&Arc<Wakeups>>, change: impl FnOnce(&mut Queue)) {
        let mut queue = lock(&self.0);
        change(&mut queue);
        let waker = queue.sleeper.rouse(wakeups);
        drop(queue);
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Recipient for Inbox {
    fn hear(&self, notice: Notice, wakeups: Option<&Arc<Wakeups>>) {
        self.change(wakeups, |queue| match (notice, queue.notices.back_mut()) {
            (Notice::Done(_, result), _) => queue.end = Some(result.map(drop).map_err(Error::failed)),
            // Updates without changes cost nothing, so only merging them keeps their number bounded.
            (Notice::Update(_, new), Some(Notice::Update(_, last)))
                if new.changes.is_empty() && !new.reset && last.reached.is_some() =>
            {
                (last.live, last.reached) = (last.live || new.live, new.reached);
            }
            (notice, _) => {
                if matches!(notice, Notice::State(_)) && queue.notices.len() >= MAX_STATES {
                    queue.notices.pop_front();
                }
                queue.notices.push_back(notice);
            }
        });
    }

    fn abandon(&self, was_started: bool) {
        let end = if was_started { Ok(()) } else { Err(Error::closed()) };
        self.change(None, |queue| queue.end = queue.end.take().or(Some(end)));
    }
}

impl<T> Subscription<T> {
    /// Without a wish, the caller arranges for the inbox to be fed.
    pub(crate) fn new(
        handle: &Arc<Handle>,
        wish: Option<Wish>,
        translate: impl FnMut(Notice, &mut VecDeque<T>) -> Result<()> + Send + 'static,
    ) -> Self {
        let inbox = Arc::new(Inbox::default());
        let ticket = wish.map(|wish| {
            let ticket = handle.ticket();
            handle.address.command(Command::Subscribe { ticket, wish }, Some((ticket, inbox.clone())));
            ticket
        });
        let (handle, translate) = (handle.clone(), Box::new(translate));
        Self { handle, ticket, inbox, translate, ready: VecDeque::new(), consumed: 0, is_over: false }
    }

    pub(crate) fn inbox(&self) -> &Arc<Inbox> {
        &self.inbox
    }

    /// The next item, for async code that has no stream combinators at hand.
    pub async fn recv(&mut self) -> Option<Result<T>> {
        next(self).await
    }

    /// Blocks for the next item for at most this long. `Ok(None)` means that none came; the end is an error here.
    pub fn next_timeout(&mut self, timeout: Duration) -> Result<Option<T>> {
        block_on(Some(timeout), self.recv()).map(|item| item.unwrap_or_else(|| Err(Error::closed()))).transpose()
    }

    /// Its first item, as a call's result.
    pub(crate) fn first(mut self) -> Pending<T>
    where
        T: Send + 'static,
    {
        Pending::from_steps(async move { self.recv().await.unwrap_or_else(|| Err(Error::closed())) })
    }

    fn credit(&mut self, notice: &Notice) {
        if let (Notice::Update(_, update), Some(ticket)) = (notice, self.ticket) {
            self.consumed = self.consumed.saturating_add(update.cost);
            if self.consumed >= WINDOW / 4 {
                self.handle.tell(Command::Consumed { ticket, cost: std::mem::take(&mut self.consumed) });
            }
        }
    }
}

// It is never pinned structurally.
impl<T> Unpin for Subscription<T> {}

impl<T> Stream for Subscription<T> {
    type Item = Result<T>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<T>>> {
        let this = &mut *self;
        while this.ready.is_empty() && !this.is_over {
            let mut queue = lock(&this.inbox.0);
            let step = match (queue.notices.pop_front(), &queue.end) {
                (Some(notice), _) => {
                    let sleeper = std::mem::take(&mut queue.sleeper);
                    drop(queue);
                    sleeper.wake_the_rest();
                    this.credit(&notice);
                    (this.translate)(notice, &mut this.ready)
                }
                (None, Some(end)) => {
                    this.is_over = true;
                    end.clone()
                }
                (None, None) => {
                    queue.sleeper = Sleeper::new(context.waker());
                    return Poll::Pending;
                }
            };
            if let Err(error) = step {
                this.is_over = true;
                return Poll::Ready(Some(Err(error)));
            }
        }
        Poll::Ready(this.ready.pop_front().map(Ok))
    }
}

impl<T> Iterator for Subscription<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        self.ready.pop_front().map(Ok).or_else(|| block_on(None, self.recv()).flatten())
    }
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        self.ticket.into_iter().for_each(|ticket| self.handle.tell(Command::Unsubscribe(ticket)));
    }
}

impl<T> std::fmt::Debug for Subscription<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Subscription")
    }
}
