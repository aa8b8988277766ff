use crate::*;
use quorate::{Server, SettingsChange};

fn voters(cluster: &Cluster) -> Vec<String> {
    let mut names: Vec<_> = cluster.fetch_state().wait().unwrap().voters().map(|voter| voter.name).collect();
    names.sort();
    names
}

#[test]
fn nothing_is_lost_when_every_server_is_killed() {
    let mut local = LocalCluster::start(3).unwrap();
    let set =
        SettingsChange::new().persistent("cluster.metadata.a", Some("1")).transient("cluster.metadata.b", Some("2"));
    embedded(&local, 0).configure(set).wait().unwrap();
    let revision = embedded(&local, 1).put("key", "value").wait().unwrap();
    (0..3).for_each(|server| local.kill(server));

    local.restart(2).unwrap();
    assert!(!local.cluster(2).state().is_recovered(), "it shows nothing until a master confirms it");
    local.restart(1).unwrap();
    assert_eq!(embedded(&local, 2).get("key").wait().unwrap().unwrap().revision, revision);
    let state = embedded(&local, 2).fetch_state().wait().unwrap();
    assert_eq!((state.persistent_settings().count(), state.transient_settings().count()), (1, 0));
}

#[test]
fn a_minority_takes_no_writes_and_catches_up_when_healed() {
    let mut local = LocalCluster::start(3).unwrap();
    let old = local.master().unwrap();
    embedded(&local, old).put("key", "before").wait().unwrap();
    local.partition(&[old]);
    embedded(&local, (old + 1) % 3).put("key", "after").wait().unwrap();

    eventually(|| local.cluster(old).state().master_id().is_none());
    let cut_off = local.cluster(old).with_timeout(Duration::from_millis(200));
    assert_eq!(kind_of(cut_off.put("key", "never")), ErrorKind::Unavailable);
    assert_eq!(kind_of(cut_off.get("key")), ErrorKind::Unavailable);
    assert_eq!(embedded(&local, old).get_local("key").wait().unwrap().unwrap().value.as_str(), Some("before"));
    let reason = embedded(&local, old).status().wait().unwrap().reason.unwrap();
    assert!(reason.contains("needs 2 of the voters"), "{reason}");

    local.heal();
    assert_eq!(embedded(&local, old).get("key").wait().unwrap().unwrap().value.as_str(), Some("after"));
}

#[test]
fn voters_grow_to_an_odd_number_and_make_way_when_excluded() {
    let mut local = LocalCluster::start(1).unwrap();
    let cluster = caller(&local);
    local.add().unwrap();
    assert_eq!(voters(&cluster), ["n0"]);
    local.add().unwrap();
    eventually(|| voters(&cluster) == ["n0", "n1", "n2"]);
    local.add().unwrap();

    embedded(&local, 1).exclude_voters(["n0"]).wait().unwrap();
    eventually(|| voters(&cluster) == ["n1", "n2", "n3"] && local.master().unwrap() != 0);
    local.kill(0);
    local.kill(3);
    embedded(&local, 1).put("key", "").wait().unwrap();
}

#[test]
fn a_server_far_behind_gets_a_snapshot_and_ends_with_the_same_hash() {
    let mut local =
        LocalCluster::start_with(3, |_, config| Ok(Server::builder(config.set("cluster.history_size", "64kb")?)))
            .unwrap();
    local.kill(2);
    let writes: Vec<_> = (0..300).map(|number| embedded(&local, 0).put(number.to_string(), [7; 10_000])).collect();
    writes.into_iter().for_each(|write| assert!(write.wait().is_ok()));
    local.restart(2).unwrap();
    local.settle().unwrap();

    let status = |server| embedded(&local, server).status().wait().unwrap();
    eventually(|| (status(2).version, status(2).state_hash) == (status(0).version, status(0).state_hash));
    assert!(status(2).figures["snapshots_installed"] >= 1);
    assert_eq!(local.server(2).state().list("").count(), 300);
}

#[test]
fn a_voting_only_server_hands_the_only_copy_of_a_write_on() {
    let roles = |index, config: quorate::Config| {
        Ok(Server::builder(config.set("node.roles", ["master,voting_only", "master", "master"][index])?))
    };
    let mut local = LocalCluster::start_with(3, roles).unwrap();
    local.kill(2);
    let revision = embedded(&local, 1).put("key", "").wait().unwrap();
    local.kill(1);
    local.restart(2).unwrap();
    assert_eq!(embedded(&local, 2).get("key").wait().unwrap().unwrap().revision, revision);
    eventually(|| local.master().unwrap() == 2);
}

#[test]
fn a_client_of_another_cluster_is_refused_with_the_reason() {
    let local = LocalCluster::start(1).unwrap();
    let error = Client::join(local.addresses(), options().cluster_name("other")).wait().unwrap_err();
    assert!(
        error.kind() == ErrorKind::Incompatible && error.to_string().contains(r#""quorate", not "other""#),
        "{error}"
    );
}
