//! State, health, nodes, settings and voters.

use crate::rig::{Rig, keys};
use serde_json::{Value, json};

const NO_MASTER: &str = "cluster_manager_not_discovered_exception";

#[test]
fn state_by_metric_and_index() {
    let rig = Rig::start(2);
    let (http, master) = (rig.http(0), rig.id(rig.0.master().unwrap()));
    http.create("logs", 2, 1);
    http.create("other", 1, 2);
    http.json("/_cluster/health?wait_for_active_shards=6&wait_for_no_relocating_shards");

    let state = http.json("/_cluster/state");
    let caller = quorate::Cluster::connect(rig.0.addresses(), quorate::ClientOptions::default()).wait().unwrap();
    assert_eq!(state, caller.fetch_state().wait().unwrap().to_json());
    assert!(state["master_node"] == master && state["cluster_manager_node"] == master);
    assert_eq!(state["nodes"][rig.id(1)]["attributes"], json!({ "zone": "z1" }));
    let (logs, copy) =
        (&state["metadata"]["indices"]["logs"], &state["routing_table"]["indices"]["logs"]["shards"]["1"][0]);
    assert_eq!(logs["primary_terms"], json!({ "0": 1, "1": 1 }));
    assert!(logs["in_sync_allocations"]["1"].as_array().unwrap().contains(&copy["allocation_id"]["id"]));
    assert!(state["routing_nodes"]["nodes"][copy["node"].as_str().unwrap()].as_array().unwrap().contains(copy));
    let vacant = &state["routing_nodes"]["unassigned"][0];
    assert!(
        vacant["index"] == "other" && vacant.get("node") == Some(&Value::Null) && vacant.get("allocation_id").is_none()
    );
    assert!(vacant["unassigned_info"]["reason"] == "INDEX_CREATED" && vacant["recovery_source"]["type"] == "PEER");

    let some = http.json("/_cluster/state/version,master_node,nonsense");
    assert_eq!(keys(&some), ["cluster_name", "cluster_uuid", "version", "state_uuid", "master_node"]);
    let some = http.json("/_cluster/state/metadata,routing_table/lo*,nope?flat_settings");
    assert_eq!([&some["metadata"]["indices"], &some["routing_table"]["indices"]].map(keys), [["logs"]; 2]);
    assert_eq!(some["metadata"]["indices"]["logs"]["settings"]["index.number_of_shards"], "2");
    http.ask("GET /_cluster/state/metadata/nope?ignore_unavailable=false").fails(404, "index_not_found_exception");
    assert_eq!(http.json("/_cluster/state/_all/_all"), state);
    let late = http.json("/_cluster/state?wait_for_metadata_version=999999&wait_for_timeout=10ms");
    assert_eq!(late["wait_for_timed_out"], true);
}

#[test]
fn a_read_on_any_server_sees_what_another_acknowledged() {
    let rig = Rig::start(3);
    let writer = rig.http(rig.0.master().unwrap());
    for round in 0..60 {
        writer.send("PUT /_cluster/settings", json!({ "transient": { "cluster.metadata.round": round } })).ok();
        let seen = rig.http(round % 3).json("/_cluster/settings?flat_settings");
        assert_eq!(seen["transient"]["cluster.metadata.round"], round.to_string());
    }
}

#[test]
fn a_large_state_is_whole() {
    let rig = Rig::idle(1, |config| config);
    let (http, settings) = (rig.http(0), json!({ "settings": { "number_of_shards": 1000, "number_of_replicas": 2 } }));
    http.send("PUT /big?wait_for_active_shards=0", settings).ok();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert_eq!(keys(&http.json("/_cluster/state")["routing_table"]["indices"]["big"]["shards"]).len(), 1000)
        });
        scope.spawn(|| {
            assert_eq!(keys(&http.json("/_cluster/health?level=shards")["indices"]["big"]["shards"]).len(), 1000)
        });
        scope.spawn(|| assert_eq!(http.text("/_cat/shards?s=shard:desc").lines().count(), 3000));
    });
}

