use crate::rig::{Web, eventually, servers, status_line, web};
use quorate::{Config, ErrorKind, Server};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::Path;

fn alone(folder: &Path) -> Config {
    Config::new().set("discovery.type", "single-node").unwrap().transport_port(0).data_dir(folder.join("data"))
}

#[test]
fn a_taken_port_is_an_error_that_changes_no_file() {
    let (folder, taken) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let config = alone(folder.path()).http_port(taken.local_addr().unwrap().port());
    let error = Server::builder(config).http().spawn().unwrap_err();
    assert!(error.kind() == ErrorKind::Setup && error.to_string().contains("http.port"), "{error}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn when_the_default_ports_are_taken_any_will_do() {
    let _taken: Vec<_> = (4847..=4851).map(|port| TcpListener::bind(("127.0.0.1", port))).collect();
    let folder = tempfile::tempdir().unwrap();
    let server = Server::builder(alone(folder.path())).http().start().unwrap();
    Web(server.http_address().unwrap()).call("GET /_ready").ok();
    assert_eq!(server.cluster().state().member(server.id()).unwrap().http_address(), server.http_address());
}

#[test]
fn the_setting_is_never_ignored() {
    let folder = tempfile::tempdir().unwrap();
    let error = Server::start(alone(folder.path()).http_enabled(true)).unwrap_err();
    assert!(error.to_string().contains("ServerBuilder::http"), "{error}");
    let server = Server::builder(alone(folder.path()).http_enabled(false)).http().spawn().unwrap();
    assert_eq!(server.http_address(), None);
}

#[test]
fn stopping_ends_streams_finishes_open_requests_and_frees_the_port() {
    let mut local = servers(1);
    let web = web(&local, 0);
    let mut watch = web.stream("/_watch", None);
    watch.until_synced();
    let mut upload = web.raw("PUT /_kv/a HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 1\r\n\r\n");
    assert!(status_line(&upload).contains("100"));
    let stopped = local.server(0).stop();
    assert_eq!(watch.next(), None);
    upload.write_all(b"1").unwrap();
    assert!(status_line(&upload).contains("200"));
    stopped.wait().unwrap();
    local.stop(0);
    assert!(TcpStream::connect(web.0).is_err());
}

#[test]
fn http_ends_with_a_node_that_is_closed_through_its_handle() {
    let local = servers(1);
    local.cluster(0).close().wait().unwrap();
    eventually("the port closes", || TcpStream::connect(web(&local, 0).0).err());
}

/// A `quorate-server` that is ready.
#[cfg(feature = "cli")]
pub struct Process {
    pub web: Web,
    child: std::process::Child,
    _folder: tempfile::TempDir,
}

#[cfg(feature = "cli")]
impl Process {
    /// `before` is for the shell that starts it.
    pub fn start(before: &str, settings: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &format!("{before} exec \"$@\" 2>log"), "-", env!("CARGO_BIN_EXE_quorate-server")]);
        let settings = settings.iter().chain(&["discovery.type=single-node", "transport.port=0", "path.data=data"]);
        shell.args(settings.flat_map(|setting| ["-E", setting])).env("RUST_LOG", "info").current_dir(&folder);
        let child = shell.spawn().unwrap();
        let address = eventually("it joins", || {
            let log =
                std::fs::read_to_string(folder.path().join("log")).ok().filter(|log| log.contains("has joined"))?;
            log.split_once("serves HTTP on ")?.1.lines().next()?.parse().ok()
        });
        Self { web: Web(address), child, _folder: folder }
    }
}

#[cfg(feature = "cli")]
impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
    }
}
