//! A real cluster inside a test's own process.
//!
//! ```
//! # fn main() -> quorate::Result<()> {
//! let mut local = quorate::testing::LocalCluster::start(3)?;
//! let client = local.client("worker")?;
//! client.cluster().put("greeting", "hello").wait()?;
//!
//! local.kill(local.master()?);
//! assert!(client.cluster().get("greeting").wait()?.is_some());
//! # Ok(()) }
//! ```

use super::client::{Client, ClientOptions};
use super::cluster::Cluster;
use super::config::Config;
use super::error::{Error, ErrorKind, Result};
use super::member::MemberStatus;
use super::server::{Server, ServerBuilder};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Generous, because tests run on busy machines. No one waits this long unless something is wrong.
const PATIENCE: Duration = Duration::from_secs(30);

type Customize = dyn Fn(usize, Config) -> Result<ServerBuilder> + Send + Sync;

/// Servers on free loopback ports, with their data in a temporary folder. They are named `n0`, `n1` and so on.
///
/// Dropping it stops them and deletes the folder.
pub struct LocalCluster {
    nodes: Vec<LocalNode>,
    founders: usize,
    customize: Box<Customize>,
    folder: tempfile::TempDir,
}

struct LocalNode {
    server: Option<Server>,
    address: SocketAddr,
    /// Keeps the port while the server is down. It does not listen, so dials are refused.
    _reservation: socket2::Socket,
    /// Which side of the partition it is on.
    side: usize,
}

impl LocalCluster {
    /// Starts this many servers, and waits until all have joined.
    pub fn start(count: usize) -> Result<Self> {
        Self::start_with(count, |_, config| Ok(Server::builder(config)))
    }

