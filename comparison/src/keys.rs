//! Workloads on keys and locks.

use crate::drivers::{Driver, Watch, leave_all};
use crate::measure::{cpu_seconds, key, ms, renumber, value};
use anyhow::{Result, ensure};
use std::cell::RefCell;
use std::io::{BufWriter, Write, stdout};
use std::rc::Rc;
use std::time::{Duration, Instant, UNIX_EPOCH};
use tokio::sync::mpsc::unbounded_channel;
use tokio::task::JoinSet;
use tokio::time::sleep;

/// Connections that carry the requests in flight, where the protocol can share one.
const SHARED_CONNECTIONS: usize = 8;

/// One client for each of `n` requests in flight.
async fn slots<D: Driver>(addr: &str, n: usize) -> Result<Vec<Rc<D>>> {
    let mut pool = Vec::new();
    for _ in 0..if D::MULTIPLEXED { n.min(SHARED_CONNECTIONS) } else { n } {
        pool.push(Rc::new(D::connect(addr).await?));
    }
    // zookeeper-client leaves Nagle's algorithm on (the Java client does not) and hides its socket.
    for fd in 3..pool.len() as i32 + 64 {
        let on: libc::c_int = 1;
        // SAFETY: `on` outlives the call; on anything but a TCP socket the call just fails.
        unsafe { libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_NODELAY, (&raw const on).cast(), 4) };
    }
    Ok(pool.into_iter().cycle().take(n).collect())
}

/// `n` requests in flight, each slot on its own key. The time to drain counts towards the round.
pub async fn closed_loop<D: Driver>(addr: &str, n: usize, rounds: usize, length: Duration, write: bool) -> Result<()> {
    let clients = slots::<D>(addr, n).await?;
    for (i, client) in clients.iter().enumerate() {
        client.create(&key(i), &value()).await?;
    }
    for _ in 0..rounds {
        let (start, cpu) = (Instant::now(), cpu_seconds());
        let (mut tasks, latencies) = (JoinSet::new(), Rc::new(RefCell::new(Vec::new())));
        for (i, client) in clients.iter().cloned().enumerate() {
            let latencies = latencies.clone();
            tasks.spawn_local(async move {
                let (key, mut value, mut writes) = (key(i), value(), 0);
                let (mut sent, end) = (Instant::now(), start + length);
                while sent < end {
                    if write {
                        writes += 1;
                        renumber(&mut value, writes);
                        client.put(&key, &value).await?;
                    } else {
                        client.get(&key).await?;
                    }
                    let answered = Instant::now();
                    latencies.borrow_mut().push(answered - std::mem::replace(&mut sent, answered));
                }
                Ok((writes > 0).then_some((key, value)))
            });
        }
        let results = tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        let (seconds, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds() - cpu);
        for (key, value) in results.into_iter().flatten() {
            ensure!(clients[0].get(&key).await? == value.as_bytes(), "{key} does not hold its last counted write");
        }
        let mut all = latencies.take();
        all.sort();
        println!(
            r#"{{"per_s":{},"p50_ms":{},"p99_ms":{},"client_cores":{}}}"#,
            all.len() as f64 / seconds,
            ms(all[all.len() / 2]),
            ms(all[all.len() * 99 / 100]),
            cpu / seconds
        );
    }
    Ok(())
}

