//! The real binaries, with every server behind a recording proxy.

use super::proxy::{Proxy, Recording};
use crate::examples::greeting;
use crate::socket::Socket;
use crate::trace::Line;
use crate::{frame, spec_path};
use quorate::state::{Change, Topic};
use quorate::wire::{HELLO, Message, Subscription};
use rustix::process::{Pid, Signal, kill_process};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::{env, fs, thread};

pub struct Stage {
    pub recording: Recording,
    proxies: BTreeMap<&'static str, Proxy>,
    founders: &'static [&'static str],
    folder: tempfile::TempDir,
}

/// Killed when dropped.
pub struct Process(Child);

impl Process {
    /// Closes its standard input, and gives its exit code.
    pub fn finish(mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }

    pub fn terminate(self) -> Option<i32> {
        kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        self.finish()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

fn binary(path: &str) -> Command {
    let mut command = Command::new(path);
    command.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
    command.stdin(Stdio::piped()).stdout(Stdio::null());
    command
}

impl Stage {
    pub fn new(founders: &'static [&'static str]) -> Self {
        let recording = Recording::default();
        let proxies = ["a", "b", "c"].map(|name| (name, recording.proxy(name))).into();
        Self { recording, proxies, founders, folder: tempfile::tempdir().unwrap() }
    }

    /// A cluster of the one server `a`.
    pub fn single(settings: &[&str]) -> (Self, Process) {
        let stage = Self::new(&["a"]);
        let server = stage.server("a", settings);
        stage.wait_for_servers(1);
        (stage, server)
    }

    /// Heartbeats and renewals are slowed down, so that they don't fill the traces.
    pub fn server(&self, name: &str, settings: &[&str]) -> Process {
        let seeds: Vec<_> = self.founders.iter().map(|name| self.proxies[name].address.to_string()).collect();
        // A socket that is bound but does not listen keeps the port free, and lets the server have it.
        let reservation = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
        reservation.set_reuse_address(true).unwrap();
        reservation.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let address = reservation.local_addr().unwrap().as_socket().unwrap();
        let own = [
            format!("transport.port={}", address.port()),
            format!("node.name={name}"),
            format!("path.data={}", self.folder.path().join(name).display()),
            format!("transport.publish_port={}", self.proxies[name].address.port()),
            format!("discovery.seed_hosts={}", seeds.join(",")),
            format!("cluster.initial_master_nodes={}", self.founders.join(",")),
        ];
        let common = ["http.enabled=false", "node.lease=10m"];
        let quiet = ["cluster.fault_detection.interval=1s", "cluster.fault_detection.timeout=1m"];
        let all = own.iter().map(String::as_str).chain(common).chain(quiet).chain(settings.iter().copied());
        let mut command = binary(env!("CARGO_BIN_EXE_quorate-server"));
        let mut child = command.args(all.flat_map(|setting| ["-E", setting])).stderr(Stdio::piped()).spawn().unwrap();
        let (log, target) = (BufReader::new(child.stderr.take().unwrap()), self.proxies[name].target.clone());
        let server = Process(child);
        let mut log = log.lines().map_while(Result::ok).inspect(|line| eprintln!("{line}"));
        assert!(log.any(|line| line.contains("listening on")), "the server did not start");
        target.set(address).unwrap();
        thread::spawn(move || log.for_each(drop));
        server
    }

    /// Asks `a` directly, so that this is not recorded.
    pub fn wait_for_servers(&self, count: usize) {
        let mut socket = Socket::dial(*self.proxies["a"].target.wait());
        let topics = vec![Topic::Servers];
        let subscription = Subscription { id: 1, topics, window: 1 << 20, fresh: false, once: false, after: None };
        socket.send(&[HELLO.to_vec(), frame(&greeting()), frame(&Message::Subscribe(subscription))].concat());
        let mut active = BTreeSet::new();
        while active.len() < count {
            let Message::Update(update) = socket.receive().unwrap() else { continue };
            active.extend(update.changes.iter().filter_map(|change| match change {
                Change::Member(member) if member.active => Some(member.id()),
                _ => None,
            }));
        }
    }

    /// Starts `quorate` against `a`.
    pub fn spawn(&self, arguments: &str) -> Process {
        let mut command = binary(env!("CARGO_BIN_EXE_quorate"));
        command.args(["--servers", &self.proxies["a"].address.to_string(), "--timeout", "30s"]);
        Process(command.args(arguments.split(' ')).spawn().unwrap())
    }

    #[track_caller]
    pub fn run(&self, arguments: &str, exit_code: i32) {
        assert_eq!(self.spawn(arguments).finish(), Some(exit_code), "quorate {arguments}");
    }

    /// Checks that these messages have passed. With `UPDATE_TRACES`, writes the connections that had any of them.
    #[track_caller]
    pub fn save(&self, name: &str, messages: &[&str], story: &str) {
        for variant in messages {
            self.recording.wait_for(1, |message| message.variant() == *variant);
        }
        let lines = self.recording.connections_with(|message| messages.contains(&message.variant()));
        if env::var_os("UPDATE_TRACES").is_some() {
            let text: String = lines.iter().map(Line::text).collect();
            fs::write(spec_path(&format!("traces/{name}.trace")), format!("# {story}\n{text}")).unwrap();
        }
    }
}
