//! Load generator. Usage: quorate-comparison SYSTEM ADDR,ADDR,.. WORKLOAD N ROUNDS [SECONDS]
//!
//! The first address is the leader. Prints one JSON object per round. One thread drives the
//! load, so that the servers keep most of the machine; `client_cores` says how much the whole process used.

mod drivers;
mod keys;
mod measure;
mod members;

use anyhow::{Result, bail};
use drivers::Driver;
use std::time::Duration;
use tokio::task::LocalSet;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [system, args @ ..] = &args[..] else { bail!("missing system") };
    let tasks = LocalSet::new();
    match system.as_str() {
        "etcd" => tasks.run_until(run::<drivers::Etcd>(args)).await,
        "zookeeper" => tasks.run_until(run::<drivers::ZooKeeper>(args)).await,
        "consul" => tasks.run_until(run::<drivers::Consul>(args)).await,
        "quorate" => tasks.run_until(run::<drivers::Quorate<false>>(args)).await,
        "quorate-member" => tasks.run_until(run::<drivers::Quorate<true>>(args)).await,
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
        "write" => keys::closed_loop::<D>(addrs[0], n, rounds, length, true).await,
        "read" => keys::closed_loop::<D>(addrs[0], n, rounds, length, false).await,
        "paced" => keys::paced::<D>(addrs[0], n, length).await,
        "locks" => keys::locks::<D>(&addrs, n, rounds, length).await,
        "fill" => keys::fill::<D>(addrs[0], n).await,
        "fanout" => keys::fanout::<D>(&addrs, n, rounds).await,
        "join" => members::join::<D>(&addrs, n, rounds).await,
        "crowd" => members::crowd::<D>(&addrs, n).await,
        "expire" => members::expire::<D>(&addrs, rounds).await,
        _ => bail!("unknown workload {workload}"),
    }
}
