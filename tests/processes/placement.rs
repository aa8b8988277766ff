//! The commands for indices and shards, on plain servers.

use crate::rig::{three, wait_until};
use serde_json::json;

#[test]
fn shards_are_spread_drained_and_deleted() {
    let (servers, cli) = three();
    cli.ok("index create orders --shards 3 --replicas 1");
    cli.fails("index create orders", 1, &["orders"]);
    assert!(cli.ok("health --wait").contains("green"));
    assert!(cli.ok("index list").contains("orders"));
    wait_until("two started copies on each server", || {
        let copies = cli.rows("shards");
        assert!(copies.iter().all(|copy| copy["index"] == "orders" && copy["shard"].as_u64() < Some(3)));
        let started = || copies.iter().filter(|copy| copy["state"] == "STARTED");
        let is_even = servers.iter().all(|server| started().filter(|copy| copy["node"] == server.name).count() == 2);
        is_even && started().filter(|copy| copy["primary"] == true).count() == 3
    });

    cli.ok(&format!("drain {} --wait", servers[1].name));
    assert!(cli.rows("shards").iter().all(|copy| copy["node"] != servers[1].name));
    cli.ok("index delete orders");
    cli.fails("index delete orders", 1, &["orders"]);
    assert_eq!([cli.json("shards"), cli.json("task")], [json!([]), json!([])]);
}
