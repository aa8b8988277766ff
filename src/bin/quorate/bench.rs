//! `quorate bench`: a closed loop with a fixed number of requests in flight.

use crate::context::Context;
use hdrhistogram::Histogram;
use quorate::{Cluster, Pending, Revision};
use serde_json::json;
use std::fmt::Write;
use std::pin::Pin;
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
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
    /// How many requests are open at once
    #[arg(long, default_value_t = 64, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=65_536))]
    in_flight: u32,
    /// How long it runs
    #[arg(long, default_value = "5", value_name = "S", value_parser = seconds)]
    seconds: Duration,
    /// The size of each value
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

/// Which key a slot uses next, given its number and the time. `None` ends the slot.
type Plan = Box<dyn FnMut(usize, Instant) -> Option<u64> + Send>;

/// One stretch of load.
struct Run {
    workload: Workload,
    plan: Plan,
    key: String,
    value: Vec<u8>,
    written: u64,
    latencies: Histogram<u64>,
    errors: u64,
    last_error: Option<quorate::Error>,
}

/// One request in flight. It starts the next when it is woken, so the load takes no thread beside the client's own.
struct Slot {
    number: usize,
    cluster: Cluster,
    call: Mutex<Option<(Call, Instant)>>,
    run: Arc<Mutex<Run>>,
    ended: Sender<()>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Arguments {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let (slots, first) = (self.in_flight as usize, Cluster::connect(context.servers(), context.options()).wait()?);
        let mut connections = vec![first.clone()];
        for _ in 1..slots.min(MAX_CONNECTIONS) {
            connections.push(Cluster::connect(context.servers(), context.options().share_thread_with(&first)).wait()?);
        }
        // This fails within the time-out if there is no master.
        first.get(PREFIX).wait()?;

        // The first writes also let each connection move to the master.
        let (scattered, keys) = (self.keys.is_some(), self.keys.unwrap_or(slots as u64));
        let mut to_create = (0..keys.max(4 * slots as u64)).map(move |number| number % keys);
        let creators = if scattered { slots.max(256) } else { slots };
        let created = self.drive(&connections, creators, Workload::Write, Box::new(move |_, _| to_create.next()))?;
        if let Some(error) = lock(&created).last_error.take() {
            return Err(error.into());
        }

        let (start, length, mut turn) = (Instant::now(), self.seconds, 0);
        let plan = move |slot: usize, now: Instant| {
            turn += STRIDE;
            (now - start < length).then(|| if scattered { (turn % u128::from(keys)) as u64 } else { slot as u64 })
        };
        let run = self.drive(&connections, slots, self.workload, Box::new(plan))?;
        let Run { latencies, errors, last_error, .. } = &*lock(&run);
        if let Some(error) = last_error.clone().filter(|_| latencies.is_empty()) {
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

    /// Keeps every slot busy for as long as the plan gives keys.
    fn drive(
        &self,
        connections: &[Cluster],
        slots: usize,
        workload: Workload,
        plan: Plan,
    ) -> anyhow::Result<Arc<Mutex<Run>>> {
        let (value, latencies) = (vec![b'x'; self.value_size as usize], Histogram::new_with_max(u64::MAX, 3)?);
        let run = Run { workload, plan, key: String::new(), value, written: 0, latencies, errors: 0, last_error: None };
        let (run, (ended, endings)) = (Arc::new(Mutex::new(run)), mpsc::channel());
        for (number, cluster) in connections.iter().cycle().take(slots).cloned().enumerate() {
            Arc::new(Slot { number, cluster, call: Mutex::new(None), run: run.clone(), ended: ended.clone() }).wake();
        }
        (0..slots).try_for_each(|_| endings.recv())?;
        Ok(run)
    }
}

impl Wake for Slot {
    fn wake(self: Arc<Self>) {
        let (waker, mut call) = (Waker::from(self.clone()), lock(&self.call));
        loop {
            let finished = match call.as_mut().map(|(call, since)| (call.poll(&waker), *since)) {
                Some((Poll::Pending, _)) => return,
                Some((Poll::Ready(result), since)) => Some((result, since)),
                None => None,
            };
            let (now, mut run) = (Instant::now(), lock(&self.run));
            match finished {
                Some((Ok(()), since)) => run.latencies.saturating_record((now - since).as_micros() as u64),
                Some((Err(error), _)) => (run.errors, run.last_error) = (run.errors + 1, Some(error)),
                None => {}
            }
            *call = (run.plan)(self.number, now).map(|key| (run.start(&self.cluster, key), now));
            if call.is_none() {
                return self.ended.send(()).unwrap_or_default();
            }
        }
    }
}

impl Run {
    fn start(&mut self, cluster: &Cluster, key: u64) -> Call {
        self.key.clear();
        write!(self.key, "{PREFIX}{key}").expect("a string takes any text");
        if self.workload == Workload::Read {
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
