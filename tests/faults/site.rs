//! The servers, and the hosts that they and their callers run on.

use crate::harness::{Namespace, Network, PATIENCE, Process, SERVER, command, free_address, tell, wait_for};
use crate::{Random, checks};
use quorate::certs::{self, Role};
use quorate::{ClientOptions, Cluster};
use rand::RngExt;
use rustix::process::Signal;
use std::fmt;
use std::fs::{self, File};
use std::io::Write;
use std::net::SocketAddr;
use std::process::Stdio;
use std::time::SystemTime;
use tempfile::TempDir;

/// The hosts for callers are numbered after those of the servers.
pub const CALLER_HOSTS: usize = 2;

pub struct Site {
    pub addresses: Vec<SocketAddr>,
    pub network: Option<Network>,
    processes: Vec<Option<Process>>,
    ended_logs: String,
    has_tls: bool,
    history_size: &'static str,
    notes: File,
    folder: TempDir,
}

impl Site {
    pub fn start(random: &mut Random, has_tls: bool) -> Self {
        let servers = if random.random_ratio(1, 4) { 5 } else { 3 };
        let network = Network::new(servers + CALLER_HOSTS);
        if network.is_none() {
            tell("skipped the partitions, as no network namespaces may be made");
        }
        let address = |host| if network.is_some() { (Network::address(host), 4747).into() } else { free_address() };
        let folder = TempDir::with_prefix("quorate-faults-").unwrap();
        let ca = folder.path().join("ca");
        certs::init_ca(&ca).unwrap();
        certs::issue_node("node", &[], &ca, folder.path().join("node")).unwrap();
        certs::issue_client("client", Role::Write, &ca, folder.path().join("client")).unwrap();
        let mut site = Self {
            addresses: (0..servers).map(address).collect(),
            network,
            processes: (0..servers).map(|_| None).collect(),
            ended_logs: String::new(),
            has_tls,
            // With a short history, whoever falls behind needs a snapshot or a resync.
            history_size: if random.random() { "4kb" } else { "16mb" },
            notes: File::create(folder.path().join("notes")).unwrap(),
            folder,
        };
        site.heal();
        site.await_agreement();
        site
    }

    pub fn on_host<T: Send>(&self, host: usize, work: impl FnOnce() -> T + Send) -> T {
        match &self.network {
            Some(network) => Namespace::enter(&network.hosts[host], work),
            None => work(),
        }
    }

    pub fn options(&self) -> ClientOptions {
        let options = ClientOptions::new().timeout(PATIENCE);
        if self.has_tls { options.certs(self.folder.path().join("client")) } else { options }
    }

    pub fn connect(&self, servers: &[SocketAddr]) -> Cluster {
        self.on_host(self.addresses.len(), || Cluster::connect(servers, self.options()).wait().unwrap())
    }

    /// Starts every server that is down, and wakes those that are frozen.
    pub fn heal(&mut self) {
        for index in 0..self.addresses.len() {
            match &mut self.processes[index] {
                Some(process) => {
                    assert!(process.is_running(), "server {index} has ended by itself");
                    process.signal(Signal::CONT);
                }
                None => self.processes[index] = Some(self.spawn(index)),
            }
        }
    }

    fn spawn(&self, index: usize) -> Process {
        let (seeds, names): (Vec<_>, Vec<_>) = self
            .addresses
            .iter()
            .enumerate()
            .map(|(index, address)| (address.to_string(), format!("s{index}")))
            .unzip();
        let settings = [
            format!("node.name=s{index}"),
            format!("path.data=s{index}"),
            format!("network.host={}", self.addresses[index].ip()),
            format!("transport.port={}", self.addresses[index].port()),
            format!("discovery.seed_hosts={}", seeds.join(",")),
            format!("cluster.initial_master_nodes={}", names.join(",")),
            format!("cluster.history_size={}", self.history_size),
            if self.has_tls { "security.certs=node" } else { "security.allow_plaintext=true" }.into(),
            "http.port=0".into(),
        ];
        let mut server = command(std::env::var_os("FAULTS_SERVER").unwrap_or(SERVER.into()));
        server.args(settings.map(|setting| format!("-E{setting}"))).current_dir(&self.folder);
        self.on_host(index, || Process::spawn(server.arg("--tethered").stdin(Stdio::piped())))
    }

    pub fn freeze(&self, index: usize) {
        self.processes[index].iter().for_each(|process| process.signal(Signal::STOP));
    }

    /// Sends them all the signal before it waits for any.
    pub fn end(&mut self, indices: impl Iterator<Item = usize>, signal: Signal) {
        let mut processes: Vec<_> = indices.filter_map(|index| self.processes[index].take()).collect();
        for signal in [signal, Signal::CONT] {
            processes.iter().for_each(|process| process.signal(signal));
        }
        for process in &mut processes {
            let code = process.exit_code();
            self.ended_logs += &process.log();
            // One that has only just started has no handler for SIGTERM yet.
            assert!(matches!(code, None | Some(0)), "a server has ended with {code:?}");
        }
    }

    pub fn logs(&self) -> String {
        self.processes.iter().flatten().fold(self.ended_logs.clone(), |logs, process| logs + &process.log())
    }

    /// The last winner of an election. The logs tell even when the network is cut.
    pub fn master(&self) -> usize {
        let logs = self.logs();
        let (_, line) = checks::elections(&logs).max().expect("the logs name no master");
        (0..self.addresses.len()).find(|index| line.contains(&format!("[s{index}]"))).unwrap()
    }

    /// Waits until all servers have a master and one version, at which they must hold the same.
    pub fn await_agreement(&self) {
        let mut callers: Vec<_> = self.addresses.iter().map(|_| None).collect();
        let statuses = wait_for("the servers to agree", || {
            let ask = |(caller, address): (&mut Option<Cluster>, &SocketAddr)| {
                let status = caller.get_or_insert_with(|| self.connect(&[*address])).status().wait().ok();
                // A caller moves on from a slow server.
                caller
                    .take_if(|_| status.as_ref().is_none_or(|status| status.address != *address))
                    .is_none()
                    .then_some(status?)
            };
            let statuses: Vec<_> = callers.iter_mut().zip(&self.addresses).map(ask).collect::<Option<_>>()?;
            statuses.iter().all(|it| it.master.is_some() && it.version == statuses[0].version).then_some(statuses)
        });
        assert!(statuses.iter().all(|it| it.state_hash == statuses[0].state_hash), "they differ: {statuses:?}");
    }

    /// Kept with the logs if the run fails.
    pub fn note(&self, text: fmt::Arguments) {
        let (time, clock) = (humantime::format_rfc3339_millis(SystemTime::now()), quorate::runtime::clock::now().0);
        (&self.notes).write_all(format!("[{time} NOTE ] {clock}: {text}\n").as_bytes()).unwrap();
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let link = if self.has_tls { "TLS" } else { "plaintext" };
        write!(f, "{} servers over {link}, with {} of history", self.addresses.len(), self.history_size)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            fs::write(self.folder.path().join("logs"), self.logs()).ok();
            self.folder.disable_cleanup(true);
            eprintln!("the data, logs and notes are kept in {:?}", self.folder.path());
        }
    }
}
