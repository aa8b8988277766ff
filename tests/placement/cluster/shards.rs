use super::*;
use quorate::routing::*;
use quorate::{Client, ClientOptions, ErrorKind};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

fn on(server: usize) -> IndexSettings {
    IndexSettings::new().set("routing.allocation.include._name", format!("n{server}"))
}

fn start(orders: &mut Subscription<Order>) -> Start {
    match next(orders) {
        Order::Start(start) => start,
        other => panic!("expected a start, not {other:?}"),
    }
}

fn promotion(orders: &mut Subscription<Order>) -> Primary {
    match next(orders) {
        Order::Promote(primary) => primary,
        other => panic!("expected a promotion, not {other:?}"),
    }
}

/// The index `a`, with one shard whose primary is on `n0`; and the orders of `n0` and `n1`.
fn with_primary(local: &LocalCluster) -> (Primary, [Subscription<Order>; 2]) {
    let mut orders = [0, 1].map(|server| local.server(server).shards());
    local.cluster(0).create_index("a", on(0).replicas(0)).wait().unwrap();
    let first = start(&mut orders[0]);
    assert_eq!((first.source(), first.copy().index().name.as_str()), (&Source::Empty, "a"));
    first.started();
    (promotion(&mut orders[0]), orders)
}

/// Adds a replica on `n1`.
fn add_replica(local: &LocalCluster, orders: &mut Subscription<Order>) -> Start {
    let settings = IndexSettings::new().replicas(1).set("routing.allocation.include._name", "n0,n1");
    local.cluster(0).configure_index("a", settings).wait().unwrap();
    start(orders)
}

#[test]
fn a_primary_moves_once_its_guard_is_dropped_and_its_data_is_deleted_last() {
    let local = LocalCluster::start(2).unwrap();
    let (old, [mut from, mut to]) = with_primary(&local);
    let id = old.copy().id();
    assert_eq!(id.to_string().parse(), Ok(id));
    assert!(old.is_held());

    local.cluster(0).configure_index("a", on(1)).wait().unwrap();
    let target = start(&mut to);
    assert!(matches!(target.source(), Source::Primary { server, term: 1 } if server.name() == "n0"));
    assert!(old.replicas().unwrap().is_empty(), "a copy gets no writes before it is admitted");
    old.admit(target.copy().id()).unwrap();
    assert_eq!(old.replicas().unwrap()[0].id, target.copy().id());
    target.started();

    assert!(matches!(next(&mut from), Order::Demote(lost) if lost.term() == 1));
    assert!(!old.is_held() && old.lost().wait_timeout(Duration::ZERO).is_some());
    // A write through the same server comes after any answer that it has sent.
    local.cluster(0).put("barrier", "").wait().unwrap();
    assert_eq!(local.cluster(0).state().locate("a", "key").unwrap().primary.unwrap().name(), "n0");
    assert_eq!(old.replicas().unwrap().len(), 1, "a write that has begun can finish");

    drop(old);
    assert_eq!(promotion(&mut to).term(), 2);
    assert!(matches!(next(&mut from), Order::Stop(copy) if copy.id() == id));
    assert!(matches!(next(&mut from), Order::Delete(deleted) if deleted == id));

    local.cluster(0).delete_index("a").wait().unwrap();
    assert!(matches!([(); 3].map(|()| next(&mut to)), [Order::Demote(_), Order::Stop(_), Order::Delete(_)]));
}

#[test]
fn a_cut_off_primary_is_told_before_its_successor_is_named() {
    let mut local = with_short_leases(3);
    let (old, [mut cut_off, mut successor]) = with_primary(&local);
    add_replica(&local, &mut successor).started();
    until_settled(local.cluster(1), 2);

    local.partition(&[0]);
    let new = promotion(&mut successor);
    assert!(new.term() > old.term() && new.is_held());
    assert!(!old.is_held() && old.lost().wait_timeout(Duration::ZERO).is_some());
    assert!(matches!(cut_off.next_timeout(Duration::ZERO), Ok(Some(Order::Demote(_)))));
    assert!(local.cluster(0).state().locate("a", "key").is_some(), "it can still look keys up");

    local.heal();
    assert!(old.mark_stale(new.copy().id(), "too late").wait().is_err());
    assert!(matches!(next(&mut cut_off), Order::Stop(_)));
    assert!(matches!(start(&mut cut_off).source(), Source::Primary { server, .. } if server.name() == "n1"));
}

#[test]
fn a_copy_that_is_marked_stale_is_not_promoted() {
    let mut local = LocalCluster::start(3).unwrap();
    let (primary, [_, mut replica]) = with_primary(&local);
    add_replica(&local, &mut replica).started();
    until_settled(local.cluster(0), 2);
    primary.mark_stale(primary.replicas().unwrap()[0].id, "it missed a write").wait().unwrap();
    assert!(matches!(next(&mut replica), Order::Stop(_)));

    local.stop(0);
    until(local.cluster(1), "the shard is red", |state| state.routing().health().colour() == Colour::Red);
    assert_eq!(local.cluster(1).explain(None).wait().unwrap().outlook, Outlook::NoInSyncCopy);

    local.restart(0).unwrap();
    let again = start(&mut local.server(0).shards());
    assert_eq!((again.source(), again.copy().id()), (&Source::Disk, primary.copy().id()));
}

