use crate::*;
use quorate::{Config, Server, recovery};
use std::path::Path;
use std::sync::{Arc, Mutex};

#[test]
fn the_cluster_moves_up_once_all_its_servers_can_and_then_refuses_older_ones() {
    let newest = Arc::new(Mutex::new([1; 4]));
    let caps = newest.clone();
    let capped =
        move |index: usize, config| Ok(Server::builder(config).protocol_versions(1, caps.lock().unwrap()[index]));
    let mut local = LocalCluster::start_with(3, capped).unwrap();
    let client = Client::join(local.addresses(), options().lease(Duration::from_secs(60))).wait().unwrap();
    let version = || client.cluster().fetch_state().wait().unwrap().protocol_version();
    for server in 0..3 {
        assert_eq!(version(), 1);
        newest.lock().unwrap()[server] = 2;
        local.restart(server).unwrap();
        client.cluster().put("key", server.to_string()).wait().unwrap();
        local.settle().unwrap();
    }
    eventually(|| version() == 2);

    let error = local.add().unwrap_err();
    assert!(error.kind() == ErrorKind::Incompatible && error.to_string().contains("protocol version 2"), "{error}");
}

/// Every release must open these. Never write them again: add a folder for each new format.
const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/library/format-1");

fn assert_holds_the_sample(data: &Path) {
    let config = Config::new().data_dir(data).transport_port(0).set("discovery.type", "single-node").unwrap();
    let server = Server::start(config).unwrap();
    let state = server.state();
    let keys: Vec<_> = state.list("").map(|entry| (entry.key, entry.value.to_vec())).collect();
    assert_eq!(keys, [("binary".into(), vec![0xff, 0, 1]), ("config/limit".into(), b"200".to_vec())]);
    assert!(state.persistent_settings().eq([("cluster.metadata.owner", "ops")]));
    assert_eq!(state.routing().indices().count(), 1);
}

#[test]
fn a_data_directory_of_format_1_opens() {
    let copy = tempfile::tempdir().unwrap();
    for file in std::fs::read_dir(Path::new(FORMAT_1).join("data")).unwrap().map(Result::unwrap) {
        std::fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    assert_holds_the_sample(copy.path());
}

#[test]
fn a_backup_of_format_1_restores() {
    let data = tempfile::tempdir().unwrap();
    recovery::restore(Path::new(FORMAT_1).join("backup"), data.path(), Duration::ZERO).unwrap();
    assert_holds_the_sample(data.path());
}