    /// The same, with a function that is given each server's number and settings whenever that server starts.
    pub fn start_with(
        count: usize,
        customize: impl Fn(usize, Config) -> Result<ServerBuilder> + Send + Sync + 'static,
    ) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("quorate-").tempdir().map_err(Error::setup)?;
        let nodes = (0..count).map(|_| LocalNode::new()).collect::<Result<_>>()?;
        let mut local = Self { nodes, founders: count, customize: Box::new(customize), folder };
        (0..count).try_for_each(|index| local.spawn(index))?;
        local.settle()?;
        Ok(local)
    }

    /// Starts one more server, waits until it has joined, and gives its number.
    pub fn add(&mut self) -> Result<usize> {
        self.nodes.push(LocalNode::new()?);
        let index = self.nodes.len() - 1;
        self.spawn(index)?;
        let joined = self.server(index).joined().wait_timeout(PATIENCE);
        joined.unwrap_or_else(|| Err(self.stuck("the new server has not joined"))).map(|()| index)
    }

    /// A running server.
    ///
    /// # Panics
    /// If it is stopped.
    pub fn server(&self, index: usize) -> &Server {
        self.nodes[index].server.as_ref().unwrap_or_else(|| panic!("server {index} is stopped"))
    }

    /// A running server's handle.
    pub fn cluster(&self, index: usize) -> &Cluster {
        self.server(index).cluster()
    }

    /// The addresses of all the servers, running or not.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(|node| node.address).collect()
    }

    /// A server's data directory.
    pub fn data_dir(&self, index: usize) -> PathBuf {
        self.folder.path().join(format!("n{index}"))
    }

    /// Joins a client.
    pub fn client(&self, name: &str) -> Result<Client> {
        Client::join(self.addresses(), ClientOptions::new().name(name).timeout(PATIENCE)).wait()
    }

    /// Waits for a master that a quorum confirms, and gives its number.
    pub fn master(&self) -> Result<usize> {
        self.wait_for("there is no master", || {
            let confirms =
                |server: &Server| server.cluster().with_timeout(Duration::from_millis(200)).get("-").wait().is_ok();
            self.running()
                .find(|(_, server)| server.is_master() && confirms(server) && server.is_master())
                .map(|(index, _)| index)
        })
    }

    /// Waits until every running server has a master, and sees all the running servers as active members.
    pub fn settle(&self) -> Result<()> {
        self.running().try_for_each(|(_, server)| server.joined().wait_timeout(PATIENCE).unwrap_or(Ok(())))?;
        self.wait_for("the servers have not all joined", || {
            let is_settled = |(_, server): (usize, &Server)| {
                let state = server.cluster().state();
                let is_active = |other: &Server| {
                    let member = state.member(other.id()).filter(|it| Some(it.lease()) == other.cluster().own_lease());
                    member.is_some_and(|member| member.status() == MemberStatus::Active)
                };
                state.master().is_some() && self.running().all(|(_, other)| is_active(other))
            };
            self.running().all(is_settled).then_some(())
        })
    }

    /// Stops a server on purpose: it hands over and leaves.
    pub fn stop(&mut self, index: usize) {
        self.nodes[index].server = None;
    }

    /// Stops a server as a crash would: its connections close, and it tells no one.
    pub fn kill(&mut self, index: usize) {
        self.nodes[index].server.take().iter().for_each(|server| server.cluster().abandon());
    }

    /// Starts a server again on its port and its data, after stopping it if it runs. It does not wait for a master.
    pub fn restart(&mut self, index: usize) -> Result<()> {
        self.stop(index);
        self.spawn(index)
    }

    /// Cuts these servers off from the others, in place of any earlier partition. Clients still reach them all.
    pub fn partition(&mut self, side: &[usize]) {
        self.nodes.iter_mut().enumerate().for_each(|(index, node)| node.side = usize::from(side.contains(&index)));
        self.apply_partition();
    }

    /// Ends the partition.
    pub fn heal(&mut self) {
        self.partition(&[]);
    }

    fn apply_partition(&self) {
        for (index, server) in self.running() {
            let others = self.nodes.iter().filter(|node| node.side != self.nodes[index].side);
            server.cluster().handle.address.block(others.map(|node| node.address).collect());
        }
    }

    fn spawn(&mut self, index: usize) -> Result<()> {
        let list = |items: &mut dyn Iterator<Item = String>| items.collect::<Vec<_>>().join(",");
        let port = self.nodes[index].address.port();
        let config = Config::new()
            .node_name(format!("n{index}"))
            .data_dir(self.data_dir(index))
            .set("transport.port", port)?
            .set("discovery.seed_hosts", list(&mut self.addresses().iter().map(SocketAddr::to_string)))?
            .set(
                "cluster.initial_master_nodes",
                list(&mut (0..self.founders.min(3)).map(|index| format!("n{index}"))),
            )?;
        self.nodes[index].server = Some((self.customize)(index, config)?.spawn()?);
        self.apply_partition();
        Ok(())
    }

    fn running(&self) -> impl Iterator<Item = (usize, &Server)> {
        self.nodes.iter().enumerate().filter_map(|(index, node)| Some((index, node.server.as_ref()?)))
    }

    fn wait_for<T>(&self, problem: &str, check: impl Fn() -> Option<T>) -> Result<T> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            if let Some(found) = check() {
                return Ok(found);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Err(self.stuck(problem))
    }

    fn stuck(&self, problem: &str) -> Error {
        let reason = |server: &Server| {
            server.cluster().status().wait().map_or_else(|error| Some(error.to_string()), |it| it.reason)
        };
        let reasons = self.running().filter_map(|(index, server)| Some(format!("; n{index}: {}", reason(server)?)));
        Error::new(ErrorKind::Unavailable, format_args!("after {PATIENCE:?}, {problem}{}", reasons.collect::<String>()))
    }
}

impl ServerBuilder {
    /// Has the server claim these protocol versions, to test upgrades. All of them are spoken alike.
    #[doc(hidden)]
    pub fn protocol_versions(self, oldest: u32, newest: u32) -> Self {
        Self { protocol: crate::state::Versions { oldest, newest }, ..self }
    }
}

impl LocalNode {
    fn new() -> Result<Self> {
        let reserve = || {
            let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
            let address = socket.local_addr()?.as_socket().ok_or(std::io::ErrorKind::AddrNotAvailable)?;
            std::io::Result::Ok(Self { server: None, address, _reservation: socket, side: 0 })
        };
        reserve().map_err(|error| Error::setup(format_args!("can't get a free port: {error}")))
    }
}

impl Drop for LocalCluster {
    fn drop(&mut self) {
        // No one is left to hand over to.
        self.running().for_each(|(_, server)| server.cluster().abandon());
    }
}