#[test]
fn a_failed_or_dropped_start_is_tried_again_and_explained() {
    let local = LocalCluster::start(1).unwrap();
    let mut orders = local.server(0).shards();
    assert_eq!(local.server(0).shards().next().unwrap().unwrap_err().kind(), ErrorKind::Exists);
    local.cluster(0).create_index("a", IndexSettings::new().replicas(0)).wait().unwrap();
    drop(start(&mut orders));
    assert!(matches!(next(&mut orders), Order::Stop(_)));
    start(&mut orders).failed("disk full");
    assert!(matches!(next(&mut orders), Order::Stop(_)));

    let third = start(&mut orders);
    let which = CopySelector { index: "a".into(), shard: 0, primary: true, node: None };
    let explanation = local.cluster(0).explain(Some(which)).wait().unwrap();
    let vacancy = explanation.copy().unwrap().vacancy().unwrap();
    assert_eq!((vacancy.failures, vacancy.detail.as_deref()), (2, Some("disk full")));
    assert!(vacancy.at.abs_diff(explanation.index.created) < 60_000, "it is dated by the wall clock");

    third.started();
    let primary = promotion(&mut orders);
    primary.copy().failed("bad checksum");
    assert!(!primary.is_held());
    assert!(matches!([(); 2].map(|()| next(&mut orders)), [Order::Demote(_), Order::Stop(_)]));
    assert_eq!(*start(&mut orders).source(), Source::Disk);
}

#[test]
fn stored_copies_are_adopted_or_deleted_but_never_those_of_another_cluster() {
    let foreign = {
        let other = LocalCluster::start(2).unwrap();
        with_primary(&other).0.copy().id()
    };
    let mut local = LocalCluster::start(3).unwrap();
    let (primary, [mut orders, _]) = with_primary(&local);
    local.cluster(0).create_index("gone", on(0).replicas(0)).wait().unwrap();
    let gone = start(&mut orders).copy().id();
    local.stop(0);
    local.cluster(2).delete_index("gone").wait().unwrap();

    // Its disk is moved to another server.
    let mut orders = local.server(2).shards_with([foreign, gone, primary.copy().id()]);
    assert!(matches!(next(&mut orders), Order::Delete(deleted) if deleted == gone));
    let adopted = start(&mut orders);
    assert_eq!((adopted.source(), adopted.copy().id()), (&Source::Disk, primary.copy().id()));
}

#[test]
fn a_rolling_restart_moves_no_data_and_a_new_server_gets_its_share() {
    let mut local = LocalCluster::start(3).unwrap();
    (0..3).for_each(|server| obey(local.server(server)));
    local.cluster(0).create_index("a", IndexSettings::new().shards(12)).wait().unwrap();
    let places = |state: State| {
        let nodes =
            |shard: &Arc<Shard>| std::collections::BTreeSet::from_iter(shard.holders().map(|holder| holder.node));
        Vec::from_iter(state.routing().shards(state.routing().index("a").unwrap().id).map(nodes))
    };
    let before = places(until_settled(local.cluster(0), 24));
    for server in 0..3 {
        local.restart(server).unwrap();
        obey(local.server(server));
        until(local.cluster(server), "it has its copies", |state| held(state, local.server(server)) == 8);
        assert_eq!(places(until_settled(local.cluster(server), 24)), before);
    }

    let new = local.add().unwrap();
    obey(local.server(new));
    let client = Client::join(local.addresses(), ClientOptions::new().follow_placement()).wait().unwrap();
    until(client.cluster(), "the load is even", |state| (0..4).all(|server| held(state, local.server(server)) == 6));
    client.cluster().drain("n1").wait().unwrap();
    until(client.cluster(), "it is empty", |state| held(state, local.server(1)) == 0);
    client.cluster().put("barrier", "").wait().unwrap();
    let location = client.cluster().state().locate("a", "key").unwrap();
    assert_eq!(location.primary.iter().chain(&location.replicas).filter(|server| server.name() != "n1").count(), 2);
}

#[test]
fn orders_wait_for_a_master_for_longer_than_a_call_does() {
    let mut local = LocalCluster::start(3).unwrap();
    local.partition(&[0]);
    local.restart(0).unwrap();
    let mut orders = local.server(0).shards();
    assert_eq!(local.cluster(0).fetch_state().wait().unwrap_err().kind(), ErrorKind::Unavailable);
    local.heal();
    local.settle().unwrap();
    local.cluster(0).create_index("a", on(0).replicas(0)).wait().unwrap();
    assert_eq!(*start(&mut orders).source(), Source::Empty);
}

