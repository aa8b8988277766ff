//! Being a member, and sending events to members.

use crate::common;
use crate::context::{Context, key_and_value};
use crate::keys::standard_input;
use crate::output::{self, safe};
use crate::watchdog::{exit_code, send_signal, spawn_failure};
use quorate::state::limits;
use quorate::{Client, Event, Subscription};
use serde_json::json;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::mpsc;
use std::time::Duration;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stays in the cluster as a client, and prints who comes and goes
    Join {
        /// Its name as a member [default: the host name and the process id]
        #[arg(long)]
        name: Option<String>,
        /// An attribute, by which others can find it
        #[arg(long = "attr", value_name = "K=V", value_parser = key_and_value)]
        attributes: Vec<(String, String)>,
        /// How long it stays a member after it falls silent
        #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
        lease: Duration,
        /// Stays for as long as this runs, with QUORATE_LEASE set, and exits as it did
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Sends a custom event to every member, in one order
    Send {
        topic: String,
        /// Read from standard input if left out
        payload: Option<OsString>,
    },
}

enum Wake {
    Signal(i32),
    Ended(anyhow::Result<u8>),
    /// The events can't be printed any more.
    Deaf(anyhow::Result<()>),
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<u8> {
        match self {
            Self::Send { topic, payload } => {
                let payload =
                    payload.map_or_else(|| standard_input("a payload", limits::VALUE_BYTES), |it| Ok(it.into_vec()))?;
                let revision = context.connect()?.send(topic, payload).wait()?.get();
                context.print(&json!({ "revision": revision }), || format!("revision {revision}")).map(|()| 0)
            }
            Self::Join { name, attributes, lease, command } => {
                let options = name.into_iter().fold(context.options().lease(lease), |options, name| options.name(name));
                let options = attributes.iter().fold(options, |options, (key, value)| options.attribute(key, value));
                stay(context, &Client::join(context.servers(), options).wait()?, &command)
            }
        }
    }
}

fn stay(context: &Context, client: &Client, command: &[OsString]) -> anyhow::Result<u8> {
    let (wake, woken) = mpsc::channel();
    let (on_signal, on_end) = (wake.clone(), wake.clone());
    common::on_termination(move |signal| drop(on_signal.send(Wake::Signal(signal))))?;

    let cluster = client.cluster();
    let name = client.name().to_owned();
    let (events, json) = (cluster.with_timeout(Duration::MAX).events(), context.json);
    std::thread::spawn(move || wake.send(Wake::Deaf(print_events(events, json, &name))));
    let mut child = None;
    if let Some((program, arguments)) = command.split_first() {
        let lease = cluster.own_lease().map(|lease| ("QUORATE_LEASE", lease.to_string()));
        let spawned = std::process::Command::new(program).args(arguments).envs(lease).spawn();
        let mut running = spawned.map_err(|error| spawn_failure(program, &error))?;
        child = Some(running.id());
        std::thread::spawn(move || on_end.send(Wake::Ended(running.wait().map(exit_code).map_err(Into::into))));
    }
    loop {
        match (woken.recv()?, child) {
            (Wake::Signal(signal), Some(child)) => send_signal(child, signal, false),
            (Wake::Signal(_), None) => return Ok(0),
            (Wake::Ended(code), _) => return code,
            (Wake::Deaf(_), Some(_)) => {}
            // If the client has stopped, this says why.
            (Wake::Deaf(result), None) => return result.and(client.leave().wait().map_err(Into::into)).map(|()| 0),
        }
    }
}

fn print_events(events: Subscription<Event>, json: bool, own_name: &str) -> anyhow::Result<()> {
    for event in events {
        let event = event?;
        let mut object = event.to_json();
        match event {
            Event::Synced(_) => continue,
            Event::Suspended | Event::Resumed | Event::Expired | Event::Resync => object["name"] = own_name.into(),
            _ => {}
        }
        let word = |field: &str| safe(object[field].as_str().unwrap_or("-"));
        output::line(match &event {
            _ if json => object.to_string(),
            Event::Custom { topic, payload, .. } => format!("custom {} {}", safe(topic), safe(payload)),
            _ => format!("{} {}", word("type"), word("name")),
        })?;
    }
    Ok(())
}
