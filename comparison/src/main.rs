//! Load generator. Usage: quorate-comparison SYSTEM ADDR,ADDR,.. WORKLOAD N ROUNDS [SECONDS]
//!
//! The first address is the leader. Prints one JSON object per round. One thread drives the
//! load, so that the servers keep most of the machine; `client_cores` says how much the whole process used.

mod drivers;

use anyhow::{Result, bail, ensure};
use drivers::{Driver, Watch};
use std::fmt::Write;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::task::{JoinSet, LocalSet};
use tokio::time::sleep;

const VALUE_BYTES: usize = 256;
/// Connections that carry the requests in flight, where the protocol can share one.
const SHARED_CONNECTIONS: usize = 8;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [system, args @ ..] = &args[..] else { bail!("missing system") };
    let tasks = LocalSet::new();
    match system.as_str() {
        "etcd" => tasks.run_until(run::<drivers::Etcd>(args)).await,
        "zookeeper" => tasks.run_until(run::<drivers::ZooKeeper>(args)).await,
        "consul" => tasks.run_until(run::<drivers::Consul>(args)).await,
        "quorate" => tasks.run_until(run::<drivers::Quorate>(args)).await,
        "quorate-http" => tasks.run_until(run::<drivers::QuorateHttp>(args)).await,
        _ => bail!("unknown system {system}"),
    }
}

async fn run<D: Driver>(args: &[String]) -> Result<()> {
    let [addrs, workload, n, rounds, rest @ ..] = args else { bail!("missing arguments") };
    let addrs: Vec<&str> = addrs.split(',').collect();
    let (n, rounds): (usize, usize) = (n.parse()?, rounds.parse()?);
    let length = Duration::from_secs_f64(rest.first().map_or(Ok(5.0), |s| s.parse())?);
    match workload.as_str() {
        "write" => closed_loop::<D>(addrs[0], n, rounds, length, true).await,
        "read" => closed_loop::<D>(addrs[0], n, rounds, length, false).await,
        "locks" => locks::<D>(&addrs, n, rounds, length).await,
        "fill" => fill::<D>(addrs[0], n).await,
        "fanout" => fanout::<D>(&addrs, n, rounds).await,
        "join" => join::<D>(&addrs, n, rounds).await,
        "expire" => expire::<D>(&addrs, rounds).await,
        _ => bail!("unknown workload {workload}"),
    }
}

/// A value that differs from every earlier one, so that no server can skip the write.
fn value() -> String {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut value = String::with_capacity(VALUE_BYTES);
    write!(value, "{}{:09}", now.as_secs(), now.subsec_nanos()).expect("a string takes any text");
    value.push_str(&"x".repeat(VALUE_BYTES - value.len()));
    value
}

/// A key that no earlier invocation has used.
fn key(name: impl std::fmt::Display) -> String {
    format!("{}-{name}", std::process::id())
}

fn ms(d: Duration) -> f64 {
    d.as_secs_f64() * 1e3
}

fn cpu_seconds() -> f64 {
    let mut t = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `t` is a valid timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut t) };
    t.tv_sec as f64 + t.tv_nsec as f64 / 1e9
}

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
async fn closed_loop<D: Driver>(addr: &str, n: usize, rounds: usize, length: Duration, write: bool) -> Result<()> {
    let clients = slots::<D>(addr, n).await?;
    for (i, client) in clients.iter().enumerate() {
        client.create(&key(i), &value()).await?;
    }
    for _ in 0..rounds {
        let (start, cpu) = (Instant::now(), cpu_seconds());
        let mut tasks = JoinSet::new();
        for (i, client) in clients.iter().cloned().enumerate() {
            tasks.spawn_local(async move {
                let (key, mut latencies, mut last) = (key(i), Vec::new(), None);
                while start.elapsed() < length {
                    let sent = Instant::now();
                    if write {
                        client.put(&key, last.insert(value())).await?;
                    } else {
                        client.get(&key).await?;
                    }
                    latencies.push(sent.elapsed());
                }
                Ok((latencies, last.map(|value| (key, value))))
            });
        }
        let results = tasks.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
        let (seconds, cpu) = (start.elapsed().as_secs_f64(), cpu_seconds() - cpu);
        let mut all = Vec::new();
        for (latencies, last) in results {
            all.extend(latencies);
            if let Some((key, value)) = last {
                ensure!(clients[0].get(&key).await? == value.as_bytes(), "{key} does not hold its last counted write");
            }
        }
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

/// `n` contenders, spread over the nodes, pass one lock around.
async fn locks<D: Driver>(addrs: &[&str], n: usize, rounds: usize, length: Duration) -> Result<()> {
    let mut clients = Vec::new();
    for addr in addrs.iter().cycle().take(n) {
        clients.push(Rc::new(D::connect(addr).await?));
    }
    for _ in 0..rounds {
        let (start, mut tasks) = (Instant::now(), JoinSet::new());
        for client in clients.iter().cloned() {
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
async fn fill<D: Driver>(addr: &str, n: usize) -> Result<()> {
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
async fn fanout<D: Driver>(addrs: &[&str], n: usize, rounds: usize) -> Result<()> {
    let (writer, key) = (D::connect(addrs[0]).await?, key("fanout"));
    writer.create(&key, &value()).await?;
    let (seen, mut sightings) = tokio::sync::mpsc::unbounded_channel();
    for addr in addrs.iter().cycle().take(n) {
        let client = D::connect(addr).await?;
        let (mut watch, seen) = (client.watch(&key).await?, seen.clone());
        tokio::task::spawn_local(async move {
            let _connection = client;
            while seen.send(watch.changes().await).is_ok() {}
        });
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
    Ok(())
}

/// From `n` members starting to connect, all at once, until an observer has seen all of them.
async fn join<D: Driver>(addrs: &[&str], n: usize, rounds: usize) -> Result<()> {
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
            members.spawn_local(async move { D::register(&addr, &key, Duration::from_secs(40)).await });
        }
        let observed = async {
            let mut seen = 0;
            while seen < n {
                seen += watch.changes().await?;
            }
            anyhow::Ok((start.elapsed(), cpu_seconds() - cpu))
        };
        let registered = async { members.join_all().await.into_iter().collect::<Result<Vec<_>>>() };
        let ((took, cpu), _members) = tokio::try_join!(observed, registered)?;
        println!(r#"{{"ms":{},"client_cpu_ms":{}}}"#, ms(took), cpu * 1e3);
    }
    Ok(())
}

/// A member asks for the shortest lease, then drops its connection without saying goodbye.
async fn expire<D: Driver>(addrs: &[&str], rounds: usize) -> Result<()> {
    let (observer, group) = (D::connect(addrs[0]).await?, key("expire"));
    observer.create(&group, "").await?;
    let mut watch = observer.watch_members(&group).await?;
    for round in 0..rounds {
        sleep(Duration::from_millis(430 * round as u64)).await; // vary the phase of the server's tick
        let (member, granted) = D::register(addrs[1], &format!("{group}/{round}"), Duration::from_secs(1)).await?;
        watch.changes().await?;
        member.crash();
        let start = Instant::now();
        watch.changes().await?;
        println!(r#"{{"ms":{},"granted_ms":{}}}"#, ms(start.elapsed()), ms(granted));
    }
    Ok(())
}
