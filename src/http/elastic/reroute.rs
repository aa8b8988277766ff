//! `/_cluster/reroute`.

use super::call::Call;
use super::fault::{Fault, Result};
use super::select::{self, Indices};
use super::{cluster, explain};
use crate::State;
use crate::api::json::StateJson;
use crate::routing::{Answer, Decision, Reroute, RerouteAction, RerouteCommand};
use axum::response::Response;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use std::str::FromStr;
use std::sync::Arc;

const MAX_COMMANDS: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Body {
    commands: Vec<Command>,
    dry_run: bool,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Command {
    Move {
        index: String,
        shard: Lenient<u32>,
        from_node: String,
        to_node: String,
    },
    Cancel {
        index: String,
        shard: Lenient<u32>,
        node: String,
        #[serde(default)]
        allow_primary: Lenient<bool>,
    },
    AllocateReplica {
        index: String,
        shard: Lenient<u32>,
        node: String,
    },
    AllocateStalePrimary(Forced),
    AllocateEmptyPrimary(Forced),
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Forced {
    index: String,
    shard: Lenient<u32>,
    node: String,
    #[serde(default)]
    accept_data_loss: Lenient<bool>,
}

/// A number or boolean that may come in quotes, as `_cat` gives it.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Lenient<T>(pub T);

impl<'de, T: DeserializeOwned + FromStr<Err: std::fmt::Display>> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => text.parse().map(Self).map_err(D::Error::custom),
            other => T::deserialize(other).map(Self).map_err(D::Error::custom),
        }
    }
}

/// A body with fixed fields.
pub fn typed_body<T: DeserializeOwned>(call: &Call) -> Result<Option<T>> {
    let refuse = |error| Fault::bad("x_content_parse_exception", format_args!("can't use the body: {error}"));
    call.body(None)?.map(serde_json::from_value).transpose().map_err(refuse)
}

impl Command {
    fn native(&self) -> RerouteCommand {
        let (index, shard, node, action) = match self {
            Self::Move { index, shard, from_node, to_node } => {
                (index, shard, from_node, RerouteAction::Move(to_node.into()))
            }
            Self::Cancel { index, shard, node, allow_primary } => {
                (index, shard, node, RerouteAction::Cancel { allow_primary: allow_primary.0 })
            }
            Self::AllocateReplica { index, shard, node } => (index, shard, node, RerouteAction::AllocateReplica),
            Self::AllocateStalePrimary(Forced { index, shard, node, accept_data_loss }) => {
                (index, shard, node, RerouteAction::AllocateStalePrimary { accept_data_loss: accept_data_loss.0 })
            }
            Self::AllocateEmptyPrimary(Forced { index, shard, node, accept_data_loss }) => {
                (index, shard, node, RerouteAction::AllocateEmptyPrimary { accept_data_loss: accept_data_loss.0 })
            }
        };
        RerouteCommand { index: index.into(), shard: shard.0, node: node.into(), action }
    }

    fn explained(&self, decisions: &[Decision]) -> Value {
        let tagged = json!(self);
        let (name, parameters) = tagged.as_object().and_then(|it| it.iter().next()).expect("a variant has one key");
        let decisions = decisions.iter().map(|decision| {
            let mut json = explain::decision(decision);
            if decision.rule == "command" {
                json["decider"] = format!("{name}_allocation_command").into();
            }
            json
        });
        json!({ "command": name, "parameters": parameters, "decisions": decisions.collect::<Value>() })
    }
}

/// The master refuses a whole request over a copy that is not there, where `explain` wants a decision.
fn lacking_copy(state: &State, command: &RerouteCommand, earlier: &[RerouteCommand]) -> Result<Option<Decision>> {
    let RerouteCommand { index, shard, node, action } = command;
    let id = state.routing().index(index).ok_or_else(|| Fault::no_index(index))?.shard(*shard);
    if !matches!(action, RerouteAction::Move(_) | RerouteAction::Cancel { .. }) {
        return select::shard(state, index, *shard).map(|_| None);
    }
    let server = state.servers().find(|server| server.is_called(node));
    let holders = || state.routing().shard(id).into_iter().flat_map(|shard| shard.holders());
    let lacks = server.is_some_and(|server| holders().all(|holder| holder.node != server.id()));
    let may_get_it = earlier.iter().any(|other| (&other.index, other.shard) == (index, *shard));
    let why = format!("[{node}] has no copy of shard {shard} of [{index}]");
    Ok((lacks && !may_get_it).then(|| Decision { rule: "command".into(), answer: Answer::No, why: why.into() }))
}

pub async fn post(call: Arc<Call>) -> Result<Response> {
    #[derive(Serialize)]
    struct Rerouted {
        acknowledged: bool,
        state: StateJson,
        #[serde(skip_serializing_if = "Option::is_none")]
        explanations: Option<Value>,
    }
    let (body, parts) = (typed_body::<Body>(&call)?.unwrap_or_default(), cluster::parts(&call, "metadata")?);
    if body.commands.len() > MAX_COMMANDS {
        return Err(Fault::argument(format_args!("give at most {MAX_COMMANDS} commands")));
    }
    let (explain, retry_failed) = (call.params.flag("explain")?, call.params.flag("retry_failed")?);
    let dry_run = call.params.flag("dry_run")? || body.dry_run;
    let (state, mut commands, mut refusals) = (call.state().await?, Vec::new(), Vec::new());
    for command in body.commands.iter().map(Command::native) {
        let refusal = lacking_copy(&state, &command, &commands)?;
        match &refusal {
            Some(refusal) if !explain => return Err(Fault::argument(&refusal.why)),
            Some(_) => {}
            None => commands.push(command),
        }
        refusals.push(refusal);
    }
    let result = call.master().await?.reroute(Reroute { commands, dry_run, explain, retry_failed }).await?;

    let mut decided = result.decisions.iter();
    let explanations = body.commands.iter().zip(refusals).map(|(command, refusal)| match refusal {
        Some(refusal) => command.explained(&[refusal]),
        None => command.explained(decided.next().map_or(&[], Vec::as_slice)),
    });
    let explanations = explain.then(|| explanations.collect());
    let after = call.api.cluster.state().with_rerouted(&result);
    let (state, size) = cluster::view(&call, &after, parts, &Indices::new(&call.params, true)?)?;
    call.work(size, move |call| call.json(&Rerouted { acknowledged: true, state, explanations })).await
}
