//! Members that don't listen or vote, and one-off callers.

use super::cluster::{Cluster, DEFAULT_TIMEOUT};
use super::error::{Error, Result};
use super::handle::{Handle, Shared};
use super::host::{self, Machine};
use super::pending::Pending;
use super::random::{random, random_token};
use crate::protocol::{Route, Session, SessionOptions};
use crate::runtime::{Address, EventLoop, Guest, Security, clock};
use crate::seeds::Lookup;
use crate::state::settings::{NODE_LEASE, Settings, TRANSPORT_PORT};
use crate::state::{NodeId, Profile, Text, Token, Topic};
use crate::wire::{Join, PROTOCOL};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// How a [`Client`] joins, or a caller [connects](Cluster::connect).
#[derive(Clone, Default)]
#[must_use]
pub struct ClientOptions {
    name: Option<Text>,
    cluster_name: Option<Text>,
    attributes: BTreeMap<Text, Text>,
    not_ready: bool,
    lease: Option<Duration>,
    timeout: Option<Duration>,
    certs: Option<PathBuf>,
    follows: Vec<Topic>,
    beside: Option<(EventLoop, Arc<Machine>)>,
}

impl ClientOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The member's name. The default is the host name and the process id.
    pub fn name(self, name: impl AsRef<str>) -> Self {
        Self { name: Some(name.as_ref().into()), ..self }
    }

    /// Refuses a cluster with another name. Without this, it keeps to the first cluster that answers.
    pub fn cluster_name(self, name: impl AsRef<str>) -> Self {
        Self { cluster_name: Some(name.as_ref().into()), ..self }
    }

    /// Gives the member an attribute.
    pub fn attribute(mut self, name: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        self.attributes.insert(name.as_ref().into(), value.as_ref().into());
        self
    }

    /// Whether the member is ready for work from the start, as it is by default. See [`Cluster::set_ready`].
    pub fn ready(self, ready: bool) -> Self {
        Self { not_ready: !ready, ..self }
    }

    /// The length of the lease that its membership and its locks hang on: from 1 s to 1 h, and 5 s by default.
    pub fn lease(self, length: Duration) -> Self {
        Self { lease: Some(length), ..self }
    }

    /// How long joining or connecting may take, and each call after it. The default is 5 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Uses mutual TLS, with a folder made by `quorate certs client`.
    pub fn certs(self, folder: impl Into<PathBuf>) -> Self {
        Self { certs: Some(folder.into()), ..self }
    }

    /// Has [`Cluster::state`] hold the other clients too.
    pub fn follow_clients(self) -> Self {
        self.follow(Topic::Clients)
    }

    /// Has [`Cluster::state`] hold the shards and tasks too.
    pub fn follow_placement(self) -> Self {
        self.follow(Topic::Routing)
    }

    /// Runs on the same thread as another handle, with a connection of its own. Thousands can share one.
    pub fn share_thread_with(self, other: &Cluster) -> Self {
        Self { beside: Some((other.handle.address.event_loop().clone(), other.handle.machine.clone())), ..self }
    }

    fn follow(mut self, topic: Topic) -> Self {
        self.follows.retain(|known| *known != topic);
        self.follows.push(topic);
        self
    }
}

impl std::fmt::Debug for ClientOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ClientOptions").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A full member that does not listen or vote. It attaches to any server, and moves to another if that one fails, under
/// the same membership. Dropping it leaves the cluster.
///
/// ```
/// # fn main() -> quorate::Result<()> {
/// # let local = quorate::testing::LocalCluster::start(1)?;
/// # let servers = local.addresses();
/// use quorate::{Client, ClientOptions};
///
/// let options = ClientOptions::new().name("web-1").attribute("service", "web");
/// let client = Client::join(servers, options).wait()?;
///
/// let state = client.cluster().fetch_state().wait()?;
/// assert!(state.select("service", "web").any(|member| member.name() == "web-1"));
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "dropping the client leaves the cluster"]
pub struct Client {
    cluster: Cluster,
    name: Text,
}

impl Client {
    /// Joins through any of the servers. Each is `host`, `host:port` or `host:first-last`; none means the five default
    /// ports on loopback. It learns the other servers by itself.
    pub fn join(servers: impl IntoIterator<Item = impl ToString>, options: ClientOptions) -> Pending<Self> {
        let started = start_remote(servers, options, true).map(|(cluster, name)| Self { cluster, name });
        Pending::from_steps(async move {
            let client = started?;
            client.cluster.handle.shared.ready.pending().await.map(|()| client)
        })
    }

    /// The handle. Its clones work for as long as this client runs.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Leaves the cluster, which releases all that this member holds.
    pub fn leave(&self) -> Pending<()> {
        self.cluster.close()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.cluster.handle.stop_and_wait();
    }
}

pub(crate) fn start_remote(
    servers: impl IntoIterator<Item = impl ToString>,
    options: ClientOptions,
    joins: bool,
) -> Result<(Cluster, Text)> {
    let defaults = Settings::default();
    let mut servers: Vec<String> = servers.into_iter().map(|server| server.to_string()).collect();
    if servers.is_empty() {
        servers.extend(defaults.get(&TRANSPORT_PORT).map(|port| format!("127.0.0.1:{port}")));
    }
    let seeds = Lookup::hosts(&servers).map_err(Error::setup)?;
    let security = Security::load(options.certs.as_deref(), false).map_err(Error::setup)?;
    let (lease, timeout) =
        (options.lease.unwrap_or_else(|| defaults.get(&NODE_LEASE)), options.timeout.unwrap_or(DEFAULT_TIMEOUT));
    let (event_loop, machine) = options.beside.unzip();
    let machine = machine.unwrap_or_default();

    let mut profile =
        Profile { attributes: options.attributes, ready: !options.not_ready, protocol: PROTOCOL, ..Profile::default() };
    profile.name = "caller".into();
    if joins {
        (profile.id, profile.host) = (NodeId(random_token()?), machine.host().clone());
        profile.name = options.name.unwrap_or_else(|| format!("{}-{}", profile.host.name, profile.host.pid).into());
    }
    Join { profile: profile.clone(), lease, secret: Token(0) }.check().map_err(Error::refused)?;

    let (name, id) = (profile.name.clone(), joins.then_some(profile.id));
    let route = Route::Remote {
        protocol: PROTOCOL,
        cluster_name: options.cluster_name,
        follows: options.follows,
        patience: timeout,
    };
    let session =
        Session::new(SessionOptions { route, profile: joins.then_some(profile), lease, seed: random()? }, clock::now());
    let shared = Arc::new(Shared::default());
    let guest = Guest::new(name.clone(), Box::new(session), Box::new(shared.clone()), seeds, security.clone(), None);
    let handle = Handle::new(host_guest(event_loop.as_ref(), guest, &security, &shared)?, shared, machine, id, false);
    if joins {
        host::report_load(&handle, None);
    }
    Ok((Cluster { handle, timeout }, name))
}

/// Puts a guest on a loop, and keeps its certificates fresh for as long as it runs.
pub(crate) fn host_guest(
    event_loop: Option<&EventLoop>,
    guest: Guest,
    security: &Security,
    shared: &Arc<Shared>,
) -> Result<Address> {
    let address = EventLoop::host(event_loop, guest)
        .map_err(|error| Error::setup(format_args!("can't start the event loop: {error}")))?;
    if let Some(reload) = security.reloader() {
        let shared = shared.clone();
        address.repeat(move || {
            reload();
            !shared.stopped.is_raised()
        });
    }
    Ok(address)
}
