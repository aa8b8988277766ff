use crate::*;
use quorate::{KeyChange, Server, Transaction, WatchEvent};
use std::collections::BTreeMap;

/// Applies events as a user would, and fails on any that is out of order.
#[derive(Default)]
struct Replay {
    keys: BTreeMap<String, Vec<u8>>,
    revision: u64,
    transactions: usize,
    resyncs: usize,
}

impl Replay {
    fn until(&mut self, watch: &mut Subscription<WatchEvent>, revision: u64) {
        while self.revision < revision {
            match next(watch) {
                WatchEvent::Present(entry) => assert!(self.keys.insert(entry.key, entry.value.to_vec()).is_none()),
                WatchEvent::Synced(revision) => self.revision = revision.get(),
                WatchEvent::Resync => (self.keys, self.resyncs) = (BTreeMap::new(), self.resyncs + 1),
                WatchEvent::Transaction { revision, changes } => {
                    assert!(revision.get() > self.revision);
                    (self.revision, self.transactions) = (revision.get(), self.transactions + 1);
                    for change in changes {
                        match change {
                            KeyChange::Put(entry) => self.keys.insert(entry.key, entry.value.to_vec()),
                            KeyChange::Delete(key) => self.keys.remove(&key),
                        };
                    }
                }
            }
        }
    }
}

#[test]
fn a_watch_gives_the_contents_a_mark_and_whole_transactions() {
    through_each_handle(|cluster, prefix| {
        let [a, b] = ["a", "b"].map(|name| format!("{prefix}{name}"));
        let put = cluster.put(&a, "1").wait().unwrap();
        let mut watch = cluster.watch(prefix);
        assert!(matches!(next(&mut watch), WatchEvent::Present(entry) if entry.key == a && entry.revision == put));
        assert!(matches!(next(&mut watch), WatchEvent::Synced(revision) if revision >= put));

        cluster.put("elsewhere", "").wait().unwrap();
        let swap = cluster.transact(Transaction::new().delete(&a).put("elsewhere", "").put(&b, "2")).wait().unwrap();
        let event = next(&mut watch);
        let WatchEvent::Transaction { revision, changes } = &event else { panic!("{event:?}") };
        assert_eq!(*revision, swap.revision);
        assert!(matches!(&changes[..], [KeyChange::Delete(key), KeyChange::Put(entry)] if *key == a && entry.key == b));

        let mut resumed = cluster.watch_after(prefix, put);
        assert_eq!(next(&mut resumed), event);
        assert!(matches!(next(&mut resumed), WatchEvent::Synced(_)));
    });
}

#[test]
fn a_watch_misses_nothing_when_its_router_and_the_master_die() {
    let mut local = LocalCluster::start(3).unwrap();
    let writer = Client::join(local.addresses(), options().lease(Duration::from_secs(60))).wait().unwrap();
    let watcher = client_of(&local, 0, options());
    let (mut watch, mut replay) = (watcher.cluster().watch("n/"), Replay::default());
    replay.until(&mut watch, 1);
    for server in 0..3 {
        let writes: Vec<_> = (0..200).map(|number| writer.cluster().put(format!("n/{server}/{number}"), "")).collect();
        local.kill(server);
        replay.until(&mut watch, writes.into_iter().map(|write| write.wait().unwrap().get()).max().unwrap());
        local.restart(server).unwrap();
        local.settle().unwrap();
    }
    assert_eq!((replay.transactions, replay.keys.len(), replay.resyncs), (600, 600, 0));
}

#[test]
fn a_watch_that_is_not_read_holds_no_one_up_and_is_told_that_it_fell_behind() {
    let local =
        LocalCluster::start_with(1, |_, config| Ok(Server::builder(config.set("cluster.history_size", "1mb")?)))
            .unwrap();
    let cluster = caller(&local);
    let (mut watch, mut replay) = (cluster.watch(""), Replay::default());
    replay.until(&mut watch, 1);
    let last =
        (0..200u8).map(|number| cluster.put(format!("key/{}", number % 4), [number; 100_000]).wait().unwrap()).max();

    replay.until(&mut watch, last.unwrap().get());
    assert_eq!(replay.resyncs, 1);
    assert!(replay.transactions < 30, "{} were queued", replay.transactions);
    assert!(replay.keys.values().map(|value| value[0]).eq(196..200));
}

#[test]
fn a_quiet_watch_resumes_though_the_history_has_moved_on() {
    let mut local =
        LocalCluster::start_with(3, |_, config| Ok(Server::builder(config.set("cluster.history_size", "1mb")?)))
            .unwrap();
    let router = (local.master().unwrap() + 1) % 3;
    let (watcher, writer) = (client_of(&local, router, options()), embedded(&local, (router + 1) % 3));
    let (mut watch, mut replay) = (watcher.cluster().watch("quiet/"), Replay::default());
    replay.until(&mut watch, 1);
    (0..300).for_each(|_| assert!(watcher.cluster().put("noise", [0; 10_000]).wait().is_ok()));

    local.kill(router);
    replay.until(&mut watch, writer.put("quiet/at-last", "").wait().unwrap().get());
    assert_eq!((replay.transactions, replay.resyncs), (1, 0));
}

#[test]
fn a_mirror_holds_its_members_own_writes_when_they_return() {
    let local = LocalCluster::start(3).unwrap();
    let client = local.client("mirror").unwrap();
    for (cluster, prefix) in [(client.cluster(), "client/"), (&embedded(&local, 2), "server/")] {
        cluster.put(format!("{prefix}before"), "").wait().unwrap();
        let mirror = cluster.mirror(prefix).wait().unwrap();
        for number in 0..100 {
            let revision = cluster.put(format!("{prefix}key"), number.to_string()).wait().unwrap();
            assert_eq!(mirror.get(format!("{prefix}key")).unwrap().revision, revision);
        }
        assert_eq!(mirror.entries().count(), 2);
    }
}
