//! `--dev N`: a cluster of server processes on loopback.

use crate::Arguments;
use crate::common::{self, BAD_USAGE, Exit};
use quorate::state::Printable;
use quorate::state::settings::{self, Settings};
use quorate::{ClientOptions, Cluster, Config, Event};
use std::collections::BTreeSet;
use std::io::{Write, stdout};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

/// `--dev` gives each server its own.
const RESERVED: [&str; 6] = [
    "node.name",
    "transport.port",
    "network.host",
    "discovery.seed_hosts",
    "discovery.type",
    "cluster.initial_master_nodes",
];

enum News {
    Stop,
    Exited(usize, std::io::Result<ExitStatus>),
    Event(Event),
}

pub fn run(count: u16, arguments: &Arguments, config: &Config) -> anyhow::Result<()> {
    let ports: Vec<u16> = Settings::default().get(&settings::TRANSPORT_PORT).take(count.into()).collect();
    check(config, &ports)?;
    let (news, inbox) = mpsc::channel();
    let on_signal = news.clone();
    common::on_termination(move |_| drop(on_signal.send(News::Stop)))?;

    let (program, mut tethers) = (std::env::current_exe()?, Vec::new());
    let launches: Vec<_> = (0..ports.len()).map(|index| server_arguments(index, &ports, arguments, config)).collect();
    for (index, launch) in launches.iter().enumerate() {
        let mut command = Command::new(&program);
        // In a group of its own it is spared the terminal's Ctrl-C, and is stopped through its tether instead.
        command.args(launch).arg("--tethered").stdin(Stdio::piped()).process_group(0);
        let mut child = command.env("RUST_LOG", std::env::var_os("RUST_LOG").unwrap_or("warn".into())).spawn()?;
        writeln!(stdout(), "{}: pid {}, address 127.0.0.1:{}", name(index), child.id(), ports[index])?;
        tethers.push(child.stdin.take());
        let news = news.clone();
        std::thread::spawn(move || news.send(News::Exited(index, child.wait())));
    }
    listen(&ports, config, news);

    let (mut running, mut waiting) = (ports.len(), (0..ports.len()).map(name).collect::<BTreeSet<_>>());
    let (mut failure, mut page) = (None, None);
    let scheme = if config.settings().is_set(&settings::SECURITY_CERTS) { "https" } else { "http" };
    // It outlives its servers, which may be started again by hand.
    while running > 0 || !tethers.is_empty() {
        match inbox.recv()? {
            News::Stop => tethers.clear(),
            News::Exited(index, status) => {
                let status = status?;
                running -= 1;
                if status.code() == Some(BAD_USAGE.into()) && !tethers.is_empty() {
                    failure = Some(Exit(BAD_USAGE, format!("{} could not start", name(index))));
                    tethers.clear();
                } else if !tethers.is_empty() {
                    let words = std::iter::once(program.to_string_lossy().into_owned()).chain(launches[index].clone());
                    let line = words.map(|word| quote(&word)).collect::<Vec<_>>().join(" ");
                    writeln!(
                        stdout(),
                        "{} has ended ({status}). To start it again, run this in the same folder:\n  {line}",
                        name(index)
                    )?;
                }
            }
            News::Event(event) if !tethers.is_empty() => {
                describe(&event).into_iter().try_for_each(|line| writeln!(stdout(), "{line}"))?;
                if let Event::Joined(member) = &event
                    && let Some(address) = member.http_address()
                {
                    let url = format!("{scheme}://{address}");
                    writeln!(stdout(), "{} serves HTTP at {url}", Printable(member.name()))?;
                    page = page.filter(|_| member.name() != name(0)).or(Some(url));
                }
                if matches!(&event, Event::Joined(member) if waiting.remove(member.name()) && waiting.is_empty()) {
                    let cli = quote(&program.with_file_name("quorate").to_string_lossy());
                    let cli = if program.with_file_name("quorate").exists() {
                        &cli
                    } else {
                        "cargo run --release --bin quorate --"
                    };
                    page.iter().try_for_each(|url| writeln!(stdout(), "The status page is at {url}/_ui"))?;
                    writeln!(stdout(), "The cluster is ready. Ctrl-C stops it. In another terminal, try:")?;
                    ["put greeting hello", "get greeting", "nodes"]
                        .iter()
                        .try_for_each(|example| writeln!(stdout(), "  {cli} {example}"))?;
                }
            }
            News::Event(_) => {}
        }
    }
    failure.map_or(Ok(()), |failure| Err(failure.into()))
}

