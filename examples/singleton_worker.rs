//! Several workers, of which one works at a time. The fence keeps one that has lost the lock from writing.

use quorate::testing::LocalCluster;
use quorate::{Cluster, ErrorKind, Revision, Transaction};

const LOCK: &str = "billing";

fn main() -> quorate::Result<()> {
    let local = LocalCluster::start(3)?; // stands in for your servers
    let workers = [local.client("worker-1")?, local.client("worker-2")?];

    let fences = std::thread::scope(|scope| {
        let shifts = workers.each_ref().map(|worker| scope.spawn(|| work(worker.name(), worker.cluster(), 3)));
        shifts.into_iter().map(|shift| shift.join().expect("a worker panicked")).collect::<quorate::Result<Vec<_>>>()
    })?;
    let cluster = workers[0].cluster();
    assert_eq!(invoices_sent(cluster)?, 6);

    // A worker that froze and woke up again still has its old fence, and the cluster refuses it.
    let stale = record(cluster, fences[0], 0).unwrap_err();
    assert!(matches!(stale.kind(), ErrorKind::ConditionFailed { .. }));
    println!("a late write was refused: {stale}");
    Ok(())
}

fn work(name: &str, cluster: &Cluster, invoices: u32) -> quorate::Result<Revision> {
    let guard = cluster.lock(LOCK).wait()?; // first come, first served
    for _ in 0..invoices {
        // This reads a clock, so it is cheap enough for every step.
        if !guard.is_held() {
            break;
        }
        let next = invoices_sent(cluster)? + 1;
        println!("{name} sends invoice {next}, under fence {}", guard.fence());
        record(cluster, guard.fence(), next)?;
    }
    Ok(guard.fence()) // dropping the guard hands the lock on
}

fn invoices_sent(cluster: &Cluster) -> quorate::Result<u32> {
    let entry = cluster.get("billing/sent").wait()?;
    Ok(entry.and_then(|entry| entry.value.as_str()?.parse().ok()).unwrap_or(0))
}

fn record(cluster: &Cluster, fence: Revision, sent: u32) -> quorate::Result<()> {
    cluster.transact(Transaction::new().if_fence(LOCK, fence).put("billing/sent", sent.to_string())).wait().map(drop)
}
