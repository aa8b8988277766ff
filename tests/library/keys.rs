use crate::*;
use quorate::{LeaseId, Revision, SettingsChange, Transaction};

fn text(cluster: &Cluster, key: &str) -> Option<String> {
    cluster.get(key).wait().unwrap().map(|entry| entry.value.as_str().unwrap().into())
}

#[test]
fn keys_are_put_read_listed_and_deleted() {
    through_each_handle(|cluster, prefix| {
        let [a, b] = ["a", "b"].map(|name| format!("{prefix}{name}"));
        let first = cluster.put(&a, "1").wait().unwrap();
        let second = cluster.put(&b, [0xff, 0]).wait().unwrap();
        assert!(second > first);
        assert_eq!(text(cluster, &a).as_deref(), Some("1"));

        let listed = cluster.list(prefix).wait().unwrap();
        let listed: Vec<_> = listed.iter().map(|entry| (&entry.key, &entry.value[..], entry.revision)).collect();
        assert_eq!(listed, [(&a, &b"1"[..], first), (&b, &[0xff, 0][..], second)]);
        eventually(|| cluster.get_local(&b).wait().unwrap().is_some());

        assert_eq!(cluster.delete(&a).wait().unwrap().deleted, 1);
        assert_eq!(cluster.delete(&a).wait().unwrap().deleted, 0);
        assert_eq!(text(cluster, &a), None);
    });
}

#[test]
fn compare_and_set_names_the_revision_that_it_found() {
    through_each_handle(|cluster, key| {
        let first = cluster.compare_and_set(key, 0, "1").wait().unwrap();
        assert_eq!(
            kind_of(cluster.compare_and_set(key, 0, "2")),
            ErrorKind::ConditionFailed { index: 0, found: first }
        );
        cluster.compare_and_set(key, first, "3").wait().unwrap();
        assert_eq!(text(cluster, key).as_deref(), Some("3"));
    });
}

#[test]
fn a_transaction_is_all_or_nothing() {
    through_each_handle(|cluster, prefix| {
        let [a, b, old] = ["a", "b", "old/"].map(|name| format!("{prefix}{name}"));
        let setup = Transaction::new().put(&a, "1").put(format!("{old}x"), "").put(format!("{old}y"), "");
        let revision = cluster.transact(setup).wait().unwrap().revision;
        let swap = |expected| {
            Transaction::new().if_absent(&b).if_value(&a, expected).put(&b, "2").delete(&a).delete_prefix(&old)
        };

        assert_eq!(kind_of(cluster.transact(swap("other"))), ErrorKind::ConditionFailed { index: 1, found: revision });
        assert_eq!(cluster.list(prefix).wait().unwrap().len(), 3);
        let committed = cluster.transact(swap("1")).wait().unwrap();
        let left = cluster.list(prefix).wait().unwrap();
        assert_eq!((committed.deleted, left.len(), left[0].revision), (3, 1, committed.revision));
    });
}

#[test]
fn bad_input_gets_a_final_typed_error_and_the_handle_lives_on() {
    through_each_handle(|cluster, key| {
        let mebibyte = vec![0; 1 << 20];
        let many =
            |count, value: &[u8]| (0..count).fold(Transaction::new(), |all, n: u32| all.put(n.to_string(), value));
        assert_eq!(kind_of(cluster.put("k".repeat(4097), "")), ErrorKind::TooLarge);
        assert_eq!(kind_of(cluster.put(key, vec![0; (1 << 20) + 1])), ErrorKind::TooLarge);
        assert_eq!(kind_of(cluster.transact(many(10_001, b""))), ErrorKind::TooLarge);
        assert_eq!(kind_of(cluster.transact(many(8, &mebibyte))), ErrorKind::TooLarge);
        assert_eq!(kind_of(cluster.put("", "")), ErrorKind::Invalid);
        assert_eq!(kind_of(cluster.put_leased(key, "", LeaseId(u64::MAX))), ErrorKind::UnknownLease);
        assert_eq!(kind_of(cluster.lease(Duration::from_millis(10))), ErrorKind::Invalid);
        let future = cluster.watch_after(key, Revision::from(1 << 40)).next().unwrap().unwrap_err();
        assert_eq!(future.kind(), ErrorKind::FutureRevision);

        cluster.put(format!("{key}{}", "k".repeat(4096 - key.len())), &mebibyte).wait().unwrap();
    });
}