#[test]
fn health_waits() {
    let rig = Rig::idle(2, |config| config);
    let http = rig.http(0);
    let empty = http.json("/_cluster/health?wait_for_events=languid&human");
    assert!(empty["status"] == "green" && empty["active_shards_percent_as_number"].is_f64(), "{empty}");
    assert_eq!(empty["active_shards_percent"], "100.0%");
    for (nodes, status) in [("2", 200), ("1", 408), ("%3E%3D2", 200), ("%3E2", 408), ("le(2)", 200), ("lt(2)", 408)] {
        let health = http.ask(&format!("GET /_cluster/health?timeout=1ms&wait_for_nodes={nodes}")).with_status(status);
        assert!(health["timed_out"] == (status == 408) && health["number_of_nodes"] == 2);
    }
    http.ask("GET /_cluster/health?wait_for_nodes=le(2").refuses("wait_for_nodes");
    http.ask("GET /_cluster/health?wait_for_status=blue").refuses("green");
    assert_eq!(http.ask("GET /_cluster/health/logs?timeout=10ms").with_status(408)["status"], "red");
    assert_eq!(http.json("/_cluster/health/logs*")["status"], "green");

    let waiter = std::thread::spawn(move || http.json("/_cluster/health/logs?wait_for_status=green&level=shards"));
    assert_eq!(http.ask("PUT /logs?timeout=10ms").ok()["shards_acknowledged"], false);
    http.until("/_cluster/health", |health| health["initializing_shards"] == 1);
    for wait in ["status=green", "no_initializing_shards", "active_shards=1", "active_shards=all"] {
        http.ask(&format!("GET /_cluster/health?timeout=10ms&wait_for_{wait}")).with_status(408);
    }
    assert!(!waiter.is_finished());
    (0..2).for_each(|number| rig.host_copies(number));
    let shard = json!({
        "status": "green", "primary_active": true, "active_shards": 2, "relocating_shards": 0, "initializing_shards": 0,
        "unassigned_shards": 0,
    });
    assert_eq!(waiter.join().unwrap()["indices"]["logs"]["shards"], json!({ "0": shard }));

    http.create("wide", 1, 3);
    let all = http.json("/_cluster/health?wait_for_active_shards=4&level=indices");
    assert!(all["status"] == "yellow" && all["indices"]["wide"].get("shards").is_none(), "{all}");
    assert_eq!(http.json("/_cluster/health/logs?wait_for_status=yellow")["status"], "green");
    assert!(http.json("/_cluster/pending_tasks")["tasks"].is_array());
}

#[test]
fn waiting_requests_leave_room_for_others() {
    let rig = Rig::start(1);
    let http = rig.http(0);
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
    let places = (descriptors / 32).min(2048) as usize;
    let (sender, replies) = std::sync::mpsc::channel();
    for sender in std::iter::repeat_n(sender, places + 1) {
        std::thread::spawn(move || sender.send(http.ask("GET /_cluster/health/later?timeout=5m")));
    }
    replies.recv().unwrap().fails(429, "rejected_execution_exception");
    http.ask("PUT /later?wait_for_active_shards=0").ok();
    assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), places);
}

#[test]
fn nodes_by_filter_and_metric() {
    let rig = Rig::start(3);
    let (http, _client) = (rig.http(0), rig.0.client("app").unwrap());
    let master = format!("n{}", rig.0.master().unwrap());
    let names = |filter: &str| {
        let nodes = http.json(&format!("/_nodes/{filter}"));
        let mut names =
            Vec::from_iter(nodes["nodes"].as_object().unwrap().values().map(|it| it["name"].as_str().unwrap()));
        assert_eq!(nodes["_nodes"]["total"], names.len());
        names.sort();
        names.join(" ")
    };
    http.until("/_nodes", |nodes| nodes["_nodes"]["total"] == 4);
    for (filter, expected) in [
        ("_local", "n0"),
        ("_master", &master),
        ("_cluster_manager", &master),
        (&format!("n1,{}", rig.id(2)), "n1 n2"),
        ("zone:z1", "n1"),
        ("n*", "n0 n1 n2"),
        ("data:true", "n0 n1 n2"),
        ("_all,master:false", "app"),
        ("os,http", "app n0 n1 n2"),
        ("nobody", ""),
    ] {
        assert_eq!(names(filter), expected, "{filter}");
    }
    let node = &http.json("/_nodes/_all/http")["nodes"][rig.id(1)];
    assert!(node["http"]["publish_address"] == rig.http(1).0.to_string() && node.get("transport").is_none(), "{node}");
    assert_eq!(node["roles"], json!(["cluster_manager", "data"]));
    let node = &http.json("/_nodes?flat_settings")["nodes"][rig.id(1)];
    assert!(node["settings"]["node.attr.zone"] == "z1" && node["process"]["id"] == std::process::id(), "{node}");
    assert!(node.get("jvm").is_none());
}

#[test]
fn cluster_settings() {
    let rig = Rig::start(1);
    let (http, put) = (rig.http(0), |body| rig.http(0).send("PUT /_cluster/settings?flat_settings", body));
    let key = |rest: &str| format!("cluster.routing.allocation.{rest}");
    let set = put(json!({
        "persistent": { key("enable"): "none", "cluster": { "metadata": { "a": 4, "a.b": false } } },
        "transient": { key("awareness.attributes"): ["zone", "rack"], key("exclude._name"): "x,y" },
    }));
    let mut stored = http.json("/_cluster/settings?flat_settings");
    assert_eq!(
        stored["transient"],
        json!({ key("awareness.attributes"): ["zone", "rack"], key("exclude._name"): "x,y" })
    );
    stored["acknowledged"] = true.into();
    assert_eq!(set.ok(), stored);
    let nested = http.json("/_cluster/settings?include_defaults");
    assert_eq!(nested["persistent"]["cluster"]["metadata"], json!({ "a": "4", "a.b": "false" }));
    let (defaults, routing) = (&nested["defaults"], &nested["defaults"]["cluster"]["routing"]);
    assert!(defaults["node"]["attr"]["zone"] == "z0" && routing["rebalance"]["enable"] == "all", "{defaults}");
    assert!(routing["allocation"].get("enable").is_none());

    put(json!({ "persistent": { "no.such": null } })).fails(400, "settings_exception");
    put(json!({ "persistent": { "cluster.name": "other" } })).fails(400, "settings_exception");
    put(json!({ "persistent": { "cluster.metadata.c": 1, key("enable"): "sometimes" } })).refuses("sometimes");
    let reset = put(json!({ "persistent": { "cluster.metadata.*": null }, "transient": { "*": null } }));
    assert_eq!(reset.ok(), json!({ "acknowledged": true, "persistent": {}, "transient": {} }));
    assert_eq!(
        http.json("/_cluster/settings?flat_settings"),
        json!({ "persistent": { key("enable"): "none" }, "transient": {} })
    );

    put(json!({ "persistent": { "cluster.blocks.read_only": true } })).ok();
    assert_eq!(keys(&http.json("/_cluster/state/blocks")["blocks"]["global"]), ["6"]);
    http.ask("PUT /logs").fails(403, "cluster_block_exception");
    put(json!({ "persistent": { "cluster.blocks.read_only": null } })).ok();
    assert_eq!(http.json("/_cluster/state/blocks")["blocks"], json!({}));
}