/// `rate` writes a second, whether or not earlier ones have ended. Each is timed from when it should have been sent.
pub async fn paced<D: Driver>(addr: &str, rate: usize, length: Duration) -> Result<()> {
    const KEYS: usize = 64;
    let clients = slots::<D>(addr, KEYS).await?;
    for (i, client) in clients.iter().enumerate() {
        client.create(&key(i), &value()).await?;
    }
    // A thread keeps the pace, because the runtime's timers are only good to a millisecond.
    let (start, began, (due, mut plan)) = (Instant::now(), UNIX_EPOCH.elapsed()?, unbounded_channel());
    std::thread::spawn(move || {
        let times = (0..).map(|turn| Duration::from_secs(turn) / rate as u32);
        times.take_while(|time| *time < length).enumerate().try_for_each(|(turn, time)| {
            std::thread::sleep(time.saturating_sub(start.elapsed()));
            due.send((turn % KEYS, time))
        })
    });
    let (mut tasks, mut samples) = (JoinSet::new(), Vec::new());
    while let Some((slot, planned)) = plan.recv().await {
        let client = clients[slot].clone();
        tasks.spawn_local(async move {
            client.put(&key(slot), &value()).await?;
            anyhow::Ok((planned, start.elapsed() - planned))
        });
        while let Some(sample) = tasks.try_join_next() {
            samples.push(sample??);
        }
    }
    samples.extend(tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?);
    let mut out = BufWriter::new(stdout().lock());
    for (planned, took) in samples {
        writeln!(out, r#"{{"at":{},"ms":{}}}"#, (began + planned).as_secs_f64(), ms(took))?;
    }
    Ok(out.flush()?)
}

/// `n` contenders, spread over the nodes, pass one lock around.
pub async fn locks<D: Driver>(addrs: &[&str], n: usize, rounds: usize, length: Duration) -> Result<()> {
    let mut clients = Vec::new();
    for addr in addrs.iter().cycle().take(n) {
        clients.push(Rc::new(D::connect(addr).await?));
    }
    for _ in 0..rounds {
        let (start, mut tasks) = (Instant::now(), JoinSet::new());
        for client in &clients {
            let client = client.clone();
            tasks.spawn_local(async move {
                let (name, mut count) = (key("lock"), 0);
                while start.elapsed() < length {
                    client.lock_and_release(&name).await?;
                    count += 1;
                }
                anyhow::Ok(count)
            });
        }
        let count: u32 = tasks.join_all().await.into_iter().sum::<Result<_>>()?;
        println!(r#"{{"per_s":{}}}"#, f64::from(count) / start.elapsed().as_secs_f64());
    }
    Ok(())
}

/// Creates `n` distinct keys.
pub async fn fill<D: Driver>(addr: &str, n: usize) -> Result<()> {
    const IN_FLIGHT: usize = 256;
    let start = Instant::now();
    let mut tasks = JoinSet::new();
    for (slot, client) in slots::<D>(addr, IN_FLIGHT).await?.into_iter().enumerate() {
        tasks.spawn_local(async move {
            for i in (slot..n).step_by(IN_FLIGHT) {
                client.create(&key(i), &value()).await?;
            }
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect::<Result<()>>()?;
    println!(r#"{{"ms":{}}}"#, ms(start.elapsed()));
    Ok(())
}

/// From sending one write until the last of `n` watchers, spread over the nodes, has seen it.
pub async fn fanout<D: Driver>(addrs: &[&str], n: usize, rounds: usize) -> Result<()> {
    let (writer, key) = (D::connect(addrs[0]).await?, key("fanout"));
    writer.create(&key, &value()).await?;
    let ((seen, mut sightings), mut clients, mut watchers) = (unbounded_channel(), Vec::new(), JoinSet::new());
    for addr in addrs.iter().cycle().take(n) {
        let client = D::connect(addr).await?;
        let (mut watch, seen) = (client.watch(&key).await?, seen.clone());
        watchers.spawn_local(async move { while seen.send(watch.changes().await).is_ok() {} });
        clients.push(client);
    }
    for _ in 0..rounds {
        sleep(Duration::from_millis(50)).await;
        let (start, cpu) = (Instant::now(), cpu_seconds());
        writer.put(&key, &value()).await?;
        for _ in 0..n {
            sightings.recv().await.expect("a sender is held above")?;
        }
        println!(r#"{{"ms":{},"client_cpu_ms":{}}}"#, ms(start.elapsed()), (cpu_seconds() - cpu) * 1e3);
    }
    watchers.shutdown().await;
    leave_all(clients).await
}
