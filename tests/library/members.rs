use crate::*;
use quorate::{Event, MemberStatus, Server};

/// The events that concern clients, in short.
fn story(events: &mut Subscription<Event>, length: usize) -> Vec<String> {
    let line = |event| match event {
        Event::Joined(member) if !member.is_server() => Some(format!("joined {}", member.name())),
        Event::Updated(member) if !member.is_server() => Some(format!("updated {}", member.name())),
        Event::Left(member) if !member.is_server() => Some(format!("left {}", member.name())),
        Event::Custom { topic, payload, sender, .. } => Some(format!("{topic} {} {sender:?}", payload.as_str()?)),
        _ => None,
    };
    (0..length).map(|_| find(events, line)).collect()
}

fn listen(cluster: &Cluster) -> Subscription<Event> {
    let mut events = cluster.events();
    find(&mut events, |event| matches!(event, Event::Synced(_)).then_some(()));
    events
}

#[test]
fn events_begin_with_the_present_members_oldest_first() {
    let local = LocalCluster::start(3).unwrap();
    let (_first, second) = (local.client("first").unwrap(), local.client("second").unwrap());
    let present = second.cluster().events().map(Result::unwrap).take_while(|event| !matches!(event, Event::Synced(_)));
    let joined: Vec<_> =
        present.filter_map(|event| if let Event::Joined(member) = event { Some(member) } else { None }).collect();
    assert!(joined.is_sorted_by_key(|member| member.order()));
    assert!(joined.iter().filter(|member| !member.is_server()).map(|member| member.name()).eq(["first", "second"]));
    assert!(joined.len() == 5 && joined.iter().all(|member| member.host().cpus > 0 && member.host().memory > 0));
}

#[test]
fn all_listeners_get_joins_and_custom_events_once_and_in_one_order() {
    let local = LocalCluster::start(3).unwrap();
    let mut listeners = [embedded(&local, 0), embedded(&local, 2), caller(&local)].map(|cluster| listen(&cluster));
    std::thread::scope(|scope| {
        for name in ["a", "b", "c"] {
            let local = &local;
            scope.spawn(move || {
                let client = local.client(name).unwrap();
                (0..10).for_each(|number| assert!(client.cluster().send("count", number.to_string()).wait().is_ok()));
            });
        }
    });
    let stories = listeners.each_mut().map(|events| story(events, 36));
    assert!(stories[0] == stories[1] && stories[1] == stories[2], "{stories:#?}");
    let of_b: Vec<_> =
        stories[0].iter().filter(|line| line.ends_with(" b") || line.contains("\"b\"")).cloned().collect();
    let counted = (0..10).map(|number| format!("count {number} Some(\"b\")"));
    assert_eq!(of_b, ["joined b".into()].into_iter().chain(counted).chain(["left b".into()]).collect::<Vec<_>>());
}

#[test]
fn a_client_keeps_its_membership_when_the_only_server_that_it_was_given_dies() {
    let mut local = LocalCluster::start(3).unwrap();
    let mut events = listen(&embedded(&local, 1));
    let client = client_of(&local, 0, options().name("mover").lease(Duration::from_secs(60)));
    let lease = client.cluster().own_lease();
    local.kill(0);
    client.cluster().send("still", "here").wait().unwrap();
    assert_eq!(story(&mut events, 2), ["joined mover", "still here Some(\"mover\")"]);
    assert_eq!(client.cluster().own_lease(), lease);
}

#[test]
fn a_member_past_its_lease_is_suspended_and_then_resumes() {
    let mut local = LocalCluster::start(1).unwrap();
    let client = client_of(&local, 0, options().lease(Duration::from_secs(3)));
    let (mut events, lease) = (listen(client.cluster()), client.cluster().own_lease());
    local.kill(0);
    find(&mut events, |event| (event == Event::Suspended).then_some(()));
    local.restart(0).unwrap();
    find(&mut events, |event| (event == Event::Resumed).then_some(()));
    assert_eq!(client.cluster().own_lease(), lease);
}

#[test]
fn an_expired_member_joins_again_with_its_attributes_and_without_its_keys() {
    let local = LocalCluster::start(1).unwrap();
    let client = client_of(&local, 0, options().name("phoenix").lease(Duration::from_secs(2)));
    let (cluster, operator) = (client.cluster(), caller(&local));
    let (mut events, old_lease) = (listen(cluster), cluster.own_lease().unwrap());
    cluster.set_attribute("zone", "b").wait().unwrap();
    cluster.put_leased("ephemeral", "", old_lease).wait().unwrap();

    operator.revoke_lease(old_lease).wait().unwrap();
    find(&mut events, |event| (event == Event::Expired).then_some(()));
    let again = find(&mut events, |event| if let Event::Joined(member) = event { Some(member) } else { None });
    assert_eq!((again.name(), again.attribute("zone")), ("phoenix", Some("b")));
    assert_ne!(again.lease(), old_lease);
    assert_eq!(cluster.get("ephemeral").wait().unwrap(), None);
    cluster.put("after", "").wait().unwrap();
}

