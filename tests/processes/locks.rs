//! `quorate lock`: whatever happens to a holder, its command is gone before the next one starts.

use crate::harness::{Network, Process, command, tell};
use crate::rig::{CLI, Cli, Server, assert_mentions, single, wait_until};
use rustix::process::{Pid, Signal, kill_process};

/// A holder whose command ignores SIGTERM, and has a child that does too.
struct Holder {
    process: Process,
    fence: u64,
    watchdog: Pid,
    group: String,
}

impl Holder {
    fn start(cli: &Cli, lease: &str) -> Self {
        let script = "trap '' TERM; sleep 200 & echo $QUORATE_FENCE $PPID $$; wait";
        let process = cli.spawn(&format!("lock job --lease {lease} -- {script}"));
        let line = process.says(&[" "]);
        let [fence, watchdog, group] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
        let watchdog = Pid::from_raw(watchdog.parse().unwrap()).unwrap();
        Self { fence: fence.parse().unwrap(), watchdog, group: group.into(), process }
    }

    /// How many of its group's processes are alive, in a listing made by `LIST`.
    fn alive_in(&self, listing: &str) -> usize {
        let rows = listing.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        rows.filter(|row| matches!(row[..], [group, state] if group == self.group && !state.starts_with('Z'))).count()
    }

    fn alive(&self) -> usize {
        self.alive_in(&String::from_utf8(command("sh").args(["-c", LIST]).output().unwrap().stdout).unwrap())
    }

    /// Queues another, which looks at the processes as its first act.
    fn assert_succeeded_safely(&self, cli: &Cli, fault: impl FnOnce()) {
        let revision = || cli.json("status")["revision"].as_u64().unwrap();
        let before = revision();
        let mut next = cli.spawn(&format!("lock job --lease 1m -- {LIST}; echo $QUORATE_FENCE"));
        wait_until("its lease and its claim", || revision() >= before + 2);
        assert_eq!(self.alive(), 2);
        fault();
        next.ends(0, &[]);
        assert_eq!(self.alive_in(&next.text()), 0, "the last holder's command was still running");
        assert!(next.text().lines().last().unwrap().parse::<u64>().unwrap() > self.fence);
    }
}

const LIST: &str = "ps -A -o pgid= -o stat=";

#[test]
fn a_command_runs_with_a_fence_and_gives_its_exit_code() {
    let (server, cli) = single();
    let put = format!("{CLI} --servers {} --timeout 1m put result 1 --if-lock job", server.address);
    let output = cli.ok(&format!("lock job --lease 1m -- {put} >/dev/null && printf $QUORATE_FENCE"));
    cli.fails(&format!("put result 2 --if-lock job --fence {output}"), 1, &["job"]);
    cli.spawn("lock job --lease 1m -- exit 7").ends(7, &[]);
    cli.spawn("lock job --lease 1m -- kill -9 $$").ends(137, &[]);
    Process::spawn(cli.command("lock job --lease 1m").args(["--", "no-such-program"])).ends(127, &["no-such-program"]);

    let mut holder = cli.spawn("lock job --lease 1m -- echo started; exec sleep 200");
    holder.says(&["started"]);
    cli.fails("lock job --no-wait -- echo ran", 75, &["job"]);
    cli.fails("lock job --wait 100ms -- echo ran", 75, &["job"]);
    holder.signal(Signal::TERM);
    holder.ends(143, &[]);
    assert_eq!(cli.ok("lock job --no-wait --lease 1m -- echo ran"), "ran\n");
}

#[test]
fn the_holder_is_killed() {
    let (_server, cli) = single();
    let holder = Holder::start(&cli, "5s");
    holder.assert_succeeded_safely(&cli, || holder.process.signal(Signal::KILL));
}

#[test]
fn the_holder_is_frozen() {
    let (_server, cli) = single();
    let mut holder = Holder::start(&cli, "5s");
    holder.assert_succeeded_safely(&cli, || holder.process.signal(Signal::STOP));
    holder.process.signal(Signal::CONT);
    holder.process.ends(75, &["the lock was lost"]);
}

#[test]
fn the_watchdog_is_killed() {
    let (_server, cli) = single();
    let mut holder = Holder::start(&cli, "1m");
    holder.assert_succeeded_safely(&cli, || kill_process(holder.watchdog, Signal::KILL).unwrap());
    holder.process.ends(75, &["the watchdog was killed"]);
}

#[test]
fn the_command_leaves_a_child_behind() {
    let (_server, cli) = single();
    let holder = Holder::start(&cli, "1m");
    let shell = Pid::from_raw(holder.group.parse().unwrap()).unwrap();
    holder.assert_succeeded_safely(&cli, || kill_process(shell, Signal::KILL).unwrap());
}

#[test]
fn the_cluster_freezes() {
    let (server, cli) = single();
    let mut holder = Holder::start(&cli, "5s");
    server.signal(Signal::STOP);
    holder.process.ends(75, &["the lock was lost"]);
    wait_until("the command to end", || holder.alive() == 0);
}

#[test]
fn the_holder_is_cut_off() {
    let Some(network) = Network::new(2) else { return tell("skipped, as no network namespaces may be made") };
    let mut server = Server::single();
    server.address.set_ip(Network::address(0).into());
    server.set("network.host", Network::address(0)).set("security.allow_plaintext", true);
    let cli = network.hosts[0].enter(|| server.spawn().joined());
    let mut holder = network.hosts[1].enter(|| Holder::start(&cli, "5s"));
    network.hosts[0].enter(|| holder.assert_succeeded_safely(&cli, || network.deafen(0, &[1])));
    holder.process.ends(75, &["the lock was lost"]);
}

#[test]
fn the_holder_of_a_busy_lock_can_be_found() {
    let (_server, cli) = single();
    assert!(cli.rows("locks").is_empty());
    let holder = cli.spawn("lock job --lease 1m -- echo started $QUORATE_FENCE; exec sleep 200");
    let started = holder.says(&["started"]);
    cli.fails("lock job --no-wait -- true", 75, &["quorate locks"]);
    let _next = cli.spawn("lock job --lease 1m -- true");
    wait_until("one that waits", || cli.rows("locks")[0]["waiting"] == 1);
    assert_eq!(format!("started {}", cli.rows("locks")[0]["fence"]), started);
    assert_mentions(&cli.ok("locks"), &["job", "pid ", &rustix::system::uname().nodename().to_string_lossy()]);
}

#[test]
fn a_command_that_cannot_start_gets_advice() {
    let ((_server, cli), folder) = (single(), tempfile::tempdir().unwrap());
    // Another process writes them, since a file that this one has open while it forks can't be run.
    let write = r"printf '#!/bin/sh\r\n' >crlf; echo '#!/no/shell' >orphan; chmod +x crlf orphan; echo true >plain";
    assert!(command("sh").args(["-ec", write]).current_dir(&folder).status().unwrap().success());
    for (program, code, advice) in [
        ("./crlf", 127, "CRLF"),
        ("./orphan", 127, "interpreter"),
        ("orphan", 127, "put ./ before"),
        ("./plain", 126, "chmod +x"),
        ("echo one; echo two", 127, "sh -c"),
    ] {
        let mut lock = cli.command("lock job --lease 1m");
        Process::spawn(lock.args(["--", program]).current_dir(&folder)).ends(code, &[advice]);
    }
}
