//! Mutual TLS: the certificates of one folder, and a non-blocking layer over a socket.

mod explain;
mod folder;
mod role;
mod stream;
mod verify;

use std::{
    fmt,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::SystemTime,
};

use arc_swap::ArcSwap;
pub use folder::TlsError;
pub(crate) use folder::{CA_FILE, CERT_FILE, Identity, KEY_FILE, PemFile, PemFiles};
pub use role::{Role, RoleError, role_of};
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection};
pub use stream::TlsStream;

/// The certificate, key and trusted CAs of one folder. Clones share them, and see each reload.
#[derive(Clone)]
pub struct Tls(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    identity: ArcSwap<Identity>,
    /// Held for a whole reload, so that an older reading never replaces a newer one.
    reported_fault: Mutex<Option<String>>,
}

impl Tls {
    /// Reads `ca.pem`, `cert.pem` and `key.pem`, or Kubernetes' `ca.crt`, `tls.crt` and `tls.key`, and checks them as
    /// a peer would.
    pub fn load(dir: impl AsRef<Path>) -> Result<Self, TlsError> {
        let dir = dir.as_ref().to_owned();
        let identity = ArcSwap::from_pointee(Identity::new(PemFiles::read(&dir)?)?);
        Ok(Self(Arc::new(Shared { dir, identity, reported_fault: Mutex::default() })))
    }

    /// As [`Tls::load`], for a server: refuses a client's certificate.
    pub fn load_node(dir: impl AsRef<Path>) -> Result<Self, TlsError> {
        let tls = Self::load(dir)?;
        tls.0.identity.load().require(Role::Node)?;
        Ok(tls)
    }

    /// Reads the folder again, and says whether new files are now in use. Open connections are not affected.
    ///
    /// Bad files leave the old ones in use. Each fault is returned once, so the caller can log every error.
    pub fn reload_if_changed(&self) -> Result<bool, TlsError> {
        let mut reported = self.0.reported_fault.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = self.reload();
        let fault = outcome.as_ref().err().map(TlsError::to_string);
        if fault.is_some() && fault == *reported {
            return Ok(false);
        }
        *reported = fault;
        outcome
    }

    fn reload(&self) -> Result<bool, TlsError> {
        // Contents, not times: a swapped link or a copy may keep the time of modification.
        let (files, old) = (PemFiles::read(&self.0.dir)?, self.0.identity.load_full());
        if files == old.files {
            return Ok(false);
        }
        let new = Identity::new(files)?;
        if old.role == Role::Node {
            new.require(Role::Node)?;
        }
        self.0.identity.store(Arc::new(new));
        Ok(true)
    }

    /// The role that our own certificate carries.
    pub fn role(&self) -> Role {
        self.0.identity.load().role
    }

    /// When our own certificate expires.
    pub fn expires(&self) -> SystemTime {
        self.0.identity.load().expires
    }

    /// For accepting: demands a certificate with a role, from a trusted CA. Ask again for each connection.
    pub fn server_config(&self) -> Arc<ServerConfig> {
        self.0.identity.load().server.clone()
    }

    /// For dialling: demands a `node` certificate from a trusted CA. Ask again for each connection.
    pub fn client_config(&self) -> Arc<ClientConfig> {
        self.0.identity.load().client.clone()
    }

    /// The layer for a connection that was accepted.
    pub fn accept(&self) -> TlsStream {
        TlsStream::new(ServerConnection::new(self.server_config()).map(Into::into))
    }

    /// The layer for a connection to `address`.
    pub fn connect(&self, address: SocketAddr) -> TlsStream {
        TlsStream::new(ClientConnection::new(self.client_config(), address.ip().into()).map(Into::into))
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Tls").field("dir", &self.0.dir).field("role", &self.role()).finish()
    }
}
