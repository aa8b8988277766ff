//! A socket, with or without TLS.

#[cfg(feature = "tls")]
use super::tls::{Role, Tls, TlsStream};
use crate::wire::Access;
use mio::net::TcpStream;
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

/// How a node's or client's connections are protected.
#[derive(Clone, Default)]
pub struct Security {
    #[cfg(feature = "tls")]
    pub tls: Option<Tls>,
}

impl Security {
    #[cfg(feature = "tls")]
    pub fn load(certs: Option<&Path>, is_server: bool) -> Result<Self, String> {
        let tls = certs.map(|certs| if is_server { Tls::load_node(certs) } else { Tls::load(certs) });
        Ok(Self { tls: tls.transpose().map_err(|error| error.to_string())? })
    }

    #[cfg(not(feature = "tls"))]
    pub fn load(certs: Option<&Path>, _is_server: bool) -> Result<Self, String> {
        certs.map_or(Ok(Self {}), |_| Err("certificates were given, but this build lacks the `tls` feature".into()))
    }

    /// What to run every second or so, off the loop, to pick up new certificates.
    pub fn reloader(&self) -> Option<Box<dyn Fn() + Send>> {
        #[cfg(feature = "tls")]
        if let Some(tls) = self.tls.clone() {
            return Some(Box::new(move || match tls.reload_if_changed() {
                Ok(false) => {}
                Ok(true) => log::info!("reloaded the certificates"),
                Err(error) => log::warn!("kept the old certificates: {error}"),
            }));
        }
        None
    }
}

pub struct Stream {
    pub socket: TcpStream,
    #[cfg(feature = "tls")]
    tls: Option<TlsStream>,
}

impl Stream {
    /// Starts to connect. The socket becomes writable when that has ended, either way.
    pub fn dial(address: SocketAddr, security: &Security) -> io::Result<Self> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        // Dialling a free loopback port can be given that very port as its own, which must not keep a server off it.
        socket.set_reuse_address(true)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(rustix::io::Errno::INPROGRESS.raw_os_error()) => Err(error),
            _ => Self::new(TcpStream::from_std(socket.into()), security, Some(address)),
        }
    }

    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub fn new(socket: TcpStream, security: &Security, dialled: Option<SocketAddr>) -> io::Result<Self> {
        let options = SockRef::from(&socket);
        options.set_tcp_nodelay(true)?;
        // Frees the connections of callers whose machines have vanished.
        options.set_tcp_keepalive(&TcpKeepalive::new().with_time(Duration::from_secs(30)))?;
        Ok(Self {
            socket,
            #[cfg(feature = "tls")]
            tls: security.tls.as_ref().map(|tls| dialled.map_or_else(|| tls.accept(), |address| tls.connect(address))),
        })
    }

    /// Returns the count, and whether the socket is known to have no more.
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<(usize, bool)> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return Ok((tls.read(&mut self.socket, buffer)?, false));
        }
        let count = self.socket.read(buffer)?;
        Ok((count, count < buffer.len()))
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.write(&mut self.socket, bytes);
        }
        self.socket.write(bytes)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &mut self.tls {
            return tls.flush(&mut self.socket);
        }
        Ok(())
    }

    /// What the peer may do. Known once anything has been read.
    pub fn access(&self) -> Access {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.peer_role().map_or(Access::Read, Access::from);
        }
        Access::Node
    }
}

#[cfg(feature = "tls")]
impl From<Role> for Access {
    fn from(role: Role) -> Self {
        match role {
            Role::Read => Self::Read,
            Role::Write => Self::Write,
            Role::Admin => Self::Admin,
            Role::Node => Self::Node,
        }
    }
}
