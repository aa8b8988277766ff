//! What must hold whatever happens. Each case follows from its seed, which a failure prints.

use super::checker::{Layout, broken_rule, check_shard, layout};
use super::*;
use quorate::placement::{CopyEvent, CopyReport, Outlook};
use quorate::state::routing::{ShardCopy, ShardId};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

/// `PLACEMENT_CASES` multiplies the number of cases, for a longer search.
fn for_each_seed(cases: u64, case: impl Fn(&mut Random)) {
    let factor = std::env::var("PLACEMENT_CASES").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..cases * factor {
        let outcome = catch_unwind(AssertUnwindSafe(|| case(&mut Random::seed_from_u64(seed))));
        assert!(outcome.is_ok(), "the case with seed {seed} failed");
    }
}

fn pick<'a>(random: &mut Random, choices: &[&'a str]) -> &'a str {
    choices[random.random_range(0..choices.len())]
}

fn some_servers(random: &mut Random, servers: u64, share: f64) -> String {
    Vec::from_iter((1..=servers).filter(|_| random.random_bool(share)).map(|number| format!("n{number}"))).join(",")
}

fn disturb(model: &mut Model, random: &mut Random) {
    let number = random.random_range(1..=6);
    let is_member = model.state.servers.get(&NodeId(Token(number))).is_some();
    let index = pick(random, &["a", "b", "c"]);
    let copy = model.shards().into_iter().choose(random);
    let copy = copy.and_then(|shard| Some((*shard.holders().choose(random)?, shard)));
    match random.random_range(0..30) {
        0..3 => drop(
            model.join(number, &[("zone", ["x", "y", "z"][number as usize % 3]), ("rack", pick(random, &["1", "2"]))]),
        ),
        3 => model.end_leases(Vec::from_iter(
            model.state.leases.iter().map(|(id, _)| *id).filter(|_| random.random_bool(0.25)),
        )),
        4 if is_member => model.set_reachable(number, random.random_bool(0.5)),
        5 | 6 if model.state.routing.index(index).is_none() => {
            model.create(index, random.random_range(1..7), random.random_range(0..3), &[]);
        }
        7 if random.random_bool(0.3) => drop(model.publish(|placer, draft, _| placer.delete_index(draft, index))),
        8 => {
            let (key, value) = match random.random_range(0..5) {
                0 => ("number_of_replicas", random.random_range(0..4).to_string()),
                1 => ("routing.allocation.total_shards_per_node", pick(random, &["-1", "2", "3"]).into()),
                2 => ("routing.allocation.include._name", some_servers(random, 6, 0.7)),
                3 => ("promote_on_disconnect", "true".into()),
                _ => ("unassigned.node_left.delayed_timeout", pick(random, &["0", "1s"]).into()),
            };
            drop(model.configure(index, key, &value));
        }
        9 => match random.random_range(0..5) {
            0 => model.set("allocation.exclude._name", &some_servers(random, 6, 0.2)),
            1 => model.set("allocation.total_shards_per_node", pick(random, &["-1", "4", "7"])),
            2 => model.set("allocation.awareness.attributes", pick(random, &["", "zone", "zone,rack"])),
            3 => model.set("allocation.allow_rebalance", pick(random, &["always", "indices_all_active"])),
            _ => model.set("allocation.cluster_concurrent_rebalance", pick(random, &["2", "-1"])),
        },
        10 => model.report(copy.map(|(holder, shard)| CopyReport {
            shard: shard.id,
            holder,
            event: CopyEvent::Failed("".into()),
        })),
        11 => drop(copy.and_then(|(stale, shard)| {
            let (lease, term) = (shard.primary()?.lease, (shard.id, shard.term));
            model.publish(|placer, draft, now| placer.mark_stale(draft, lease, term, (stale.allocation, ""), now)).ok()
        })),
        12 => model.fail_over(),
        13 | 14 => model.now = model.now + Duration::from_millis(random.random_range(0..2000)),
        15 => model.run(),
        16..23 => model.slice(),
        _ => {
            let ready = Vec::from_iter(model.answers.extract_if(.., |_| random.random_bool(0.6)));
            model.report(ready);
        }
    }
}

