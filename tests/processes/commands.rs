//! Each command, with its JSON and its exit codes.

use crate::harness::{Process, wait_for};
use crate::rig::{Cli, Server, assert_mentions, single, three};
use rustix::process::Signal;
use serde_json::{Value, json};

fn column(rows: &[Value], field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

#[test]
fn status_nodes_state_and_voters_describe_the_cluster() {
    let (servers, cli) = three();
    let status = wait_for("a master", || Some(cli.json("status")).filter(|status| status["master"].is_string()));
    assert_eq!(status["cluster_name"], "quorate");
    assert!(status["term"].as_u64() > Some(0) && status["version"].as_u64() > Some(0));
    assert_eq!(status.get("reason"), None);
    assert_mentions(&cli.ok("status"), &["master", status["cluster_uuid"].as_str().unwrap()]);
    assert_eq!(column(&servers[1].cli().rows("status --all"), "cluster_uuid"), json!(vec![&status["cluster_uuid"]; 3]));

    let client = cli.spawn("--json join --name worker --attr zone=west --lease 1m");
    client.event(json!({ "type": "joined", "name": "worker" }));
    let nodes = cli.rows("nodes");
    assert_eq!(column(&nodes, "kind"), json!(["server", "server", "server", "client"]));
    assert_eq!(column(&nodes, "voter"), json!([true, true, true, false]));
    assert_eq!(nodes.iter().filter(|node| node["master"] == true).count(), 1);
    assert!(nodes.is_sorted_by(|one, next| one["order"].as_u64() < next["order"].as_u64()));
    assert_mentions(&cli.ok("members"), &["worker", "zone=west", &servers[2].address.to_string()]);

    let state = cli.json("state");
    assert_eq!(state["cluster_uuid"], status["cluster_uuid"]);
    nodes.iter().for_each(|node| assert_eq!(state["nodes"][node["id"].as_str().unwrap()]["name"], node["name"]));
    assert_eq!(cli.json("voters")["voters"].as_array().unwrap().len(), 3);
    assert_mentions(&cli.ok("voters"), &["Failures that the cluster can take now"]);
}

#[test]
fn keys_are_put_read_listed_and_deleted() {
    let (_server, cli) = single();
    let first = cli.json("put app/a one --if-revision 0")["revision"].clone();
    cli.fails("put app/a two --if-revision 0", 1, &[&first.to_string()]);
    let second = cli.json(&format!("put app/a two --if-revision {first}"))["revision"].clone();
    assert!(second.as_u64() > first.as_u64());
    assert_eq!([cli.ok("get app/a"), cli.ok("get app/a --local")], ["two", "two"]);
    assert_eq!(cli.json("get app/a"), json!({ "key": "app/a", "value": "two", "revision": second }));

    cli.feed("put app/b", b"\xff\x1b[2J\r\n").ends(0, &[]);
    let mut get = cli.spawn("get app/b");
    get.ends(0, &[]);
    assert_eq!(get.output(), b"\xff\x1b[2J\r\n");
    cli.ok("put other -1");
    let rows = cli.rows("list app/");
    assert_eq!((&rows[0], &rows[1]["value_base64"], rows.len()), (&cli.json("get app/a"), &json!("/xtbMkoNCg=="), 2));
    assert!(!cli.ok("list app/").contains(['\x1b', '\r']));

    cli.ok("delete app/a");
    cli.fails("get app/a", 1, &["not found"]);
    cli.fails("delete app/a", 1, &["not found"]);
    cli.fails("get app/", 1, &["not found", "quorate list"]);
    cli.fails("delete app/", 1, &["not found", "--prefix"]);
    cli.fails("set app/a 1 --if-lock job", 2, &["QUORATE_FENCE", "quorate lock"]);
    assert_eq!(cli.json("delete app/ --prefix")["deleted"], 1);
    assert_eq!(cli.json("list app/"), json!([]));

    // The two spaces make an empty argument.
    cli.fails("delete  --prefix", 2, &["--all"]);
    assert_eq!(cli.ok("get other"), "-1");
    cli.ok("delete  --prefix --all");
    assert_eq!(cli.json("list"), json!([]));
}

#[test]
fn a_watch_shows_contents_then_whole_transactions() {
    let (_server, cli) = single();
    let first = cli.json("put app/a 1")["revision"].clone();
    let watch = cli.spawn("--json watch app/");
    watch.event(json!({ "type": "synced" }));
    let swap =
        br#"{"if": [{"key": "app/a", "value": "1"}], "then": [{"put": "app/b", "value": "2"}, {"delete": "app/a"}]}"#;
    cli.ok("put elsewhere 1");
    cli.feed("txn", swap).ends(0, &[]);
    cli.feed("txn", swap).ends(1, &["app/a"]);
    cli.feed("txn", b"{").ends(2, &["JSON"]);

    let deleted = watch.event(json!({ "type": "delete", "key": "app/a" }));
    watch.event(json!({ "type": "put", "key": "app/b", "value": "2", "revision": deleted["revision"] }));
    assert_eq!(column(&watch.events(), "type"), json!(["put", "synced", "put", "delete"]));
    let replay = cli.spawn(&format!("--json watch app/ --from {first}"));
    replay.event(json!({ "type": "synced" }));
    assert_eq!(column(&replay.events(), "type"), json!(["put", "put", "delete", "synced"]));
    cli.fails("watch app/ --from 1000000", 1, &["revision"]);
}

#[test]
fn a_member_sees_who_comes_and_goes() {
    let (_server, cli) = single();
    let mut observer = cli.spawn("--json join --name observer --lease 1m");
    let sees = |kind: &str, name: &str| observer.event(json!({ "type": kind, "name": name }));
    sees("joined", "solo");
    sees("joined", "observer");
    sees("master", "solo");
    cli.ok("send news hello");
    observer.event(json!({ "type": "custom", "topic": "news", "payload": "hello" }));

    cli.spawn("join --name brief -- exit 7").ends(7, &[]);
    sees("left", "brief");
    let sleeper = cli.spawn("--json join --name sleeper --lease 1s");
    sleeper.event(json!({ "type": "joined", "name": "sleeper" }));
    sleeper.signal(Signal::STOP);
    sees("unreachable", "sleeper");
    sees("left", "sleeper");
    sleeper.signal(Signal::CONT);
    for kind in ["suspended", "expired"] {
        sleeper.event(json!({ "type": kind, "name": "sleeper" }));
    }

    observer.signal(Signal::TERM);
    observer.ends(0, &[]);
    assert!(!cli.ok("nodes").contains("observer"));
}

#[test]
fn leadership_passes_to_the_next_candidate() {
    let (_server, cli) = single();
    let observer = cli.spawn("--json elect boss");
    observer.event(json!({ "type": "vacant" }));
    let mut first = cli.spawn("--json elect boss one --lease 1m");
    let fence = first.event(json!({ "type": "elected" }))["fence"].clone();
    observer.event(json!({ "type": "leader", "value": "one", "fence": fence }));
    let second = cli.spawn("--json elect boss two --lease 1m");
    first.signal(Signal::TERM);
    first.ends(0, &[]);
    assert!(second.event(json!({ "type": "elected" }))["fence"].as_u64() > fence.as_u64());
    observer.event(json!({ "type": "leader", "value": "two" }));
}

#[test]
fn a_backup_is_restored_as_a_new_cluster() {
    let ((old, cli), mut new) = (single(), Server::single());
    let (file, revision) = (old.folder.path().join("backup"), cli.json("put a 1")["revision"].clone());
    cli.ok(&format!("backup {}", file.display()));
    cli.ok(&format!("restore {} --data {}", file.display(), new.data().display()));
    let restored = new.spawn().joined();
    assert_eq!(restored.json("get a"), json!({ "key": "a", "value": "1", "revision": revision }));
    assert_ne!(restored.json("status")["cluster_uuid"], cli.json("status")["cluster_uuid"]);
    cli.fails(&format!("recover --data {}", old.data().display()), 2, &["in use"]);
}

#[test]
fn bench_reports_its_figures() {
    let (_server, cli) = single();
    for workload in ["write", "read"] {
        let line = format!("bench {workload} --in-flight 4 --seconds 0.2 --value-size 16");
        let report = wait_for("an operation", || Some(cli.json(&line)).filter(|it| it["count"].as_u64() > Some(0)));
        assert!(report["per_s"].as_f64() > Some(0.0) && report["p50_ms"].as_f64() > Some(0.0), "{report}");
        assert!(report["p99_ms"].as_f64() >= report["p50_ms"].as_f64(), "{report}");
    }
}

#[test]
fn bad_usage_and_oversized_input_are_refused() {
    let (server, cli) = single();
    cli.fails("pot a 1", 2, &["put"]);
    cli.fails("--timeout soon get a", 2, &["--timeout"]);
    cli.fails("join --attr west", 2, &["K=V"]);
    cli.fails("join --lease 10ms", 2, &["lease"]);
    Cli::default().fails("--servers 127.0.0.1:http get a", 2, &["127.0.0.1:http"]);
    cli.fails(&format!("put {} 1", "k".repeat(4097)), 1, &["4096"]);
    cli.feed("put big", &vec![0; (1 << 20) + 1]).ends(1, &["1 MiB"]);
    cli.fails("put a 1 --lease 123456", 1, &["lease"]);

    let mut by_variable = Cli::default().command("--json list");
    let mut list = Process::spawn(by_variable.env("QUORATE_SERVERS", format!(" {}, ", server.address)));
    list.ends(0, &[]);
    assert_eq!(list.text(), "[]\n");
}

#[test]
fn bash_completes_commands_and_options() {
    let complete = |words: &str| {
        let script = r#"source <("$0" completions bash); COMP_WORDS=(quorate $1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _quorate quorate "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
        let mut bash = Process::spawn(crate::harness::command("bash").args(["-c", script, crate::rig::CLI, words]));
        bash.ends(0, &[]);
        bash.text().trim().to_owned()
    };
    assert_eq!(["wa", "put --if-r", "index cr"].map(complete), ["watch", "--if-revision", "create"]);
}

#[test]
fn a_write_that_no_quorum_answers_has_an_unknown_outcome() {
    let (servers, cli) = three();
    cli.ok("settings set cluster.fault_detection.timeout 5m");
    let master = cli.settled(3);
    let (masters, others): (Vec<_>, Vec<_>) = servers.iter().partition(|server| server.name == master);
    others.iter().for_each(|server| server.signal(Signal::STOP));
    masters[0].cli().fails("--timeout 1s put a 1", 4, &["outcome is unknown"]);
    masters[0].cli().fails("--timeout 1s get a", 3, &["unavailable"]);
}