#[test]
fn members_are_selected_by_attribute_while_they_are_ready() {
    let local = LocalCluster::start(1).unwrap();
    let client = client_of(&local, 0, options().name("web").attribute("service", "web").ready(false).follow_clients());
    let cluster = client.cluster();
    let selected = |value| cluster.state().select("service", value).count();
    assert_eq!((cluster.state().members().count(), selected("web")), (2, 0));
    cluster.set_ready(true).wait().unwrap();
    assert_eq!(selected("web"), 1);
    cluster.set_attribute("service", "api").wait().unwrap();
    assert_eq!((selected("web"), selected("api")), (0, 1));
    cluster.remove_attribute("service").wait().unwrap();
    assert_eq!(selected("api"), 0);

    assert_eq!(local.client("other").unwrap().cluster().state().members().count(), 1, "it did not ask for clients");
    assert_eq!(kind_of(caller(&local).set_ready(true)), ErrorKind::Invalid);
}

#[test]
fn reports_reach_each_new_master_and_never_the_state() {
    let mut local = LocalCluster::start(3).unwrap();
    let client = Client::join(local.addresses(), options().lease(Duration::from_secs(60))).wait().unwrap();
    let (cluster, id) = (client.cluster(), client.cluster().id().unwrap());
    let depth = || cluster.reports().wait().unwrap().get(&id).and_then(|gauges| gauges.get("depth").copied());
    // An unplanned election would change the version too, so one quiet round is enough.
    eventually(|| {
        let before = cluster.fetch_state().wait().unwrap().version();
        cluster.report([("depth", 7.0)]).wait().unwrap();
        depth() == Some(7.0) && cluster.fetch_state().wait().unwrap().version() == before
    });
    assert_eq!(kind_of(cluster.report([("", 1.0)])), ErrorKind::Invalid);

    local.kill(local.master().unwrap());
    eventually(|| depth() == Some(7.0));
    eventually(|| cluster.reports().wait().unwrap().values().any(|gauges| gauges.get("disk_total_bytes") > Some(&0.0)));
}

#[test]
fn a_validators_refusal_reaches_the_joiner_and_no_one_else_fails() {
    let mut local = LocalCluster::start_with(3, |index, config| {
        Ok(Server::builder(config).join_validator(move |join| match join.joiner.name() {
            "spy" | "n3" if join.on_master => Err("not on the list".into()),
            "n4" if !join.on_master && index == 4 => Err(format!("I don't trust these {}", join.servers.len())),
            "bomb" => panic!("on purpose"),
            _ => Ok(()),
        }))
    })
    .unwrap();
    let [spy, bomb, friend] =
        ["spy", "bomb", "friend"].map(|name| Client::join(local.addresses(), options().name(name)));
    let refusals =
        [spy.wait().unwrap_err(), bomb.wait().unwrap_err(), local.add().unwrap_err(), local.add().unwrap_err()];
    for (error, why) in refusals.iter().zip(["not on the list", "panicked", "not on the list", "I don't trust these 3"])
    {
        assert!(error.kind() == ErrorKind::Rejected && error.to_string().contains(why), "{error}");
    }
    assert_eq!(friend.wait().unwrap().cluster().fetch_state().wait().unwrap().members().count(), 4);
}

#[test]
fn a_dead_server_is_unreachable_and_then_removed() {
    let mut local =
        LocalCluster::start_with(3, |_, config| Ok(Server::builder(config.set("node.lease", "2s")?))).unwrap();
    let (mut events, id) = (listen(&embedded(&local, 0)), local.server(2).id());
    local.kill(2);
    let unreachable = find(&mut events, |event| {
        if let Event::Unreachable(member) = event { Some(member).filter(|it| it.id() == id) } else { None }
    });
    assert_eq!(unreachable.status(), MemberStatus::Unreachable);
    find(&mut events, |event| matches!(event, Event::Left(member) if member.id() == id).then_some(()));
    assert!(local.cluster(0).state().voters().any(|voter| voter.id == id), "three voters never shrink by themselves");
}

#[test]
fn many_clients_share_one_thread() {
    let local = LocalCluster::start(1).unwrap();
    let first = caller(&local);
    let options = options().lease(Duration::from_secs(60)).share_thread_with(&first);
    let joins: Vec<_> = (0..100).map(|_| Client::join(local.addresses(), options.clone())).collect();
    let clients: Vec<_> = joins.into_iter().map(soon).collect();
    assert_eq!(first.fetch_state().wait().unwrap().members().count(), 101);
    drop(clients);
    assert_eq!(first.fetch_state().wait().unwrap().members().count(), 1);
}
