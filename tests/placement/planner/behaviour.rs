//! Failures, restarts and rules, one story each.

use super::checker::layout;
use super::*;
use quorate::placement::{CopyEvent, CopyReport, Outlook, admits, raise_terms};
use quorate::state::encoding::Encode;
use quorate::state::routing::{Recovery, ShardCopy};
use std::collections::BTreeSet;
use std::time::Duration;

fn settled(servers: u64, shards: usize, replicas: usize) -> Model {
    let mut model = cluster(servers);
    model.create("a", shards, replicas, &[]);
    model.settle();
    assert_eq!(model.colour(), Colour::Green);
    model
}

fn mark_stale(model: &mut Model, shard: &Shard, position: usize) -> Result<(), Refusal> {
    let (primary, stale) = (shard.primary().unwrap().lease, shard.copies[position].holder().unwrap().allocation);
    model.publish(|placer, draft, now| placer.mark_stale(draft, primary, (shard.id, shard.term), (stale, "lag"), now))
}

/// Fails the one start that is under way, and returns the server's number.
fn fail_start(model: &mut Model) -> u64 {
    let report = model.answers.pop().expect("a copy is starting");
    model.report([CopyReport { event: CopyEvent::Failed("disk full".into()), ..report }]);
    model.work();
    report.holder.node.0.0
}

#[test]
fn without_indices_or_tasks_there_is_nothing_to_do() {
    assert_eq!(cluster(3).placer.deadline(), Time::NEVER);
}

#[test]
fn a_replica_is_promoted_in_the_commit_that_ends_the_lease() {
    let mut model = settled(3, 1, 2);
    let (homes, revision) = (model.homes("a", 0), model.state.revision());
    model.set_reachable(homes[1], false);
    model.stop(homes[0]);
    assert_eq!(model.state.revision().0, revision.0 + 2);
    assert_eq!((model.homes("a", 0)[0], model.shard("a", 0).term), (homes[2], 2), "the reachable one is preferred");
    assert_eq!((model.colour(), model.state.routing.health().delayed), (Colour::Yellow, 1));
}

#[test]
fn a_stale_copy_is_never_promoted_and_the_last_good_one_is_never_forgotten() {
    let mut model = settled(2, 1, 1);
    let (shard, homes) = (model.shard("a", 0), model.homes("a", 0));
    mark_stale(&mut model, &shard, 1).unwrap();
    model.stop(homes[0]);
    model.join(3, &[]);
    model.settle();
    assert_eq!((model.colour(), model.explain("a", 0, true).outlook), (Colour::Red, Outlook::NoInSyncCopy));

    model.join(homes[0], &[]);
    model.work();
    for _ in 0..20 {
        assert_eq!(fail_start(&mut model), homes[0]);
        model.now = model.placer.deadline();
        model.work();
    }
    model.settle();
    assert_eq!(model.colour(), Colour::Green);
    assert_eq!(model.shard("a", 0).primary().unwrap().allocation, shard.primary().unwrap().allocation);
}

#[test]
fn a_deposed_primary_cannot_mark_a_copy_stale() {
    let mut model = settled(3, 1, 2);
    let shard = model.shard("a", 0);
    model.configure("a", "promote_on_disconnect", "true").unwrap();
    model.set_reachable(model.homes("a", 0)[0], false);
    model.work();
    assert_eq!(model.shard("a", 0).term, 2);
    assert_eq!(mark_stale(&mut model, &shard, 2).unwrap_err().reason, Reason::ConditionFailed);
}

#[test]
fn an_unreachable_primary_keeps_its_place_by_default() {
    let mut model = settled(3, 1, 2);
    let shard = model.shard("a", 0);
    model.set_reachable(model.homes("a", 0)[0], false);
    model.settle();
    assert_eq!(model.shard("a", 0), shard);
}

