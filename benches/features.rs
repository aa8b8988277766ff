//! Times each feature through the library, against three servers in this process, at a small size and a large one.
//!
//! `cargo bench --no-default-features --bench features [FILTER]`

use quorate::testing::LocalCluster;
use quorate::{Client, ClientOptions, Cluster, Event, Pending, Result, Subscription, Transaction, WatchEvent};
use std::time::{Duration, Instant};

const LENGTH: Duration = Duration::from_millis(700);
const VALUE: [u8; 256] = [b'x'; 256];

type Case = (&'static str, [usize; 2], fn(&LocalCluster, &Cluster, usize) -> Result<Duration>);

const CASES: [Case; 13] = [
    ("put, by bytes of value", [8, 1 << 20], put),
    ("get, by bytes of value", [8, 1 << 20], get),
    ("put, by keys in the state", [1000, 1_000_000], put_among_keys),
    ("put, by watches of other keys", [0, 10_000], put_among_watches),
    ("transaction, by puts in it", [10, 10_000], transaction),
    ("list, by keys listed", [100, 100_000], list),
    ("put until all have seen it, by watches", [1, 1000], fan_out),
    ("mirror's get, by keys in it", [100, 100_000], mirror),
    ("lock and release, by waiters for another lock", [0, 5000], lock_among_waiters),
    ("handover, by waiters for the same lock", [1, 1000], handover),
    ("event until all have it, by listeners", [1, 1000], event),
    ("join and leave, by other members", [0, 1000], join),
    ("lease taken, used and ended, by other leases", [0, 5000], lease),
];

fn main() -> Result<()> {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    println!("| Median time of | Small | | Large | |\n|---|---|---|---|---|");
    for (name, sizes, run) in CASES.iter().filter(|(name, ..)| name.contains(&filter)) {
        print!("| {name} |");
        for &size in sizes {
            let local = LocalCluster::start(3)?;
            let caller = Cluster::connect([local.addresses()[local.master()?]], options()).wait()?;
            print!(" {size} | {:.2?} |", run(&local, &caller, size)?);
        }
        println!();
    }
    Ok(())
}

fn options() -> ClientOptions {
    ClientOptions::new().timeout(Duration::from_secs(60)).lease(Duration::from_secs(60))
}

fn median<T>(mut step: impl FnMut(usize) -> Result<T>) -> Result<Duration> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < LENGTH || times.len() < 5 {
        let before = Instant::now();
        std::hint::black_box(step(times.len())?);
        times.push(before.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2])
}

fn all<T>(calls: impl Iterator<Item = Pending<T>>) -> Result<Vec<T>> {
    calls.collect::<Vec<_>>().into_iter().map(Pending::wait).collect()
}

fn key(number: usize) -> String {
    format!("key/{number}")
}

fn puts(numbers: impl Iterator<Item = usize>) -> Transaction {
    numbers.fold(Transaction::new(), |all, number| all.put(key(number), VALUE))
}

fn fill(cluster: &Cluster, count: usize) -> Result<()> {
    (0..count)
        .step_by(5000)
        .try_for_each(|first| cluster.transact(puts(first..count.min(first + 5000))).wait().map(drop))
}

fn skip_to<T>(subscription: &mut Subscription<T>, is_it: impl Fn(&T) -> bool) -> Result<()> {
    subscription.find(|item| item.as_ref().map_or(true, &is_it)).transpose().map(drop)
}

fn watches(cluster: &Cluster, prefixes: impl Iterator<Item = String>) -> Result<Vec<Subscription<WatchEvent>>> {
    let mut watches: Vec<_> = prefixes.map(|prefix| cluster.watch(prefix)).collect();
    watches.iter_mut().try_for_each(|watch| skip_to(watch, |event| matches!(event, WatchEvent::Synced(_))))?;
    Ok(watches)
}

fn put(_: &LocalCluster, cluster: &Cluster, bytes: usize) -> Result<Duration> {
    let value = vec![1; bytes];
    median(|_| cluster.put("key", &value).wait())
}

