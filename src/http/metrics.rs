//! `/metrics`, for Prometheus.

use super::call::{Call, typed};
use super::problem::{Answer, Problem};
use crate::routing::Colour;
use crate::{MemberStatus, State, Status};
use axum::http::StatusCode;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use std::time::Duration;

/// Figures of [`Status`] that count up from the server's start. Those in `_micros` are given in `_seconds`.
const COUNTERS: [(&str, &str); 24] = [
    ("elections_started", "Elections in which this server stood"),
    ("elections_repeated", "Further rounds that those took"),
    ("elections_won", "Elections that it won"),
    ("masters_lost", "Times that it lost the master that it followed"),
    ("quorums_lost", "Times that it stepped down for want of a quorum"),
    ("handovers", "Times that it handed over on purpose"),
    ("terms_bumped", "Times that it stood again while it was the master"),
    ("clusters_founded", "Clusters that it founded"),
    ("commits", "Batches that it committed as the master"),
    ("commit_micros", "The time from publishing those to their commit"),
    ("tasks_published", "The requests in the batches that it published"),
    ("bytes_published", "The size of the batches that it published"),
    ("syncs", "Writes to its disk that it waited for"),
    ("sync_micros", "The time that those took"),
    ("loop_turns", "Turns of its loop"),
    ("loop_micros", "The time that those took"),
    ("snapshots_sent", "Whole states sent to servers that were far behind"),
    ("snapshots_installed", "Whole states received"),
    ("accepted_states_abandoned", "Times that it dropped uncommitted states of an earlier master"),
    ("state_mismatches", "Times that its state's hash differed from the master's"),
    ("joins_refused", "Joins that it refused"),
    ("copies_refused", "Second holders of a node id that it refused"),
    ("subscriptions_fell_behind", "Times that a watcher could not keep up"),
    ("subscriptions_resynced", "Times that a watcher fell behind the history"),
];

/// Figures of [`Status`] that go up and down.
const GAUGES: [(&str, &str); 7] = [
    ("queued_tasks", "Requests that wait in the master's queue"),
    ("open_request_bytes", "Requests that this server has taken and not yet answered"),
    ("disk_backlog_bytes", "What waits to be written to its disk"),
    ("callers", "Connections of clients and callers"),
    ("subscriptions", "Watchers that it feeds, its own included"),
    ("state_bytes", "The size of the state"),
    ("history_bytes", "The recent changes that it keeps for those who are behind"),
];

type Labels = Vec<(&'static str, String)>;

/// The HTTP server's own figures.
pub struct Traffic {
    pub connections: Gauge,
    answers: Family<[(&'static str, u16); 1], Counter>,
    writes: Histogram,
}

impl Default for Traffic {
    fn default() -> Self {
        let writes = Histogram::new(exponential_buckets(0.000_25, 2.0, 16));
        Self { connections: Gauge::default(), answers: Family::default(), writes }
    }
}

impl Traffic {
    pub fn count(&self, is_read: bool, status: StatusCode, took: Duration) {
        self.answers.get_or_create(&[("status", status.as_u16())]).inc();
        if !is_read {
            self.writes.observe(took.as_secs_f64());
        }
    }
}

pub async fn scrape(call: Call) -> Answer {
    let (status, state, traffic) = (call.cluster.status().await?, call.cluster.state(), &call.app.traffic);
    let mut registry = Registry::with_prefix("quorate");
    of_server(&mut registry, &status, &state);
    if state.is_recovered() {
        of_cluster(&mut registry, &state);
    }
    registry.register("http_connections", "Open HTTP connections", traffic.connections.clone());
    registry.register("http_responses", "HTTP answers", traffic.answers.clone());
    registry.register("http_write_seconds", "How long HTTP requests other than reads took", traffic.writes.clone());
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).map_err(Problem::internal)?;
    Ok(typed("application/openmetrics-text; version=1.0.0; charset=utf-8", text))
}

fn of_server(registry: &mut Registry, status: &Status, state: &State) {
    let names = [("cluster", &*status.cluster_name), ("node", &status.name), ("version", env!("CARGO_PKG_VERSION"))];
    family(registry, "server", "Always 1", [(names.map(|(label, value)| (label, value.into())).into(), 1)]);
    gauge(registry, "term", "This server's current term", status.term);
    gauge(registry, "state_version", "The version of the state that it has applied", status.version);
    gauge(registry, "revision", "The revision of that state", status.revision.0);
    gauge(registry, "has_master", "Whether it knows of a master", status.master.is_some().into());
    gauge(registry, "is_master", "Whether it is the master", (state.master_id() == Some(status.id)).into());
    let figure = |name| status.figures.get(name).copied().unwrap_or(0);
    GAUGES.into_iter().for_each(|(name, help)| gauge(registry, name, help, figure(name)));
    for (name, help) in COUNTERS {
        match name.strip_suffix("_micros") {
            Some(stem) => {
                registry.register(format!("{stem}_seconds"), help, ConstCounter::new(figure(name) as f64 / 1e6))
            }
            None => registry.register(name, help, ConstCounter::new(figure(name))),
        }
    }
    let lags = status.figures.iter().filter_map(|(name, lag)| {
        Some((vec![("follower", name.strip_prefix("follower_lag.")?.into())], *lag as usize))
    });
    family(registry, "follower_lag_versions", "On the master: committed versions that a server has yet to store", lags);
}

fn of_cluster(registry: &mut Registry, state: &State) {
    gauge(registry, "voters", "Servers whose vote counts", state.voters().count() as u64);
    gauge(registry, "failures_tolerated", "How many more voters can fail", state.failures_tolerated() as u64);
    let members: Vec<_> = state.members().map(|member| (member.is_server(), member.status())).collect();
    let counts = [(true, "server"), (false, "client")].into_iter().flat_map(|(is_server, kind)| {
        [MemberStatus::Joining, MemberStatus::Active, MemberStatus::Unreachable].map(|status| {
            let count = members.iter().filter(|member| **member == (is_server, status)).count();
            (vec![("kind", kind.into()), ("status", status.as_str().into())], count)
        })
    });
    family(registry, "members", "Members of the cluster", counts);
    let health = state.routing().health();
    let colours = [Colour::Green, Colour::Yellow, Colour::Red]
        .map(|colour| (vec![("colour", colour.to_string())], (colour == health.colour()).into()));
    family(registry, "health", "1 for the colour that the shards have", colours);
    let copies = [
        ("started", health.active - health.relocating),
        ("relocating", health.relocating),
        ("initializing", health.initializing),
        ("unassigned", health.unassigned),
    ];
    family(registry, "shard_copies", "Copies of shards", copies.map(|(it, count)| (vec![("state", it.into())], count)));
}

fn gauge(registry: &mut Registry, name: &str, help: &str, value: u64) {
    registry.register(name, help, ConstGauge::new(value as i64));
}

fn family(registry: &mut Registry, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, usize)>) {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in samples {
        family.get_or_create(&labels).set(value as i64);
    }
    registry.register(name, help, family);
}
