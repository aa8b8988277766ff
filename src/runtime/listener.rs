//! A server's listening socket, and the limits on those who connect to it.

use crate::state::Time;
use mio::net::TcpListener;
use rustix::process::{Resource, getrlimit};
use socket2::{Domain, Socket, Type};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

pub const HANDSHAKE_LIMIT: Duration = Duration::from_secs(5);
/// The kernel cuts this down to its own limit.
const BACKLOG: i32 = 65_535;

/// Listens on the first of the ports that is free.
pub fn bind(host: IpAddr, ports: RangeInclusive<u16>) -> io::Result<std::net::TcpListener> {
    let attempt = |port| {
        let address = SocketAddr::new(host, port);
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(socket.into())
    };
    let is_taken = |result: &io::Result<_>| result.as_ref().is_err_and(|error| error.kind() == ErrorKind::AddrInUse);
    ports.map(attempt).find(|result| !is_taken(result)).unwrap_or_else(|| Err(ErrorKind::AddrInUse.into()))
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub callers: usize,
    /// Connections that have yet to send a handshake. Beyond this, the oldest is closed.
    pub strangers: usize,
    /// Callers' unfinished frames, together.
    pub unfinished_bytes: usize,
}

impl Limits {
    /// Leaves a quarter of the process's descriptors to other servers, the storage and the application.
    pub fn new(callers: Option<usize>, unfinished_bytes: usize) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.map_or(1 << 20, |limit| limit.min(1 << 20) as usize);
        let strangers = (descriptors / 8).clamp(8, 4096);
        Self {
            callers: callers.unwrap_or((descriptors * 3 / 4).saturating_sub(strangers)),
            strangers,
            unfinished_bytes,
        }
    }
}

pub struct Listener {
    pub socket: TcpListener,
    pub limits: Limits,
    pub accepted: u64,
    pub callers: usize,
    pub unfinished_bytes: usize,
    /// The deadline of each connection that has yet to send a handshake, oldest first.
    pub strangers: BTreeMap<crate::protocol::ConnId, Time>,
    /// When to accept again, after the process ran out of descriptors.
    pub retry_at: Time,
}

impl Listener {
    pub fn new(socket: std::net::TcpListener, limits: Limits) -> Self {
        let (socket, strangers) = (TcpListener::from_std(socket), BTreeMap::new());
        Self { socket, limits, accepted: 0, callers: 0, unfinished_bytes: 0, strangers, retry_at: Time::NEVER }
    }

    pub fn deadline(&self) -> Time {
        self.strangers.first_key_value().map_or(self.retry_at, |(_, deadline)| self.retry_at.min(*deadline))
    }
}