fn name(index: usize) -> String {
    format!("dev-{}", index + 1)
}

fn check(config: &Config, ports: &[u16]) -> Result<(), Exit> {
    if let Some((key, _)) = config.settings().iter().find(|(key, _)| RESERVED.contains(key)) {
        return Err(Exit(BAD_USAGE, format!("--dev chooses {key} itself; leave it out, or start each server by hand")));
    }
    let folder = config.settings().get(&settings::PATH_DATA).unwrap_or("quorate-data".into());
    let defaults = Settings::default().get(&settings::TRANSPORT_PORT).enumerate().skip(ports.len());
    if let Some((last, _)) =
        defaults.rev().find(|(_, port)| quorate::storage::holds_cluster(folder.join(port.to_string())))
    {
        let count = last + 1;
        return Err(Exit(
            BAD_USAGE,
            format!("{folder:?} holds a cluster of {count} servers; run --dev {count}, or remove that folder"),
        ));
    }
    for &port in ports {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
            Exit(BAD_USAGE, format!("--dev needs port {port}, but can't have it: {error}; stop whatever listens there"))
        })?;
    }
    Ok(())
}

fn server_arguments(index: usize, ports: &[u16], arguments: &Arguments, config: &Config) -> Vec<String> {
    let port = ports[index];
    // `path.data` names the folder that holds them all.
    let data = config.settings().get(&settings::PATH_DATA).map(|folder| folder.join(port.to_string()));
    let mut settings = vec![
        format!("node.name={}", name(index)),
        format!("transport.port={port}"),
        format!("cluster.initial_master_nodes={}", (0..ports.len()).map(name).collect::<Vec<_>>().join(",")),
    ];
    // Each has the port that goes with its own, if that is free, so that the first is always at the first.
    let http_port = Settings::default().get(&settings::HTTP_PORT).nth(index);
    let is_free = |port: &u16| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok();
    if cfg!(feature = "http") && !config.settings().is_set(&settings::HTTP_PORT) {
        settings.push(format!("http.port={}", http_port.filter(is_free).unwrap_or(0)));
    }
    settings.extend(data.map(|data| format!("path.data={}", data.display())));
    settings
        .extend(arguments.settings.iter().filter(|setting| !setting.trim_start().starts_with("path.data")).cloned());
    let file = arguments.config.iter().flat_map(|file| ["--config".into(), file.display().to_string()]);
    file.chain(settings.into_iter().flat_map(|setting| ["-E".into(), setting])).collect()
}

/// Passes the cluster's events on, as a caller, so that it does not show up as a member.
fn listen(ports: &[u16], config: &Config, news: Sender<News>) {
    let mut options = ClientOptions::new().timeout(Duration::MAX);
    if let Some(certs) = config.settings().get(&settings::SECURITY_CERTS) {
        options = options.certs(certs);
    }
    let connecting = Cluster::connect(ports.iter().map(|port| format!("127.0.0.1:{port}")), options);
    std::thread::spawn(move || {
        let events = connecting.wait().into_iter().flat_map(|cluster| cluster.events());
        events.map_while(Result::ok).try_for_each(|event| news.send(News::Event(event))).is_ok()
    });
}

fn describe(event: &Event) -> Option<String> {
    let (name, what) = match event {
        Event::Joined(member) => (member.name(), "has joined"),
        Event::Unreachable(member) => (member.name(), "is unreachable"),
        Event::Reachable(member) => (member.name(), "is reachable again"),
        Event::Left(member) => (member.name(), "has left"),
        Event::Master { name, .. } => (name.as_str(), "is the master"),
        _ => return None,
    };
    Some(format!("{} {what}", Printable(name)))
}

fn quote(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_=.,/:".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
