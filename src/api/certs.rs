//! A private CA, and the folders of certificates that servers and clients use.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::ServerName;
use x509_parser::parse_x509_certificate;

use crate::runtime::tls::{CA_FILE, CERT_FILE, Identity, KEY_FILE, PemFile, PemFiles};
pub use crate::runtime::tls::{Role, RoleError, TlsError};

const CA_KEY_FILE: &str = "ca-key.pem";
const YEAR: Duration = Duration::from_secs(365 * 86_400);
const CA_YEARS: u32 = 20;
const CERTIFICATE_YEARS: u32 = 5;
/// A new certificate is valid from this long ago, for hosts whose clocks are behind.
const BACKDATE: Duration = Duration::from_secs(86_400);
/// X.509's limit on a common name.
const MAX_NAME: usize = 64;
const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];
const OWNER_ONLY: u32 = 0o600;
const PUBLIC: u32 = 0o644;

/// Why no CA or certificate was made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CertsError {
    /// The folder holds a CA, which is never overwritten or mixed with other files.
    #[error("{0:?} already holds a CA: choose another folder")]
    HoldsCa(PathBuf),
    /// The folder holds a certificate or key that is not an earlier one of the same name.
    #[error("{0:?} holds someone else's certificate or key: choose another folder, or empty this one")]
    Occupied(PathBuf),
    /// The folder holds no CA to issue from.
    #[error("there is no {0:?}: give the folder that `quorate certs init` made")]
    NoCa(PathBuf),
    /// The name does not fit in a certificate.
    #[error("{0:?} cannot be a certificate's name: give 1 to {MAX_NAME} characters, on one line")]
    Name(String),
    /// The host is neither an address nor a DNS name.
    #[error("{0:?} is not a host: give an IP address or a DNS name, without a port")]
    Host(String),
    /// A client asked for the role of a server.
    #[error("a client's role is read, write or admin: for a server, use `quorate certs node`")]
    NodeRole,
    /// The CA's files cannot be used.
    #[error(transparent)]
    Ca(#[from] TlsError),
    /// A key or signature could not be made.
    #[error("cannot make the certificate: {0}")]
    Signing(String),
    /// A file cannot be written.
    #[error("cannot write {path:?}: {error}")]
    Write {
        /// The file or folder.
        path: PathBuf,
        /// What writing it gave.
        error: io::Error,
    },
}

/// Makes a CA in `dir`: `ca.pem`, and `ca-key.pem`, which only its owner can read. Never replaces one.
pub fn init_ca(dir: impl AsRef<Path>) -> Result<(), CertsError> {
    let dir = dir.as_ref();
    if [CA_FILE, CA_KEY_FILE].iter().any(|name| dir.join(name).exists()) {
        return Err(CertsError::HoldsCa(dir.into()));
    }
    let key = KeyPair::generate().map_err(signing)?;
    // A name of its own, so that two CAs can be told apart, and both be trusted while one replaces the other.
    let name = format!("Quorate CA {:016x}", xxhash_rust::xxh3::xxh3_64(key.der_bytes()));
    let mut params = params(&name, Vec::new(), CA_YEARS)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    let certificate = params.self_signed(&key).map_err(signing)?;
    create(&dir.join(CA_KEY_FILE), &key.serialize_pem(), OWNER_ONLY)?;
    create(&dir.join(CA_FILE), &certificate.pem(), PUBLIC)
}

/// Makes a folder for a server's `security.certs`, or renews the one of that name in `out`.
///
/// The certificate covers loopback and `hosts`, which matter to HTTPS clients only.
pub fn issue_node(
    name: &str,
    hosts: &[String],
    ca_dir: impl AsRef<Path>,
    out: impl AsRef<Path>,
) -> Result<(), CertsError> {
    let mut covered = Vec::from(LOOPBACK.map(String::from));
    for host in hosts {
        let bare = host.trim().trim_matches(['[', ']']);
        ServerName::try_from(bare.strip_prefix("*.").unwrap_or(bare)).map_err(|_| CertsError::Host(host.clone()))?;
        covered.push(bare.into());
    }
    issue(name, Role::Node, covered, ca_dir.as_ref(), out.as_ref())
}

/// Makes a folder for a client's `--certs`, or renews the one of that name in `out`.
pub fn issue_client(name: &str, role: Role, ca_dir: impl AsRef<Path>, out: impl AsRef<Path>) -> Result<(), CertsError> {
    if role == Role::Node {
        return Err(CertsError::NodeRole);
    }
    issue(name, role, Vec::new(), ca_dir.as_ref(), out.as_ref())
}