#[test]
fn a_dry_run_shows_what_a_move_would_do() {
    let local = LocalCluster::start(2).unwrap();
    let (_primary, _orders) = with_primary(&local);
    let (cluster, action) = (local.cluster(1), RerouteAction::Move("n1".into()));
    let commands = vec![RerouteCommand { index: "a".into(), shard: 0, node: "n0".into(), action }];
    let request = Reroute { commands, dry_run: true, ..Reroute::default() };
    assert!(cluster.reroute(request.clone()).wait().unwrap_err().to_string().contains("include._name"));

    cluster.configure_index("a", IndexSettings::new().reset("routing.*")).wait().unwrap();
    let result = cluster.reroute(request).wait().unwrap();
    let relocating = |state: State| state.routing().health().relocating;
    assert_eq!(
        (relocating(cluster.state().with_rerouted(&result)), relocating(cluster.fetch_state().wait().unwrap())),
        (1, 0)
    );
}

#[test]
fn the_applications_rules_and_the_servers_own_settings_count() {
    let (allowed, asked) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
    let shared = (allowed.clone(), asked.clone());
    let local = LocalCluster::start_with(2, move |_, config| {
        let ((allowed, asked), config) =
            (shared.clone(), config.set("cluster.routing.allocation.exclude._name", "n0")?);
        Ok(Server::builder(config).placement_rule("switch", move |copy| {
            asked.lock().unwrap().push(copy.index.name.clone());
            if allowed.load(Relaxed) { Ok(()) } else { Err("not yet".into()) }
        }))
    });
    let local = local.unwrap();
    obey(local.server(1));
    local.cluster(0).create_index("a", IndexSettings::new().shards(2).replicas(0)).wait().unwrap();
    assert!(local.cluster(0).explain(None).wait().unwrap().summary.contains("switch (not yet)"));
    allowed.store(true, Relaxed);
    local.cluster(0).reroute(Reroute::default()).wait().unwrap();
    assert_eq!(held(&until_settled(local.cluster(0), 2), local.server(1)), 2);
    assert!(asked.lock().unwrap().iter().all(|index| index == "a"));
}

#[test]
fn a_server_that_cannot_read_an_index_is_refused_at_its_join() {
    let oldest = Arc::new(AtomicU32::new(1));
    let next_oldest = oldest.clone();
    let customize =
        move |_, config| Ok(Server::builder(config).data_versions(oldest.load(Relaxed)..=oldest.load(Relaxed) + 1));
    let mut local = LocalCluster::start_with(1, customize).unwrap();
    local.cluster(0).create_index("a", IndexSettings::new()).wait().unwrap();
    next_oldest.store(2, Relaxed);
    local.add().unwrap();
    next_oldest.store(3, Relaxed);
    let error = local.add().unwrap_err();
    assert!(error.kind() == ErrorKind::Rejected && error.to_string().contains("data version 2"), "{error}");
}

#[test]
fn joins_and_writes_go_on_while_many_shards_are_placed() {
    let local = LocalCluster::start(3).unwrap();
    (0..3).for_each(|server| obey(local.server(server)));
    let throttles = quorate::SettingsChange::new()
        .persistent("cluster.routing.allocation.node_initial_primaries_recoveries", Some("20"))
        .persistent("cluster.routing.allocation.node_concurrent_recoveries", Some("20"));
    let cluster = local.cluster(0).with_timeout(PATIENCE);
    cluster.configure(throttles).wait().unwrap();
    for index in 0..4 {
        cluster.create_index(format!("i{index}"), IndexSettings::new().shards(1000)).wait().unwrap();
    }
    cluster.put("key", "value").wait().unwrap();
    let _client = local.client("late").unwrap();
    assert!(cluster.state().routing().health().unassigned > 0, "they waited until placement was over");
    until_settled(&cluster, 8000);
}

#[test]
fn a_server_without_data_takes_no_copy_beside_one_that_holds_data() {
    // The application asks for its orders before its server has joined.
    let mut local = LocalCluster::start(2).unwrap();
    local.restart(0).unwrap();
    obey(local.server(0));
    local.server(1).start_copies_without_data().unwrap();
    local.settle().unwrap();

    let cluster = local.cluster(1).with_timeout(PATIENCE);
    cluster.create_index("logs", on(0).replicas(0)).wait().unwrap();
    until_settled(&cluster, 1);
    let anywhere = IndexSettings::new().reset("routing.allocation.include._name").replicas(1);
    cluster.configure_index("logs", anywhere).wait().unwrap();
    let state = until(&cluster, "the replica has failed", |state| {
        let vacancy = state.routing().locate("logs", "").and_then(|shard| shard.copies.get(1)?.vacancy());
        vacancy.is_some_and(|it| it.detail.as_ref().is_some_and(|why| why.contains("node.roles")))
    });
    assert!(state.routing().locate("logs", "").unwrap().in_sync.values().eq([&local.server(0).id()]));
}