#[test]
fn pages_are_of_one_revision_whatever_is_written_meanwhile() {
    let local = LocalCluster::start(1).unwrap();
    let cluster = caller(&local);
    let key = |number: usize| format!("big/{number:04}");
    let writes: Vec<_> = (0..400).map(|number| cluster.put(key(number), [1; 20_000])).collect();
    let filled = writes.into_iter().map(|write| write.wait().unwrap()).max();

    let mut pages = cluster.list_pages("big/");
    let mut read = vec![next(&mut pages)];
    assert_eq!(cluster.delete_prefix("big/").wait().unwrap().deleted, 400);
    read.extend(pages.map(Result::unwrap));
    assert!(read.len() > 10);
    assert!(read.last().unwrap().revision >= filled);
    assert!(read.iter().flat_map(|page| &page.entries).map(|entry| entry.key.clone()).eq((0..400).map(key)));
}

#[test]
fn a_prefix_too_large_for_one_transaction_is_still_deleted() {
    let local = LocalCluster::start(1).unwrap();
    let cluster = caller(&local);
    // Long names reach the limit of 8 MiB with few keys.
    for part in 0..3 {
        let keys = (0..1000).map(|number| format!("p/{part}/{number:4000}"));
        cluster.transact(keys.fold(Transaction::new(), |all, key| all.put(key, ""))).wait().unwrap();
    }
    assert_eq!(kind_of(cluster.transact(Transaction::new().delete_prefix("p/"))), ErrorKind::TooLarge);
    assert_eq!(cluster.delete_prefix("p/").wait().unwrap().deleted, 3000);
    assert!(cluster.list("").wait().unwrap().is_empty());
}

#[test]
fn keys_go_with_their_lease() {
    through_each_handle(|cluster, prefix| {
        let [leased, freed] = ["leased", "freed"].map(|name| format!("{prefix}{name}"));
        let lease = cluster.lease(Duration::from_secs(60)).wait().unwrap();
        assert!(lease.is_valid());
        cluster.put_leased(&leased, "", lease.id()).wait().unwrap();
        cluster.put_leased(&freed, "", lease.id()).wait().unwrap();
        cluster.put(&freed, "kept").wait().unwrap();

        let lost = lease.lost();
        lease.end().wait().unwrap();
        soon(lost);
        assert_eq!((text(cluster, &leased), text(cluster, &freed)), (None, Some("kept".into())));
    });
}

#[test]
fn a_revoked_lease_runs_out_and_its_holder_knows_first() {
    let local = LocalCluster::start(1).unwrap();
    let (holder, operator) = (caller(&local), caller(&local));
    let lease = holder.lease(Duration::from_secs(2)).wait().unwrap();
    holder.put_leased("key", "", lease.id()).wait().unwrap();
    operator.revoke_lease(lease.id()).wait().unwrap();
    eventually(|| text(&operator, "key").is_none());
    assert!(!lease.is_valid());
}

#[test]
fn a_full_or_read_only_cluster_refuses_growth_and_says_why() {
    let local = LocalCluster::start(1).unwrap();
    let cluster = embedded(&local, 0);
    let set = |key, value| cluster.configure(SettingsChange::new().persistent(key, value)).wait().unwrap();
    cluster.put("large", [0; 50_000]).wait().unwrap();
    set("cluster.max_state_size", Some("40kb"));
    let error = cluster.put("more", "x").wait().unwrap_err();
    assert!(error.kind() == ErrorKind::TooLarge && error.to_string().contains("cluster.max_state_size"), "{error}");
    cluster.put("large", [1; 50_000]).wait().unwrap();
    cluster.delete("large").wait().unwrap();

    set("cluster.blocks.read_only", Some("true"));
    assert_eq!(kind_of(cluster.put("more", "x")), ErrorKind::Blocked);
    set("cluster.blocks.read_only", None);
    cluster.put("more", "x").wait().unwrap();
}

#[test]
fn a_members_writes_are_applied_once_across_failovers() {
    let mut local = LocalCluster::start(3).unwrap();
    let client = Client::join(local.addresses(), options().lease(Duration::from_secs(60))).wait().unwrap();
    // A write that was applied twice would fail its condition the second time, and one that was lost would be missing.
    let create = |round, number| client.cluster().compare_and_set(format!("once/{round}/{number}"), 0, "");
    for round in 0..3 {
        let master = local.master().unwrap();
        let mut writes: Vec<_> = (0..500).map(|number| create(round, number)).collect();
        writes.remove(0).wait().unwrap();
        writes.extend((500..1000).map(|number| create(round, number)));
        local.kill(master);
        writes.into_iter().for_each(|write| assert!(write.wait().unwrap().get() > 0));
        local.restart(master).unwrap();
        local.settle().unwrap();
    }
    assert_eq!(client.cluster().list("once/").wait().unwrap().len(), 3000);
}
