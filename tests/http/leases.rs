use crate::rig::{Web, eventually, servers, web};
use serde_json::json;
use std::thread;
use std::time::{Duration, Instant};

fn await_waiters(web: Web, count: usize) {
    eventually("the queue has that length", || (web.call("GET /_locks").ok()[0]["waiting"] == count).then_some(()));
}

#[test]
fn a_lease_lasts_while_any_server_renews_it_and_no_longer() {
    let local = servers(3);
    let lease = web(&local, 0).lease("3s");
    web(&local, 1).send(&format!("PUT /_kv/a?lease={lease}"), "1").ok();
    let (start, mut sent) = (Instant::now(), Instant::now());
    for turn in (0..3).cycle().take_while(|_| start.elapsed() < Duration::from_secs(4)) {
        sent = Instant::now();
        assert_eq!(web(&local, turn).call(&format!("PUT /_leases/{lease}")).ok()["ttl_ms"], 3000);
    }
    assert_eq!(web(&local, 2).call("GET /_kv/a").headers["quorate-lease"], lease.split_once('-').unwrap().0);
    eventually("the key goes", || (web(&local, 0).call("GET /_kv/a").status == 404).then_some(()));
    assert!(sent.elapsed() >= Duration::from_secs(3));
    assert_eq!(web(&local, 0).call(&format!("PUT /_leases/{lease}")).refused(404, "")["type"], "unknown_lease");
}

#[test]
fn only_the_token_ends_a_lease() {
    let local = servers(1);
    let web = web(&local, 0);
    let lease = web.lease("1h");
    let id = lease.split_once('-').unwrap().0;
    web.send(&format!("PUT /_kv/a?lease={id}"), "1").ok();
    web.call(&format!("POST /_locks/a?lease={lease}")).ok();
    web.call(&format!("DELETE /_leases/{id}")).refused(400, "token");
    web.call(&format!("DELETE /_leases/{id}-0000000000000000")).ok();
    web.call(&format!("DELETE /_locks/a?lease={id}-0000000000000000")).refused(404, "");
    web.call(&format!("POST /_leases/{id}/_revoke")).ok();
    web.call(&format!("PUT /_leases/{lease}")).refused(404, "");
    assert_eq!([web.call("GET /_kv/a").status, web.call("GET /_locks/a").status], [200; 2]);
    web.call(&format!("DELETE /_leases/{lease}")).ok();
    assert_eq!([web.call("GET /_kv/a").status, web.call("GET /_locks/a").status], [404; 2]);
}

#[test]
fn a_lock_passes_in_order_with_growing_fences_and_outlives_its_server() {
    let mut local = servers(3);
    let [a, b, c] = [0, 1, 2].map(|index| web(&local, index));
    let [first, second] = [a.lease("1h"), a.lease("1h")];
    let fence = a.send(&format!("POST /_locks/jobs/x?lease={first}"), "me").ok()["fence"].as_u64().unwrap();
    local.kill(0);
    assert_eq!(b.call("GET /_locks/jobs/x?timeout=50s").ok()["value"], "me");
    b.call(&format!("POST /_locks/jobs/x?lease={second}")).refused(409, "held");
    b.call(&format!("POST /_locks/jobs/x?lease={second}&wait=1ms")).refused(409, "not free in time");
    assert_eq!(c.call("GET /_locks").ok()[0]["waiting"], 0);

    let line = format!("POST /_locks/jobs/x?lease={second}&wait=1m");
    let waiter = thread::spawn(move || b.call(&line).ok()["fence"].as_u64().unwrap());
    await_waiters(c, 1);
    let native = local.cluster(2).lock("jobs/x");
    await_waiters(c, 2);
    assert_eq!(c.call(&format!("DELETE /_locks/jobs/x?lease={first}")).ok()["released"], true);
    assert_eq!(c.call(&format!("DELETE /_locks/jobs/x?lease={first}")).ok()["released"], false);
    let next = waiter.join().unwrap();
    let fenced =
        |fence| json!({ "if": [{ "lock": "jobs/x", "fence": fence }], "then": [{ "delete": "a" }] }).to_string();
    assert_eq!(c.send("POST /_txn", fenced(fence)).refused(409, "")["found"], next);
    c.send("POST /_txn", fenced(next)).ok();
    c.call(&format!("DELETE /_leases/{second}")).ok();
    assert!(fence < next && next < native.wait().unwrap().fence().0);
}

#[test]
fn a_wait_that_ends_in_any_way_leaves_nothing_behind() {
    let mut local = servers(3);
    let (a, b) = (web(&local, 0), web(&local, 1));
    a.call(&format!("POST /_locks/x?lease={}", a.lease("1h"))).ok();
    let lease = a.lease("1h");
    let line = format!("POST /_locks/x?lease={lease}&wait=1m");
    let wait = || {
        let line = line.clone();
        let waiter = thread::spawn(move || b.call(&line));
        await_waiters(a, 1);
        waiter
    };

    let request = format!("{line} HTTP/1.1\r\nhost: localhost\r\n\r\n");
    (0..20).for_each(|_| drop(b.raw(&request)));
    let hung_up = b.raw(&request);
    eventually("it waits", || (a.call("GET /_locks").ok()[0]["waiting"] != 0).then_some(()));
    drop(hung_up);
    await_waiters(a, 0);

    let cancelled = wait();
    a.call(&format!("DELETE /_locks/x?lease={lease}")).ok();
    cancelled.join().unwrap().refused(409, "");

    let stopped = wait();
    local.stop(1);
    stopped.join().unwrap().refused(503, "stopping");
    await_waiters(a, 0);

    let orphaned = thread::spawn(move || a.call(&line));
    await_waiters(a, 1);
    a.call(&format!("DELETE /_leases/{lease}")).ok();
    orphaned.join().unwrap().refused(404, "");
}

#[test]
fn giving_up_one_attempt_does_not_release_what_another_has_won() {
    let local = servers(1);
    let web = web(&local, 0);
    let lease = web.lease("1h");
    let fence = web.call(&format!("POST /_locks/x?lease={lease}&wait=1m")).ok()["fence"].clone();
    let again = web.raw(format!("POST /_locks/x?lease={lease}&wait=1m HTTP/1.1\r\nhost: localhost\r\n\r\n"));
    await_waiters(web, 1);
    drop(again);
    await_waiters(web, 0);
    assert_eq!(web.call("GET /_locks/x").ok()["fence"], fence);
}
