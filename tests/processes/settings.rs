//! Cluster settings, changed while it runs.

use crate::rig::{single, start, three};
use serde_json::json;

#[test]
fn transient_settings_outlast_a_master_and_persistent_ones_everything() {
    let (mut servers, cli) = three();
    cli.ok("settings set cluster.metadata.owner orders");
    cli.ok("settings set cluster.blocks.read_only false");
    let both = cli.json("settings set cluster.blocks.read_only true --transient");
    assert_eq!(both["transient"], json!({ "cluster.blocks.read_only": "true" }));
    servers[0].kill();
    cli.fails("put a 1", 1, &["cluster.blocks.read_only"]);
    assert_eq!(cli.json("settings"), both);

    servers.iter_mut().for_each(|server| server.kill());
    start(&mut servers);
    assert_eq!(cli.json("settings"), json!({ "persistent": both["persistent"], "transient": {} }));
    cli.ok("put a 1");
    assert_eq!(cli.json("settings reset cluster.*")["persistent"], json!({}));
}

#[test]
fn a_bad_change_is_refused_before_it_commits() {
    let (_server, cli) = single();
    cli.fails("settings set cluster.no_master_blok all", 2, &["cluster.no_master_block"]);
    cli.fails("settings set cluster.fault_detection.timeout 300", 2, &["unit"]);
    cli.fails("settings set node.name other", 2, &["node.name"]);
    cli.fails("settings set discovery.zen.minimum_master_nodes 2", 2, &["minimum_master_nodes"]);
    assert_eq!(cli.json("settings"), json!({ "persistent": {}, "transient": {} }));
}
