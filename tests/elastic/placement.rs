//! Reroute and explanations.

use crate::rig::{Http, Rig, keys};
use serde_json::{Value, json};
use std::time::Duration;

const EXPLAIN: &str = "POST /_cluster/allocation/explain";

/// The servers of the copies of `logs`, the primary's first.
fn holders(http: Http) -> Vec<String> {
    http.text("/_cat/shards/logs?h=node").lines().map(Into::into).collect()
}

fn reroute(http: Http, query: &str, command: Value) -> crate::rig::Reply {
    http.send(&format!("POST /_cluster/reroute?{query}"), json!({ "commands": [command] }))
}

#[test]
fn a_move_shows_once_by_index_and_twice_by_node() {
    let rig = Rig::start(3);
    let http = rig.http(0);
    http.create("logs", 1, 1);
    http.settle("green");
    let before = holders(http);
    let free = (0..3).find(|number| !before.contains(&format!("n{number}"))).unwrap();
    let go =
        |from: &str, to: &str| json!({ "move": { "index": "logs", "shard": "0", "from_node": from, "to_node": to } });
    let (target, id) = (format!("n{free}"), rig.id(free));

    reroute(http, "", go(&before[0], &before[1])).refuses("same_shard");
    reroute(http, "", go(&target, &before[1])).refuses("no copy");
    reroute(http, "", go(&before[0], "nobody")).refuses("nobody");
    reroute(http, "", json!({ "fly": {} })).fails(400, "x_content_parse_exception");
    let refused = reroute(http, "explain&metric=none", go(&before[0], &before[1])).ok();
    let decisions = refused["explanations"][0]["decisions"].as_array().unwrap();
    assert!(decisions.iter().any(|it| it["decider"] == "same_shard" && it["decision"] == "NO"), "{refused}");
    assert_eq!(keys(&refused["state"]), ["cluster_uuid"]);

    let state = &reroute(http, "dry_run", go(&before[0], &target)).ok()["state"];
    assert!(state.get("metadata").is_none() && state.get("cluster_name").is_none());
    let (leaving, arriving) =
        (&state["routing_table"]["indices"]["logs"]["shards"]["0"][0], &state["routing_nodes"]["nodes"][&id][0]);
    assert!(leaving["state"] == "RELOCATING" && leaving["relocating_node"] == id, "{leaving}");
    assert!(arriving["state"] == "INITIALIZING" && arriving["relocating_node"] == leaving["node"], "{arriving}");
    assert_eq!(arriving["allocation_id"]["id"], leaving["allocation_id"]["relocation_id"]);
    assert_eq!(holders(http), before);

    reroute(http, "", go(&before[0], &target)).ok();
    http.settle("green");
    assert_eq!(holders(http), [target, before[1].clone()]);
}

#[test]
fn each_command_gets_its_own_decisions() {
    let rig = Rig::start(1);
    let http = rig.http(0);
    http.create("logs", 1, 0);
    let on = |shard| json!({ "index": "logs", "shard": shard, "node": rig.id(0) });
    let commands = json!([{ "cancel": on(9) }, { "allocate_replica": on(0) }, { "allocate_empty_primary": on(0) }]);
    let answer = http.send("POST /_cluster/reroute?explain", json!({ "commands": commands })).ok();
    for (at, (name, why)) in
        [("cancel", "no copy"), ("allocate_replica", "replica"), ("allocate_empty_primary", "primary")]
            .into_iter()
            .enumerate()
    {
        let (explanation, decision) = (&answer["explanations"][at], &answer["explanations"][at]["decisions"][0]);
        assert!(explanation["command"] == name && decision["decision"] == "NO", "{explanation}");
        assert_eq!(decision["decider"], format!("{name}_allocation_command"));
        assert!(decision["explanation"].as_str().unwrap().contains(why), "{decision}");
    }
    assert_eq!(answer["explanations"][0]["parameters"]["allow_primary"], false);
    let plain = http.ask("POST /_cluster/reroute?retry_failed&explain&metric=metadata").ok();
    assert!(plain["explanations"] == json!([]) && keys(&plain["state"]) == ["cluster_uuid", "metadata"]);
}

#[test]
fn explanations_name_the_rule() {
    let rig = Rig::start(2);
    let http = rig.http(0);
    http.ask(EXPLAIN).refuses("no copy is unassigned");
    http.create("logs", 1, 0);
    let about = |index, shard| http.send(EXPLAIN, json!({ "index": index, "shard": shard, "primary": true }));
    http.send(EXPLAIN, json!({ "index": "logs" })).fails(400, "action_request_validation_exception");
    about("nope", 0).fails(404, "index_not_found_exception");
    about("logs", 7).fails(404, "shard_not_found_exception");

    let started = about("logs", 0).ok();
    assert!(started["current_state"] == "started" && started["current_node"]["name"] == holders(http)[0], "{started}");
    assert!(started["can_remain_on_current_node"] == "yes" && started["can_rebalance_to_other_node"] == "no");
    assert_eq!(started["node_allocation_decisions"][0]["node_decision"], "worse_balance");

    let nowhere = json!({ "routing.allocation.require.zone": "none" });
    http.send("PUT /logs/_settings", nowhere.clone()).ok();
    let stuck = about("logs", 0).ok();
    assert!(
        stuck["can_remain_decisions"][0]["decider"] == "filter" && stuck["can_move_to_other_node"] == "no",
        "{stuck}"
    );

    http.send("PUT /picky?wait_for_active_shards=0", json!({ "settings": nowhere })).ok();
    http.until("/_cluster/health", |health| health["status"] == "red");
    let path = "/_cluster/allocation/explain?include_disk_info";
    let vacant = http.until(path, |answer| keys(&answer["cluster_info"]["nodes"]).len() == 2);
    assert!(vacant["index"] == "picky" && vacant["can_allocate"] == "no", "{vacant}");
    assert_eq!(vacant["unassigned_info"]["last_allocation_status"], "no");
    let deciders = |answer: &Value| answer["node_allocation_decisions"][0]["deciders"].as_array().unwrap().len();
    assert!(deciders(&vacant) == 1 && deciders(&http.json(&format!("{path}&include_yes_decisions"))) > 1);
}

#[test]
fn a_lost_copy_waits_for_its_server() {
    let mut rig = Rig::idle(3, |config| config.node_lease(Duration::from_secs(3)));
    (0..3).for_each(|number| rig.host_copies(number));
    rig.http(0).create("logs", 1, 1);
    rig.http(0).settle("green");
    let lost: usize = holders(rig.http(0))[0][1..].parse().unwrap();
    let (http, id) = (rig.http((lost + 1) % 3), rig.id(lost));
    rig.0.kill(lost);
    http.until("/_nodes", |nodes| nodes["nodes"].get(&id).is_none());
    let health = http.until("/_cluster/health", |health| health["delayed_unassigned_shards"] == 1);
    assert!(health["status"] == "yellow" && health["active_shards_percent_as_number"] == 50.0, "{health}");

    let delayed = http.ask(EXPLAIN).ok();
    assert!(delayed["can_allocate"] == "allocation_delayed" && delayed["configured_delay_in_millis"] == 60_000);
    assert_eq!(http.text("/_cat/shards?h=ur,ud").lines().last(), Some(format!("NODE_LEFT node_left [{id}]").as_str()));
    http.send("PUT /logs/_settings", json!({ "index.unassigned.node_left.delayed_timeout": "0" })).ok();
    http.settle("green");
    assert_eq!(http.json("/_cluster/state")["metadata"]["indices"]["logs"]["primary_terms"]["0"], 2);
}