#[test]
fn failed_starts_are_retried_for_ever_with_a_growing_pause() {
    let mut model = cluster(2);
    model.create("a", 1, 0, &[]);
    model.work();
    let (mut pauses, mut tried) = (Vec::new(), Vec::new());
    for _ in 0..40 {
        tried.push(fail_start(&mut model));
        let explanation = model.explain("a", 0, true);
        assert!(explanation.outlook == Outlook::BackingOff && explanation.summary.contains("disk full"));
        pauses.push((model.placer.deadline() - model.now).as_millis() / 100);
        model.now = model.placer.deadline();
        model.work();
    }
    assert_eq!((&pauses[..4], pauses[39]), (&[1, 2, 4, 8][..], 300));
    assert!(tried.windows(2).all(|pair| pair[0] != pair[1]), "the next attempt goes elsewhere");
    model.settle();
    assert_eq!(model.colour(), Colour::Green);
}

#[test]
fn moves_to_a_server_that_fails_them_back_off() {
    let mut model = settled(1, 8, 0);
    model.set("allocation.cluster_concurrent_rebalance", "1");
    model.join(2, &[]);
    model.work();
    fail_start(&mut model);
    assert!(model.answers.is_empty());
    model.settle();
    assert_eq!(model.loads(), [4, 4]);
}

#[test]
fn a_rolling_restart_moves_no_data() {
    for (allow_rebalance, crashes) in [("indices_all_active", false), ("always", false), ("always", true)] {
        let mut model = settled(5, 40, 1);
        model.create("b", 7, 0, &[]);
        model.set("allocation.allow_rebalance", allow_rebalance);
        model.settle();
        let places = |model: &Model| Vec::from_iter(layout(&model.state).into_values().map(BTreeSet::from_iter));
        let before = places(&model);
        for number in 1..=5 {
            let old = model.member(number).lease;
            if crashes {
                model.join(number, &[]);
                model.run();
            }
            model.end_leases([old]);
            model.now = model.now + Duration::from_secs(50);
            model.run();
            if !crashes {
                model.join(number, &[]);
                model.run();
            }
            assert_eq!((model.colour(), model.moves, places(&model)), (Colour::Green, 0, before.clone()));
        }
    }
}

#[test]
fn after_a_full_restart_every_server_has_its_own_copies() {
    let mut model = settled(4, 12, 1);
    let places = |model: &Model| Vec::from_iter(layout(&model.state).into_values().map(BTreeSet::from_iter));
    let before = places(&model);
    model.end_leases(Vec::from_iter(model.state.servers.values().map(|member| member.lease)));
    model.fail_over();
    for number in 1..=4 {
        model.join(number, &[]);
        model.run();
    }
    assert_eq!((model.colour(), model.moves, places(&model)), (Colour::Green, 0, before));
}

#[test]
fn a_lost_replica_is_rebuilt_when_its_delay_is_over() {
    let mut model = settled(3, 1, 1);
    model.stop(model.homes("a", 0)[1]);
    model.now = model.now + Duration::from_secs(59);
    model.run();
    let explanation = model.explain("a", 0, false);
    assert_eq!((explanation.outlook, explanation.remaining.unwrap().as_secs()), (Outlook::Delayed, 1));
    model.now = model.now + Duration::from_secs(2);
    model.run();
    assert_eq!(model.colour(), Colour::Green);
}

#[test]
fn a_primary_moves_only_once_it_has_stepped_down() {
    let mut model = settled(1, 1, 0);
    model.join(2, &[]);
    model.publish(|placer, draft, _| placer.drain(draft, "n1", true)).unwrap();
    model.work();
    let started = model.answers.pop();
    model.report(started);
    let released = model.answers.pop();
    model.settle();
    assert_eq!((model.homes("a", 0), model.shard("a", 0).term), (vec![1], 1));
    model.report(released);
    assert_eq!((model.homes("a", 0), model.shard("a", 0).term), (vec![2], 2));
    assert_eq!(model.shard("a", 0).in_sync.len(), 1);
}

#[test]
fn a_copy_found_on_another_server_can_be_the_primary() {
    let mut model = settled(1, 1, 0);
    let shard = model.shard("a", 0);
    model.stop(1);
    model.join(2, &[]);
    model.publish(|placer, draft, _| {
        placer.found(draft, NodeId(Token(2)), &[(shard.id, shard.primary().unwrap().allocation)])
    });
    model.work();
    assert!(matches!(model.shard("a", 0).copies[0], ShardCopy::Initializing { recovery: Recovery::Existing, .. }));
}

