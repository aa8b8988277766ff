//! The command line for a Quorate cluster.

mod bench;
#[cfg(feature = "tls")]
mod certs;
#[path = "../common/mod.rs"]
mod common;
mod context;
mod decode;
mod help;
mod inspect;
mod join;
mod keys;
mod lock;
mod operate;
mod output;
mod placement;
mod settings;
mod watchdog;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use context::Context;
use std::process::ExitCode;

/// Talks to a Quorate cluster.
#[derive(Parser)]
#[command(name = "quorate", version)]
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
    let matches = help::with_examples(Arguments::command()).get_matches();
    let Arguments { context, command } = Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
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
        Command::Completions { shell } => output::bytes(&help::completions(shell, &Arguments::command())).map(done),
    }
}
