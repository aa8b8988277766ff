use super::*;
use quorate::routing::TaskGuard;
use quorate::{ClientOptions, ErrorKind};

/// Offers a member for the kind `job`, and waits until the master knows.
fn offer(cluster: &Cluster) -> Subscription<TaskGuard> {
    let tasks = cluster.tasks("job");
    until(cluster, "it is registered", |state| state.routing().kinds_of(cluster.own_lease().unwrap()).count() == 1);
    tasks
}

#[test]
fn a_cut_off_owner_is_told_before_its_task_moves_and_its_updates_are_refused() {
    let mut local = with_short_leases(3);
    let mut first = offer(local.cluster(0));
    local.cluster(1).create_task("t", "job", "parameters").wait().unwrap();
    let old = next(&mut first);
    assert_eq!((old.name(), old.parameters().as_str()), ("t", Some("parameters")));
    old.save("half").wait().unwrap();
    let mut second = offer(local.cluster(1));

    let old_lease = local.cluster(0).own_lease();
    local.partition(&[0]);
    let new = next(&mut second);
    assert!(!old.is_held() && old.lost().wait_timeout(Duration::ZERO).is_some());
    assert!(new.fence() > old.fence() && new.progress().as_str() == Some("half"));

    local.heal();
    let is_back = |state: &State| state.servers().any(|it| it.name() == "n0" && Some(it.lease()) != old_lease);
    until(local.cluster(1), "it has joined again", is_back);
    assert!(matches!(old.save("late").wait().unwrap_err().kind(), ErrorKind::ConditionFailed { .. }));

    // Its offer holds under its new lease.
    drop((second, new));
    next(&mut first).finish().wait().unwrap();
    assert_eq!(local.cluster(0).state().routing().tasks().count(), 0);
}

#[test]
fn a_task_leaves_a_drained_server_for_a_client_once_its_owner_lets_go() {
    let local = LocalCluster::start(1).unwrap();
    let (server, client) = (local.cluster(0), local.client("worker").unwrap());
    let mut on_server = offer(server);
    server.create_task("t", "job", "").wait().unwrap();
    let old = next(&mut on_server);
    let mut on_client = offer(client.cluster());

    server.drain("n0").wait().unwrap();
    old.lost().wait_timeout(PATIENCE).expect("it is told without reading its stream").unwrap();
    old.save("last word").wait().unwrap();
    assert_eq!(server.state().routing().task("t").unwrap().owner.unwrap().fence, old.fence());
    drop(old);
    let new = next(&mut on_client);
    assert_eq!(new.progress().as_str(), Some("last word"));

    server.remove_task("t").wait().unwrap();
    new.lost().wait_timeout(PATIENCE).unwrap().unwrap();
    assert!(new.save("more").wait().is_err());
}

#[test]
fn a_task_moves_when_its_client_leaves_and_a_stream_can_be_opened_again() {
    let local = LocalCluster::start(1).unwrap();
    let client = local.client("worker").unwrap();
    local.cluster(0).create_task("t", "job", "").wait().unwrap();
    let first = next(&mut client.cluster().tasks("job"));
    first.lost().wait_timeout(PATIENCE).expect("its stream is gone").unwrap();
    let mut again = client.cluster().tasks("job");
    drop(first);
    let second = next(&mut again);

    let mut on_server = local.cluster(0).tasks("job");
    client.leave().wait().unwrap();
    assert!(!second.is_held() && next(&mut on_server).fence() > second.fence());
}

#[test]
fn bad_tasks_and_offers_are_refused_with_the_cause() {
    let local = LocalCluster::start(1).unwrap();
    let (cluster, caller) =
        (local.cluster(0), Cluster::connect(local.addresses(), ClientOptions::new()).wait().unwrap());
    let _first = cluster.tasks("job");
    for (mut tasks, cause) in
        [(cluster.tasks("job"), "already"), (cluster.tasks(""), "empty"), (caller.tasks("job"), "only a member")]
    {
        assert!(tasks.next_timeout(PATIENCE).unwrap_err().to_string().contains(cause));
    }
    caller.create_task("t", "other", "").wait().unwrap();
    assert_eq!(caller.create_task("t", "other", "").wait().unwrap_err().kind(), ErrorKind::Exists);
    assert_eq!(caller.create_task("", "other", "").wait().unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(caller.remove_task("u").wait().unwrap_err().kind(), ErrorKind::NotFound);
    assert!(caller.create_task("u", "other", vec![0; 65_537]).wait().unwrap_err().to_string().contains("64 KiB"));
}
