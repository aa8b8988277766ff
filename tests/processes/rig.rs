//! Servers and the command line, as the tests start them.

use crate::harness::{PATIENCE, Process, SERVER, command, free_address, wait_for};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::io::{Seek, Write};
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;
use tempfile::TempDir;

pub const CLI: &str = env!("CARGO_BIN_EXE_quorate");

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// Every file under a folder, with its bytes.
pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

impl Process {
    pub fn text(&self) -> String {
        String::from_utf8(self.output()).unwrap()
    }

    /// The whole lines of JSON that it has printed.
    pub fn events(&self) -> Vec<Value> {
        let text = self.text();
        text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|line| line.parse().unwrap()).collect()
    }

    /// Waits for a line of JSON that has these fields.
    #[track_caller]
    pub fn event(&self, fields: Value) -> Value {
        let fits = |event: &Value| fields.as_object().unwrap().iter().all(|(name, value)| event[name] == *value);
        wait_for(&fields.to_string(), || self.events().into_iter().find(fits))
    }

    /// Waits for a line, of its output or its log, that has all of these parts.
    #[track_caller]
    pub fn says(&self, parts: &[&str]) -> String {
        let fits = |line: &&str| parts.iter().all(|part| line.contains(part));
        wait_for(&format!("{parts:?}"), || (self.text() + &self.log()).lines().find(fits).map(String::from))
    }

    #[track_caller]
    pub fn ends(&mut self, code: i32, parts: &[&str]) {
        assert_eq!(self.exit_code(), Some(code));
        assert_mentions(&self.log(), parts);
    }
}

/// `quorate`, with the options that lead it to a cluster. A line is split at spaces, up to a ` -- ` that begins a
/// shell script.
#[derive(Clone, Default)]
pub struct Cli(Vec<String>);

impl Cli {
    pub fn at(addresses: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self::default().with("--servers", list(addresses))
    }

    pub fn with(mut self, option: &str, value: impl ToString) -> Self {
        self.0.extend([option.into(), value.to_string()]);
        self
    }

    pub fn command(&self, line: &str) -> Command {
        let (words, script) = line.split_once(" -- ").map_or((line, None), |(words, script)| (words, Some(script)));
        let mut command = command(CLI);
        if !words.contains("--timeout") {
            command.arg(format!("--timeout={}s", PATIENCE.as_secs() / 2));
        }
        command.args(&self.0).args(words.split(' ')).args(script.into_iter().flat_map(|it| ["--", "sh", "-c", it]));
        command
    }

    pub fn spawn(&self, line: &str) -> Process {
        Process::spawn(&mut self.command(line))
    }

    pub fn feed(&self, line: &str, input: &[u8]) -> Process {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input).and_then(|()| file.rewind()).unwrap();
        Process::spawn(self.command(line).stdin(file))
    }

    /// Gives the output. As a script would, it runs the command again if an election left the outcome unknown.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let mut process = wait_for("a known outcome", || {
            let mut process = self.spawn(line);
            (process.exit_code() != Some(4)).then_some(process)
        });
        process.ends(0, &[]);
        process.text()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        self.ok(&format!("--json {line}")).parse().unwrap()
    }

    #[track_caller]
    pub fn rows(&self, line: &str) -> Vec<Value> {
        serde_json::from_value(self.json(line)).unwrap()
    }

    /// Runs a command that must fail, until it says why. With a short time-out, a busy machine may get in first.
    #[track_caller]
    pub fn fails(&self, line: &str, code: i32, parts: &[&str]) {
        let (start, mut process) = (Instant::now(), self.spawn(line));
        while matches!(process.exit_code(), Some(3 | 4))
            && !parts.iter().all(|part| process.log().contains(part))
            && start.elapsed() < PATIENCE
        {
            process = self.spawn(line);
        }
        process.ends(code, parts);
        assert_eq!(process.text(), "");
    }

    /// Waits until there is no master, for a reason that has these parts.
    #[track_caller]
    pub fn has_no_master(&self, parts: &[&str]) {
        let status = wait_for(&format!("a reason with {parts:?}"), || {
            let status = self.json("status");
            let fits = parts.iter().all(|part| status["reason"].as_str().is_some_and(|reason| reason.contains(part)));
            fits.then_some(status)
        });
        assert_eq!(status["master"], Value::Null);
    }

    /// Waits until just so many servers are active voters, and gives the master's name.
    #[track_caller]
    pub fn settled(&self, voters: usize) -> String {
        wait_for(&format!("{voters} voters"), || {
            let nodes = self.rows("nodes");
            let count = nodes.iter().filter(|node| node["voter"] == true && node["status"] == "active").count();
            let master = nodes.iter().find(|node| node["master"] == true && count == voters)?;
            master["name"].as_str().map(String::from)
        })
    }
}

pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// A server's settings and folder, and its process once started.
pub struct Server {
    process: Option<Process>,
    pub name: String,
    pub address: SocketAddr,
    pub folder: TempDir,
    settings: BTreeMap<String, String>,
}

impl Server {
    fn new(name: &str) -> Self {
        let (address, folder) = (free_address(), TempDir::new().unwrap());
        let mut server = Self { process: None, name: name.into(), address, folder, settings: BTreeMap::new() };
        server.set("node.name", name).set("transport.port", address.port()).set("http.port", 0);
        // A busy machine then causes few elections. A closed socket still counts at once.
        server.set("cluster.fault_detection.timeout", "5s").set("cluster.disk_stall_timeout", "30s");
        server.set("path.data", "data");
        server
    }

    pub fn single() -> Self {
        let mut server = Self::new("solo");
        server.set("discovery.type", "single-node");
        server
    }

    pub fn seeking(name: &str, seeds: impl IntoIterator<Item = SocketAddr>) -> Self {
        let mut server = Self::new(name);
        server.set("discovery.seed_hosts", list(seeds));
        server
    }

    /// The first voters of one cluster, not yet started.
    pub fn founders<const N: usize>(names: [&str; N]) -> [Self; N] {
        let mut servers = names.map(Self::new);
        let seeds = list(servers.iter().map(|server| server.address));
        for server in &mut servers {
            server.set("discovery.seed_hosts", &seeds).set("cluster.initial_master_nodes", list(names));
        }
        servers
    }

    pub fn set(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.settings.insert(key.into(), value.to_string());
        self
    }

    pub fn data(&self) -> PathBuf {
        self.folder.path().join(&self.settings["path.data"])
    }

    /// Starts it from a shell that runs `prelude` first. It does not outlive the test's process.
    pub fn spawn_after(&mut self, prelude: &str) -> &mut Self {
        self.process = None;
        let mut shell = command("sh");
        shell.args(["-ec", &format!("{prelude}\nexec \"$@\""), "sh", SERVER, "--tethered"]);
        shell.args(self.settings.iter().map(|(key, value)| format!("-E{key}={value}")));
        self.process = Some(Process::spawn(shell.current_dir(&self.folder).stdin(Stdio::piped())));
        self
    }

    pub fn spawn(&mut self) -> &mut Self {
        self.spawn_after("")
    }

    #[track_caller]
    pub fn joined(&self) -> Cli {
        self.says(&["has joined the cluster"]);
        self.cli()
    }

    pub fn cli(&self) -> Cli {
        Cli::at([self.address])
    }
}

impl Deref for Server {
    type Target = Process;

    fn deref(&self) -> &Process {
        self.process.as_ref().unwrap()
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Process {
        self.process.as_mut().unwrap()
    }
}

pub fn single() -> (Server, Cli) {
    let mut server = Server::single();
    let cli = server.spawn().joined();
    (server, cli)
}

pub fn start(servers: &mut [Server]) -> Cli {
    for server in &mut *servers {
        server.spawn();
    }
    servers.iter().for_each(|server| drop(server.joined()));
    Cli::at(servers.iter().map(|server| server.address))
}

/// Three voters, with the master first.
pub fn three() -> ([Server; 3], Cli) {
    let mut servers = Server::founders(["a", "b", "c"]);
    let cli = start(&mut servers);
    master_first(&mut servers, &cli);
    (servers, cli)
}

#[track_caller]
pub fn master_first(servers: &mut [Server], cli: &Cli) {
    let master = cli.settled(servers.len());
    servers.sort_by_key(|server| server.name != master);
}
