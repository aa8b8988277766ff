//! A server in this process.

mod builder;
mod front;
mod start;

pub use builder::{JoinRequest, ServerBuilder};
#[cfg(feature = "http")]
pub(crate) use {
    crate::runtime::tls::{Tls, role_of},
    front::Front,
};

use super::cluster::{Cluster, committed};
use super::config::Config;
use super::error::{Error, Result};
use super::keys::Committed;
use super::pending::{Pending, Signal, lock, outcome};
use super::state::{ServerState, State};
use super::subscription::Subscription;
use super::transaction::Transaction;
use crate::protocol::{Command, Notice, UpdateFn};
use crate::state::{NodeId, Peer, Reason};
use crate::wire::Priority;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// How long dropping a server waits for a disk or an HTTP thread that does not answer.
const PATIENCE: Duration = Duration::from_secs(5);

/// A node that listens, holds the whole state, and may vote and lead. It runs on threads of its own.
///
/// Dropping it stops it as [`stop`](Self::stop) does, and waits until its port and data directory are free.
#[must_use = "dropping the server stops it"]
pub struct Server {
    cluster: Cluster,
    me: Peer,
    /// The HTTP API's address, and what tells it to wind down and then stop the node.
    http: Option<(SocketAddr, Arc<Signal>)>,
    /// Disconnects when the data directory and the HTTP port are free.
    released: Mutex<Receiver<()>>,
}

impl Server {
    /// Starts a server, and waits until it has joined a cluster or `discovery.initial_state_timeout` has passed. In
    /// the second case it keeps looking. To start several from one thread, use [`ServerBuilder::spawn`].
    pub fn start(config: Config) -> Result<Self> {
        Self::builder(config).start()
    }

    /// Starts to set up a server that has parts of the application's own.
    pub fn builder(config: Config) -> ServerBuilder {
        ServerBuilder::new(config)
    }

    /// The handle. Its clones work for as long as this server runs.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Its id, which it keeps in its data directory.
    pub fn id(&self) -> NodeId {
        self.me.id
    }

    /// Its `node.name`.
    pub fn name(&self) -> &str {
        &self.me.name
    }

    /// The address that others dial.
    pub fn address(&self) -> SocketAddr {
        self.me.address
    }

    /// Where its HTTP API listens, if it has one.
    pub fn http_address(&self) -> Option<SocketAddr> {
        self.http.as_ref().map(|(address, _)| *address)
    }

    /// Whether it takes itself for the master. That can be a moment out of date, so guard work with a lock instead.
    pub fn is_master(&self) -> bool {
        self.cluster.state().master_id() == Some(self.id())
    }

    /// Ends when it has first joined a cluster.
    pub fn joined(&self) -> Pending<()> {
        self.cluster.handle.shared.ready.pending()
    }

    /// Ends when it has stopped; with an error if its disk or a thread failed, or the cluster refused it.
    pub fn stopped(&self) -> Pending<()> {
        self.cluster.handle.shared.stopped.pending()
    }

    /// Hands over if it is the master, sends its callers elsewhere, and leaves. It keeps its place among the voters.
    pub fn stop(&self) -> Pending<()> {
        let Some((_, closing)) = &self.http else { return self.cluster.close() };
        closing.raise(Ok(()), None);
        self.stopped()
    }

    /// The newest state that it has applied, with the keys. It takes no lock and no round trip, and may be stale.
    pub fn state(&self) -> ServerState {
        ServerState(self.cluster.state())
    }

    /// Every state that this server applies from now on, in order.
    ///
    /// A reader more than 1,024 states behind loses the oldest, and a server that catches up from a snapshot skips
    /// some. Both show as a step in [`State::version`] of more than one.
    pub fn states(&self) -> Subscription<ServerState> {
        let shared = self.cluster.handle.shared.clone();
        let states = Subscription::new(&self.cluster.handle, None, move |notice, out| {
            if let Notice::State(state) = notice {
                out.push_back(ServerState(shared.view(state)));
            }
            Ok(())
        });
        self.cluster.handle.shared.listen(&self.cluster.handle.shared.state_listeners, states.inbox());
        states
    }

    /// Queues a function on the master, which must be this server. It sees the newest state, with every earlier task
    /// applied, and nothing comes between that and the transaction that it returns.
    ///
    /// It runs on the cluster's loop, so it must be quick, and must not wait on the cluster. What it sees may yet be
    /// lost with this master, so it should have no other effect. If it has not run by `deadline`, it never does.
    pub fn update(
        &self,
        priority: Priority,
        deadline: Duration,
        update: impl FnOnce(&ServerState) -> Result<Transaction, String> + Send + 'static,
    ) -> Pending<Committed> {
        let (ticket, master) = (self.cluster.handle.ticket(), Some(self.id()));
        let update: UpdateFn = Box::new(move |state| {
            let transaction = guarded(|| update(&ServerState(State::new(Arc::new(state.clone()), master))));
            transaction.map(|transaction| transaction.0).map_err(|why| Reason::Rejected.because(why))
        });
        let command = Command::Update { ticket, update, priority, timeout: deadline };
        self.cluster.handle.ask(ticket, command, |reply| committed(outcome(reply)?).ok_or_else(Error::unexpected))
    }
}

/// Runs the application's code on the loop. A panic there is its own refusal, and not the node's end.
pub(crate) fn guarded<T>(run: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| Err("the application's function panicked".into()))
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.http.is_some() && !self.cluster.handle.address.event_loop().is_this_thread() {
            self.stop().wait_timeout(PATIENCE);
        }
        self.cluster.handle.stop_and_wait();
        lock(&self.released).recv_timeout(PATIENCE).ok();
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Server {}", self.me)
    }
}
