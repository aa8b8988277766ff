//! `--dev`, and servers with no settings at all. These need the default ports.

use crate::harness::{Namespace, Process, SERVER, command, tell};
use crate::rig::{Cli, assert_mentions, files, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

fn are_free(ports: impl IntoIterator<Item = u16>) -> bool {
    ports.into_iter().all(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
}

/// Runs a test in an empty folder: in a namespace of its own, or else alone on loopback.
pub fn with_default_ports(test: impl FnOnce(&Path) + Send) {
    static LOOPBACK: Mutex<()> = Mutex::new(());
    let folder = tempfile::tempdir().unwrap();
    if let Some(namespace) = Namespace::new() {
        return namespace.enter(|| test(folder.path()));
    }
    let _alone = LOOPBACK.lock().unwrap_or_else(PoisonError::into_inner);
    if are_free((4747..=4751).chain(4847..=4851)) {
        test(folder.path())
    } else {
        tell("skipped, as the default ports are taken and no network namespace may be made")
    }
}

fn server(folder: &Path, arguments: &[&str]) -> Process {
    Process::spawn(command(SERVER).args(arguments).current_dir(folder))
}

fn dev(folder: &Path) -> Process {
    let dev = server(folder, &["--dev", "3"]);
    dev.says(&["The cluster is ready"]);
    dev
}

#[test]
fn dev_outlives_a_killed_master_and_says_how_to_restart_it() {
    with_default_ports(|folder| {
        let (mut dev, cli) = (dev(folder), Cli::default());
        for (name, port) in [("dev-1", "4747"), ("dev-2", "4748"), ("dev-3", "4749")] {
            dev.says(&[name, "pid", port]);
        }
        dev.says(&["put greeting hello"]);
        cli.ok("put greeting hello");

        let master = cli.settled(3);
        let pid = dev.says(&[&master, "pid"]).split([' ', ',']).find_map(|word| word.parse().ok()).unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
        cli.ok("put after kill");
        dev.says(&[&master, "has ended"]);
        cli.settled(2);
        let line = dev.says(&[SERVER, &format!("node.name={master}")]);
        let mut again = Process::spawn(command("sh").args(["-c", &format!("exec {line}")]).current_dir(folder));
        again.says(&["has joined the cluster"]);
        cli.settled(3);
        assert_eq!(cli.ok("get greeting"), "hello");
        again.kill();

        dev.signal(Signal::INT);
        dev.ends(0, &[]);
        assert!(are_free(4747..=4749));
    });
}

#[test]
fn the_servers_of_a_killed_dev_end_too_and_keep_their_data() {
    with_default_ports(|folder| {
        let (mut first, cli) = (dev(folder), Cli::default());
        cli.ok("put greeting hello");
        first.kill();
        let is_unlocked = |port| {
            let files = [format!("quorate-data/{port}"), format!("quorate-data/{port}/node")];
            files.iter().all(|file| std::fs::File::open(folder.join(file)).unwrap().try_lock().is_ok())
        };
        wait_until("the servers to end", || are_free(4747..=4749) && (4747..=4749).all(is_unlocked));

        let mut second = dev(folder);
        assert_eq!(cli.ok("get greeting"), "hello");
        second.signal(Signal::TERM);
        second.ends(0, &[]);
    });
}

#[test]
fn dev_refuses_a_taken_port_and_a_bad_count() {
    with_default_ports(|folder| {
        let _taken = TcpListener::bind("127.0.0.1:4747").unwrap();
        server(folder, &["--dev", "3"]).ends(2, &["4747", "stop whatever listens"]);
        server(folder, &["--dev", "6"]).ends(2, &["1..=5"]);
        assert!(files(folder).is_empty());
    });
}

#[test]
fn servers_with_no_settings_form_one_cluster_and_never_a_second() {
    with_default_ports(|folder| {
        let cli = Cli::default();
        let servers = [(); 3].map(|()| server(folder, &[]));
        cli.settled(3);
        cli.ok("put greeting hello");
        let (uuid, nodes) = (cli.json("status")["cluster_uuid"].clone(), cli.ok("nodes"));
        assert_mentions(&nodes, &["-4748", "-4749", "127.0.0.1:4747"]);
        drop(servers);

        // The first port's holder may found a cluster, but not while its siblings' folders hold one.
        std::fs::remove_dir_all(folder.join("quorate-data/4747")).unwrap();
        let _wiped = server(folder, &[]);
        cli.has_no_master(&["in no cluster yet", "4751: connection refused"]);
        let _others = [(); 2].map(|()| server(folder, &[]));
        assert_eq!(cli.ok("get greeting"), "hello");
        cli.settled(3);
        assert_eq!(cli.json("status")["cluster_uuid"], uuid);
    });
}
