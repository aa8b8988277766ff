//! What stops a server from starting names the cause and the remedy, and changes no file.

use crate::harness::{Process, SERVER, command};
use crate::rig::{Server, files, single, wait_until};
use rustix::process::Signal;
use std::fs;
use std::net::TcpListener;

#[track_caller]
fn assert_refused(server: &mut Server, parts: &[&str]) {
    let before = (server.data().exists(), files(&server.data()));
    server.spawn().ends(2, parts);
    assert!((server.data().exists(), files(&server.data())) == before, "the data directory has changed");
}

fn stopped_with_keys() -> Server {
    let (mut server, cli) = single();
    for key in ["first", "second", "third"] {
        cli.ok(&format!("put {key} the-{key}-value"));
    }
    server.signal(Signal::TERM);
    server.ends(0, &[]);
    server
}

#[test]
fn a_bad_setting() {
    assert_refused(Server::single().set("cluster.nmae", "x"), &["cluster.nmae", "cluster.name"]);
    assert_refused(Server::single().set("node.lease", "5"), &["node.lease", "unit"]);
    assert_refused(Server::single().set("network.host", "0.0.0.0"), &["security.allow_plaintext"]);
    assert_refused(Server::single().set("security.certs", "nowhere"), &["nowhere"]);
    assert_refused(stopped_with_keys().set("cluster.name", "other"), &["\"quorate\"", "\"other\"", "cluster.name"]);
}

#[test]
fn a_taken_port() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    for setting in ["transport.port", "http.port"] {
        assert_refused(Server::single().set(setting, &port), &[&port, &format!("choose another {setting}")]);
    }
}

#[test]
fn a_locked_directory() {
    let (running, cli) = single();
    running.signal(Signal::STOP);
    // A write that was under way has ended once the process shows as stopped.
    wait_until("it to freeze", || {
        let threads = fs::read_dir(format!("/proc/{}/task", running.child.id())).unwrap();
        threads.flatten().all(|it| fs::read_to_string(it.path().join("stat")).is_ok_and(|stat| stat.contains(") T ")))
    });
    assert_refused(Server::single().set("path.data", running.data().display()), &["in use", "path.data"]);
    running.signal(Signal::CONT);
    cli.ok("put still works");
}

#[test]
fn a_damaged_or_missing_file() {
    let mut server = stopped_with_keys();
    let find = |(path, bytes): (_, Vec<u8>)| Some((bytes.windows(9).position(|it| it == b"the-first")?, path, bytes));
    let (offset, path, mut bytes) = files(&server.data()).into_iter().find_map(find).unwrap();
    let name = path.file_name().unwrap().to_str().unwrap();
    fs::remove_file(&path).unwrap();
    assert_refused(&mut server, &[name, "missing", "Put it back"]);
    bytes[offset] ^= 1;
    fs::write(&path, &bytes).unwrap();
    assert_refused(&mut server, &[name, "damaged at offset", "move this data directory aside"]);

    bytes[offset] ^= 1;
    fs::write(&path, &bytes).unwrap();
    assert_eq!(server.spawn().joined().ok("get third"), "the-third-value");
}

#[test]
fn arguments_beat_variables_which_beat_the_file() {
    let unstarted = Server::single();
    let (file, port) = (unstarted.folder.path().join("quorate.yml"), unstarted.address.port());
    let text = format!(
        "\u{feff}cluster.name: from-file\r\nnode:\r\n  name: from-file\r\n  attr.zone: from-file\r\n\r\n\
         discovery.type: single-node\r\npath.data: data\r\nhttp.port: 0\r\ntransport.port: {port}\r\n"
    );
    let mut command = command(SERVER);
    command.arg("--config").arg(&file).args(["-E", "node.name=from-argument"]);
    command.envs([("QUORATE_NODE_NAME", "x"), ("QUORATE_CLUSTER_NAME", "from-variable"), ("QUORATE_PORT", "tcp://x")]);
    fs::write(&file, format!("{text}node.leese: 5s\r\n")).unwrap();
    Process::spawn(&mut command).ends(2, &["quorate.yml", "10", "node.leese", "node.lease"]);

    fs::write(&file, text).unwrap();
    let (_server, cli) = (Process::spawn(&mut command), unstarted.cli());
    cli.settled(1);
    let node = &cli.rows("nodes")[0];
    let seen = [&node["name"], &cli.json("status")["cluster_name"], &node["attributes"]["zone"]];
    assert_eq!(seen, ["from-argument", "from-variable", "from-file"]);
    assert!(unstarted.data().is_dir());
}
