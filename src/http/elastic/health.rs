//! `/_cluster/health`.

use super::call::Call;
use super::fault::Result;
use super::params::Params;
use super::select::{self, Indices};
use super::{cluster, nodes, units};
use crate::routing::{Colour, Index, Shard, ShardHealth};
use crate::{PendingTask, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

pub const COLOURS: [(&str, Colour); 3] = [("green", Colour::Green), ("yellow", Colour::Yellow), ("red", Colour::Red)];
const PRIORITIES: [&str; 6] = ["immediate", "urgent", "high", "normal", "low", "languid"];

/// The figures of the cluster, or of some of its indices.
pub struct Health {
    pub colour: Colour,
    pub shards: ShardHealth,
    pub nodes: usize,
    pub data_nodes: usize,
    pub has_master: bool,
}

impl Health {
    pub fn new(state: &State, shards: ShardHealth) -> Self {
        let has_master = state.master_id().is_some() && state.is_recovered();
        Self {
            colour: if has_master { shards.colour() } else { Colour::Red },
            shards,
            nodes: state.members().count(),
            data_nodes: state.servers().filter(|server| nodes::has_role(server, "data")).count(),
            has_master,
        }
    }

    pub fn active_percent(&self) -> f64 {
        match self.shards.copies() {
            0 => 100.0,
            copies => 100.0 * self.shards.active as f64 / copies as f64,
        }
    }
}

pub fn longest_wait(queue: &[PendingTask]) -> Option<Duration> {
    queue.iter().map(|task| task.waited).max()
}

/// `wait_for_active_shards`.
#[derive(Clone, Copy)]
pub enum ActiveCopies {
    All,
    AtLeast(usize),
}

impl ActiveCopies {
    pub fn new(params: &Params, default: usize) -> Result<Self> {
        let read = |text: &str| if text == "all" { Some(Self::All) } else { text.parse().ok().map(Self::AtLeast) };
        Ok(params.parse("wait_for_active_shards", "all or a whole number", read)?.unwrap_or(Self::AtLeast(default)))
    }

    pub fn are_in(self, health: ShardHealth) -> bool {
        health.active >= if let Self::AtLeast(count) = self { count } else { health.copies() }
    }
}

struct Goal {
    colour: Colour,
    nodes: RangeInclusive<usize>,
    active: ActiveCopies,
    none_relocating: bool,
    none_initializing: bool,
}

impl Goal {
    fn new(params: &Params) -> Result<Self> {
        // Every request that is not local waits for what the master had committed before it.
        params.choice("wait_for_events", &PRIORITIES.map(|priority| (priority, ())))?;
        let nodes = params.parse("wait_for_nodes", "a number, or a bound such as >=2 or le(3)", node_counts)?;
        Ok(Self {
            colour: params.choice("wait_for_status", &COLOURS)?.unwrap_or(Colour::Red),
            nodes: nodes.unwrap_or(0..=usize::MAX),
            active: ActiveCopies::new(params, 0)?,
            none_relocating: params.flag("wait_for_no_relocating_shards")?,
            none_initializing: params.flag("wait_for_no_initializing_shards")?,
        })
    }

    fn is_met_by(&self, health: &Health) -> bool {
        health.colour <= self.colour
            && self.nodes.contains(&health.nodes)
            && self.active.are_in(health.shards)
            && !(self.none_relocating && health.shards.relocating > 0)
            && !(self.none_initializing && health.shards.initializing > 0)
    }
}

fn node_counts(text: &str) -> Option<RangeInclusive<usize>> {
    let (bound, number) = text.split_at(text.find(|letter: char| letter.is_ascii_digit())?);
    let number: usize = if bound.ends_with('(') { number.strip_suffix(')')? } else { number }.parse().ok()?;
    Some(match bound {
        "" => number..=number,
        ">=" | "ge(" => number..=usize::MAX,
        ">" | "gt(" => number.checked_add(1)?..=usize::MAX,
        "<=" | "le(" => 0..=number,
        "<" | "lt(" => 0..=number.checked_sub(1)?,
        _ => return None,
    })
}

pub async fn get(call: Arc<Call>) -> Result<Response> {
    let (wanted, goal) = (Indices::new(&call.params, false)?, Goal::new(&call.params)?);
    let has_indices = matches!(call.params.text("level"), Some("indices" | "shards"));
    let mut state = call.state().await?;
    let (health, indices, timed_out) = loop {
        // An index that is missing is waited for.
        let found = if wanted.is_all() && !has_indices { Some(Vec::new()) } else { wanted.find(&state).ok() };
        let (is_missing, indices) = (found.is_none(), found.unwrap_or_default());
        let shards = if wanted.is_all() { state.routing().health() } else { count(&call, &state, &indices).await? };
        let mut health = Health::new(&state, shards);
        if is_missing {
            health.colour = Colour::Red;
        } else if goal.is_met_by(&health) {
            break (health, indices, false);
        }
        match call.state_after(&state, call.deadline).await? {
            Some(next) => state = next,
            None => break (health, indices, true),
        }
    };
    let mut answer = summary(&call, &health, timed_out, &cluster::queue(&call).await?);
    let size = if has_indices { select::shard_count(&indices) } else { 0 };
    let answered = call.work(size, move |call| {
        if has_indices {
            let has_shards = call.params.text("level") == Some("shards");
            answer["indices"] = indices.iter().map(|it| (it.name.as_str(), of_index(&state, it, has_shards))).collect();
        }
        call.json(&answer)
    });
    let mut response = answered.await?;
    if timed_out {
        *response.status_mut() = StatusCode::REQUEST_TIMEOUT;
    }
    Ok(response)
}

async fn count(call: &Arc<Call>, state: &State, indices: &[Arc<Index>]) -> Result<ShardHealth> {
    let (state, ids) = (state.clone(), Vec::from_iter(indices.iter().map(|index| index.id)));
    let sum = move |_: &Call| Ok(ids.into_iter().map(|id| state.routing().index_health(id)).sum());
    // Counting a shard is far cheaper than writing it out.
    call.work(select::shard_count(indices) / 16, sum).await
}

fn summary(call: &Call, health: &Health, timed_out: bool, queue: &[PendingTask]) -> Value {
    let mut answer = json!({
        "cluster_name": call.api.cluster_name(), "status": health.colour.to_string(), "timed_out": timed_out,
        "number_of_nodes": health.nodes, "number_of_data_nodes": health.data_nodes,
        "discovered_master": health.has_master, "discovered_cluster_manager": health.has_master,
        "active_primary_shards": health.shards.active_primaries,
    });
    let (waited, percent) = (longest_wait(queue).unwrap_or_default(), health.active_percent());
    add_counts(&mut answer, health.shards);
    answer["delayed_unassigned_shards"] = health.shards.delayed.into();
    answer["number_of_pending_tasks"] = queue.len().into();
    answer["number_of_in_flight_fetch"] = 0.into();
    answer["task_max_waiting_in_queue_millis"] = json!(waited.as_millis());
    answer["active_shards_percent_as_number"] = percent.into();
    if call.human {
        answer["task_max_waiting_in_queue"] = units::time(waited).into();
        answer["active_shards_percent"] = format!("{percent:.1}%").into();
    }
    answer
}

fn of_index(state: &State, index: &Index, has_shards: bool) -> Value {
    let health = state.routing().index_health(index.id);
    let mut answer = json!({
        "status": health.colour().to_string(), "number_of_shards": index.shards,
        "number_of_replicas": index.replicas(), "active_primary_shards": health.active_primaries,
    });
    add_counts(&mut answer, health);
    if has_shards {
        answer["shards"] =
            state.routing().shards(index.id).map(|it| (it.id.number.to_string(), of_shard(it))).collect();
    }
    answer
}

fn of_shard(shard: &Shard) -> Value {
    let health = shard.health();
    let mut answer = json!({ "status": health.colour().to_string(), "primary_active": health.active_primaries > 0 });
    add_counts(&mut answer, health);
    answer
}

fn add_counts(answer: &mut Value, health: ShardHealth) {
    answer["active_shards"] = health.active.into();
    answer["relocating_shards"] = health.relocating.into();
    answer["initializing_shards"] = health.initializing.into();
    answer["unassigned_shards"] = health.unassigned.into();
}
