//! `/_cluster/voting_config_exclusions`.

use super::call::Call;
use super::fault::{Fault, Result};
use super::output;
use crate::api::json::StateJson;
use crate::{ErrorKind, State};
use axum::http::StatusCode;
use axum::response::Response;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;

pub async fn exclude(call: Arc<Call>) -> Result<Response> {
    let list = |name| call.params.list(name);
    let nodes: Vec<String> = match (&list("node_name")?[..], &list("node_names")?[..], &list("node_ids")?[..]) {
        (names @ [_, ..], [], []) | ([], names @ [_, ..], []) => names.iter().map(ToString::to_string).collect(),
        ([], [], ids @ [_, ..]) => ids.iter().map(|id| StateJson::excluded_id(id)).collect(),
        _ => return Err(Fault::argument("name the servers with exactly one of [node_names] and [node_ids]")),
    };
    let master = call.master().await?;
    let left = call.deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(100));
    match master.with_timeout(left).exclude_voters(nodes).await {
        Err(error) if error.kind() == ErrorKind::Unknown => Err(timed_out(error)),
        result => Ok(result.map(|()| output::respond(output::JSON, ""))?),
    }
}

pub async fn clear(call: Arc<Call>) -> Result<Response> {
    let have_left = |state: &State| !state.servers().any(|it| state.exclusions().any(|node| it.is_called(node)));
    if call.params.flag_or("wait_for_removal", true)? {
        call.state().await?;
        if !call.wait_for(call.deadline, have_left).await? {
            return Err(timed_out("excluded servers are still members; stop them, or give wait_for_removal=false"));
        }
    }
    call.master().await?.clear_exclusions().await?;
    Ok(output::respond(output::JSON, ""))
}

fn timed_out(why: impl ToString) -> Fault {
    Fault::new(StatusCode::INTERNAL_SERVER_ERROR, "timeout_exception", why)
}
