//! Checks the settings against each other, and works out the defaults that depend on others.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
    path::{Path, PathBuf},
};

use super::{Config, ConfigError, address};
use crate::state::settings::*;

const MAX_NAME: usize = 255;

/// What a server needs to know before it binds a port or touches a file.
#[derive(Clone, Debug)]
pub struct Resolved {
    /// The address to listen on.
    pub bind: IpAddr,
    /// The address that others dial. Never a wildcard.
    pub publish: IpAddr,
    /// The ports to try, in order.
    pub ports: RangeInclusive<u16>,
    /// `discovery.seed_hosts`, or its default.
    pub seed_hosts: Vec<String>,
    /// Whether the server is on a default loopback port with no discovery settings, and so finds its siblings itself.
    pub unconfigured: bool,
    data_dir: Option<PathBuf>,
    node_name: Option<String>,
}

impl Resolved {
    /// The data folder of a server that got `port`.
    pub fn data_dir(&self, port: u16) -> PathBuf {
        self.data_dir.clone().unwrap_or_else(|| Path::new("quorate-data").join(port.to_string()))
    }

    /// The name of a server that got `port`.
    pub fn node_name(&self, port: u16) -> String {
        self.node_name.clone().unwrap_or_else(|| {
            let host = sysinfo::System::host_name().unwrap_or_else(|_| "localhost".into());
            if default_ports().skip(1).any(|default| default == port) { format!("{host}-{port}") } else { host }
        })
    }
}

impl Config {
    /// Checks the settings against each other. It binds nothing and touches no file, but may look up a host name.
    #[doc(hidden)]
    pub fn resolve(&self) -> Result<Resolved, ConfigError> {
        if let Some(refusal) = &self.first_refusal {
            return Err(refusal.clone().into());
        }
        let settings = &self.settings;
        let (bind, publish) = address::choose(settings, address::system_interfaces)?;
        let mut conflicts = Conflicts { settings, found: Vec::new() };
        conflicts.of_network(bind);
        conflicts.of_identity();
        conflicts.of_discovery();
        if !conflicts.found.is_empty() {
            return Err(ConfigError::Conflicts(conflicts.found));
        }

        let ports = settings.get(&TRANSPORT_PORT);
        let seeks_siblings = bind.is_loopback()
            && !settings.is_set(&DISCOVERY_SEED_HOSTS)
            && settings.get(&DISCOVERY_SEED_PROVIDERS).is_empty()
            && settings.get(&DISCOVERY_TYPE) == DiscoveryType::MultiNode;
        Ok(Resolved {
            bind,
            publish,
            seed_hosts: match seeks_siblings {
                true => default_ports().map(|port| SocketAddr::new(bind, port).to_string()).collect(),
                false => settings.get(&DISCOVERY_SEED_HOSTS),
            },
            unconfigured: seeks_siblings
                && !settings.is_set(&CLUSTER_INITIAL_MASTER_NODES)
                && ports.clone().all(|port| default_ports().contains(&port)),
            ports,
            data_dir: settings.get(&PATH_DATA),
            node_name: settings.get(&NODE_NAME),
        })
    }
}

fn default_ports() -> RangeInclusive<u16> {
    TRANSPORT_PORT.read(None)
}

/// Gathers every conflict, so that one attempt to start shows them all.
struct Conflicts<'a> {
    settings: &'a Settings,
    found: Vec<String>,
}

