//! A Quorate server as a process of its own.

#[path = "../common/mod.rs"]
mod common;
mod dev;

use clap::{CommandFactory, FromArgMatches, Parser};
use quorate::{Config, Error, Server};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

const EXPECTED_DESCRIPTORS: i32 = 16_384;
const USAGE: &str = "quorate-server [--config FILE] [-E KEY=VALUE]...\n       quorate-server --dev N";
const EXAMPLES: &str = "\
Examples:
  quorate-server --dev 3                  three servers on loopback, to try things out
  quorate-server                          one server; start more in the same folder, and they join it
  quorate-server --config quorate.yml -E node.name=a";

/// Runs a server of a Quorate cluster.
///
/// Settings come from -E, then QUORATE_* variables, then the config file, then the defaults.
#[derive(Parser)]
#[command(name = "quorate-server", version, override_usage = USAGE, after_help = EXAMPLES)]
struct Arguments {
    /// A YAML file of settings, with dotted or nested keys
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// One setting
    #[arg(short = 'E', value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// Runs N server processes on loopback, and prints their events
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=5))]
    dev: Option<u16>,
    /// Stops when standard input closes, so that a --dev server never outlives its parent
    #[arg(long, hide = true)]
    tethered: bool,
}

enum Wake {
    Stop,
    Ended(quorate::Result<()>),
}

fn main() -> ExitCode {
    let command = Arguments::command().after_long_help(format!("{EXAMPLES}\n\n{}", Config::help_text()));
    let arguments = Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit());
    common::start("info");
    common::finish("quorate-server", run(&arguments).map(|()| 0))
}

fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let config =
        Config::load(arguments.config.as_deref(), std::env::vars_os(), &arguments.settings).map_err(Error::from)?;
    match arguments.dev {
        Some(count) => dev::run(count, arguments, &config),
        None => serve(config, arguments.tethered),
    }
}

fn serve(config: Config, is_tethered: bool) -> anyhow::Result<()> {
    // Linux takes many milliseconds to grow the table of descriptors once there are threads, and the loop would wait.
    rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), EXPECTED_DESCRIPTORS - 1).ok();
    let (wake, woken) = mpsc::channel();
    let (on_signal, on_hangup) = (wake.clone(), wake.clone());
    common::on_termination(move |_| drop(on_signal.send(Wake::Stop)))?;
    if is_tethered {
        std::thread::spawn(move || {
            std::io::copy(&mut std::io::stdin(), &mut std::io::sink()).ok();
            on_hangup.send(Wake::Stop)
        });
    }

    let patience = config.settings().get(&quorate::state::settings::DISCOVERY_INITIAL_STATE_TIMEOUT);
    let builder = Server::builder(config);
    #[cfg(feature = "http")]
    let builder = builder.http();
    let server = builder.spawn()?;
    server.start_copies_without_data()?;
    let (mut joined, stopped, name) = (server.joined(), server.stopped(), server.name().escape_debug().to_string());
    std::thread::spawn(move || {
        let result = joined.wait_timeout(patience).unwrap_or_else(|| {
            log::warn!("[{name}] has not joined a cluster within discovery.initial_state_timeout; it keeps looking");
            joined.wait()
        });
        result.iter().for_each(|()| log::info!("[{name}] has joined the cluster"));
        wake.send(Wake::Ended(stopped.wait()))
    });
    loop {
        match woken.recv_timeout(Duration::from_secs(1)) {
            Ok(Wake::Stop) => drop(server.stop()),
            Ok(Wake::Ended(result)) => return Ok(result?),
            // By itself, the allocator returns freed memory to the system only while it is being used.
            Err(RecvTimeoutError::Timeout) => mimalloc::collect(false),
            Err(gone) => return Err(gone.into()),
        }
    }
}
