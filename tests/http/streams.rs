use crate::rig::{servers, web};
use quorate::Transaction;

#[test]
fn a_watch_resumes_on_another_server_from_any_event() {
    let local = servers(2);
    let (cluster, a, b) = (local.cluster(0), web(&local, 0), web(&local, 1));
    cluster.put("w/old", "a\n\nid: 1\r\ndata: b").wait().unwrap();
    let mut watch = a.stream("/_watch/w/", None);
    assert_eq!(watch.next().unwrap()["value"], "a\n\nid: 1\r\ndata: b");
    assert_eq!(b.stream("/_watch/w/", Some(&watch.id)).until_synced(), ["resync", "put w/old"]);
    assert_eq!(watch.told(1), ["synced"]);

    cluster.transact(Transaction::new().put("w/a", "").put("other", "").put("w/b", "").delete("w/old")).wait().unwrap();
    let last = cluster.put("w/c", "").wait().unwrap();
    let changes = ["put w/a", "put w/b", "delete w/old", "put w/c"];
    for seen in 0..changes.len() {
        assert_eq!(b.stream("/_watch?prefix=w/&from=0", Some(&watch.id)).until_synced(), changes[seen..]);
        assert_eq!(watch.told(1), [changes[seen]]);
    }
    assert_eq!(watch.id, last.0.to_string());
    assert_eq!(a.stream(&format!("/_watch/w/?from={}", last.0 - 1), None).until_synced(), ["put w/c"]);
}

#[test]
fn events_resume_on_another_server_in_the_same_order() {
    let local = servers(2);
    let (a, b) = (web(&local, 0), web(&local, 1));
    // Both servers listen by now, so both keep what follows.
    let present = b.stream("/_events", None).until_synced();
    let mut events = a.stream("/_events", None);
    assert_eq!(events.until_synced(), present);
    assert!(present.contains(&"joined n1".into()) && present[2].starts_with("master"), "{present:?}");

    b.send("POST /_events/start", "now").ok();
    assert_eq!(events.next().unwrap()["payload"], "now");
    let client = local.client("worker").unwrap();
    client.cluster().set_attribute("zone", "west").wait().unwrap();
    client.cluster().send("news", [0xff]).wait().unwrap();
    client.leave().wait().unwrap();
    let expected = ["joined worker", "updated worker", "custom worker news", "left worker"];
    for seen in 0..expected.len() {
        let resumed = b.stream("/_events", Some(&events.id)).filter(|event| event["type"] != "synced");
        let kinds = resumed.take(expected.len() - seen).map(|event| event["type"].as_str().unwrap().to_owned());
        assert!(kinds.eq(expected[seen..].iter().map(|event| event.split(' ').next().unwrap())));
        assert_eq!(events.told(1), [expected[seen]]);
    }
}

#[test]
fn a_listener_that_is_too_far_behind_is_told_so() {
    let local = servers(1);
    let web = web(&local, 0);
    let mut events = web.stream("/_events", None);
    let present = events.until_synced();
    let early = events.id.clone();
    for _ in 0..17 {
        web.send("POST /_events/bulk", vec![b'x'; 1 << 20]).ok();
        assert_eq!(events.told(1), ["custom n0 bulk"]);
    }
    assert_eq!(web.stream("/_events", Some(&early)).until_synced(), [&["resync".into()], &present[..]].concat());
}