impl Conflicts<'_> {
    fn refuse(&mut self, condition: bool, message: impl Into<String>) {
        self.found.extend(condition.then(|| message.into()));
    }

    fn has_role(&self, role: RoleName) -> bool {
        self.settings.get(&NODE_ROLES).contains(&role.render())
    }

    fn of_network(&mut self, bind: IpAddr) {
        let settings = self.settings;
        let ports = settings.get(&TRANSPORT_PORT);
        let has_certs = settings.get(&SECURITY_CERTS).is_some();
        let has_data_dir = settings.get(&PATH_DATA).is_some();
        if !bind.is_loopback() {
            self.refuse(
                !has_certs && !settings.get(&SECURITY_ALLOW_PLAINTEXT),
                format!(
                    "without certificates, anyone who reaches {bind} would control the cluster: set `security.certs` \
                     to a folder made by `quorate certs`, or set `security.allow_plaintext` to true"
                ),
            );
            self.refuse(!has_data_dir, "off loopback there is no default data folder: set `path.data`");
            self.refuse(
                ports.len() > 1,
                "off loopback others must know which port to dial: set `transport.port` to a single port, such as 4747",
            );
        }
        self.refuse(
            bind.is_loopback() && ports == (0..=0) && !has_data_dir,
            "with `transport.port` 0 the default data folder would be new at each start: set `path.data`",
        );
        self.refuse(
            has_certs && cfg!(not(feature = "tls")),
            "`security.certs` is set, but this build has no TLS: turn on the cargo feature `tls`",
        );
        self.refuse(
            settings.get(&HTTP_ENABLED) && ports == settings.get(&HTTP_PORT) && ports.len() == 1 && ports != (0..=0),
            format!("`transport.port` and `http.port` are both {}: change one", ports.start()),
        );
    }

    fn of_identity(&mut self) {
        let settings = self.settings;
        self.refuse(
            self.has_role(RoleName::VotingOnly) && !self.has_role(RoleName::Master),
            "`node.roles` has `voting_only` without `master`: add `master`, or remove `voting_only`",
        );
        for (key, name) in
            [(CLUSTER_NAME.name(), Some(settings.get(&CLUSTER_NAME))), (NODE_NAME.name(), settings.get(&NODE_NAME))]
        {
            let name = name.unwrap_or_default();
            self.refuse(name.len() > MAX_NAME, format!("`{key}` is too long: give at most {MAX_NAME} bytes"));
            self.refuse(name.contains(','), format!("`{key}` is {name:?}, which is a list: give one name"));
        }
    }

    fn of_discovery(&mut self) {
        let settings = self.settings;
        let initial = settings.get(&CLUSTER_INITIAL_MASTER_NODES);
        let mut listed = BTreeSet::new();
        if let Some(name) = initial.iter().find(|name| !listed.insert(*name)) {
            self.refuse(true, format!("`cluster.initial_master_nodes` names {name:?} twice: list each server once"));
        }
        self.refuse(
            settings.get(&NODE_NAME).is_some_and(|name| initial.contains(&name)) && !self.has_role(RoleName::Master),
            "this server is in `cluster.initial_master_nodes` but cannot vote: add `master` to `node.roles`, or take \
             it off the list",
        );
        if settings.get(&DISCOVERY_TYPE) == DiscoveryType::SingleNode {
            self.refuse(
                !initial.is_empty(),
                "a `single-node` server founds a cluster alone: remove `cluster.initial_master_nodes` or \
                 `discovery.type`",
            );
            self.refuse(
                !self.has_role(RoleName::Master) || self.has_role(RoleName::VotingOnly),
                "a `single-node` server must be able to lead: give `node.roles` `master`, without `voting_only`",
            );
            self.refuse(
                settings.get(&DISCOVERY_ZEN_MINIMUM_MASTER_NODES) > Some(1),
                "a `single-node` server can never meet `discovery.zen.minimum_master_nodes` above 1: remove it",
            );
        }
        self.refuse(
            settings.get(&DISCOVERY_SEED_FILE).is_some()
                && !settings.get(&DISCOVERY_SEED_PROVIDERS).contains(&ProviderName::File),
            "`discovery.seed_file` would never be read: add `file` to `discovery.seed_providers`, or remove it",
        );
        self.refuse(
            settings.get(&CLUSTER_FAULT_DETECTION_TIMEOUT) <= settings.get(&CLUSTER_FAULT_DETECTION_INTERVAL),
            "servers would be suspected between two checks: make `cluster.fault_detection.timeout` longer than \
             `cluster.fault_detection.interval`",
        );
    }
}
