//! `/` and `/_nodes`. Both answer from what this server knows, with or without a master.

use super::call::{Call, MAX_BODY_BYTES};
use super::fault::{Fault, Result};
use super::select;
use crate::api::json::SettingsJson;
use crate::{Member, MemberStatus, NodeId};
use axum::http::Method;
use axum::response::Response;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const BUILD_TYPE: &str = "cargo";
/// Those after `plugins` are taken, and add nothing.
const METRICS: &str = "_all settings os process transport http plugins jvm thread_pool ingest aggregations indices \
    search_pipelines";
/// Other APIs under `/_nodes`, which must not be taken for a node's name.
const NOT_SERVED: [&str; 4] = ["stats", "usage", "hot_threads", "reload_secure_settings"];

pub async fn root(call: Arc<Call>) -> Result<Response> {
    let status = call.api.cluster.status().await?;
    call.json(&json!({
        "name": status.name,
        "cluster_name": status.cluster_name,
        "cluster_uuid": status.cluster_uuid.as_deref().unwrap_or("_na_"),
        "version": { "distribution": "quorate", "number": VERSION, "build_type": BUILD_TYPE, "build_hash": "unknown" },
        "tagline": "Quorate turns processes into a cluster",
    }))
}

pub async fn info(call: Arc<Call>) -> Result<Response> {
    let state = call.api.cluster.state();
    call.work(state.members().count(), move |call| {
        let (mut filters, mut metrics) = (call.params.list("node_id")?, call.params.list("metric")?);
        if let Some(other) = filters.iter().chain(&metrics).find(|word| NOT_SERVED.contains(word)) {
            return Err(Fault::no_handler(&Method::GET, &format!("/_nodes/{other}")));
        }
        if metrics.is_empty() && filters.iter().all(|word| METRICS.split(' ').any(|metric| metric == *word)) {
            metrics = std::mem::take(&mut filters);
        }
        let wants = |metric: &str| metrics.is_empty() || metrics.contains(&"_all") || metrics.contains(&metric);
        let chosen = select::members(&state, &filters, call.api.cluster.id());
        let (silent, well): (Vec<_>, Vec<_>) = chosen.iter().partition(|it| it.status() == MemberStatus::Unreachable);
        let mut counts = json!({ "total": chosen.len(), "successful": well.len(), "failed": silent.len() });
        if !silent.is_empty() {
            counts["failures"] = silent.into_iter().map(failure).collect();
        }
        let nodes: Value = well.into_iter().map(|it| (it.id().to_string(), describe(call, it, wants))).collect();
        call.json(&json!({ "_nodes": counts, "cluster_name": call.api.cluster_name(), "nodes": nodes }))
    })
    .await
}

fn failure(member: &Member) -> Value {
    let (id, reason) = (member.id().to_string(), format!("[{}] is unreachable", member.name()));
    let cause = json!({ "type": "node_not_connected_exception", "reason": reason });
    json!({ "type": "failed_node_exception", "reason": reason, "node_id": id, "caused_by": cause })
}

fn describe(call: &Call, member: &Member, wants: impl Fn(&str) -> bool) -> Value {
    let (host, ip) = (member.host(), ip(member));
    let mut node = json!({
        "name": member.name(), "transport_address": member.address(), "host": ip, "ip": ip, "version": VERSION,
        "build_type": BUILD_TYPE, "build_hash": "unknown", "roles": roles(member), "attributes": attributes(member),
    });
    let listener =
        |at: SocketAddr, key: &str, more: Value| json!({ "bound_address": [at], "publish_address": at, key: more });
    let section = |metric| match metric {
        "settings" => Some(settings(call, member).to_json(call.flat_settings)),
        "os" => Some(json!({
            "name": *host.os, "arch": *host.arch, "available_processors": host.cpus, "allocated_processors": host.cpus,
        })),
        "process" => Some(json!({ "id": host.pid, "mlockall": false })),
        "transport" => Some(listener(member.address()?, "profiles", Map::new().into())),
        "http" => Some(listener(member.http_address()?, "max_content_length_in_bytes", MAX_BODY_BYTES.into())),
        "plugins" => Some(json!([])),
        _ => None,
    };
    for metric in METRICS.split(' ').filter(|metric| wants(metric)) {
        section(metric).into_iter().for_each(|section| node[metric] = section);
    }
    node
}

/// All that this server was given. Of another member, what the state shows.
pub fn settings(call: &Call, member: &Member) -> SettingsJson {
    let is_me = call.api.cluster.id() == Some(member.id());
    let mut settings = if is_me { call.api.given.clone() } else { SettingsJson::default() };
    let (kind, roles) = (if member.is_server() { "node" } else { "client" }, roles(member).join(","));
    settings.extend([("cluster.name", call.api.cluster_name()), ("node.name", member.name()), ("client.type", kind)]);
    settings.extend([("node.roles", roles)]);
    settings.extend(member.attributes().map(|(name, value)| (format!("node.attr.{name}"), value)));
    let listeners = [("transport.port", member.address()), ("http.port", member.http_address())];
    settings.extend(listeners.into_iter().filter_map(|(key, address)| Some((key, address?.port()))));
    settings
}

pub fn attributes(member: &Member) -> Value {
    member.attributes().collect()
}

pub fn has_role(member: &Member, role: &str) -> bool {
    member.roles().any(|own| own == role)
}

/// Sorted, and as OpenSearch spells them.
pub fn roles(member: &Member) -> Vec<&'static str> {
    let mut roles = Vec::from_iter(member.roles().map(|role| if role == "master" { "cluster_manager" } else { role }));
    roles.sort_unstable();
    roles
}

/// A client does not listen, so it is shown with an address of its machine.
pub fn ip(member: &Member) -> String {
    let others = member.host().addresses.iter().filter_map(|address| address.parse::<IpAddr>().ok());
    let ip = member.address().map(|it| it.ip()).or_else(|| others.min_by_key(|ip| (ip.is_ipv6(), ip.is_loopback())));
    ip.map_or_else(|| "-".into(), |ip| ip.to_string())
}

/// What the members last reported.
pub struct Reports(BTreeMap<NodeId, Gauges>);

#[derive(Default)]
pub struct Gauges(BTreeMap<String, f64>);

#[derive(Clone, Copy)]
pub struct Disk {
    pub total: u64,
    pub used: u64,
    pub free: u64,
}

impl Reports {
    /// Only the master has them, so a local request gets none while there is no master.
    pub async fn fetch(call: &Call) -> Result<Self> {
        if call.local && call.api.cluster.state().master_id().is_none() {
            return Ok(Self(BTreeMap::new()));
        }
        Ok(Self(call.master().await?.reports().await?.into_iter().map(|(id, gauges)| (id, Gauges(gauges))).collect()))
    }

    pub fn take(&mut self, member: &Member) -> Gauges {
        self.0.remove(&member.id()).unwrap_or_default()
    }
}

impl Gauges {
    pub fn get(&self, name: &str) -> Option<f64> {
        self.0.get(name).copied()
    }

    pub fn whole(&self, name: &str) -> Option<u64> {
        self.get(name).map(|value| value as u64)
    }

    pub fn disk(&self) -> Option<Disk> {
        let (total, free) = (self.whole("disk_total_bytes")?, self.whole("disk_free_bytes")?);
        (total > 0).then_some(Disk { total, used: total.saturating_sub(free), free })
    }
}

impl Disk {
    pub fn used_percent(self) -> f64 {
        100.0 * self.used as f64 / self.total as f64
    }
}
