//! Workloads on members.

use crate::drivers::{Driver, Fate, Watch, leave_all};
use crate::measure::{cpu_seconds, key, ms};
use anyhow::Result;
use std::time::{Duration, Instant};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

/// From `n` members starting to connect, all at once, until an observer has seen all of them.
pub async fn join<D: Driver>(addrs: &[&str], n: usize, rounds: usize) -> Result<()> {
    let observer = D::connect(addrs[0]).await?;
    for round in 0..rounds {
        let group = key(format_args!("group{round}."));
        observer.create(&group, "").await?;
        let mut watch = observer.watch_members(&group).await?;
        sleep(Duration::from_millis(20 + n as u64 / 2)).await;
        let (start, cpu) = (Instant::now(), cpu_seconds());
        let mut members = JoinSet::new();
        for i in 0..n {
            let (addr, key) = (addrs[(round + i) % addrs.len()].to_owned(), format!("{group}/{i}"));
            members.spawn_local(async move { D::register(&addr, &key, Duration::from_secs(40), Fate::Leaves).await });
        }
        let observed = async {
            let mut seen = 0;
            while seen < n {
                seen += watch.changes().await?;
            }
            anyhow::Ok((start.elapsed(), cpu_seconds() - cpu))
        };
        let registered = async { members.join_all().await.into_iter().collect::<Result<Vec<_>>>() };
        let ((took, cpu), members) = tokio::try_join!(observed, registered)?;
        println!(r#"{{"ms":{},"client_cpu_ms":{}}}"#, ms(took), cpu * 1e3);
        leave_all(members.into_iter().map(|(member, _)| member)).await?;
    }
    Ok(())
}

/// A member asks for the shortest lease, then drops its connection without saying goodbye.
pub async fn expire<D: Driver>(addrs: &[&str], rounds: usize) -> Result<()> {
    let (observer, group) = (D::connect(addrs[0]).await?, key("expire"));
    observer.create(&group, "").await?;
    let mut watch = observer.watch_members(&group).await?;
    for round in 0..rounds {
        sleep(Duration::from_millis(430 * round as u64)).await; // vary the phase of the server's tick
        let (member, granted) =
            D::register(addrs[1], &format!("{group}/{round}"), Duration::from_secs(1), Fate::Crashes).await?;
        watch.changes().await?;
        member.crash();
        let start = Instant::now();
        watch.changes().await?;
        println!(r#"{{"ms":{},"granted_ms":{}}}"#, ms(start.elapsed()), ms(granted));
    }
    Ok(())
}

/// `n` members join, and stay until standard input ends. Then it counts how often one was seen to go or to return.
pub async fn crowd<D: Driver>(addrs: &[&str], n: usize) -> Result<()> {
    let (observer, group) = (D::connect(addrs[0]).await?, key("crowd"));
    observer.create(&group, "").await?;
    let (mut watch, start, mut members) = (observer.watch_members(&group).await?, Instant::now(), JoinSet::new());
    for (i, addr) in addrs.iter().cycle().take(n).enumerate() {
        let (addr, key) = (addr.to_string(), format!("{group}/{i}"));
        members.spawn_local(async move { D::register(&addr, &key, Duration::from_secs(5), Fate::Crashes).await });
    }
    let members = members.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    let mut changes = 0;
    while changes < n {
        changes += watch.changes().await?;
    }
    println!(r#"{{"ms":{}}}"#, ms(start.elapsed()));
    let mut ended = spawn_blocking(|| std::io::stdin().lines().count());
    loop {
        tokio::select! {
            biased;
            count = watch.changes() => changes += count?,
            _ = &mut ended => break,
        }
    }
    println!(r#"{{"lost":{}}}"#, changes - n);
    members.into_iter().for_each(|(member, _)| member.crash());
    Ok(())
}
