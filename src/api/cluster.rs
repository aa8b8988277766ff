//! The one handle, and the plumbing that its calls share.

use super::client::{ClientOptions, start_remote};
use super::error::{Error, Result};
use super::handle::Handle;
use super::keys::Committed;
use super::pending::{Pending, outcome};
use super::state::State;
use super::subscription::Subscription;
use crate::protocol::{Command, Mirror, Notice, Wish};
use crate::state::{ClusterState, NodeId, Topic, Verdict};
use crate::wire::{Operation, Outcome, Update};
use futures_core::Stream;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// A cluster, as seen by an embedded [`Server`](crate::Server), a [`Client`](crate::Client) or a one-off caller.
///
/// Clones are cheap and share one connection. A call keeps trying through an election until its time-out. A member's
/// write is applied at most once however often that takes, and when it returns, the member's own state and mirrors hold
/// it. A caller's write is sent again only if it is known not to have been applied.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) handle: Arc<Handle>,
    pub(crate) timeout: Duration,
}

impl Cluster {
    /// Connects without joining. Each server is `host`, `host:port` or `host:first-last`; none means the five default
    /// ports on loopback. The connection closes when the last clone is dropped.
    pub fn connect(servers: impl IntoIterator<Item = impl ToString>, options: ClientOptions) -> Pending<Self> {
        let started = start_remote(servers, options, false);
        Pending::from_steps(async move {
            let (cluster, _) = started?;
            cluster.handle.shared.ready.pending().await.map(|()| cluster)
        })
    }

    /// A clone whose calls give up after this long. The default is 5 s.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { handle: self.handle.clone(), timeout }
    }

    /// This member's id. A caller has none.
    pub fn id(&self) -> Option<NodeId> {
        self.handle.id
    }

    /// The newest state that this handle has, without a lock or a round trip.
    ///
    /// A server has all of it. Others have the servers, and what [`ClientOptions`] asks to follow.
    pub fn state(&self) -> State {
        self.handle.shared.state()
    }

    /// Fetches all members, voters, settings, locks and shards, as of a moment after this call.
    pub fn fetch_state(&self) -> Pending<State> {
        let mut mirror = Mirror::default();
        let topics = vec![Topic::Servers, Topic::Clients, Topic::Locks, Topic::Routing];
        let states = self.subscribe(Wish { once: true, ..self.wish(topics) }, move |update, out| {
            out.extend(mirror.apply(&update).map(|state| State::new(Arc::new(state.clone()), state.master)));
            Ok(())
        });
        states.first()
    }

    /// Closes the connection of all clones: waits briefly for open writes, gives up locks and leases, and leaves.
    /// For a server's or client's handle, this stops that server or client.
    pub fn close(&self) -> Pending<()> {
        self.handle.stop()
    }

    /// Stops as a crash would, to test what others then see: the connections close, and leases are left to run out.
    pub fn abandon(&self) {
        self.handle.address.fail("it was abandoned".into());
    }

    pub(crate) fn call<T>(
        &self,
        operation: Operation,
        finish: impl FnOnce(Outcome) -> Option<T> + Send + 'static,
    ) -> Pending<T> {
        let ticket = self.handle.ticket();
        let command = Command::Call { ticket, operation, timeout: self.timeout };
        self.handle.ask(ticket, command, |reply| finish(outcome(reply)?).ok_or_else(Error::unexpected))
    }

    pub(crate) fn write<T>(
        &self,
        operation: Operation,
        finish: impl FnOnce(Committed) -> T + Send + 'static,
    ) -> Pending<T> {
        self.call(operation, |outcome| committed(outcome).map(finish))
    }

    /// Follows the topics until `test` gives something; or gives `None` once the handle's time-out has passed.
    pub(crate) fn wait_until<T: Send + 'static>(
        &self,
        topics: Vec<Topic>,
        mut test: impl FnMut(&ClusterState) -> Option<T> + Send + 'static,
    ) -> Pending<Option<T>> {
        let mut mirror = Mirror::default();
        let mut found = self.subscribe(self.wish(topics), move |update, out| {
            mirror.apply_each(&update, |state| out.extend(test(state)));
            Ok(())
        });
        let mut alarm = self.handle.alarm(self.timeout);
        Pending::from_steps(poll_fn(move |context| match Pin::new(&mut found).poll_next(context) {
            Poll::Ready(item) => Poll::Ready(item.unwrap_or_else(|| Err(Error::closed())).map(Some)),
            Poll::Pending => Pin::new(&mut alarm).poll(context).map_ok(|()| None),
        }))
    }

    pub(crate) fn wish(&self, topics: Vec<Topic>) -> Wish {
        Wish { topics, after: None, once: false, mirrored: false, timeout: self.timeout }
    }

    pub(crate) fn subscribe<T>(
        &self,
        wish: Wish,
        mut translate: impl FnMut(Update, &mut VecDeque<T>) -> Result<()> + Send + 'static,
    ) -> Subscription<T> {
        Subscription::new(&self.handle, Some(wish), move |notice, out| match notice {
            Notice::Update(_, update) => translate(update, out),
            _ => Ok(()),
        })
    }
}

pub(crate) fn committed(outcome: Outcome) -> Option<Committed> {
    match outcome {
        Outcome::Verdict(Verdict::Committed { revision, deleted, .. }) => Some(Committed { revision, deleted }),
        _ => None,
    }
}

impl std::fmt::Debug for Cluster {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cluster").field("id", &self.id()).field("timeout", &self.timeout).finish()
    }
}
