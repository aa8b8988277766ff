//! The examples in `--help`, and the completion scripts.

use clap::Command;

const OVERVIEW: &str = "\
Examples:
  quorate put config/limit 100
  quorate watch config/
  quorate lock nightly-report -- ./report.sh
  quorate --servers db1,db2,db3 --certs certs/ops nodes

Exit codes: 0 done; 1 not found, condition failed or refused; 2 bad usage; 3 cluster unavailable and nothing applied;
4 outcome unknown; 75 lock busy or lost.";

/// Each shows in the help of the command that it begins with, and of that one's subcommand.
const EXAMPLES: &[&str] = &[
    "status --all",
    "nodes --json",
    "locks",
    "state > state.json",
    "voters",
    "voters exclude db1",
    "voters clear",
    "put config/limit 100",
    "put config/limit 200 --if-revision 12",
    "put config/rules < rules.yml",
    "get config/limit",
    "get config/limit --json",
    "delete config/limit",
    "delete tmp/ --prefix",
    "list config/",
    "watch config/",
    "watch config/ --from 12 --json",
    "join --name observer",
    "join --name web-1 --attr service=web -- ./serve",
    "send deploys started",
    "lock nightly-report -- ./report.sh",
    "lock nightly-report --no-wait --lease 30s -- ./report.sh",
    "elect scheduler 10.0.0.5:8080",
    "elect scheduler",
    "health --wait --timeout 1m",
    "index create logs --shards 6 --replicas 1",
    "index set logs number_of_replicas 2",
    "index delete logs",
    "shards logs",
    "explain",
    "explain logs 0 --replica",
    "reroute move logs 0 db1 db2",
    "reroute retry",
    "drain db1 --wait",
    "drain db1 --undo",
    "task create reindex-logs --kind reindex --parameters from=2026",
    "task remove reindex-logs",
    "settings",
    "settings set cluster.routing.allocation.awareness.attributes zone",
    "settings reset cluster.routing.allocation.awareness.attributes",
    "bench write --in-flight 64 --seconds 10",
    "certs init ca",
    "certs node db1 --host db1 --ca ca --out certs/db1",
    "certs client ops --role admin --ca ca --out certs/ops",
    "backup cluster.backup",
    "backup --verify cluster.backup",
    "restore cluster.backup --data /var/lib/quorate",
    "recover inspect --data /var/lib/quorate",
    "recover force --data /var/lib/quorate",
    "decode spec/traces/keys.trace",
    "completions bash > ~/.local/share/bash-completion/completions/quorate",
];

pub fn with_examples(program: Command) -> Command {
    program.after_help(OVERVIEW).mut_subcommands(|command| add_examples(command, ""))
}

fn add_examples(command: Command, parents: &str) -> Command {
    let words = format!("{parents}{} ", command.get_name());
    let own = EXAMPLES.iter().filter(|line| format!("{line} ").starts_with(&words));
    let lines: String = own.map(|line| format!("\n  quorate {line}")).collect();
    let command = if lines.is_empty() { command } else { command.after_help(format!("Examples:{lines}")) };
    command.mut_subcommands(|inner| add_examples(inner, &words))
}

/// The generator would offer hidden commands too, so it gets a program without them.
pub fn completions(shell: clap_complete::Shell, program: &Command) -> Vec<u8> {
    let shown = program.get_subcommands().filter(|command| !command.is_hide_set());
    let mut program =
        Command::new("quorate").version(env!("CARGO_PKG_VERSION")).args(program.get_arguments()).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "quorate", &mut script);
    script
}

#[cfg(all(test, feature = "tls"))]
mod tests {
    use super::*;
    use clap::CommandFactory;

    #[test]
    fn every_command_has_an_example_and_every_example_parses() {
        let program = with_examples(crate::Arguments::command());
        for command in program.get_subcommands().filter(|command| !command.is_hide_set()) {
            assert!(command.get_after_help().is_some(), "{} has no example", command.get_name());
        }
        for line in EXAMPLES.iter().copied().chain(OVERVIEW.lines().filter_map(|it| it.strip_prefix("  quorate "))) {
            let words = line.split(' ').take_while(|word| !["<", ">"].contains(word));
            let parsed = program.clone().try_get_matches_from(["quorate"].into_iter().chain(words));
            assert!(parsed.is_ok(), "{line}: {parsed:?}");
        }
    }
}
