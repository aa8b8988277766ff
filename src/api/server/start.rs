//! Starting a server. All that can be refused comes before the data directory is touched.

use super::super::client::host_guest;
use super::super::cluster::{Cluster, DEFAULT_TIMEOUT};
use super::super::config::Resolved;
use super::super::error::{Error, Result};
use super::super::handle::{Handle, Shared};
use super::super::host::{self, Machine};
use super::super::random::{random, random_token};
use super::front::Door;
use super::{Server, ServerBuilder};
use crate::protocol::disk::Recovered;
use crate::protocol::{self, Bootstrap, Node, NodeOptions, Route, Session, SessionOptions};
use crate::runtime::{self, Guest, Hosting, Limits, Security, clock};
use crate::seeds::Lookup;
use crate::state::settings::{self, DiscoveryType, Settings};
use crate::state::{NodeId, Profile, Roles, Text};
use crate::storage::{self, RealDisk, Storage};
use crate::wire::check_profile;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::UNIX_EPOCH;

pub(super) fn spawn(builder: ServerBuilder) -> Result<Server> {
    let ServerBuilder { config, providers, validators, mut rules, ready, data_versions, protocol, front } = builder;
    let (resolved, settings) = (config.resolve()?, config.settings());
    let security = Security::load(settings.get(&settings::SECURITY_CERTS).as_deref(), true).map_err(Error::setup)?;
    let seeds = Lookup::new(settings, &resolved.seed_hosts, providers).map_err(Error::setup)?;
    let listener = listen(resolved.bind, resolved.ports.clone(), "transport.port")?;
    let port = listener.local_addr().map_err(Error::setup)?.port();
    let address = SocketAddr::new(resolved.publish, settings.get(&settings::TRANSPORT_PUBLISH_PORT).unwrap_or(port));
    let door = Door::bind(front, settings, &resolved, port)?;

    let machine = Arc::new(Machine::default());
    let mut profile = Profile {
        id: NodeId(random_token()?),
        incarnation: random_token()?,
        name: resolved.node_name(port).into(),
        roles: roles(settings),
        attributes: settings.group("node.attr").map(|(name, value)| (name.into(), value.into())).collect(),
        ready,
        host: machine.host().clone(),
        protocol,
        address: Some(address),
        http_address: door.as_ref().map(|door| door.address),
        data_versions,
    };
    check_profile(&profile).map_err(Error::setup)?;

    let (data_dir, bootstrap) = (resolved.data_dir(port), bootstrap(settings, &resolved, port));
    let disk = RealDisk::open(&data_dir).map_err(Error::setup)?;
    let cluster_name: Text = settings.get(&settings::CLUSTER_NAME).into();
    let check = |stored: &Recovered| check_stored(stored, &cluster_name, &bootstrap, &data_dir);
    let (storage, recovered) =
        Storage::open_if(disk, profile.id, storage::Options::default(), check).map_err(Error::setup)?;
    profile.id = recovered.id;

    let (now, me) = (clock::now(), profile.peer().expect("it has an address"));
    let in_flight = settings.get(&settings::TRANSPORT_MAX_BYTES_IN_FLIGHT);
    let max_bytes_in_flight =
        in_flight.map_or((machine.host().memory / 16).clamp(32 << 20, 256 << 20), |size| size.0) as usize;
    rules.settings = settings.clone();
    rules.epoch = UNIX_EPOCH.elapsed().unwrap_or_default();
    let options = NodeOptions {
        me: me.clone(),
        cluster_name,
        protocol,
        bootstrap,
        settings: settings.clone(),
        validators,
        rules,
        max_bytes_in_flight,
        batch_bytes: NodeOptions::BATCH_BYTES,
        seed: random_token()?.0,
    };
    let node = Node::new(options, recovered, now)
        .map_err(|error| Error::setup(format_args!("{data_dir:?} is damaged: {error}")))?;
    let lease = settings.get(&settings::NODE_LEASE);
    let session =
        Session::new(SessionOptions { route: Route::Local, profile: Some(profile), lease, seed: random()? }, now);
    let bound = SocketAddr::new(resolved.bind, port);
    let published = if bound == address { String::new() } else { format!(" (published as {address})") };
    log::info!(
        "[{}] listening on {bound}{published}, with the id {} and its data in {data_dir:?}",
        me.name.escape_debug(),
        me.id
    );

    let (shared, (release, released)) = (Arc::new(Shared::default()), mpsc::channel());
    let limits = Limits::new(settings.get(&settings::TRANSPORT_MAX_CONNECTIONS), max_bytes_in_flight);
    let hosting = Some(Hosting { listener, limits, storage, released: release.clone() });
    let server = Box::new(protocol::Server::new(node, session));
    let guest = Guest::new(me.name.clone(), server, Box::new(shared.clone()), seeds, security.clone(), hosting);
    let handle = Handle::new(host_guest(None, guest, &security, &shared)?, shared, machine, Some(me.id), true);
    host::report_load(&handle, Some(data_dir));
    let cluster = Cluster { handle, timeout: DEFAULT_TIMEOUT };
    let mut server = Server { cluster, me, http: None, released: Mutex::new(released) };
    server.http = door.map(|door| door.open(&server, config, security, release)).transpose()?;
    Ok(server)
}

