//! Mutual TLS between real servers and the command line.

use crate::rig::{Cli, Server, master_first, single, start, wait_until};
use rcgen::{CertificateParams, DnType, Issuer, KeyPair};
use serde_json::json;
use std::fs;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A CA made by `quorate certs`, and the folders that it issues.
pub struct Authority(tempfile::TempDir);

impl Authority {
    pub fn new() -> Self {
        let authority = Self(tempfile::tempdir().unwrap());
        Cli::default().ok(&format!("certs init {}", authority.path("ca")));
        authority
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    fn issue(&self, what: &str, out: &str) -> String {
        Cli::default().ok(&format!("certs {what} --ca {} --out {out}", self.path("ca")));
        out.into()
    }

    pub fn node(&self, name: &str) -> String {
        self.issue(&format!("node {name}"), &self.path(name))
    }

    pub fn client(&self, role: &str) -> String {
        self.issue(&format!("client someone --role {role}"), &self.path(role))
    }

    /// An operator's own files, for a node.
    fn expiring(&self, at: SystemTime) -> String {
        let read = |name| fs::read_to_string(self.path(name)).unwrap();
        let issuer = Issuer::from_ca_cert_pem(&read("ca/ca.pem"), KeyPair::from_pem(&read("ca/ca-key.pem")).unwrap());
        let (mut params, key, folder) = (CertificateParams::default(), KeyPair::generate().unwrap(), self.path("own"));
        fs::create_dir_all(&folder).unwrap();
        fs::write(self.path("own/ca.pem"), read("ca/ca.pem")).unwrap();
        params.distinguished_name.push(DnType::OrganizationalUnitName, "quorate-node");
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + at.duration_since(UNIX_EPOCH).unwrap();
        fs::write(self.path("own/cert.pem"), params.signed_by(&key, &issuer.unwrap()).unwrap().pem()).unwrap();
        fs::write(self.path("own/key.pem"), key.serialize_pem()).unwrap();
        folder
    }

    fn server(&self) -> Server {
        let [mut server] = Server::founders(["a"]);
        server.set("security.certs", self.node("a")).spawn().joined();
        server
    }
}

#[test]
fn each_role_has_its_limits_on_the_master_and_through_another_server() {
    let (authority, mut servers) = (Authority::new(), Server::founders(["a", "b", "c"]));
    for server in &mut servers {
        let certs = authority.node(&server.name);
        server.set("security.certs", certs);
    }
    let roles = ["read", "write", "admin"].map(|role| authority.client(role));
    let cli = start(&mut servers).with("--certs", &roles[2]);
    master_first(&mut servers, &cli);
    for server in &servers[..2] {
        let [read, write, admin] = roles.each_ref().map(|certs| server.cli().with("--certs", certs));
        write.ok("put a 1");
        write.ok("lock job --lease 1m -- true");
        admin.ok("settings set cluster.metadata.owner orders");
        read.ok("join -- true");
        read.spawn("--json watch a").event(json!({ "type": "put", "value": "1" }));
        for line in ["put a 2", "delete a", "delete a --prefix", "send topic hello", "lock job -- echo ran"] {
            read.fails(line, 1, &["role", "write"]);
        }
        for line in ["settings set cluster.metadata.owner other", "voters exclude a", "voters clear"] {
            write.fails(line, 1, &["role", "admin"]);
        }
        assert_eq!(read.ok("get a"), "1");
        assert_eq!(read.json("settings")["persistent"]["cluster.metadata.owner"], "orders");
    }
    Server::seeking("d", [servers[0].address]).set("security.certs", &roles[2]).spawn().ends(2, &["admin", "node"]);
    servers[0].kill();
    cli.ok("put after failover");
}

#[test]
fn plain_against_tls_is_named_both_ways() {
    let authority = Authority::new();
    let (secure, (plain, plain_cli)) = (authority.server(), single());
    secure.cli().fails("--timeout 500ms get a", 3, &["requires TLS", "--certs"]);
    secure.says(&["the peer speaks plaintext and we speak TLS"]);
    plain_cli.with("--certs", authority.client("read")).fails("--timeout 500ms get a", 3, &["plaintext"]);
    plain.says(&["the other side speaks TLS and this side does not"]);
    Server::seeking("b", [secure.address]).spawn().cli().has_no_master(&["requires TLS", "security.certs"]);
}

#[test]
fn a_missing_certificate_is_named() {
    let authority = Authority::new();
    let (server, certs) = (authority.server(), authority.client("read"));
    let mut roots = rustls::RootCertStore::empty();
    roots.add(rustls::pki_types::pem::PemObject::from_pem_file(authority.path("ca/ca.pem")).unwrap()).unwrap();
    #[allow(deprecated, reason = "it is the provider that the library uses")]
    let config = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let mut anonymous = rustls::ClientConnection::new(config.with_no_client_auth().into(), server.address.ip().into());
    anonymous.as_mut().unwrap().complete_io(&mut std::net::TcpStream::connect(server.address).unwrap()).unwrap();
    server.says(&["the peer's certificate is missing"]);

    fs::remove_file(authority.path("read/cert.pem")).unwrap();
    server.cli().with("--certs", certs).fails("get a", 2, &["cert.pem"]);
}

#[test]
fn a_foreign_certificate_is_named_until_its_ca_is_loaded_without_a_restart() {
    let (old, new) = (Authority::new(), Authority::new());
    let server = old.server();
    let [known, foreign] = [&old, &new].map(|authority| server.cli().with("--certs", authority.client("write")));
    let watch = known.spawn("--json watch a");
    watch.event(json!({ "type": "synced" }));
    foreign.fails("--timeout 500ms get a", 3, &["the peer's certificate is foreign"]);
    server.says(&["refused our certificate as foreign"]);

    fs::write(old.path("a/key.pem"), "half written").unwrap();
    server.says(&["kept the old certificates", "key.pem"]);
    known.ok("put a 1");

    let renewed = new.node("a");
    for file in ["ca.pem", "cert.pem", "key.pem"] {
        fs::copy(format!("{renewed}/{file}"), old.path(&format!("a/{file}"))).unwrap();
    }
    foreign.ok("put a 2");
    server.says(&["reloaded the certificates"]);
    known.fails("--timeout 500ms get a", 3, &["foreign"]);
    watch.event(json!({ "type": "put", "value": "2" }));
}

#[test]
fn an_expired_certificate_is_named_and_can_be_renewed_in_place() {
    let authority = Authority::new();
    let (mut server, admin) = (Server::single(), authority.client("admin"));
    server.set("security.certs", authority.expiring(SystemTime::now() - Duration::from_secs(60)));
    server.spawn().ends(2, &["cert.pem", "expired at"]);

    // On a busy machine it may expire before the server has read it.
    wait_until("a start in time", || {
        authority.expiring(SystemTime::now() + Duration::from_secs(3));
        server.spawn().says(&[" "]).contains("listening")
    });
    let cli = server.cli().with("--certs", admin);
    wait_until("the expiry", || {
        let mut status = cli.spawn("--timeout 500ms status");
        status.exit_code() == Some(3) && status.log().contains("the peer's certificate expired at")
    });
    server.says(&["refused our certificate as expired"]);
    authority.expiring(SystemTime::now() + Duration::from_secs(3600));
    cli.ok("put a 1");
}
