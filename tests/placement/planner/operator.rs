//! Indices, settings and manual commands, with good input and bad.

use super::*;
use quorate::placement::{Answer, Reroute, RerouteAction, RerouteCommand, Rerouted, matches_pattern};
use quorate::state::routing::{Recovery, ShardCopy};

fn command(node: u64, action: RerouteAction) -> RerouteCommand {
    RerouteCommand { index: "a".into(), shard: 0, node: format!("n{node}").into(), action }
}

fn move_to(node: u64) -> RerouteAction {
    RerouteAction::Move(format!("n{node}").into())
}

fn reroute(model: &mut Model, request: Reroute) -> Result<Rerouted, Refusal> {
    model.publish(|placer, draft, now| placer.reroute(draft, &request, now))
}

fn obey(model: &mut Model, command: RerouteCommand) -> Result<Rerouted, Refusal> {
    reroute(model, Reroute { commands: vec![command], ..Reroute::default() })
}

/// One shard, with its primary on `n1` and its replica on `n2`.
fn pair() -> Model {
    let mut model = cluster(3);
    model.create("a", 1, 1, &[]);
    model.settle();
    assert_eq!(model.homes("a", 0), [1, 2]);
    model
}

#[test]
fn bad_names_and_counts_are_refused_with_the_cause() {
    let mut model = pair();
    let (long, revision) = ("x".repeat(256), model.state.revision());
    let cases = [
        ("", ("number_of_shards", "1"), "empty"),
        ("Logs", ("number_of_shards", "1"), "lowercase"),
        ("_logs", ("number_of_shards", "1"), "start with"),
        ("a b", ("number_of_shards", "1"), "a space"),
        ("a/b", ("number_of_shards", "1"), "must not contain"),
        ("..", ("number_of_shards", "1"), "must not be"),
        (&long, ("number_of_shards", "1"), "the limit is 255"),
        ("a", ("number_of_shards", "1"), "exists already"),
        ("b", ("number_of_shards", "0"), "from 1 to 1024"),
        ("b", ("number_of_shards", "1025"), "from 1 to 1024"),
        ("b", ("index.number_of_replicas", "32"), "from 0 to 31"),
        ("b", ("number_of_replica", "1"), "did you mean `index.number_of_replicas`"),
    ];
    for (name, setting, cause) in cases {
        let refusal =
            model.publish(|placer, draft, now| placer.create_index(draft, name.into(), &edits(&[setting]), 0, now));
        let refusal = refusal.unwrap_err();
        assert!(refusal.detail.contains(cause), "{refusal}");
    }
    assert!(model.configure("a", "number_of_shards", "2").unwrap_err().detail.contains("can't change"));
    assert_eq!(model.configure("b", "number_of_replicas", "2").unwrap_err().reason, Reason::NotFound);
    assert_eq!(model.state.revision(), revision);
}

#[test]
fn a_read_only_index_can_only_be_unblocked() {
    let mut model = pair();
    let delete = |model: &mut Model| model.publish(|placer, draft, _| placer.delete_index(draft, "a"));
    model.configure("a", "blocks.read_only", "true").unwrap();
    assert_eq!(delete(&mut model).unwrap_err().reason, Reason::Blocked);
    assert_eq!(model.configure("a", "number_of_replicas", "0").unwrap_err().reason, Reason::Blocked);
    model.configure("a", "blocks.read_only", "false").unwrap();
    delete(&mut model).unwrap();
    assert_eq!((model.loads(), model.state.routing.health().copies()), (vec![0, 0, 0], 0));
}

#[test]
fn the_number_of_replicas_changes() {
    let mut model = cluster(3);
    model.create("a", 6, 0, &[]);
    for (replicas, load) in [("2", 6), ("1", 4), ("0", 2)] {
        model.configure("a", "number_of_replicas", replicas).unwrap();
        model.settle();
        assert_eq!((model.colour(), model.loads()), (Colour::Green, vec![load; 3]));
        assert_eq!(model.shard("a", 0).in_sync.len(), load / 2);
    }
}

