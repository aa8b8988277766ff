use crate::*;
use quorate::{Event, WatchEvent, recovery};

const NO_LONGER_LEASES: Duration = Duration::ZERO;

fn short_leases(count: usize) -> LocalCluster {
    LocalCluster::start_with(count, |_, config| Ok(quorate::Server::builder(config.set("node.lease", "2s")?))).unwrap()
}

#[test]
fn a_restore_resyncs_watchers_and_keeps_fences_growing() {
    let (mut local, folder) = (short_leases(1), tempfile::tempdir().unwrap());
    let file = folder.path().join("backup");
    let client = client_of(&local, 0, options().lease(Duration::from_secs(3)));
    let (cluster, mut events) = (client.cluster(), client.cluster().events());
    let kept = cluster.put("key/kept", "1").wait().unwrap();
    let written = recovery::backup(cluster, &file, |_| {}).unwrap();
    assert_eq!((written.keys, &written), (1, &recovery::verify(&file).unwrap()));

    // None of this is in the backup.
    cluster.put("key/lost", "2").wait().unwrap();
    let (guard, mut watch) = (soon(cluster.lock("lock")), cluster.watch("key/"));
    find(&mut watch, |event| matches!(event, WatchEvent::Synced(_)).then_some(()));
    local.kill(0);

    assert_eq!(recovery::restore(&file, local.data_dir(0), NO_LONGER_LEASES).unwrap_err().kind(), ErrorKind::Exists);
    std::fs::remove_dir_all(local.data_dir(0)).unwrap();
    let restored = recovery::restore(&file, local.data_dir(0), NO_LONGER_LEASES).unwrap();
    assert_ne!(restored.cluster_uuid, written.cluster_uuid);
    local.restart(0).unwrap();

    let successor = soon(local.cluster(0).lock("lock"));
    assert!(!guard.is_held() && successor.fence() > guard.fence());
    assert_eq!(next(&mut watch), WatchEvent::Resync);
    assert!(
        matches!(next(&mut watch), WatchEvent::Present(entry) if entry.key == "key/kept" && entry.revision == kept)
    );
    assert!(matches!(next(&mut watch), WatchEvent::Synced(_)));
    find(&mut events, |event| (event == Event::Expired).then_some(()));
    cluster.put("key/new", "3").wait().unwrap();
}

#[test]
fn after_a_restore_no_lock_is_given_while_a_holder_that_was_not_told_may_have_it() {
    let (old, folder) = (short_leases(1), tempfile::tempdir().unwrap());
    let file = folder.path().join("backup");
    recovery::backup(&embedded(&old, 0), &file, |_| {}).unwrap();
    let holder = client_of(&old, 0, options().lease(Duration::from_secs(4)));
    let guard = soon(holder.cluster().lock("lock"));
    drop(old);

    recovery::restore(&file, folder.path().join("data"), Duration::from_secs(4)).unwrap();
    let config = quorate::Config::new().data_dir(folder.path().join("data")).transport_port(0);
    let server = quorate::Server::start(config.set("discovery.type", "single-node").unwrap()).unwrap();
    let _successor = soon(server.cluster().lock("lock"));
    assert!(!guard.is_held());
}

#[test]
fn a_damaged_backup_is_refused_and_nothing_is_made_of_it() {
    let (local, folder) = (LocalCluster::start(1).unwrap(), tempfile::tempdir().unwrap());
    let (file, data) = (folder.path().join("backup"), folder.path().join("data"));
    embedded(&local, 0).put("key", [7; 300_000]).wait().unwrap();
    recovery::backup(&caller(&local), &file, |_| {}).unwrap();
    let whole = std::fs::read(&file).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for bytes in [&flipped[..], &whole[..whole.len() - 1], b"", b"not a backup at all"] {
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(recovery::verify(&file).unwrap_err().kind(), ErrorKind::Damaged);
        assert!(recovery::restore(&file, &data, NO_LONGER_LEASES).is_err() && !data.exists());
    }
}

#[test]
fn a_survivor_starts_a_new_cluster_that_shuts_the_old_members_out() {
    let mut local = short_leases(3);
    embedded(&local, 2).put("key", "kept").wait().unwrap();
    assert_eq!(recovery::inspect(local.data_dir(2)).unwrap_err().kind(), ErrorKind::Setup, "it is running");
    // The put may have committed without this node's own disk, but stopping lets the disk finish.
    (0..3).for_each(|server| local.kill(server));

    let before = recovery::inspect(local.data_dir(2)).unwrap();
    assert_eq!((before.keys, before.voters.len()), (1, 3));
    let after = recovery::force_new_cluster(local.data_dir(2), NO_LONGER_LEASES).unwrap();
    local.restart(2).unwrap();
    assert_eq!(embedded(&local, 2).get("key").wait().unwrap().unwrap().value.as_str(), Some("kept"));

    local.restart(0).unwrap();
    let reason = || embedded(&local, 0).status().wait().unwrap().reason.unwrap_or_default();
    eventually(|| reason().contains(&before.cluster_uuid) && reason().contains(&after.cluster_uuid));
    local.kill(0);
    let kept = recovery::detach(local.data_dir(0)).unwrap();
    assert_eq!(recovery::inspect(kept).unwrap().cluster_uuid, before.cluster_uuid);
    local.restart(0).unwrap();
    local.settle().unwrap();
    assert_eq!(local.cluster(0).state().cluster_uuid(), after.cluster_uuid);
}

#[test]
fn a_backup_never_takes_the_place_of_a_special_file() {
    let (local, folder) = (LocalCluster::start(1).unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().join("socket");
    let _socket = std::os::unix::net::UnixListener::bind(&path).unwrap();
    assert_eq!(recovery::backup(local.cluster(0), &path, |_| {}).unwrap_err().kind(), ErrorKind::Setup);
    assert!(!path.is_file());
}

#[test]
fn a_backup_replaces_only_a_backup_or_an_empty_file() {
    let (local, file) = (LocalCluster::start(1).unwrap(), tempfile::NamedTempFile::new().unwrap());
    let back_up = || recovery::backup(local.cluster(0), file.path(), |_| {});
    assert_eq!(back_up().unwrap().keys, 0);
    local.cluster(0).put("key", "value").wait().unwrap();
    back_up().unwrap();
    assert_eq!(recovery::verify(file.path()).unwrap().keys, 1);
    for text in ["a", "cluster.name: orders\nnode.name: db1\n"] {
        std::fs::write(file.path(), text).unwrap();
        assert!(back_up().unwrap_err().to_string().contains("is not a backup"));
        assert_eq!(std::fs::read_to_string(file.path()).unwrap(), text);
    }
}