/// Binds the first free port of a setting.
pub(super) fn listen(host: IpAddr, ports: RangeInclusive<u16>, setting: &str) -> Result<TcpListener> {
    runtime::bind(host, ports.clone()).map_err(|error| {
        let (first, last) = ports.into_inner();
        let ports = if first == last { format!("port {first}") } else { format!("ports {first} to {last}") };
        let remedy = match error.kind() {
            ErrorKind::AddrInUse => format!("stop whatever listens there, or choose another {setting}"),
            ErrorKind::AddrNotAvailable => "network.host must be an address of this machine".into(),
            _ => format!("check network.host and {setting}"),
        };
        Error::setup(format_args!("can't listen on {ports} of {host}: {error}; {remedy}"))
    })
}

fn roles(settings: &Settings) -> Roles {
    let names = settings.get(&settings::NODE_ROLES);
    let has = |role: &str| names.iter().any(|name| name == role);
    Roles { master: has("master"), voting_only: has("voting_only"), data: has("data") }
}

fn bootstrap(settings: &Settings, resolved: &Resolved, port: u16) -> Bootstrap {
    let mut listed: Vec<Text> =
        settings.get(&settings::CLUSTER_INITIAL_MASTER_NODES).into_iter().map(Text::from).collect();
    listed.sort();
    let mut default_ports = Settings::default().get(&settings::TRANSPORT_PORT);
    if settings.get(&settings::DISCOVERY_TYPE) == DiscoveryType::SingleNode {
        Bootstrap::SingleNode
    } else if !listed.is_empty() {
        Bootstrap::Listed(listed)
    } else if resolved.unconfigured
        && default_ports.next() == Some(port)
        // Its siblings may only be down for now.
        && !default_ports.any(|sibling| storage::holds_cluster(resolved.data_dir(sibling)))
    {
        Bootstrap::IfAlone
    } else {
        Bootstrap::Never
    }
}

fn check_stored(stored: &Recovered, name: &Text, bootstrap: &Bootstrap, data_dir: &Path) -> Result<(), String> {
    if *bootstrap == Bootstrap::SingleNode && stored.base.voters.all().any(|voter| voter != stored.id) {
        return Err(format!(
            "discovery.type is single-node, but {data_dir:?} belongs to a cluster with other voters; \
             remove that setting, or use another path.data"
        ));
    }
    match &stored.base.identity.name {
        other if other.is_empty() || other == name => Ok(()),
        other => {
            Err(format!("{data_dir:?} holds the cluster {other:?}, not {name:?}; correct cluster.name or path.data"))
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::{Config, ErrorKind, Server};
    use std::time::Duration;

    #[test]
    fn a_server_whose_side_thread_dies_fails_visibly() {
        let folder = tempfile::tempdir().unwrap();
        let config = Config::new().set("discovery.type", "single-node").unwrap().transport_port(0);
        let server = Server::start(config.data_dir(folder.path())).unwrap();
        server.cluster.handle.address.repeat(|| panic!("this ends the side thread, on purpose"));
        let end = server.stopped().wait_timeout(Duration::from_secs(90)).expect("it stayed up");
        assert!(end.unwrap_err().to_string().contains("its side thread panicked"));
        assert_eq!(server.cluster().get("a").wait().unwrap_err().kind(), ErrorKind::Closed);
    }
}
