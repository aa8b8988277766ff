use crate::rig::{PATIENCE, eventually, servers, web};
use quorate::{Priority, Transaction};
use serde_json::json;
use std::sync::mpsc::channel;

#[test]
fn a_write_through_one_server_is_read_through_another() {
    let local = servers(3);
    let value: Vec<u8> = (0..=255).collect();
    for round in 0..3 {
        let revision = web(&local, round).send("PUT /_kv/a%20b/%C3%A9+%3F", &value).ok()["revision"].clone();
        let read = web(&local, (round + 1) % 3).call("GET /_kv/a%20b/%C3%A9+%3F");
        assert_eq!(read.body, value);
        assert_eq!(read.headers["quorate-revision"], revision.to_string());
    }
    assert!(local.cluster(0).get("a b/é+?").wait().unwrap().is_some());
    assert_eq!(web(&local, 1).call("DELETE /_kv/a%20b/%C3%A9+%3F").ok()["deleted"], 1);
    web(&local, 2).call("GET /_kv/a%20b/%C3%A9+%3F").refused(404, "there is no key");
    web(&local, 2).call("PUT /_kv//rooted/").ok();
    assert!(local.cluster(0).get("/rooted/").wait().unwrap().is_some_and(|entry| entry.value.is_empty()));
}

#[test]
fn conditions_guard_writes() {
    let local = servers(1);
    let web = web(&local, 0);
    let revision = web.send("PUT /_kv/a?if_revision=0", "1").ok()["revision"].clone();
    assert_eq!(web.send("PUT /_kv/a?if_revision=0", "2").refused(409, "")["found"], revision);
    web.call("DELETE /_kv/a?if_revision=1").refused(409, "");
    let txn = |value| {
        let conditions = json!([{ "key": "b", "absent": true }, { "key": "a", "value": value }]);
        json!({ "if": conditions, "then": [{ "put": "b", "value_base64": "/w==" }, { "delete": "a" }] }).to_string()
    };
    assert_eq!(web.send("POST /_txn", txn("2")).refused(409, "")["condition"], 1);
    let revision = web.send("POST /_txn", txn("1")).ok()["revision"].clone();
    let entries = json!([{ "key": "b", "value_base64": "/w==", "revision": revision }]);
    assert_eq!(web.call("GET /_kv?prefix").ok()["entries"], entries);
}

#[test]
fn a_listing_of_many_pages_is_whole_and_a_prefix_can_be_deleted() {
    let local = servers(1);
    let (web, keys) = (web(&local, 0), Vec::from_iter((0..3000).map(|number| format!("many/{number:04}"))));
    let all = keys.iter().fold(Transaction::new().put("other", ""), |all, key| all.put(key, [b'x'; 1000]));
    let revision = local.cluster(0).transact(all).wait().unwrap().revision;
    for line in ["GET /_kv/many/?prefix", "GET /_kv?prefix=many/"] {
        let listing = web.call(line).ok();
        assert!(listing["entries"].as_array().unwrap().iter().map(|entry| &entry["key"]).eq(&keys));
        assert_eq!(listing["revision"], revision.0);
    }
    assert_eq!(web.call("DELETE /_kv/many/?prefix=false").ok()["deleted"], 0);
    assert_eq!(web.call("DELETE /_kv/many/?prefix").ok()["deleted"], 3000);
    for line in ["DELETE /_kv/?prefix", "DELETE /_kv?prefix=", "DELETE /_kv?prefix=true"] {
        web.call(line).refused(400, "all keys");
    }
    assert_eq!(web.call("GET /_kv/?prefix").ok()["entries"].as_array().unwrap().len(), 1);
    assert_eq!(web.call("DELETE /_kv?prefix&all").ok()["deleted"], 1);
}

#[test]
fn bad_input_is_refused_with_its_cause_and_changes_nothing() {
    let local = servers(1);
    let (web, long) = (web(&local, 0), format!("PUT /_kv/{}", "%41".repeat(4097)));
    for (line, body, status, words) in [
        ("PUT /_kv/a?if_revison=3", "", 400, "takes if_revision"),
        ("PUT /_kv/a?if_revision=", "", 400, "a whole number"),
        ("PUT /_kv/a?if_revision=0&if_revision=1", "", 400, "twice"),
        ("PUT /_kv/a?lease=", "", 400, "not a lease's token"),
        ("PUT /_kv/a?lease=999", "", 404, "999"),
        ("PUT /_kv/a?timeout=5", "", 400, "with its unit"),
        ("PUT /_kv/a?timeout=1h", "", 400, "at most 5m"),
        ("PUT /_kv/", "", 400, "empty"),
        ("PUT /_kv/%ff", "", 400, "UTF-8"),
        (&long, "", 413, "4 KiB"),
        ("DELETE /_kv/a?prefix&if_revision=1", "", 400, "if_revision"),
        ("DELETE /_kv/", "", 400, "empty"),
        ("POST /_kv/a", "", 405, "Allow"),
        ("GET /_leases", "", 405, "does not take GET"),
        ("PUT /_leases/", "", 400, "token is missing"),
        ("GET /_kv/services/", "", 404, "add ?prefix"),
        ("POST /_txn", "{", 400, "JSON"),
        ("POST /_leases", r#"{"ttl":"1h"}"#, 400, "in the URL"),
        ("POST /_leases?ttl=1ms", "", 400, "from 1s"),
        ("POST /_locks/a", "", 400, "?lease="),
        ("GET /_watch?from=999999", "", 400, "999999"),
        ("GET /_events?from=999999", "", 400, "999999"),
        ("GET /_events?from=x", "", 400, "a revision"),
    ] {
        web.send(line, body).refused(status, words);
    }
    assert_eq!(local.cluster(0).list("").wait().unwrap(), []);
}

#[test]
fn without_a_master_a_write_is_refused_and_only_local_reads_work() {
    let mut local = servers(3);
    let web = web(&local, 0);
    web.send("PUT /_kv/a", "1").ok();
    web.call("GET /_ready").ok();
    local.partition(&[0]);
    eventually("the master is lost", || local.cluster(0).state().master_id().is_none().then_some(()));
    web.send("PUT /_kv/a?timeout=200ms", "2").refused(503, "unavailable");
    for path in ["/_kv/a", "/_kv?prefix&", "/_watch", "/_events", "/_locks", "/_locks/a", "/_ready"] {
        let separator = if path.contains('?') { "" } else { "?" };
        web.call(&format!("GET {path}{separator}timeout=100ms")).refused(503, "");
    }
    assert_eq!(web.call("GET /_kv/a?local").text(), "1");
    local.heal();
    assert_eq!(web.call("GET /_kv/a?timeout=50s").text(), "1");
}

#[test]
fn a_write_that_the_master_does_not_answer_is_unknown() {
    let local = servers(3);
    // On a busy machine the follower may give its master up before the write comes, so this may take more tries.
    let reply = eventually("a write is left in doubt", || {
        local.settle().unwrap();
        let (master, (enter, entered), (_thaw, frozen)) = (local.master().unwrap(), channel(), channel::<()>());
        let freeze = move |_: &_| {
            enter.send(()).unwrap();
            frozen.recv().unwrap_err();
            Ok(Transaction::new())
        };
        let _update = local.server(master).update(Priority::Normal, PATIENCE, freeze);
        entered.recv().ok()?;
        let reply = web(&local, (master + 1) % 3).send("PUT /_kv/a?timeout=100ms", "1");
        (![200, 503].contains(&reply.status)).then_some(reply)
    });
    assert_eq!((reply.status, &reply.json()["outcome"]), (504, &json!("unknown")));
}
