//! `/_cluster/state` and `/_cluster/pending_tasks`.

use super::call::Call;
use super::fault::Result;
use super::select::{self, Indices};
use super::units;
use crate::api::json::StateJson;
use crate::{PendingTask, State};
use axum::response::Response;
use serde::Serialize;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::time::Instant;

pub async fn state(call: Arc<Call>) -> Result<Response> {
    #[derive(Serialize)]
    struct Answer {
        #[serde(skip_serializing_if = "Option::is_none")]
        wait_for_timed_out: Option<bool>,
        cluster_name: String,
        #[serde(flatten)]
        state: Option<StateJson>,
    }
    let (indices, parts) = (Indices::new(&call.params, true)?, parts(&call, "")?);
    let awaited = call.params.parse("wait_for_metadata_version", "a whole number", |text| text.parse::<u64>().ok())?;
    let deadline = Instant::now() + call.params.wait("wait_for_timeout")?;
    let mut answer = Answer { wait_for_timed_out: None, cluster_name: call.api.cluster_name().into(), state: None };
    if let Some(version) = awaited {
        answer.wait_for_timed_out = Some(!call.wait_for(deadline, |state| state.version() >= version).await?);
    }
    let state = call.state().await?;
    let (view, size) = view(&call, &state, parts, &indices)?;
    answer.state = (answer.wait_for_timed_out != Some(true)).then_some(view);
    call.work(size, move |call| call.json(&answer)).await
}

/// The parts that `metric` names; or without it, all but one. The cluster's name is the caller's to write.
pub fn parts(call: &Call, unless_asked: &str) -> Result<Vec<&'static str>> {
    let metrics = call.params.list("metric")?;
    let is_wanted = |part: &&str| match metrics[..] {
        [] => *part != unless_asked,
        _ => metrics.contains(part) || metrics.contains(&"_all"),
    };
    Ok(StateJson::PARTS.into_iter().filter(is_wanted).filter(|part| *part != "cluster_name").collect())
}

/// What to write, and how large a job that is.
pub fn view(call: &Call, state: &State, parts: Vec<&'static str>, indices: &Indices) -> Result<(StateJson, usize)> {
    let mut view = StateJson::new(state.clone());
    (view.parts, view.indices, view.flat_settings) = (parts, indices.find(state)?, call.flat_settings);
    let sizes = view.parts.iter().map(|part| match *part {
        "nodes" => state.members().count(),
        "blocks" => view.indices.len(),
        "metadata" | "routing_table" | "routing_nodes" => select::shard_count(&view.indices),
        _ => 0,
    });
    let size = sizes.max().unwrap_or(0);
    Ok((view, size))
}

/// Only the master has a queue, so `local` finds none on another server.
pub async fn queue(call: &Call) -> Result<Vec<PendingTask>> {
    if call.local && call.api.cluster.state().master_id() != call.api.cluster.id() {
        return Ok(Vec::new());
    }
    Ok(call.master().await?.pending_tasks().await?)
}

pub fn priority(task: &PendingTask) -> String {
    format!("{:?}", task.priority).to_uppercase()
}

pub async fn pending_tasks(call: Arc<Call>) -> Result<Response> {
    // A task that runs has left the queue.
    let describe = |task: &PendingTask| {
        json!({
            "insert_order": task.order, "priority": priority(task), "source": task.source, "executing": false,
            "time_in_queue_millis": task.waited.as_millis(), "time_in_queue": units::time(task.waited),
            "time_in_execution_millis": 0, "time_in_execution": "0s",
        })
    };
    call.json(&json!({ "tasks": queue(&call).await?.iter().map(describe).collect::<Value>() }))
}