#[test]
fn forced_awareness_leaves_a_lost_zones_copies_unassigned() {
    let mut model = cluster(0);
    model.set("allocation.awareness.attributes", "zone");
    model.set("allocation.awareness.force.zone.values", "x,y");
    (1..=2).for_each(|number| _ = model.join(number, &[("zone", "x")]));
    model.create("a", 2, 1, &[]);
    model.settle();
    assert!(model.explain("a", 0, false).summary.contains("awareness"));
    model.join(3, &[("zone", "y")]);
    model.settle();
    assert_eq!((model.colour(), model.loads()), (Colour::Green, vec![1, 1, 2]));
}

#[test]
fn where_room_is_short_primaries_get_it_first() {
    let mut model = cluster(2);
    model.create("a", 2, 1, &[("routing.allocation.total_shards_per_node", "1")]);
    model.settle();
    assert_eq!((model.colour(), model.state.routing.health().active_primaries), (Colour::Yellow, 2));
}

#[test]
fn an_application_can_add_a_rule() {
    let mut rules = Rules::default();
    rules.add(
        "ssd",
        |copy| if copy.server.profile.attributes.contains_key("ssd") { Ok(()) } else { Err("too slow".into()) },
    );
    let mut model = Model::new(rules);
    model.join(1, &[]);
    model.create("a", 2, 0, &[]);
    model.settle();
    assert_eq!(
        (model.colour(), &*model.explain("a", 0, true).summary),
        (Colour::Red, "no server may take it: ssd (too slow)")
    );
    model.join(2, &[("ssd", "yes")]);
    model.settle();
    assert_eq!(model.loads(), [0, 2]);
}

#[test]
fn a_server_that_cannot_read_an_index_is_refused() {
    let mut model = cluster(1);
    let reading = |oldest, newest| Profile { data_versions: Some(Versions { oldest, newest }), ..Profile::default() };
    let template = model.member(1).profile.clone();
    model.admit(Profile { data_versions: reading(2, 4).data_versions, ..template.clone() });
    model.admit(Profile { id: NodeId(Token(2)), data_versions: reading(1, 3).data_versions, ..template });
    model.create("a", 1, 0, &[]);
    assert_eq!(model.state.routing.index("a").unwrap().data_version, Some(3));
    assert_eq!(admits(&model.state, &reading(3, 5)), Ok(()));
    for refused in [reading(1, 2), reading(4, 5)] {
        assert!(admits(&model.state, &refused).unwrap_err().detail.contains("\"a\" has data version 3"));
    }
}

#[test]
fn primary_terms_jump_in_a_new_history() {
    let mut model = settled(2, 1, 1);
    model.publish(|_, draft, _| raise_terms(draft, 1000));
    model.stop(model.homes("a", 0)[0]);
    assert_eq!(model.shard("a", 0).term, 1001);
}

#[test]
fn one_copys_change_is_a_small_diff_however_many_replicas_there_are() {
    let mut model = settled(20, 1, 18);
    model.observer = Box::new(|_, publication| assert!(publication.diff.to_bytes().len() < 200));
    model.set("allocation.exclude._name", &format!("n{}", model.homes("a", 0)[0]));
    model.settle();
    let holder = *model.shard("a", 0).primary().unwrap();
    model.report([CopyReport { shard: model.shard("a", 0).id, holder, event: CopyEvent::Failed("disk full".into()) }]);
    model.settle();
    assert_eq!((model.colour(), model.moves), (Colour::Green, 1));
}

#[test]
fn keys_hash_as_the_spec_says() {
    let mut model = cluster(0);
    model.create("a", 1000, 0, &[]);
    let number = |key| model.state.routing.locate("a", key).unwrap().id.number;
    // XXH3's published value for no input.
    assert_eq!(u64::from(number("")), 0x2d06_8005_38d3_94c2 % 1000);
}
