use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use quorate::{
    certs::{Role, init_ca, issue_client, issue_node},
    runtime::tls::Tls,
};
use rcgen::{CertificateParams, DnType, Issuer, KeyPair};
use tempfile::TempDir;

use crate::assert_refused;

/// A CA, with the folders that it issued beside it.
pub struct Authority(TempDir);

impl Authority {
    pub fn new() -> Self {
        let authority = Self(tempfile::tempdir().unwrap());
        init_ca(authority.path("ca")).unwrap();
        authority
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn issue(&self, name: &str, role: Role) -> PathBuf {
        match role {
            Role::Node => issue_node(name, &[], self.path("ca"), self.path(name)).unwrap(),
            _ => issue_client(name, role, self.path("ca"), self.path(name)).unwrap(),
        }
        self.path(name)
    }

    /// A folder as an operator's own tools would make it.
    pub fn issue_own(&self, unit: &str, expires: SystemTime) -> PathBuf {
        let read = |name| fs::read_to_string(self.path(name)).unwrap();
        let issuer = Issuer::from_ca_cert_pem(&read("ca/ca.pem"), KeyPair::from_pem(&read("ca/ca-key.pem")).unwrap());
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::OrganizationalUnitName, unit);
        params.not_after = rcgen::date_time_ymd(1970, 1, 1) + expires.duration_since(UNIX_EPOCH).unwrap();
        let (key, dir) = (KeyPair::generate().unwrap(), self.path(unit));
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join("ca.pem"), read("ca/ca.pem")).unwrap();
        fs::write(dir.join("cert.pem"), params.signed_by(&key, &issuer.unwrap()).unwrap().pem()).unwrap();
        fs::write(dir.join("key.pem"), key.serialize_pem()).unwrap();
        dir
    }
}

pub fn tomorrow() -> SystemTime {
    SystemTime::now() + Duration::from_secs(86_400)
}

fn copy(name: &str, from: &Path, to: &Path) {
    fs::copy(from.join(name), to.join(name)).unwrap();
}

#[test]
#[cfg(unix)]
fn keys_are_for_their_owner_alone() {
    use std::os::unix::fs::PermissionsExt;
    let ca = Authority::new();
    for key in [ca.path("ca/ca-key.pem"), ca.issue("a", Role::Node).join("key.pem")] {
        assert_eq!(fs::metadata(key).unwrap().permissions().mode() & 0o777, 0o600);
    }
    assert_eq!(fs::read_dir(ca.path("a")).unwrap().count(), 3);
}

#[test]
fn nothing_of_others_is_overwritten() {
    let ca = Authority::new();
    let keys = [ca.path("ca/ca-key.pem"), ca.issue("a", Role::Node).join("key.pem")];
    let before = keys.each_ref().map(|key| fs::read(key).unwrap());
    assert_refused(init_ca(ca.path("ca")), &["already holds a CA"]);
    assert_refused(issue_node("b", &[], ca.path("ca"), ca.path("ca")), &["already holds a CA"]);
    assert_refused(issue_node("b", &[], ca.path("ca"), ca.path("a")), &["someone else's"]);
    assert_eq!(keys.map(|key| fs::read(key).unwrap()), before);
}

#[test]
fn bad_requests_make_no_folder() {
    let (ca, other) = (Authority::new(), Authority::new());
    let (dir, out) = (ca.path("ca"), ca.path("out"));
    assert_refused(issue_node("", &[], &dir, &out), &["1 to 64 characters"]);
    assert_refused(issue_node("a", &["host:4747".into()], &dir, &out), &["without a port"]);
    assert_refused(issue_client("a", Role::Node, &dir, &out), &["quorate certs node"]);
    assert_refused(issue_node("a", &[], ca.path("absent"), &out), &["quorate certs init"]);
    copy("ca-key.pem", &other.path("ca"), &dir);
    assert_refused(issue_node("a", &[], &dir, &out), &["ca-key.pem", "is not the key of"]);
    assert!(!out.exists());
}

#[test]
fn a_bad_folder_names_the_file_and_the_fault() {
    let (ca, other) = (Authority::new(), Authority::new());
    assert_refused(Tls::load(ca.path("ca")), &["cert.pem", "quorate certs"]);
    assert_refused(
        Tls::load(ca.issue_own("quorate-node", UNIX_EPOCH + Duration::from_secs(1 << 30))),
        &["expired at 2004"],
    );
    assert_refused(Tls::load(ca.issue_own("admin", tomorrow())), &["cert.pem", "carries no role"]);
    assert_refused(Tls::load_node(ca.issue("app", Role::Admin)), &["`admin`", "quorate certs node"]);

    let (dir, foreign) = (ca.issue("a", Role::Node), other.issue("a", Role::Node));
    copy("key.pem", &foreign, &dir);
    assert_refused(Tls::load(&dir), &["key.pem", "is not the key of"]);
    copy("cert.pem", &foreign, &dir);
    assert_refused(Tls::load(&dir), &["cert.pem", "foreign"]);
    fs::write(dir.join("ca.pem"), "").unwrap();
    assert_refused(Tls::load(&dir), &["ca.pem", "no whole certificate"]);
}

#[test]
fn own_files_load_under_kubernetes_names_and_as_windows_saves_them() {
    let ca = Authority::new();
    let dir = ca.issue_own("quorate-node", tomorrow());
    for (ours, theirs) in [("ca.pem", "ca.crt"), ("cert.pem", "tls.crt"), ("key.pem", "tls.key")] {
        let text = fs::read_to_string(dir.join(ours)).unwrap();
        fs::write(dir.join(theirs), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        fs::remove_file(dir.join(ours)).unwrap();
    }
    assert_eq!(Tls::load_node(dir).unwrap().role(), Role::Node);
}

#[test]
fn a_reload_keeps_the_old_files_until_the_new_are_good() {
    let ca = Authority::new();
    let (dir, new) = (ca.issue_own("quorate-node", tomorrow()), ca.issue("b", Role::Node));
    let tls = Tls::load(&dir).unwrap();
    let first_expiry = tls.expires();
    assert!(!tls.reload_if_changed().unwrap());

    copy("cert.pem", &new, &dir);
    assert_refused(tls.reload_if_changed(), &["is not the key of"]);
    assert!(!tls.reload_if_changed().unwrap(), "a fault is reported once");
    assert_eq!(tls.expires(), first_expiry);

    copy("key.pem", &new, &dir);
    assert!(tls.clone().reload_if_changed().unwrap());
    assert!(tls.expires() > first_expiry);

    let client = ca.issue("app", Role::Write);
    ["cert.pem", "key.pem"].into_iter().for_each(|name| copy(name, &client, &dir));
    assert_refused(tls.reload_if_changed(), &["`node` is needed"]);
    assert_eq!(tls.role(), Role::Node);
}