#[test]
fn voting_exclusions() {
    let rig = Rig::start(3);
    let http = rig.http(0);
    let ask = |method: &str, query: &str| http.ask(&format!("{method} /_cluster/voting_config_exclusions?{query}"));
    let coordination = || http.json("/_cluster/state/metadata")["metadata"]["cluster_coordination"].clone();
    ask("POST", "").refuses("node_names");
    ask("POST", "node_ids=a&node_names=b").refuses("node_names");
    for query in ["node_names=ghost", "node_ids=n1"] {
        let reply = ask("POST", query);
        assert_eq!((reply.status, reply.body.as_str()), (200, ""));
    }
    let absent = json!([{ "node_id": "n1", "node_name": "_absent_" }, { "node_id": "_absent_", "node_name": "ghost" }]);
    assert_eq!(coordination()["voting_config_exclusions"], absent);
    assert_eq!(ask("DELETE", "").status, 200);

    assert_eq!(ask("POST", &format!("node_ids={}", rig.id(2))).status, 200);
    let now = coordination();
    assert_eq!(now["voting_config_exclusions"], json!([{ "node_id": rig.id(2), "node_name": "n2" }]));
    assert!(!now["last_committed_config"].as_array().unwrap().contains(&rig.id(2).into()), "{now}");
    ask("DELETE", "timeout=10ms").fails(500, "timeout_exception");
    ask("POST", "node_names=n0,n1&timeout=10ms").fails(500, "timeout_exception");
    assert_eq!(ask("DELETE", "wait_for_removal=false").status, 200);
    assert_eq!(coordination()["voting_config_exclusions"], json!([]));
}

#[test]
fn without_a_master_only_local_reads_answer() {
    let mut rig = Rig::start(3);
    let http = rig.http(0);
    http.create("logs", 1, 0);
    (1..3).for_each(|number| rig.0.kill(number));
    let state = http.until("/_cluster/state?local", |state| state["master_node"].is_null());
    assert_eq!([&state["blocks"]["global"], &state["metadata"]["indices"]].map(keys), [["2"], ["logs"]]);

    let reads = ["_cluster/state", "_cluster/settings", "_cluster/pending_tasks", "logs", "_cat/nodes", "_cat/shards"];
    for path in reads {
        let error = http.ask(&format!("GET /{path}?cluster_manager_timeout=10ms")).fails(503, NO_MASTER);
        assert!(error["reason"].is_null() && error["caused_by"]["reason"].is_string());
        assert_eq!(http.ask(&format!("GET /{path}?local")).status, 200, "{path}");
    }
    for request in ["GET /_cluster/health?timeout=10ms", "PUT /more?master_timeout=0", "DELETE /logs?master_timeout=0"]
    {
        http.ask(request).fails(503, NO_MASTER);
    }
    let health = http.json("/_cluster/health?local");
    assert!(health["status"] == "red" && health["discovered_master"] == false && health["active_shards"] == 1);
    assert_eq!(http.text("/_cat/master?v&local"), "id host ip node\n-  -    -  -\n");
    assert!(http.text("/_cat/nodes?local&h=m").lines().all(|mark| mark == "x"));
    assert!(http.json("/")["name"] == "n0" && http.json("/_nodes")["nodes"][rig.id(0)].is_object());
    http.text("/_cat/shards?help");

    let waiter = std::thread::spawn(move || http.json("/_cluster/state/master_node"));
    rig.0.restart(1).unwrap();
    assert!(waiter.join().unwrap()["master_node"].is_string());
}

#[test]
fn the_block_all_refuses_local_reads_of_indices() {
    let mut rig = Rig::idle(3, |config| config.set("cluster.no_master_block", "all").unwrap());
    let http = rig.http(0);
    (1..3).for_each(|number| rig.0.kill(number));
    http.until("/_cluster/state?local", |state| state["master_node"].is_null());
    http.ask("GET /_all?local").fails(503, "cluster_block_exception");
}
