//! Indices and their settings.

use crate::rig::{JSON, Rig, keys};
use serde_json::json;

const MISSING: &str = "index_not_found_exception";

#[test]
fn create_get_and_delete() {
    let rig = Rig::start(1);
    let http = rig.http(0);
    http.send("PUT /metrics", json!({ "mappings": {}, "settings": { "index": { "refresh_interval": "10s" } } })).ok();
    let index = &http.json("/metrics/?human")["metrics"];
    assert_eq!(keys(index), ["aliases", "mappings", "settings"]);
    let settings = &index["settings"]["index"];
    assert!(settings["number_of_replicas"] == "1" && settings["refresh_interval"] == "10s", "{settings}");
    assert_eq!(["uuid", "creation_date_string"].map(|key| settings[key].as_str().unwrap().len()), [22, 24]);
    assert_eq!(
        http.ask("PUT /metrics").fails(400, "resource_already_exists_exception")["index_uuid"],
        settings["uuid"]
    );
    assert_eq!(http.ask("DELETE /metrics").ok(), json!({ "acknowledged": true }));

    http.create("cafe", 1, 0);
    assert_eq!(http.ask("PUT /caf%C3%A9").ok()["index"], "café");
    assert_eq!(["HEAD /cafe", "HEAD /nope"].map(|request| http.ask(request).status), [200, 404]);
    assert_eq!(http.ask("DELETE /nope").fails(404, MISSING)["resource.id"], "nope");
}

#[test]
fn what_an_index_cannot_be() {
    let rig = Rig::start(1);
    let http = rig.http(0);
    for name in ["Logs", "_logs", "a%20b", "a%2Fb", "a,b", "a*", "a:b", "%0A", &"x".repeat(256)] {
        http.ask(&format!("PUT /{name}")).fails(400, "invalid_index_name_exception");
    }
    http.ask("GET /_nonsense").fails(400, "invalid_index_name_exception");
    http.send("PUT /bad", json!({ "settings": { "number_of_shards": 0 } })).refuses("number_of_shards");
    http.send("PUT /bad", json!({ "aliases": { "other": {} } })).refuses("aliases");
    http.send("PUT /bad", json!({ "settings": { "number_of_replica": 1 } })).fails(400, "settings_exception");
    for body in [r#"{"number_of_shards":1}"#, r#"{"settings":{"#, r#"{"settings":1}"#, "[]"] {
        http.raw("PUT /bad", JSON, body).fails(400, "parse_exception");
    }
    assert_eq!(http.json("/*"), json!({}));
}

#[test]
fn wildcards_and_their_options() {
    let rig = Rig::start(1);
    let http = rig.http(0);
    ["bar", "baz", "foo"].into_iter().for_each(|name| http.create(name, 1, 0));
    for (path, expected) in [
        ("_all", "bar baz foo"),
        ("foo,*z", "baz foo"),
        ("*,-baz", "bar foo"),
        ("*,-b*", "foo"),
        ("nope*", ""),
        ("nope,foo?ignore_unavailable", "foo"),
        ("b*,foo?expand_wildcards=closed", "foo"),
        ("b*?expand_wildcards=open,closed", "bar baz"),
    ] {
        assert_eq!(keys(&http.json(&format!("/{path}"))).join(" "), expected, "{path}");
    }
    for request in ["GET /nope*?allow_no_indices=false", "GET /-foo", "DELETE /foo,nope"] {
        http.ask(request).fails(404, MISSING);
    }
    // What a script sends when its variables are empty.
    for request in ["DELETE /", "DELETE //", "DELETE /,", "DELETE /%20", "DELETE //foo"] {
        http.ask(request);
        assert_eq!(keys(&http.json("/_all")).len(), 3, "{request}");
    }
    http.ask("DELETE /b*").ok();
    assert_eq!(keys(&http.json("/_settings")), ["foo"]);
}

#[test]
fn settings_change_and_reset() {
    let rig = Rig::start(1);
    let http = rig.http(0);
    ["a", "b"].into_iter().for_each(|name| http.create(name, 2, 0));
    let replicas = || {
        let all = http.json("/_settings/index.number_of_r*?flat_settings");
        ["a", "b"].map(|name| all[name]["settings"]["index.number_of_replicas"].as_str().unwrap().to_owned())
    };
    for (path, body, expected) in [
        ("a/_settings", json!({ "index": { "number_of_replicas": 2 } }), ["2", "0"]),
        ("_settings", json!({ "settings": { "number_of_replicas": "3" } }), ["3", "3"]),
        ("*/_settings?preserve_existing", json!({ "number_of_replicas": 0, "refresh_interval": "5s" }), ["3", "3"]),
        ("b,nope/_settings?ignore_unavailable", json!({ "index.number_of_replicas": null }), ["3", "1"]),
    ] {
        assert_eq!(http.send(&format!("PUT /{path}"), body).ok(), json!({ "acknowledged": true }));
        assert_eq!(replicas(), expected, "{path}");
    }
    let refresh = |query: &str| http.json(&format!("/a/_settings/*refresh*?{query}"));
    assert_eq!(refresh(""), json!({ "a": { "settings": { "index": { "refresh_interval": "5s" } } } }));
    http.send("PUT /a/_settings", json!({ "refresh_interval": null })).ok();
    assert_eq!(refresh(""), json!({}));
    assert_eq!(refresh("include_defaults&flat_settings")["a"]["defaults"], json!({ "index.refresh_interval": "1s" }));

    http.send("PUT /a/_settings", json!({ "number_of_shards": 3 })).refuses("number_of_shards");
    http.send("PUT /a/_settings", json!({})).fails(400, "action_request_validation_exception");
    http.send("PUT /nope/_settings", json!({ "number_of_replicas": 1 })).fails(404, MISSING);
}

#[test]
fn a_read_only_index_holds_back_the_whole_request() {
    let rig = Rig::start(1);
    let http = rig.http(0);
    ["a", "b"].into_iter().for_each(|name| http.create(name, 1, 0));
    http.send("PUT /b/_settings", json!({ "index.blocks.read_only": true })).ok();
    assert_eq!(keys(&http.json("/_cluster/state/blocks")["blocks"]["indices"]["b"]), ["5"]);
    let before = http.json("/_all");
    http.ask("DELETE /*").fails(403, "cluster_block_exception");
    http.send("PUT /_settings", json!({ "number_of_replicas": 2 })).fails(403, "cluster_block_exception");
    assert_eq!(http.json("/_all"), before);
    http.send("PUT /_settings", json!({ "index.blocks.read_only": false })).ok();
    http.ask("DELETE /_all").ok();
    assert_eq!(http.json("/_all"), json!({}));
}
