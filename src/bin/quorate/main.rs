//! The command line for a Quorate cluster.

mod bench;
#[cfg(feature = "tls")]
mod certs;
#[path = "../common/mod.rs"]
mod common;
mod context;
mod decode;
mod inspect;
mod join;
mod keys;
mod lock;
mod operate;
mod output;
mod placement;
mod settings;
mod watchdog;

use clap::{CommandFactory, Parser, Subcommand};
use context::Context;
use std::process::ExitCode;

const EXAMPLES: &str = "\
Examples:
  quorate put config/limit 100
  quorate watch config/
  quorate lock nightly-report -- ./report.sh
  quorate --servers db1,db2,db3 --certs certs/ops nodes

Exit codes: 0 done; 1 not found, condition failed or refused; 2 bad usage; 3 cluster unavailable and nothing applied;
4 outcome unknown; 75 lock busy or lost.";

/// Talks to a Quorate cluster.
#[derive(Parser)]
#[command(name = "quorate", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Inspect(inspect::Command),
    #[command(flatten)]
    Keys(keys::Command),
    #[command(flatten)]
    Join(join::Command),
    #[command(flatten)]
    Lock(lock::Command),
    #[command(flatten)]
    Placement(placement::Command),
    /// Shows or changes cluster settings
    Settings(settings::Arguments),
    /// Puts load on the cluster, one request per operation
    Bench(bench::Arguments),
    /// Makes a private CA, and certificates for mutual TLS
    #[cfg(feature = "tls")]
    #[command(subcommand)]
    Certs(certs::Command),
    #[command(flatten)]
    Operate(operate::Command),
    /// Prints a trace of the protocol, message by message
    Decode(decode::Arguments),
    /// Prints a shell's completion script
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Watchdog(watchdog::Arguments),
}

fn main() -> ExitCode {
    let Arguments { context, command } = Arguments::parse();
    common::start("warn");
    common::finish("quorate", run(&context, command))
}

/// Gives the exit code.
fn run(context: &Context, command: Command) -> anyhow::Result<u8> {
    let done = |()| 0;
    match command {
        Command::Inspect(command) => command.run(context).map(done),
        Command::Keys(command) => command.run(context).map(done),
        Command::Join(command) => command.run(context),
        Command::Lock(command) => command.run(context),
        Command::Placement(command) => command.run(context).map(done),
        Command::Settings(arguments) => arguments.run(context).map(done),
        Command::Bench(arguments) => arguments.run(context).map(done),
        #[cfg(feature = "tls")]
        Command::Certs(command) => command.run(context).map(done),
        Command::Operate(command) => command.run(context).map(done),
        Command::Decode(arguments) => arguments.run(context).map(done),
        Command::Watchdog(arguments) => arguments.run(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "quorate", &mut script);
            output::bytes(&script).map(done)
        }
    }
}
