//! `quorate bench`: a closed loop with a fixed number of requests in flight.

use crate::context::Context;
use hdrhistogram::Histogram;
use quorate::{Cluster, Pending, Revision};
use serde_json::json;
use std::fmt::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::task::{Poll, Wake, Waker};
use std::time::{Duration, Instant};

const MAX_CONNECTIONS: usize = 8;
const PREFIX: &str = "quorate-bench/";
/// A prime, so that its multiples visit all the keys in a scattered order.
const STRIDE: u128 = 2_654_435_761;

#[derive(clap::Args)]
pub struct Arguments {
    /// Reads are linearizable
    workload: Workload,
    #[arg(long, default_value_t = 64, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=65_536))]
    in_flight: u32,
    #[arg(long, default_value = "5", value_name = "S", value_parser = seconds)]
    seconds: Duration,
    #[arg(long, default_value_t = 256, value_name = "BYTES", value_parser = clap::value_parser!(u32).range(..=1 << 20))]
    value_size: u32,
    /// Scatters the load over this many keys, which it creates first [default: one for each request in flight]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    keys: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Workload {
    Write,
    Read,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let length = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    length.filter(|length| !length.is_zero()).ok_or_else(|| "give a number of seconds above 0".into())
}

enum Call {
    Write(Pending<Revision>),
    Read(Pending<Option<quorate::KeyValue>>),
}

/// Tells the driver which slot is ready.
struct SlotWaker(usize, Sender<usize>);

impl Wake for SlotWaker {
    fn wake(self: Arc<Self>) {
        self.1.send(self.0).ok();
    }
}

struct Driver {
    connections: Vec<Cluster>,
    slots: usize,
    key: String,
    value: Vec<u8>,
    written: u64,
}

impl Arguments {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let (slots, first) = (self.in_flight as usize, Cluster::connect(context.servers(), context.options()).wait()?);
        let mut connections = vec![first.clone()];
        for _ in 1..slots.min(MAX_CONNECTIONS) {
            connections.push(Cluster::connect(context.servers(), context.options().share_thread_with(&first)).wait()?);
        }
        let mut driver =
            Driver { connections, slots, key: String::new(), value: vec![b'x'; self.value_size as usize], written: 0 };

        // The first writes also let each connection move to the master.
        let keys = self.keys.unwrap_or(slots as u64);
        let mut to_create = (0..keys.max(4 * slots as u64)).map(|number| number % keys);
        driver.slots = if self.keys.is_some() { slots.max(256) } else { slots };
        driver.drive(Workload::Write, |_, _| to_create.next(), |result, _| result)?;
        driver.slots = slots;

        let (mut latencies, mut errors, mut last_error) = (Histogram::<u64>::new_with_max(u64::MAX, 3)?, 0, None);
        let (start, mut turn) = (Instant::now(), 0);
        let next_key = |slot: usize, now: Instant| {
            turn += STRIDE;
            (now - start < self.seconds).then(|| self.keys.map_or(slot as u64, |keys| (turn % u128::from(keys)) as u64))
        };
        driver.drive(self.workload, next_key, |result, took| {
            match result {
                Ok(()) => latencies.saturating_record(took.as_micros() as u64),
                Err(error) => (errors, last_error) = (errors + 1, Some(error)),
            }
            Ok(())
        })?;
        if let Some(error) = last_error.filter(|_| latencies.is_empty()) {
            return Err(error.into());
        }

        let (count, per_s) = (latencies.len(), latencies.len() as f64 / start.elapsed().as_secs_f64());
        let [p50, p99, max] = [0.5, 0.99, 1.0].map(|quantile| latencies.value_at_quantile(quantile) as f64 / 1e3);
        let json =
            json!({ "count": count, "per_s": per_s, "p50_ms": p50, "p99_ms": p99, "max_ms": max, "errors": errors });
        context.print(&json, || {
            format!("{count} done, {errors} failed: {per_s:.0} a second; median {p50} ms, 99th percentile {p99} ms")
        })
    }
}

impl Driver {
    /// Keeps every slot busy for as long as `next_key` gives keys.
    fn drive(
        &mut self,
        workload: Workload,
        mut next_key: impl FnMut(usize, Instant) -> Option<u64>,
        mut record: impl FnMut(quorate::Result<()>, Duration) -> quorate::Result<()>,
    ) -> anyhow::Result<()> {
        let (ready, woken) = mpsc::channel();
        let wakers: Vec<_> =
            (0..self.slots).map(|slot| Waker::from(Arc::new(SlotWaker(slot, ready.clone())))).collect();
        let mut calls: Vec<Option<(Call, Instant)>> = (0..self.slots).map(|_| None).collect();
        let (mut unstarted, mut busy) = (0..self.slots, self.slots);
        while busy > 0 {
            let slot = unstarted.next().map_or_else(|| woken.recv(), Ok)?;
            loop {
                let result = calls[slot].as_mut().map(|(call, _)| call.poll(&wakers[slot]));
                let now = Instant::now();
                match (result, &calls[slot]) {
                    (Some(Poll::Pending), _) => break,
                    (Some(Poll::Ready(result)), Some((_, since))) => record(result, now - *since)?,
                    _ => {}
                }
                calls[slot] = next_key(slot, now).map(|key| (self.start(workload, slot, key), now));
                if calls[slot].is_none() {
                    busy -= 1;
                    break;
                }
            }
        }
        Ok(())
    }

    fn start(&mut self, workload: Workload, slot: usize, key: u64) -> Call {
        let cluster = &self.connections[slot % self.connections.len()];
        self.key.clear();
        write!(self.key, "{PREFIX}{key}").expect("a string takes any text");
        if workload == Workload::Read {
            return Call::Read(cluster.get(&self.key));
        }
        // Each value differs from the last, so that no write could be skipped.
        self.written += 1;
        for (place, byte) in self.value.iter_mut().take(16).enumerate() {
            *byte = b"0123456789abcdef"[(self.written >> (4 * place)) as usize % 16];
        }
        Call::Write(cluster.put(&self.key, &self.value))
    }
}

impl Call {
    fn poll(&mut self, waker: &Waker) -> Poll<quorate::Result<()>> {
        let context = &mut std::task::Context::from_waker(waker);
        match self {
            Self::Write(write) => Pin::new(write).poll(context).map_ok(drop),
            Self::Read(read) => Pin::new(read).poll(context).map_ok(drop),
        }
    }
}
