//! The `quorate` commands, against servers in this process and a plain `quorate-server`.

use super::*;
use serde_json::{Value, json};
use std::process::{Child, Command, Stdio};

/// The exit code, the standard output and the standard error.
fn quorate(local: &LocalCluster, line: &str) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_quorate"));
    command.env_clear().env("QUORATE_SERVERS", local.addresses()[0].to_string());
    let patience = if line.contains("--timeout") { &[][..] } else { &["--timeout", "30s"] };
    let output = command.args(patience).args(line.split(' ')).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

fn run(local: &LocalCluster, line: &str) -> Value {
    let (code, output, errors) = quorate(local, &format!("--json {line}"));
    assert_eq!(code, 0, "{line}: {errors}");
    serde_json::from_str(&output).unwrap()
}

fn assert_fails(local: &LocalCluster, line: &str, expected: i32, cause: &str) {
    let (code, _, errors) = quorate(local, line);
    assert!(code == expected && errors.contains(cause), "{line}: {code}, {errors}");
}

#[test]
fn an_index_is_created_listed_moved_drained_and_deleted() {
    let local = LocalCluster::start(3).unwrap();
    (0..3).for_each(|server| obey(local.server(server)));
    run(&local, "index create logs --shards 3 --replicas 1 --set routing.rebalance.enable=none");
    assert_eq!(run(&local, "health --wait")["active_shards"], 6);
    assert_eq!(run(&local, "index list")[0]["settings"]["index.routing.rebalance.enable"], "none");
    let shards = run(&local, "shards");
    let fields = ["index", "shard", "primary", "state"].map(|field| shards[1][field].clone());
    assert_eq!(Value::from(fields.to_vec()), json!(["logs", 0, false, "STARTED"]));
    assert!(quorate(&local, "shards logs").1.starts_with("INDEX"));

    let [primary, replica] = [0, 1].map(|row| shards[row]["node"].as_str().unwrap());
    let free = ["n0", "n1", "n2"].into_iter().find(|name| ![primary, replica].contains(name)).unwrap();
    assert_fails(&local, &format!("reroute move logs 0 {primary} {replica}"), 2, "same_shard");
    run(&local, &format!("reroute move logs 0 {primary} {free}"));
    until_settled(local.cluster(0), 6);
    assert_eq!(run(&local, "explain logs 0")["node"], free);

    run(&local, "drain n2 --wait");
    assert!(run(&local, "shards").as_array().unwrap().iter().all(|copy| copy["node"] != "n2"));
    assert_fails(&local, "--timeout 2s drain n1 --wait", 1, "same_shard");
    run(&local, "drain n1 --undo");

    run(&local, "index set logs number_of_replicas 2");
    assert_fails(&local, "--timeout 2s health --wait", 1, "not green");
    assert!(run(&local, "explain")["summary"].as_str().unwrap().contains("exclude._name"));
    run(&local, "index delete logs");
    assert_eq!(run(&local, "shards"), json!([]));
}

#[test]
fn tasks_are_created_listed_and_removed() {
    let local = LocalCluster::start(1).unwrap();
    run(&local, "task create nightly --kind report --parameters all");
    let mut tasks = local.cluster(0).tasks("report");
    let task = next(&mut tasks);
    task.save([0xff]).wait().unwrap();
    let fields = ["name", "node", "parameters", "progress_base64"].map(|field| run(&local, "task")[0][field].clone());
    assert_eq!(fields, ["nightly", "n0", "all", "/w=="]);
    run(&local, "task remove nightly");
    assert_eq!(run(&local, "task list"), json!([]));
}

#[test]
fn mistakes_get_their_cause_and_exit_code() {
    let local = LocalCluster::start(1).unwrap();
    assert_fails(&local, "index create Logs", 2, "lowercase");
    assert_fails(&local, "index create logs --shards 5000", 2, "from 1 to 1024");
    assert_fails(&local, "index create logs --set replicas", 2, "KEY=VALUE");
    assert_fails(&local, "index delete logs", 1, "no index");
    assert_fails(&local, "shards logs", 1, "no index");
    assert_fails(&local, "drain n9", 2, "no server has the name");
    assert_fails(&local, "task remove t", 1, "no task");
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

#[test]
fn a_plain_server_starts_its_copies_at_once() {
    let (local, folder) = (LocalCluster::start(1).unwrap(), tempfile::tempdir().unwrap());
    let settings = [
        "node.name=plain".into(),
        "node.roles=data".into(),
        "transport.port=0".into(),
        "http.enabled=false".into(),
        format!("discovery.seed_hosts={}", local.addresses()[0]),
        format!("path.data={}", folder.path().display()),
    ];
    let mut command = Command::new(env!("CARGO_BIN_EXE_quorate-server"));
    command.env_clear().args(settings.map(|setting: String| format!("-E{setting}"))).stderr(Stdio::null());
    let _server = Process(command.spawn().unwrap());
    run(&local, "index create a --shards 8 --replicas 0 --set routing.allocation.require._name=plain");
    assert_eq!(run(&local, "health --wait")["active_primary_shards"], 8);
}
