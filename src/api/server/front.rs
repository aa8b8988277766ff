//! Where the HTTP API plugs in. The server binds its port and stops it, and knows nothing else about it.

use super::super::cluster::Cluster;
use super::super::config::{Config, Resolved};
use super::super::error::{Error, Result};
use super::super::pending::{Pending, Signal};
use super::Server;
use super::start::listen;
use crate::runtime::{self, Security};
use crate::state::settings::{
    HTTP_ALLOWED_HOSTS, HTTP_ENABLED, HTTP_PORT, NETWORK_HOST, NETWORK_PUBLISH_HOST, Settings,
};
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::sync::mpsc::Sender;

/// Runs on a thread of its own until the node has stopped. An error or a panic fails the node.
pub(crate) type ServeFront = fn(Front) -> std::io::Result<()>;

/// What the front is given.
#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only the HTTP API reads it"))]
pub(crate) struct Front {
    pub listener: TcpListener,
    pub cluster: Cluster,
    pub name: String,
    pub config: Config,
    /// What the settings say that this host is called.
    pub host_names: Vec<String>,
    pub security: Security,
    /// Ends when the front is to wind down. It closes the cluster once it has.
    pub closing: Pending<()>,
    /// Ends when the node has stopped, for whatever reason.
    pub stopped: Pending<()>,
}

/// The front's port: bound, but not yet served.
pub(super) struct Door {
    pub address: SocketAddr,
    listener: TcpListener,
    serve: ServeFront,
}

impl Door {
    pub fn bind(
        serve: Option<ServeFront>,
        settings: &Settings,
        resolved: &Resolved,
        port: u16,
    ) -> Result<Option<Self>> {
        if !settings.get(&HTTP_ENABLED) {
            return Ok(None);
        }
        let Some(serve) = serve else {
            if settings.is_set(&HTTP_ENABLED) || settings.is_set(&HTTP_PORT) {
                return Err(Error::setup(
                    "the `http.*` settings ask for an HTTP API, but this program has none: set `http.enabled` to \
                     false, or build it with the cargo feature `http` and call `ServerBuilder::http`",
                ));
            }
            return Ok(None);
        };
        let (host, ports) = (resolved.bind, settings.get(&HTTP_PORT));
        let listener = match settings.is_set(&HTTP_PORT) {
            true => listen(host, ports, "http.port")?,
            false => runtime::bind(host, ports).or_else(|error| {
                let name = resolved.node_name(port);
                log::info!("[{}] takes any free HTTP port, not a default one: {error}", name.escape_debug());
                listen(host, 0..=0, "http.port")
            })?,
        };
        let address = SocketAddr::new(resolved.publish, listener.local_addr().map_err(Error::setup)?.port());
        Ok(Some(Self { address, listener, serve }))
    }

    /// Starts the front's thread, which holds `released` until it ends.
    pub fn open(
        self,
        server: &Server,
        config: Config,
        security: Security,
        released: Sender<()>,
    ) -> Result<(SocketAddr, Arc<Signal>)> {
        let (closing, node) = (Arc::new(Signal::default()), server.cluster.handle.address.clone());
        let mut host_names = config.settings().get(&HTTP_ALLOWED_HOSTS);
        host_names.push(config.settings().get(&NETWORK_HOST));
        host_names.extend(config.settings().get(&NETWORK_PUBLISH_HOST));
        let front = Front {
            listener: self.listener,
            cluster: server.cluster.clone(),
            name: server.name().into(),
            config,
            host_names,
            security,
            closing: closing.pending(),
            stopped: server.stopped(),
        };
        let started = std::thread::Builder::new().name("quorate-http".into()).spawn(move || {
            let _held = (node.alarm("HTTP"), released);
            if let Err(error) = (self.serve)(front) {
                node.fail(format!("can't serve HTTP: {error}"));
            }
        });
        started.map_err(|error| Error::setup(format_args!("can't start the HTTP API: {error}")))?;
        log::info!("[{}] serves HTTP on {}", server.name().escape_debug(), self.address);
        Ok((self.address, closing))
    }
}

#[cfg(test)]
mod tests {
    use crate::{Config, Server};

    #[test]
    fn a_dead_thread_fails_the_node() {
        let folder = tempfile::tempdir().unwrap();
        let config = Config::new().set("discovery.type", "single-node").unwrap();
        let mut builder = Server::builder(config.transport_port(0).http_port(0).data_dir(folder.path()));
        builder.front = Some(|_| panic!("as the test asks"));
        let failure = builder.spawn().unwrap().stopped().wait().unwrap_err();
        assert!(failure.to_string().contains("HTTP thread panicked"), "{failure}");
    }
}
