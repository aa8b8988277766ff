//! From the PEM files of a folder to checked rustls configurations.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rustls::{
    ClientConfig, Error, RootCertStore, ServerConfig,
    client::Resumption,
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, UnixTime, pem::PemObject},
    server::{NoServerSessionStorage, danger::ClientCertVerifier},
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::parse_x509_certificate;

use super::{Role, explain, role_of, verify::Verifier};

pub(crate) const CA_FILE: &str = "ca.pem";
pub(crate) const CERT_FILE: &str = "cert.pem";
pub(crate) const KEY_FILE: &str = "key.pem";
/// As a Kubernetes secret of the TLS type names them.
const KUBERNETES_FILES: [&str; 3] = ["ca.crt", "tls.crt", "tls.key"];

/// Why a folder of certificates cannot be used. The text names the file, the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    /// A file is missing or cannot be read.
    #[error("cannot read {path:?}: {error}: {}", match error.kind() {
        io::ErrorKind::PermissionDenied => "let this user read it",
        io::ErrorKind::InvalidData => "convert it to PEM text",
        _ => "give a folder made by `quorate certs node` or `client`, or one with your own ca.pem, cert.pem and key.pem",
    })]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What reading it gave.
        error: io::Error,
    },
    /// A file holds the wrong thing.
    #[error("{path:?} {problem}")]
    Unusable {
        /// The file.
        path: PathBuf,
        /// The fault and its remedy.
        problem: String,
    },
}

#[derive(Clone, PartialEq)]
pub(crate) struct PemFile {
    pub path: PathBuf,
    pub text: String,
}

impl PemFile {
    pub fn read(path: PathBuf) -> Result<Self, TlsError> {
        match fs::read_to_string(&path) {
            Ok(text) => Ok(Self { path, text: text.trim_start_matches('\u{feff}').into() }),
            Err(error) => Err(TlsError::Unreadable { path, error }),
        }
    }

    /// At least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsError> {
        match CertificateDer::pem_slice_iter(self.text.as_bytes()).collect::<Result<Vec<_>, _>>() {
            Ok(certificates) if !certificates.is_empty() => Ok(certificates),
            // The parser's own errors quote the file, which may hold a key.
            _ => Err(self.unusable("holds no whole certificate: it needs a `-----BEGIN CERTIFICATE-----` block")),
        }
    }

    pub fn unusable(&self, problem: impl Into<String>) -> TlsError {
        TlsError::Unusable { path: self.path.clone(), problem: problem.into() }
    }

    fn refused(&self, error: Error) -> TlsError {
        match error {
            Error::InvalidCertificate(error) => self.unusable(explain::fault(&error)),
            other => self.unusable(format!("is unusable: {other}")),
        }
    }

    fn expiry_of(&self, certificate: &CertificateDer) -> Result<SystemTime, TlsError> {
        let (_, parsed) = parse_x509_certificate(certificate)
            .map_err(|error| self.unusable(format!("holds a damaged certificate ({error}): copy it again")))?;
        Ok(UNIX_EPOCH + Duration::from_secs(parsed.validity().not_after.timestamp().try_into().unwrap_or(0)))
    }
}

#[derive(Clone, PartialEq)]
pub(crate) struct PemFiles {
    pub ca: PemFile,
    pub cert: PemFile,
    pub key: PemFile,
}

impl PemFiles {
    pub(super) fn read(dir: &Path) -> Result<Self, TlsError> {
        let from_kubernetes = !dir.join(CERT_FILE).exists() && dir.join(KUBERNETES_FILES[1]).exists();
        let names = if from_kubernetes { KUBERNETES_FILES } else { [CA_FILE, CERT_FILE, KEY_FILE] };
        let [ca, cert, key] = names.map(|name| PemFile::read(dir.join(name)));
        Ok(Self { ca: ca?, cert: cert?, key: key? })
    }

    fn roots(&self) -> Result<RootCertStore, TlsError> {
        // webpki does not look at a root's dates, so an expired one is left out here.
        let mut roots = RootCertStore::empty();
        for certificate in self.ca.certificates()? {
            if self.ca.expiry_of(&certificate)? > SystemTime::now() {
                roots.add(certificate).map_err(|error| self.ca.refused(error))?;
            }
        }
        if roots.is_empty() {
            return Err(self.ca.unusable("holds only expired CAs: make a new one, and issue the certificates again"));
        }
        Ok(roots)
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>, TlsError> {
        PrivateKeyDer::from_pem_slice(self.key.text.as_bytes())
            .map_err(|_| self.key.unusable("holds no private key: give one in PEM, without a passphrase"))
    }
}

/// Files that a peer with the same CAs would accept, ready for use.
pub(crate) struct Identity {
    pub files: PemFiles,
    pub role: Role,
    pub expires: SystemTime,
    pub server: Arc<ServerConfig>,
    pub client: Arc<ClientConfig>,
}

impl Identity {
    pub fn new(files: PemFiles) -> Result<Self, TlsError> {
        let PemFiles { ca, cert, key } = &files;
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
        let provider = Arc::new(ring::default_provider());
        let verifier = Arc::new(Verifier::new(files.roots()?, provider.clone()).map_err(|error| ca.refused(error))?);

        let chain = cert.certificates()?;
        let (leaf, issuers, now) = (&chain[0], &chain[1..], UnixTime::now());
        let expires = cert.expiry_of(leaf)?;
        let role = role_of(leaf).map_err(|error| cert.unusable(format!("carries no role: {error}")))?;
        verifier.verify_client_cert(leaf, issuers, now).map_err(|error| cert.refused(error))?;
        if role == Role::Node {
            verifier.verify_node(leaf, issuers, now).map_err(|error| cert.refused(error))?;
        }

        let certified =
            CertifiedKey::from_der(chain, files.private_key()?, &provider).map_err(|error| match error {
                Error::InconsistentKeys(_) => {
                    key.unusable(format!("is not the key of {:?}: copy the two files from the same folder", cert.path))
                }
                _ => key.unusable(
                    "holds an unsupported key: use ECDSA P-256 or P-384, Ed25519, or RSA of 2048 to 4096 bits",
                ),
            })?;
        let certified = Arc::new(SingleCertAndKey::from(certified));

        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| cert.refused(error))?
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(certified.clone());
        let mut client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])
            .map_err(|error| cert.refused(error))?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(certified);
        // A resumed session skips the check of the certificate, which may have expired since.
        server.session_storage = Arc::new(NoServerSessionStorage {});
        server.send_tls13_tickets = 0;
        client.resumption = Resumption::disabled();
        Ok(Self { files, role, expires, server: Arc::new(server), client: Arc::new(client) })
    }

    pub(super) fn require(&self, role: Role) -> Result<(), TlsError> {
        if self.role == role {
            return Ok(());
        }
        let problem =
            format!("has the role `{}`, but `{role}` is needed: make one with `quorate certs {role}`", self.role);
        Err(self.files.cert.unusable(problem))
    }
}
