//! The same API from async code. Quorate runs on threads of its own, so any executor will do.

use quorate::testing::LocalCluster;
use quorate::{Client, ClientOptions, WatchEvent};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let local = tokio::task::spawn_blocking(|| LocalCluster::start(3)).await??; // stands in for your servers
    let client = Client::join(local.addresses(), ClientOptions::new().name("async")).await?;
    let cluster = client.cluster().clone();

    // A subscription is a `Stream`. `recv` needs no combinators.
    let mut watch = cluster.watch("jobs/");
    assert!(matches!(watch.recv().await, Some(Ok(WatchEvent::Synced(_)))));
    let watcher = tokio::spawn(async move {
        let mut seen = 0;
        while seen < 100 {
            seen += usize::from(matches!(watch.recv().await.transpose()?, Some(WatchEvent::Transaction { .. })));
        }
        Ok::<_, quorate::Error>(seen)
    });

    // A call starts when it is made, so these are all in flight together and share their syncs.
    let writes: Vec<_> = (0..100).map(|number| cluster.put(format!("jobs/{number}"), "queued")).collect();
    for write in writes {
        write.await?;
    }
    println!("the watcher saw {} jobs", watcher.await??);

    // Work for as long as the lock is held, and no longer.
    let guard = cluster.lock("scheduler").await?;
    tokio::select! {
        _ = guard.lost() => println!("lost the lock, so the work was cancelled"),
        jobs = cluster.list("jobs/") => println!("scheduled {} jobs", jobs?.len()),
    }
    guard.release().await?;

    // Dropping the client leaves too, but blocks while it does.
    Ok(client.leave().await?)
}