fn issue(name: &str, role: Role, hosts: Vec<String>, ca_dir: &Path, out: &Path) -> Result<(), CertsError> {
    if !(1..=MAX_NAME).contains(&name.trim().chars().count()) || name.contains(char::is_control) {
        return Err(CertsError::Name(name.into()));
    }
    let name = name.trim();
    let (ca, issuer) = read_ca(ca_dir)?;
    refuse_others_folder(name, out)?;

    let mut params = params(name, hosts, CERTIFICATE_YEARS)?;
    params.distinguished_name.push(DnType::OrganizationalUnitName, role.unit());
    params.is_ca = IsCa::ExplicitNoCa;
    params.use_authority_key_identifier_extension = true;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.extended_key_usages.extend((role == Role::Node).then_some(ExtendedKeyUsagePurpose::ServerAuth));
    let key = KeyPair::generate().map_err(signing)?;
    let certificate = params.signed_by(&key, &issuer).map_err(signing)?;

    let PemFiles { ca, cert, key } = Identity::new(PemFiles {
        ca,
        cert: PemFile { path: out.join(CERT_FILE), text: certificate.pem() },
        key: PemFile { path: out.join(KEY_FILE), text: key.serialize_pem() },
    })?
    .files;
    // A renewal keeps the CAs that the folder trusts already, since peers may still hold their certificates.
    let trusted = PemFile::read(out.join(CA_FILE)).map(|file| file.text).unwrap_or_default();
    if !trusted.contains(ca.text.trim()) {
        replace(&out.join(CA_FILE), &(ca.text.trim().to_owned() + "\n" + &trusted), PUBLIC)?;
    }
    replace(&cert.path, &cert.text, PUBLIC)?;
    replace(&key.path, &key.text, OWNER_ONLY)
}

fn read_ca(dir: &Path) -> Result<(PemFile, Issuer<'static, KeyPair>), CertsError> {
    let [ca, key_file] = [CA_FILE, CA_KEY_FILE].map(|name| match PemFile::read(dir.join(name)) {
        Err(TlsError::Unreadable { path, error })
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Err(CertsError::NoCa(path))
        }
        outcome => Ok(outcome?),
    });
    let (ca, key_file) = (ca?, key_file?);
    let key = KeyPair::from_pem(&key_file.text)
        .map_err(|_| key_file.unusable("holds no private key: give one in PKCS #8 PEM, without a passphrase"))?;
    let certificates = ca.certificates()?;
    let own = certificates.iter().find(|certificate| {
        parse_x509_certificate(certificate)
            .is_ok_and(|(_, parsed)| parsed.public_key().subject_public_key.data == key.der_bytes())
    });
    let own = own.ok_or_else(|| key_file.unusable(format!("is not the key of {:?}: restore the pair", ca.path)))?;
    let issuer = Issuer::from_ca_cert_der(own, key).map_err(signing)?;
    Ok((ca, issuer))
}

fn refuse_others_folder(name: &str, out: &Path) -> Result<(), CertsError> {
    if out.join(CA_KEY_FILE).exists() {
        return Err(CertsError::HoldsCa(out.into()));
    }
    let holder = || {
        let chain = PemFile::read(out.join(CERT_FILE)).ok()?.certificates().ok()?;
        let (_, leaf) = parse_x509_certificate(&chain[0]).ok()?;
        leaf.subject().iter_common_name().next()?.as_str().ok().map(String::from)
    };
    if [CERT_FILE, KEY_FILE].iter().any(|file| out.join(file).exists()) && holder().as_deref() != Some(name) {
        return Err(CertsError::Occupied(out.into()));
    }
    Ok(())
}

fn params(name: &str, hosts: Vec<String>, years: u32) -> Result<CertificateParams, CertsError> {
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let mut params = CertificateParams::new(hosts).map_err(signing)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = now - BACKDATE;
    params.not_after = now + YEAR * years;
    Ok(params)
}

fn signing(error: rcgen::Error) -> CertsError {
    CertsError::Signing(error.to_string())
}

/// Writes a file that must not exist yet, and that has its permissions from the start.
fn create(path: &Path, text: &str, mode: u32) -> Result<(), CertsError> {
    let write = || {
        fs::create_dir_all(path.with_file_name(""))?;
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
        let mut file = options.write(true).create_new(true).open(path)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()
    };
    write().map_err(|error| CertsError::Write { path: path.into(), error })
}

/// Swaps the file in whole, since a running server may read it at any moment.
fn replace(path: &Path, text: &str, mode: u32) -> Result<(), CertsError> {
    let staged = path.with_extension(format!("{}.new", std::process::id()));
    create(&staged, text, mode)?;
    fs::rename(&staged, path).map_err(|error| CertsError::Write { path: path.into(), error })
}
