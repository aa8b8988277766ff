//! Who gets a task, and when.

use super::*;
use quorate::placement::Ownership;
use quorate::state::routing::TaskOwner;

fn work_on(model: &mut Model, lease: LeaseId, kind: &str) {
    model.publish(|placer, draft, _| placer.set_worker(draft, lease, kind.into(), true)).unwrap();
    model.work();
}

fn create(model: &mut Model, name: &str, kind: &str) {
    model.publish(|placer, draft, _| placer.create_task(draft, name.into(), kind.into(), Value::default())).unwrap();
    model.work();
}

fn owner(model: &Model) -> Option<TaskOwner> {
    model.state.routing.task("t").unwrap().owner
}

fn claim(owner: TaskOwner) -> Ownership<'static> {
    Ownership { task: "t", lease: owner.lease, fence: owner.fence }
}

fn save(model: &mut Model, owner: TaskOwner) -> Result<(), Refusal> {
    model.publish(|placer, draft, _| placer.save_task(draft, claim(owner), b"half"[..].into()))
}

fn release(model: &mut Model, owner: TaskOwner) {
    model.publish(|placer, draft, now| placer.release_task(draft, claim(owner), now));
    model.work();
}

/// Two servers that run the kind `k`, and the task `t` on the first.
fn running() -> (Model, TaskOwner) {
    let mut model = cluster(2);
    for number in [1, 2] {
        let lease = model.member(number).lease;
        work_on(&mut model, lease, "k");
    }
    create(&mut model, "t", "k");
    let first = owner(&model).unwrap();
    (model, first)
}

#[test]
fn tasks_wait_for_their_kind_and_spread_over_servers_and_clients() {
    let mut model = cluster(2);
    let (server, client) = (model.member(1).lease, model.admit(Profile { ready: true, ..Profile::default() }));
    create(&mut model, "orphan", "j");
    create(&mut model, "t", "k");
    assert_eq!(owner(&model), None);
    work_on(&mut model, server, "k");
    work_on(&mut model, client, "k");
    (0..5).for_each(|number| create(&mut model, &format!("u{number}"), "k"));
    assert_eq!([server, client].map(|lease| model.state.routing.tasks_of(lease).count()), [3, 3]);
    assert_eq!(model.placer.deadline(), Time::NEVER);
}

#[test]
fn a_task_moves_with_its_progress_and_the_former_owner_is_refused() {
    let (mut model, first) = running();
    save(&mut model, first).unwrap();
    model.set_reachable(1, false);
    model.settle();
    assert_eq!(owner(&model), Some(first));
    model.stop(1);
    model.work();
    let second = owner(&model).unwrap();
    assert!(second.node != first.node && second.fence > first.fence);
    assert_eq!(&*model.state.routing.task("t").unwrap().progress, b"half");
    assert_eq!(save(&mut model, first).unwrap_err().reason, Reason::ConditionFailed);
    assert!(model.publish(|placer, draft, _| placer.finish_task(draft, claim(first))).is_err());
    model.publish(|placer, draft, _| placer.finish_task(draft, claim(second))).unwrap();
    assert_eq!(model.state.routing.tasks().count(), 0);
}

#[test]
fn a_drained_server_keeps_its_task_until_it_lets_go() {
    let (mut model, first) = running();
    model.publish(|placer, draft, _| placer.drain(draft, "n1", true)).unwrap();
    model.settle();
    assert_eq!(owner(&model), Some(TaskOwner { releasing: true, ..first }));
    save(&mut model, first).unwrap();
    release(&mut model, first);
    assert_eq!(owner(&model).unwrap().node, model.member(2).id());
}

#[test]
fn a_task_made_again_waits_for_the_owner_of_the_removed_one() {
    let (mut model, first) = running();
    model.publish(|placer, draft, _| placer.remove_task(draft, "t")).unwrap();
    assert!(model.state.routing.task("t").is_none());
    create(&mut model, "t", "k");
    assert_eq!(owner(&model).unwrap().fence, first.fence);
    assert!(save(&mut model, first).is_err());
    release(&mut model, first);
    assert!(owner(&model).unwrap().fence > first.fence);
}

#[test]
fn a_task_that_is_given_up_is_handed_out_again_after_a_pause() {
    let (mut model, first) = running();
    release(&mut model, first);
    assert_eq!(owner(&model), None);
    model.settle();
    assert!(owner(&model).unwrap().fence > first.fence);
}