fn get(_: &LocalCluster, cluster: &Cluster, bytes: usize) -> Result<Duration> {
    cluster.put("key", vec![1; bytes]).wait()?;
    median(|_| cluster.get("key").wait())
}

fn put_among_keys(_: &LocalCluster, cluster: &Cluster, keys: usize) -> Result<Duration> {
    fill(cluster, keys)?;
    median(|turn| cluster.put(key(turn * 2_654_435_761 % keys), VALUE).wait())
}

fn put_among_watches(_: &LocalCluster, cluster: &Cluster, count: usize) -> Result<Duration> {
    let _idle = watches(cluster, (0..count).map(|number| format!("key/{number}/")))?;
    median(|turn| cluster.put(key(turn % 100), VALUE).wait())
}

fn transaction(_: &LocalCluster, cluster: &Cluster, size: usize) -> Result<Duration> {
    median(|_| cluster.transact(puts(0..size)).wait())
}

fn list(_: &LocalCluster, cluster: &Cluster, keys: usize) -> Result<Duration> {
    fill(cluster, keys)?;
    median(|_| cluster.list("key/").wait())
}

fn fan_out(_: &LocalCluster, cluster: &Cluster, count: usize) -> Result<Duration> {
    let mut watches = watches(cluster, (0..count).map(|_| "key".into()))?;
    median(|_| {
        let written = cluster.put("key", VALUE);
        watches.iter_mut().try_for_each(|watch| skip_to(watch, |_| true))?;
        written.wait()
    })
}

fn mirror(_: &LocalCluster, cluster: &Cluster, keys: usize) -> Result<Duration> {
    fill(cluster, keys)?;
    let (mirror, names) =
        (cluster.mirror("key/").wait()?, (0..1000).map(|turn| key(turn * 7919 % keys)).collect::<Vec<_>>());
    Ok(median(|_| Ok(names.iter().filter_map(|name| mirror.get(name)).count()))? / 1000)
}

fn lock_among_waiters(_: &LocalCluster, cluster: &Cluster, waiters: usize) -> Result<Duration> {
    let _held = cluster.lock("other").wait()?;
    let _waiting: Vec<_> = (0..waiters).map(|_| cluster.lock("other")).collect();
    median(|_| cluster.lock("lock").wait()?.release().wait())
}

fn handover(_: &LocalCluster, cluster: &Cluster, waiters: usize) -> Result<Duration> {
    let mut guard = Some(cluster.lock("lock").wait()?);
    let mut queue: std::collections::VecDeque<_> = (0..waiters).map(|_| cluster.lock("lock")).collect();
    median(|_| {
        queue.push_back(cluster.lock("lock"));
        guard = None;
        queue.pop_front().map(Pending::wait).transpose().map(|next| guard = next)
    })
}

fn event(_: &LocalCluster, cluster: &Cluster, count: usize) -> Result<Duration> {
    let mut listeners: Vec<_> = (0..count).map(|_| cluster.events()).collect();
    listeners.iter_mut().try_for_each(|events| skip_to(events, |event| matches!(event, Event::Synced(_))))?;
    median(|_| {
        let sent = cluster.send("topic", VALUE);
        listeners.iter_mut().try_for_each(|events| skip_to(events, |event| matches!(event, Event::Custom { .. })))?;
        sent.wait()
    })
}

fn join(local: &LocalCluster, cluster: &Cluster, others: usize) -> Result<Duration> {
    let join = || Client::join(local.addresses(), options().share_thread_with(cluster));
    let _others = all((0..others).map(|_| join()))?;
    median(|_| join().wait()?.leave().wait())
}

fn lease(_: &LocalCluster, cluster: &Cluster, others: usize) -> Result<Duration> {
    let _others = all((0..others).map(|_| cluster.lease(Duration::from_secs(5))))?;
    median(|_| {
        let lease = cluster.lease(Duration::from_secs(5)).wait()?;
        cluster.put_leased("key", VALUE, lease.id()).wait()?;
        lease.end().wait()
    })
}