#[test]
fn no_rule_is_ever_broken_and_placement_settles() {
    for_each_seed(60, |random| {
        let mut model = cluster(0);
        for _ in 0..250 {
            disturb(&mut model, random);
        }
        let leases = model.state.leases.iter().map(|(id, _)| *id);
        model.end_leases(Vec::from_iter(
            leases.filter(|id| model.state.member_of(*id).is_none_or(|one| !one.reachable)),
        ));
        model.settle();

        // Nothing that could simply be done is left undone.
        let settled = layout(&model.state);
        for shard in model.shards().iter().filter(|shard| shard.primary().is_some() || shard.in_sync.is_empty()) {
            assert!(shard.copies.iter().all(|copy| matches!(copy, ShardCopy::Started(_) | ShardCopy::Unassigned(_))));
            let misplaced = settled[&shard.id]
                .iter()
                .filter(|node| broken_rule(&model.state, &settled, shard.id, **node).is_some());
            for gone in misplaced.map(Some).chain((!shard.is_settled()).then_some(None)) {
                for (node, _) in model.state.servers.iter().filter(|(node, _)| !settled[&shard.id].contains(node)) {
                    let mut other = settled.clone();
                    other.insert(
                        shard.id,
                        settled[&shard.id].iter().filter(|one| Some(*one) != gone).chain([node]).copied().collect(),
                    );
                    assert!(broken_rule(&model.state, &other, shard.id, *node).is_some(), "{shard:?} could use {node}");
                }
            }
        }
        // A master that has seen none of it agrees, and so does a server that starts from a snapshot.
        let revision = model.state.revision();
        model.fail_over();
        model.settle();
        assert_eq!((model.state.revision(), layout(&model.state)), (revision, settled));
        let mut restored = ClusterState::default();
        model.state.contents(&Topic::Everything).for_each(|change| restored.apply(&change));
        restored.verify(model.state.stamp).unwrap();
        assert_eq!(restored.routing.health(), model.shards().iter().map(|shard| shard.health()).sum());
    });
}

#[test]
fn any_change_applies_to_any_state() {
    for_each_seed(10, |random| {
        let (mut model, seen) = (Model::new(Rules::default()), std::sync::mpsc::channel());
        model.observer = Box::new(move |_, publication| seen.0.send(publication.changes.clone()).unwrap());
        (0..300).for_each(|_| disturb(&mut model, random));
        let (changes, mut state) = (Vec::from_iter(seen.1.try_iter().flatten()), ClusterState::default());
        for _ in 0..2000 {
            state.apply(&changes[random.random_range(0..changes.len())]);
        }
        let mut copy = ClusterState::default();
        state.contents(&Topic::Everything).for_each(|change| copy.apply(&change));
        assert_eq!(copy.routing.health(), state.routing.health());
    });
}

/// Tries every way to place the copies that `layout` lacks.
fn can_complete(state: &ClusterState, layout: &mut Layout, missing: &[ShardId]) -> bool {
    let Some((&shard, rest)) = missing.split_first() else { return true };
    let last = layout[&shard].last().copied();
    state.servers.iter().filter(|(node, _)| Some(**node) > last).any(|(node, _)| {
        layout.get_mut(&shard).unwrap().push(*node);
        let fits = broken_rule(state, layout, shard, *node).is_none() && can_complete(state, layout, rest);
        layout.get_mut(&shard).unwrap().pop();
        fits
    })
}

/// Returns whether there is a valid placement.
fn assert_reached_if_possible(model: &mut Model) -> bool {
    model.settle();
    let (shards, reached) = (model.shards(), layout(&model.state));
    let is_valid = |shard: &Arc<Shard>| {
        shard.is_settled()
            && shard.active().all(|one| broken_rule(&model.state, &reached, shard.id, one.node).is_none())
    };
    let Some(stuck) = shards.iter().find(|shard| !is_valid(shard)) else { return true };
    let missing = Vec::from_iter(shards.iter().flat_map(|shard| vec![shard.id; shard.copies.len()]));
    let mut empty = shards.iter().map(|shard| (shard.id, Vec::new())).collect();
    assert!(!can_complete(&model.state, &mut empty, &missing), "a valid placement was missed: {reached:?}");
    if !stuck.is_settled() {
        let index = model.state.routing.index_by_id(stuck.id.index).unwrap().name.clone();
        let explanation = model.explain(&index, stuck.id.number, stuck.primary().is_none());
        assert_eq!(explanation.outlook, Outlook::Refused);
        let rules = ["same_shard", "filter", "shards_limit", "awareness"];
        assert!(rules.iter().any(|rule| explanation.summary.contains(rule)), "{}", explanation.summary);
    }
    false
}

