//! `quorate lock` and `quorate elect`.

use crate::common::{self, Exit};
use crate::context::Context;
use crate::output::safe;
use crate::watchdog::{self, LOCK_LOST};
use quorate::{Cluster, ErrorKind, Guard, LockOptions};
use serde_json::json;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// How often a wait for the cluster looks for a signal.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Runs a command while holding a lock, with QUORATE_FENCE set
    ///
    /// A watchdog ends the command's process group before anyone else can get the lock, even if this process is killed
    /// or frozen. The command gets no terminal to read from. Exits as the command did, or with 75 if the lock was busy
    /// or lost.
    Lock {
        /// The lock's name
        name: String,
        /// Exits with 75 if the lock is not free
        #[arg(long)]
        no_wait: bool,
        /// Exits with 75 if the lock has not come in this time
        #[arg(long, value_name = "DURATION", conflicts_with = "no_wait", value_parser = humantime::parse_duration)]
        wait: Option<Duration>,
        /// How long the lock outlasts a holder that has fallen silent
        #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
        lease: Duration,
        /// The program and its arguments
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Waits to become the leader, and stays it until stopped; without a value, prints each leader
    Elect {
        /// The election's name
        name: String,
        /// What observers see while this one leads, such as its address
        value: Option<OsString>,
        /// How long the leadership outlasts a leader that has fallen silent
        #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
        lease: Duration,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<u8> {
        match self {
            Self::Lock { name, no_wait, wait, lease, command } => {
                let options = LockOptions::new().value(whereabouts());
                let options = if no_wait { options.no_wait() } else { options };
                let (cluster, signals) = (context.connect_with(context.options().lease(lease))?, signals()?);
                match acquire(&cluster, &name, wait.into_iter().fold(options, LockOptions::timeout), &signals)? {
                    Ok(guard) => watchdog::run_guarded(&command, &guard, lease, signals),
                    Err(signal) => Ok(128 + signal as u8),
                }
            }
            Self::Elect { name, value: Some(value), lease } => {
                let (cluster, signals) = (context.connect_with(context.options().lease(lease))?, signals()?);
                let Ok(guard) = acquire(&cluster, &name, LockOptions::new().value(value.into_vec()), &signals)? else {
                    return Ok(0);
                };
                let fence = guard.fence().get();
                context.print(&json!({ "type": "elected", "name": name, "fence": fence }), || {
                    format!("elected, with fence {fence}")
                })?;
                let mut lost = guard.lost();
                while signals.try_recv().is_err() {
                    if lost.wait_timeout(SIGNAL_CHECK).is_some() {
                        context.print(&json!({ "type": "lost", "name": name, "fence": fence }), || "lost".into())?;
                        return Ok(LOCK_LOST);
                    }
                }
                Ok(0)
            }
            Self::Elect { name, value: None, .. } => {
                for holder in context.connect()?.observe(&name) {
                    let holder = holder?;
                    let mut object = holder.as_ref().map_or(json!({}), quorate::LockHolder::to_json);
                    object["type"] = if holder.is_some() { "leader" } else { "vacant" }.into();
                    object["name"] = name.as_str().into();
                    context.print(&object, || {
                        holder
                            .map_or("vacant".into(), |it| format!("leader {}, with fence {}", safe(it.value), it.fence))
                    })?;
                }
                Ok(0)
            }
        }
    }
}

/// Lets whoever finds the lock busy find its holder.
fn whereabouts() -> String {
    format!("pid {} on {}", std::process::id(), rustix::system::uname().nodename().to_string_lossy())
}

fn signals() -> std::io::Result<Receiver<i32>> {
    let (sender, signals) = mpsc::channel();
    common::on_termination(move |signal| sender.send(signal).unwrap_or_default()).map(|()| signals)
}

/// Gives the guard, or the signal that ended the wait.
fn acquire(
    cluster: &Cluster,
    name: &str,
    options: LockOptions,
    signals: &Receiver<i32>,
) -> anyhow::Result<Result<Guard, i32>> {
    // The wait for the lock may be endless, but a cluster that is down must fail within the time-out.
    let (mut attempt, reachable) = (cluster.lock_with(name, options), cluster.get("quorate/lock"));
    reachable.wait()?;
    loop {
        match (attempt.wait_timeout(SIGNAL_CHECK), signals.try_recv()) {
            (_, Ok(signal)) => return Ok(Err(signal)),
            (Some(Err(error)), _) if error.kind() == ErrorKind::LockHeld => {
                return Err(Exit(LOCK_LOST, format!("{error}; `quorate locks` shows its holder")).into());
            }
            (Some(guard), _) => return Ok(Ok(guard?)),
            (None, _) => {}
        }
    }
}