#[test]
fn a_manual_move_obeys_the_rules_and_a_dry_run_changes_nothing() {
    let mut model = pair();
    let revision = model.state.revision();
    let commands = vec![command(1, move_to(3)), command(2, move_to(3))];
    let refusal = reroute(&mut model, Reroute { commands: commands.clone(), ..Reroute::default() }).unwrap_err();
    assert!(refusal.detail.contains("same_shard"), "the second sees the first: {refusal}");

    let trial = reroute(&mut model, Reroute { commands, dry_run: true, explain: true, retry_failed: false }).unwrap();
    let worst = |at: usize| trial.decisions[at].iter().map(|decision| decision.answer).max();
    assert_eq!(
        (worst(0), worst(1), trial.shards[0].copies[0].state()),
        (Some(Answer::Yes), Some(Answer::No), "RELOCATING")
    );
    model.settle();
    assert_eq!(model.state.revision(), revision);

    obey(&mut model, command(1, move_to(3))).unwrap();
    model.settle();
    assert_eq!(model.homes("a", 0), [3, 2]);
    assert!(obey(&mut model, command(1, move_to(3))).unwrap_err().detail.contains("has no copy"));
    assert!(obey(&mut model, command(3, move_to(9))).unwrap_err().detail.contains("no server has the name"));
}

#[test]
fn a_cancelled_primary_steps_down_before_its_replica_is_promoted() {
    let mut model = pair();
    assert!(obey(&mut model, command(1, RerouteAction::Cancel { allow_primary: false })).is_err());
    obey(&mut model, command(1, RerouteAction::Cancel { allow_primary: true })).unwrap();
    model.work();
    assert_eq!(model.homes("a", 0), [1, 2]);
    model.settle();
    assert_eq!(model.homes("a", 0), [2, 1]);
}

#[test]
fn a_replica_can_be_placed_by_hand_while_allocation_is_off() {
    let mut model = pair();
    model.set("allocation.enable", "none");
    obey(&mut model, command(2, RerouteAction::Cancel { allow_primary: false })).unwrap();
    model.settle();
    assert!(model.explain("a", 0, false).summary.contains("routing.allocation.enable"));
    obey(&mut model, command(3, RerouteAction::AllocateReplica)).unwrap();
    model.settle();
    assert_eq!(model.homes("a", 0), [1, 3]);
}

#[test]
fn losing_data_takes_an_operators_consent() {
    let mut model = pair();
    model.end_leases([model.member(1).lease, model.member(2).lease]);
    let refusal = obey(&mut model, command(3, RerouteAction::AllocateEmptyPrimary { accept_data_loss: false }));
    assert!(refusal.unwrap_err().detail.contains("accept_data_loss"));
    obey(&mut model, command(3, RerouteAction::AllocateStalePrimary { accept_data_loss: true })).unwrap();
    assert!(matches!(model.shard("a", 0).copies[0], ShardCopy::Initializing { recovery: Recovery::Stale, .. }));
    model.settle();
    assert_eq!(Vec::from_iter(model.shard("a", 0).in_sync.values().map(|node| node.0.0)), [3]);
}

#[test]
fn retry_failed_ends_the_back_off() {
    let mut model = cluster(1);
    model.create("a", 1, 0, &[]);
    model.work();
    let mut report = model.answers.pop().unwrap();
    report.event = quorate::placement::CopyEvent::Failed("no".into());
    model.report([report]);
    model.run();
    assert_eq!(model.colour(), Colour::Red);
    reroute(&mut model, Reroute { retry_failed: true, ..Reroute::default() }).unwrap();
    model.run();
    assert_eq!(model.colour(), Colour::Green);
}

#[test]
fn a_drained_server_is_emptied_or_the_rule_in_the_way_is_named() {
    let mut model = cluster(3);
    model.create("a", 9, 1, &[]);
    let drain = |model: &mut Model, node, drained| {
        model.publish(|placer, draft, _| placer.drain(draft, node, drained)).unwrap();
        model.settle();
        model.loads()
    };
    assert_eq!(drain(&mut model, "n3", false), [6, 6, 6]);
    assert_eq!((drain(&mut model, "n3", true), model.moves), (vec![9, 9, 0], 6));
    assert_eq!(drain(&mut model, "n2", true), [9, 9, 0]);
    let primary = model.homes("a", 0)[0] == 2;
    let summary = model.explain("a", 0, primary).summary;
    assert!(summary.contains("should leave") && summary.contains("same_shard"), "{summary}");
    drain(&mut model, "n2", false);
    assert_eq!(drain(&mut model, "n3", false), [6, 6, 6]);
}

#[test]
fn filters_take_wildcards() {
    for (pattern, text) in [("*", ""), ("a*", "ab"), ("*b", "ab"), ("a*c*e", "abcde"), ("a**", "a")] {
        assert!(matches_pattern(pattern, text), "{pattern} {text}");
    }
    for (pattern, text) in [("a", "ab"), ("a*a", "a"), ("*b*a*", "ab"), ("a*", "ba")] {
        assert!(!matches_pattern(pattern, text), "{pattern} {text}");
    }
}
