//! The parts of a server that an application supplies.

use super::super::config::Config;
use super::super::error::Result;
use super::super::member::Member;
use super::front::ServeFront;
use super::{Server, guarded, start};
use crate::placement::Rules;
use crate::protocol::{JoinCheck, Validator};
use crate::seeds::SeedProvider;
use crate::state::settings::DISCOVERY_INITIAL_STATE_TIMEOUT;
use crate::state::{self, LeaseId, Revision, Versions};
use crate::wire::PROTOCOL;
use std::sync::Arc;

/// Sets up a [`Server`].
#[must_use]
pub struct ServerBuilder {
    pub(crate) config: Config,
    pub(crate) providers: Vec<Arc<dyn SeedProvider>>,
    pub(crate) validators: Vec<Validator>,
    pub(crate) rules: Rules,
    pub(crate) ready: bool,
    pub(crate) data_versions: Option<Versions>,
    pub(crate) protocol: Versions,
    pub(crate) front: Option<ServeFront>,
}

/// A join, for a validator to judge.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JoinRequest {
    /// Who wants to join. It has no order or lease yet.
    pub joiner: Member,
    /// The servers that are members already.
    pub servers: Vec<Member>,
    /// Whether the master is judging the joiner, rather than a joining server the cluster.
    pub on_master: bool,
}

impl ServerBuilder {
    pub(super) fn new(config: Config) -> Self {
        let (providers, validators, rules) = Default::default();
        Self { config, providers, validators, rules, ready: true, data_versions: None, protocol: PROTOCOL, front: None }
    }

    /// Adds a source of seed addresses.
    pub fn seed_provider(mut self, provider: impl SeedProvider) -> Self {
        self.providers.push(Arc::new(provider));
        self
    }

    /// Adds a judge of joins. While this server is the master, it judges every server and client that joins; and it
    /// judges this server's own join, to let it refuse a cluster. An error reaches the joiner as
    /// [`Rejected`](crate::ErrorKind::Rejected).
    ///
    /// It runs on the cluster's loop, so it must be quick, and must not wait on the cluster.
    pub fn join_validator(
        mut self,
        validate: impl Fn(&JoinRequest) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        self.validators.push(Arc::new(move |&JoinCheck { joiner, servers, on_master }| {
            let (profile, order, lease) = (joiner.clone(), Revision(0), LeaseId(0));
            let joiner = Member(Arc::new(state::Member { profile, order, lease, active: false, reachable: true }));
            let request = JoinRequest { joiner, servers: servers.iter().cloned().map(Member).collect(), on_master };
            guarded(|| validate(&request))
        }));
        self
    }

    /// Whether it is ready for work from the start, as it is by default. See [`Cluster::set_ready`](crate::Cluster::set_ready).
    pub fn ready(self, ready: bool) -> Self {
        Self { ready, ..self }
    }

    /// Starts the server, and waits as [`Server::start`] does.
    pub fn start(self) -> Result<Server> {
        let patience = self.config.settings().get(&DISCOVERY_INITIAL_STATE_TIMEOUT);
        let server = self.spawn()?;
        if server.joined().wait_timeout(patience).transpose()?.is_none() {
            let name = server.name().escape_debug();
            log::warn!("[{name}] has not joined a cluster within discovery.initial_state_timeout; it keeps looking");
        }
        Ok(server)
    }

    /// Starts the server, and returns as soon as it listens. Calls on it wait for a master as usual.
    pub fn spawn(self) -> Result<Server> {
        start::spawn(self)
    }
}