#[test]
fn under_limits_and_filters_a_valid_placement_is_reached_if_there_is_one() {
    let possible = std::cell::Cell::new(0);
    for_each_seed(300, |random| {
        let (mut model, servers) = (cluster(0), random.random_range(3..=5));
        for number in 1..=servers {
            model.join(number, &[("zone", pick(random, &["x", "y", "z"]))]);
        }
        let shapes = ["a", "b"].map(|name| (name, random.random_range(1..=3usize), random.random_range(0..=1)));
        let copies: usize = shapes.iter().map(|(_, shards, replicas)| shards * (replicas + 1)).sum();
        let rules_come_first = random.random_bool(0.5);
        let restrict_cluster = |model: &mut Model, random: &mut Random| {
            model.set("allocation.total_shards_per_node", &copies.div_ceil(servers as usize).to_string());
            model.set("allocation.awareness.attributes", pick(random, &["", "zone"]));
        };
        if rules_come_first {
            restrict_cluster(&mut model, random);
        }
        for (name, shards, replicas) in shapes {
            model.create(name, shards, replicas, &[]);
            if !rules_come_first {
                model.settle();
            }
            model.configure(name, "routing.allocation.include._name", &some_servers(random, servers, 0.8)).unwrap();
            model.configure(name, "routing.allocation.total_shards_per_node", pick(random, &["-1", "1", "2"])).unwrap();
            model.settle();
        }
        if !rules_come_first {
            restrict_cluster(&mut model, random);
        }
        possible.set(possible.get() + usize::from(assert_reached_if_possible(&mut model)));
    });
    assert!(possible.get() > 100, "too few cases have a solution");
}

#[test]
fn under_two_awareness_attributes_a_valid_placement_is_reached_if_there_is_one() {
    for_each_seed(200, |random| {
        let mut model = cluster(0);
        for number in 1..=random.random_range(3..=7) {
            model.join(number, &[("zone", pick(random, &["x", "y", "z"])), ("rack", pick(random, &["1", "2", "3"]))]);
        }
        model.create("a", 2, random.random_range(1..=3), &[]);
        if random.random_bool(0.5) {
            model.settle();
        }
        model.set("allocation.awareness.attributes", "zone,rack");
        assert_reached_if_possible(&mut model);
    });
}

#[test]
fn the_load_evens_out_with_few_moves() {
    for_each_seed(12, |random| {
        let (mut model, servers) = (Model::new(Rules::default()), random.random_range(4..10));
        (1..=servers).for_each(|number| _ = model.join(number, &[]));
        for index in 0..random.random_range(1..15) {
            model.create(&format!("i{index}"), random.random_range(1..40), random.random_range(0..3), &[]);
            model.settle();
        }
        assert_eq!(model.moves, 0, "new indices are spread evenly at once");
        model.join(servers + 1, &[]);
        model.settle();
        let least = model.state.routing.health().copies() / (servers as usize + 1);
        assert!(model.moves * 10 <= least * 11 + 9, "{} moves where {least} would do", model.moves);

        let spread = |loads: Vec<usize>| loads.iter().max().unwrap() - loads.iter().min().unwrap();
        assert!(spread(model.loads()) <= 1, "{:?}", model.loads());
        for index in model.state.routing.indices() {
            let held = |member: &Arc<Member>| {
                model.state.routing.held_by(member.lease).filter(|one| one.id.index == index.id).count()
            };
            assert!(spread(model.state.servers.values().map(held).collect()) <= 1);
        }
    });
}

#[test]
#[should_panic(expected = "a stale copy is promoted")]
fn the_checker_sees_a_stale_promotion() {
    let mut model = cluster(2);
    model.create("a", 1, 1, &[]);
    model.settle();
    let (mut old, mut new) = (Shard::clone(&model.shard("a", 0)), Shard::clone(&model.shard("a", 0)));
    old.in_sync.remove(&old.copies[1].holder().unwrap().allocation);
    new.copies.swap(0, 1);
    new.term += 1;
    check_shard(&model.state, &old, &new);
}

#[test]
#[should_panic(expected = "filter")]
fn the_checker_sees_a_broken_rule() {
    let mut model = cluster(1);
    model.create("a", 1, 0, &[("routing.allocation.enable", "none")]);
    model.work();
    // The placer is not told of this setting.
    let (key, value) = ("cluster.routing.allocation.exclude._name".into(), Some("n1".into()));
    model.publish(|_, draft, _| draft.change(Change::Setting { transient: false, key, value }));
    model.configure("a", "routing.allocation.enable", "all").unwrap();
    model.work();
}
