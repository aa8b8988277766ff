//! The settings that a server reads when it starts.

use std::{collections::BTreeSet, marker::PhantomData, ops::RangeInclusive, path::PathBuf, time::Duration};

use super::{ByteSize, Setting, Value, choice, settings};

/// Hands the table to a macro: `settings` here, and the one that writes `Config`'s methods.
macro_rules! node_settings {
    ($then:ident) => { $then! {
        "Server";

        /// The cluster's name. A server joins only a cluster of the same name.
        CLUSTER_NAME: String = "cluster.name", default("quorate") => cluster_name;
        /// The names of the first voters, the same on each of them. Read only until the cluster is founded.
        CLUSTER_INITIAL_MASTER_NODES: Vec<String> = "cluster.initial_master_nodes",
            also(&["cluster.initial_cluster_manager_nodes"]) => initial_master_nodes;

        /// This server's name. If unset, the host name, with a port suffix on a default port other than the first.
        NODE_NAME: Option<String> = "node.name" => node_name;
        /// What this server does: `master` may vote and lead, `data` hosts shards and tasks, and `voting_only` makes
        /// a `master` vote without leading. `cluster_manager` means `master`.
        NODE_ROLES: Vec<String> = "node.roles", default("master,data"), read_as(PhantomData::<RoleNames>) => node_roles;
        /// Adds `master` to `node.roles`, or takes it away.
        NODE_MASTER: bool = "node.master", default("true");
        /// Adds `data` to `node.roles`, or takes it away.
        NODE_DATA: bool = "node.data", default("true");
        /// Adds `voting_only` to `node.roles`, or takes it away.
        NODE_VOTING_ONLY: bool = "node.voting_only", default("false");
        /// Labels that every member can see and that placement can go by, such as `node.attr.zone`.
        NODE_ATTR: Option<String> = "node.attr.*";
        /// How long this server may be silent before it is removed and what it owns is given away.
        NODE_LEASE: Duration = "node.lease", default("5s"), within("1s", "1h") => node_lease;
        /// The folder for the log and snapshots. If unset, `quorate-data/PORT`. Required off loopback.
        PATH_DATA: Option<PathBuf> = "path.data" => data_dir;

        /// The address to listen on: an IP address, a host name, `_local_`, `_site_`, `_global_` or an interface such
        /// as `_eth0_`.
        NETWORK_HOST: String = "network.host", default("127.0.0.1"), also(&["network.bind_host"]) => network_host;
        /// The address that others dial. If unset, the bound address or, for a wildcard, the host's only address.
        NETWORK_PUBLISH_HOST: Option<String> = "network.publish_host" => publish_host;
        /// The port for servers and clients: the first of the range that is free, or any free one for 0. Off loopback
        /// it must be a single port.
        TRANSPORT_PORT: RangeInclusive<u16> = "transport.port", default("4747-4751"),
            also(&["transport.tcp.port"]) => transport_port;
        /// The port that others dial, where it differs from the bound one.
        TRANSPORT_PUBLISH_PORT: Option<u16> = "transport.publish_port", within("1", "65535") => publish_port;
        /// The most connections to accept. If unset, it follows from the limit on open files.
        TRANSPORT_MAX_CONNECTIONS: Option<usize> = "transport.max_connections",
            within("16", "16777216") => max_connections;
        /// The most bytes of callers' requests to hold at once. If unset, it follows from the memory available.
        TRANSPORT_MAX_BYTES_IN_FLIGHT: Option<ByteSize> = "transport.max_bytes_in_flight",
            within("16mb", "1tb") => max_bytes_in_flight;
        /// Whether to serve the HTTP API. An application that embeds a server has one only if it calls
        /// `ServerBuilder::http`.
        HTTP_ENABLED: bool = "http.enabled", default("true") => http_enabled;
        /// The port of the HTTP API: the first of the range that is free, or any free one for 0. If it is unset and the
        /// default ones are taken, any free one.
        HTTP_PORT: RangeInclusive<u16> = "http.port", default("4847-4851") => http_port;
        /// More names by which HTTP clients may call a server that has no certificates, such as a proxy's; or `*`.
        HTTP_ALLOWED_HOSTS: Vec<String> = "http.allowed_hosts" => http_allowed_hosts;

        /// Where to look for other servers: `host`, `host:port`, `[ipv6]:port` or `host:first-last`. If unset, a
        /// server on loopback tries the five default ports.
        DISCOVERY_SEED_HOSTS: Vec<String> = "discovery.seed_hosts",
            also(&["discovery.zen.ping.unicast.hosts"]) => seed_hosts;
        /// A `single-node` server founds a cluster alone and looks for no others.
        DISCOVERY_TYPE: DiscoveryType = "discovery.type", default("multi-node") => discovery_type;
        /// How long start-up waits for a first state. After that the server runs on and keeps looking.
        DISCOVERY_INITIAL_STATE_TIMEOUT: Duration = "discovery.initial_state_timeout",
            default("30s") => initial_state_timeout;

        /// A folder made by `quorate certs node`, or with your own PEM files. Turns on mutual TLS.
        SECURITY_CERTS: Option<PathBuf> = "security.certs" => certs;
        /// Lets a server without certificates listen off loopback. Whoever reaches its ports then controls the cluster.
        SECURITY_ALLOW_PLAINTEXT: bool = "security.allow_plaintext", default("false") => allow_plaintext;
    } };
}

pub(crate) use node_settings;

node_settings!(settings);

choice! {
    /// Whether a server looks for others.
    DiscoveryType {
        /// It finds others and forms a cluster with them.
        MultiNode = "multi-node" | "zen",
        /// It founds a cluster alone.
        SingleNode = "single-node",
    }
}

choice! {
    /// One entry of `node.roles`.
    RoleName {
        /// May vote and lead.
        Master = "master" | "cluster_manager",
        /// Hosts shards and tasks.
        Data = "data",
        /// Votes, and leads only to hand over.
        VotingOnly = "voting_only",
    }
}

/// Each role once, in one order.
struct RoleNames(BTreeSet<RoleName>);

impl Value for RoleNames {
    fn kind() -> String {
        Vec::<RoleName>::kind()
    }

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(Vec::parse(text)?.into_iter().collect()))
    }

    fn render(&self) -> String {
        Vec::from_iter(self.0.iter().copied()).render()
    }
}

/// The old boolean settings, each of which stands for one entry of `node.roles`.
pub static ROLE_SWITCHES: [&Setting<bool>; 3] = [&NODE_MASTER, &NODE_DATA, &NODE_VOTING_ONLY];

/// The role that an old boolean key, such as `node.master`, adds to `node.roles` or takes from it.
pub fn role_switched_by(key: &str) -> Option<&str> {
    ROLE_SWITCHES.iter().find(|switch| switch.name() == key)?;
    key.strip_prefix("node.")
}
