//! Who belongs to which cluster: names, UUIDs, versions and node ids.

use crate::raw::{Raw, answering, greeting, opening};
use crate::rig::{Cli, Server, assert_mentions, files, start, three, wait_until};
use quorate::state::{Reason, Versions};
use quorate::wire::{Greeting, Message};
use quorate::{ClientOptions, Cluster, ErrorKind};
use serde_json::{Value, json};
use std::fs;

#[test]
fn another_name_or_protocol_version_is_refused_with_the_reason() {
    let mut servers = Server::founders(["a"]);
    let (cli, address) = (start(&mut servers), servers[0].address);
    let mut stranger = Server::seeking("stranger", [address]);
    stranger.set("cluster.name", "other").spawn().cli().has_no_master(&["\"quorate\"", "\"other\"", "cluster.name"]);
    let error = Cluster::connect([address], ClientOptions::new().cluster_name("other")).wait().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Incompatible);

    let (mut raw, answer) =
        Raw::greet(address, Greeting { protocol: Versions { oldest: 90, newest: 99 }, ..greeting() });
    let Message::Refused(refusal) = &answer else { panic!("{answer:?}") };
    assert_eq!(refusal.reason, Reason::WrongVersion);
    assert_mentions(&refusal.detail, &["90", "99", "upgrade"]);
    raw.wait_for_close();
    Cli::at([answering(opening(&answer))]).fails("get a", 1, &[&refusal.detail]);
    assert_eq!(cli.rows("nodes").len(), 1);
}

#[test]
fn a_node_of_another_cluster_is_refused_and_keeps_its_data() {
    let (mut ours, mut theirs) = (Server::founders(["a"]), Server::founders(["x"]));
    let (our_cli, their_cli) = (start(&mut ours), start(&mut theirs));
    let mut mover = Server::seeking("mover", [theirs[0].address]);
    their_cli.ok("put theirs 1");
    mover.spawn().joined();
    let uuids = [&our_cli, &their_cli].map(|cli| cli.json("status")["cluster_uuid"].as_str().unwrap().to_owned());
    mover.kill();
    theirs[0].kill();

    let parts = [&uuids[0], &uuids[1], "quorate recover detach"];
    mover.set("discovery.seed_hosts", ours[0].address).spawn().cli().has_no_master(&parts);
    ours[0].says(&parts);
    assert_eq!((our_cli.rows("nodes").len(), our_cli.rows("list").len()), (1, 0));
    theirs[0].spawn();
    assert_eq!(mover.joined().ok("get theirs --local"), "1");
}

#[test]
fn a_wiped_founder_joins_under_a_new_id_and_then_votes() {
    let (mut servers, cli) = three();
    // The first name is the one that may found a cluster.
    servers.sort_by(|one, other| one.name.cmp(&other.name));
    cli.ok("put kept 1");
    let before = servers[0].cli().json("status");
    servers[0].kill();
    fs::remove_dir_all(servers[0].data()).unwrap();
    let wiped = servers[0].spawn().joined();
    let after = wiped.json("status");
    assert_eq!(after["cluster_uuid"], before["cluster_uuid"]);
    assert_ne!(after["id"], before["id"]);
    assert_eq!(wiped.ok("get kept --local"), "1");
    assert!(!servers[0].log().contains("founding the cluster"));

    wait_until("its vote", || {
        let voters = cli.json("voters");
        voters["failures_tolerated"] == 1
            && voters["voters"].as_array().unwrap().iter().any(|it| it["id"] == after["id"])
    });
    servers[1].kill();
    cli.ok("put with-its-vote 1");
}

#[test]
fn a_copied_directory_is_refused_and_the_original_is_undisturbed() {
    let (mut servers, cli) = three();
    for index in [1, 0] {
        servers[index].kill();
        let mut copy = Server::seeking("copy", servers.iter().map(|server| server.address));
        fs::create_dir(copy.data()).unwrap();
        for (path, bytes) in files(&servers[index].data()) {
            fs::write(copy.data().join(path.file_name().unwrap()), bytes).unwrap();
        }
        servers[index].spawn().joined();
        cli.settled(3);
        let members =
            || cli.rows("nodes").iter().map(|it| json!([it["name"], it["id"], it["order"]])).collect::<Value>();
        let before = members();

        copy.spawn().says(&["node id", "copied", "empty path.data"]);
        servers[index].cli().ok("put still works");
        assert_eq!(members(), before);
        assert!(!copy.log().contains("has joined the cluster"));
    }
}
