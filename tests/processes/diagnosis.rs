//! A server without a master says why.

use crate::rig::{Server, assert_mentions, three, wait_until};

#[test]
fn founders_say_who_is_missing() {
    let [mut a, mut b, c] = Server::founders(["a", "b", "typo"]);
    b.spawn();
    let parts =
        ["cluster.initial_master_nodes", "[\"typo\"]", "has no state", &format!("{}: connection refused", c.address)];
    let cli = a.set("discovery.initial_state_timeout", "100ms").spawn().cli();
    cli.has_no_master(&parts);
    assert_mentions(&cli.ok("status"), &parts);
    a.says(&["no master", "\"typo\""]);
    a.says(&["discovery.initial_state_timeout", "keeps looking"]);
    cli.fails("--timeout 500ms put a 1", 3, &["no master"]);
}

#[test]
fn a_minority_says_who_is_needed_and_serves_local_reads_unless_told_not_to() {
    let (mut servers, cli) = three();
    cli.ok("put a 1");
    let survivor = servers[0].cli();
    survivor.ok("get a");
    servers[1..].iter_mut().for_each(|server| server.kill());
    let (found, tried) =
        (format!("found [{}]", servers[0].name), format!("{}: connection refused", servers[2].address));
    survivor.has_no_master(&["needs 2 of the voters", &found, &tried]);
    servers[0].says(&["no master", "needs 2 of the voters"]);
    assert_eq!(survivor.ok("get a --local"), "1");
    survivor.fails("--timeout 500ms get a", 3, &["no master"]);
    wait_until("one answer and two errors", || {
        cli.rows("--timeout 8s status --all").iter().filter(|row| row["error"].is_string()).count() == 2
    });

    servers[1].spawn().joined();
    survivor.ok("settings set cluster.no_master_block all");
    servers[1].kill();
    survivor.has_no_master(&[&found]);
    survivor.fails("--timeout 500ms get a --local", 3, &["no master"]);
}
