use crate::*;
use quorate::{LockOptions, Transaction};

fn long_lease() -> ClientOptions {
    options().lease(Duration::from_secs(60))
}

fn waiters(cluster: &Cluster, lock: &str) -> Option<usize> {
    cluster.fetch_state().wait().unwrap().locks().find(|(name, ..)| *name == lock).map(|(.., waiters)| waiters)
}

#[test]
fn a_lock_has_one_holder_and_a_growing_fence() {
    through_each_handle(|cluster, name| {
        let first = soon(cluster.lock(name));
        assert_eq!(kind_of(cluster.try_lock(name)), ErrorKind::LockHeld);
        let write_under = |fence| cluster.transact(Transaction::new().if_fence(name, fence).put(name, ""));
        write_under(first.fence()).wait().unwrap();

        let (old_fence, waiting) = (first.fence(), cluster.lock(name));
        drop(first);
        let second = soon(waiting);
        assert!(second.fence() > old_fence);
        assert_eq!(kind_of(write_under(old_fence)), ErrorKind::ConditionFailed { index: 0, found: second.fence() });
        second.release().wait().unwrap();
        drop(cluster.try_lock(name).wait().unwrap());
    });
}

#[test]
fn waiters_are_served_in_the_order_in_which_they_came() {
    let local = LocalCluster::start(3).unwrap();
    let clients: Vec<_> = (0..5).map(|number| client_of(&local, number % 3, long_lease())).collect();
    let mut guard = soon(clients[0].cluster().lock("lock"));
    let mut queue = Vec::new();
    for client in &clients[1..] {
        queue.push(client.cluster().lock("lock"));
        eventually(|| waiters(client.cluster(), "lock") == Some(queue.len()));
    }
    while !queue.is_empty() {
        assert!(queue.iter_mut().all(|waiter| waiter.wait_timeout(Duration::ZERO).is_none()));
        drop(guard);
        guard = soon(queue.remove(0));
        assert!(guard.is_held());
    }
}

#[test]
fn an_attempt_that_is_dropped_or_times_out_leaves_nothing_behind() {
    let local = LocalCluster::start(1).unwrap();
    let (holder, other) = (client_of(&local, 0, long_lease()), client_of(&local, 0, long_lease()));
    let guard = soon(holder.cluster().lock("lock"));
    let waiting = other.cluster().lock("lock");
    eventually(|| waiters(holder.cluster(), "lock") == Some(1));
    drop(waiting);
    (0..20).for_each(|_| drop(other.cluster().lock("lock")));
    let late = kind_of(other.cluster().lock_with("lock", LockOptions::new().timeout(Duration::from_millis(500))));
    assert!(matches!(late, ErrorKind::LockHeld | ErrorKind::Unavailable));

    eventually(|| waiters(holder.cluster(), "lock") == Some(0));
    guard.release().wait().unwrap();
    eventually(|| waiters(holder.cluster(), "lock").is_none());
}

#[test]
fn a_lock_outlives_its_holders_router_and_the_master() {
    let mut local = LocalCluster::start(3).unwrap();
    let master = local.master().unwrap();
    let holder = client_of(&local, master, long_lease());
    let guard = soon(holder.cluster().lock("lock"));
    local.kill(master);
    assert_eq!(kind_of(caller(&local).try_lock("lock")), ErrorKind::LockHeld);
    holder.cluster().transact(Transaction::new().if_fence("lock", guard.fence()).put("key", "")).wait().unwrap();
    assert!(guard.is_held());
}

#[test]
fn a_holder_that_is_cut_off_knows_before_the_next_is_given_the_lock() {
    let short_lease = |_, config: quorate::Config| Ok(quorate::Server::builder(config.set("node.lease", "2s")?));
    let mut local = LocalCluster::start_with(3, short_lease).unwrap();
    let guard = soon(local.cluster(0).lock("lock"));
    let mut lost = guard.lost();
    local.partition(&[0]);
    let successor = soon(local.cluster(1).lock("lock"));
    assert!(!guard.is_held() && successor.fence() > guard.fence());
    lost.wait_timeout(PATIENCE).unwrap().unwrap();

    local.heal();
    local.settle().unwrap();
    assert!(!guard.is_held(), "a lost guard stays lost");
}

#[test]
fn leaving_invalidates_guards_and_hands_the_lock_on() {
    let local = LocalCluster::start(1).unwrap();
    let (holder, other) = (client_of(&local, 0, long_lease()), caller(&local));
    let (guard, waiting) = (soon(holder.cluster().lock("lock")), other.lock("lock"));
    let left = holder.leave();
    let _successor = soon(waiting);
    assert!(!guard.is_held());
    soon(left);
    assert_eq!(kind_of(holder.cluster().get("key")), ErrorKind::Closed);
}

#[test]
fn observers_see_each_leader_in_turn() {
    let local = LocalCluster::start(1).unwrap();
    let (a, b, observer) = (client_of(&local, 0, long_lease()), client_of(&local, 0, long_lease()), caller(&local));
    let mut leaders = observer.observe("service");
    let mut next_leader = || next(&mut leaders).map(|holder| (holder.value.as_str().unwrap().to_owned(), holder.fence));
    assert_eq!(next_leader(), None);

    let first = soon(a.cluster().elect("service", "a"));
    assert_eq!(next_leader(), Some(("a".into(), first.fence())));
    let candidate = b.cluster().elect("service", "b");
    eventually(|| waiters(&observer, "service") == Some(1));
    drop(first);
    let second = soon(candidate);
    assert_eq!(next_leader(), Some(("b".into(), second.fence())));
    drop(second);
    assert_eq!(next_leader(), None);
}
