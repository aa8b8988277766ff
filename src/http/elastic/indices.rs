//! `/{index}` and its settings.

use super::call::Call;
use super::fault::{Fault, Result};
use super::health::ActiveCopies;
use super::select::{self, Indices};
use super::settings::Edits;
use crate::api::json::SettingsJson;
use crate::api::matches_pattern;
use crate::routing::{Index, IndexSettings};
use crate::{Cluster, ErrorKind, Pending, Revision, State};
use axum::http::StatusCode;
use axum::response::Response;
use serde_json::{Value, json};
use std::sync::Arc;

const PREFIX: &str = "index.";
const READ_ONLY: &str = "index.blocks.read_only";
const REPLICAS: &str = "index.number_of_replicas";
const WRITES_IN_FLIGHT: usize = 64;

pub async fn create(call: Arc<Call>) -> Result<Response> {
    let (name, active) = (call.params.text("index").unwrap_or_default(), ActiveCopies::new(&call.params, 1)?);
    let edits = creation_settings(&call.body(Some("parse_exception"))?.unwrap_or_else(|| json!({})))?;
    let default = IndexSettings::defaults().find(|(key, _)| *key == REPLICAS).map(|(_, value)| value);
    let replicas = edits.0.get(REPLICAS).and_then(Option::as_deref).or(default).and_then(|it| it.parse::<u8>().ok());
    if let (ActiveCopies::AtLeast(count), Some(copies)) = (active, replicas.map(|count| usize::from(count) + 1))
        && count > copies
    {
        return Err(Fault::argument(format_args!("can't wait for {count} active copies of shards that have {copies}")));
    }
    let created = call.master().await?.create_index(name, changes(edits.in_order())).await;
    created.map_err(|error| match error.kind() {
        ErrorKind::Exists => {
            let uuid = call.api.cluster.state().routing().index(name).map(|index| select::index_uuid(index));
            Fault::bad("resource_already_exists_exception", error).about(name, uuid.as_deref())
        }
        ErrorKind::Invalid if error.to_string().starts_with("the index name") => Fault::index_name(name, error),
        _ => error.into(),
    })?;
    let has_started = |state: &State| {
        let index = state.routing().index(name)?;
        Some(state.routing().shards(index.id).all(|shard| active.are_in(shard.health())))
    };
    // The index is there, so a wait that is refused must not look like a failure.
    call.wait_for(call.deadline, |state| has_started(state) != Some(false)).await.ok();
    let has_started = has_started(&call.api.cluster.state()) == Some(true);
    call.json(&json!({ "acknowledged": true, "shards_acknowledged": has_started, "index": name }))
}

fn creation_settings(body: &Value) -> Result<Edits> {
    let entries = body.as_object().ok_or_else(|| Fault::bad("parse_exception", "the body must be a JSON object"))?;
    for (key, value) in entries {
        match key.as_str() {
            "settings" => {}
            "mappings" | "aliases" if *value == json!({}) => {}
            "mappings" | "aliases" => {
                return Err(Fault::argument(format_args!(
                    "Quorate holds no documents and keeps no [{key}]; leave them out"
                )));
            }
            _ => {
                return Err(Fault::bad(
                    "parse_exception",
                    format_args!("unknown key [{key}]; put it under [settings]"),
                ));
            }
        }
    }
    Edits::new(&body["settings"], PREFIX)
}

fn changes<'a>(edits: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> IndexSettings {
    edits.fold(IndexSettings::new(), |settings, (key, value)| match value {
        Some(value) => settings.set(key, value),
        None => settings.reset(key),
    })
}

pub async fn get(call: Arc<Call>) -> Result<Response> {
    describe(call, json!({ "aliases": {}, "mappings": {} })).await
}

pub async fn get_settings(call: Arc<Call>) -> Result<Response> {
    describe(call, json!({})).await
}

/// Each index that the request means, as `base` with its settings added.
async fn describe(call: Arc<Call>, base: Value) -> Result<Response> {
    let (wanted, has_defaults) = (Indices::new(&call.params, false)?, call.params.flag("include_defaults")?);
    let indices = wanted.find(&call.unblocked_state().await?)?;
    call.work(indices.len(), move |call| {
        let names = call.params.list("name")?;
        let is_named = |key: &str| names.is_empty() || names.iter().any(|it| *it == "_all" || matches_pattern(it, key));
        let entry = |index: &Index| {
            let mut settings = SettingsJson::of_index(index, call.human);
            settings.0.retain(|key, _| is_named(key));
            let unset = |(key, _): &(&str, &str)| has_defaults && is_named(key) && !index.settings.contains_key(*key);
            let defaults = SettingsJson::from_iter(IndexSettings::defaults().filter(unset));
            let mut entry = base.clone();
            entry["settings"] = settings.to_json(call.flat_settings);
            if has_defaults {
                entry["defaults"] = defaults.to_json(call.flat_settings);
            }
            (settings.0.len() + defaults.0.len() > 0).then_some(entry)
        };
        call.json(&indices.iter().filter_map(|index| Some((index.name.as_str(), entry(index)?))).collect::<Value>())
    })
    .await
}

pub async fn delete(call: Arc<Call>) -> Result<Response> {
    change_each(&call, false, |cluster, index| cluster.delete_index(&index.name)).await
}

pub async fn put_settings(call: Arc<Call>) -> Result<Response> {
    let (body, preserve) = (call.required_body(None)?, call.params.flag("preserve_existing")?);
    let is_wrapped = body.as_object().is_some_and(|entries| entries.len() == 1) && body["settings"].is_object();
    let edits = Edits::new(if is_wrapped { &body["settings"] } else { &body }, PREFIX)?;
    if edits.0.is_empty() {
        return Err(Fault::incomplete("no settings to update"));
    }
    let touches_block = edits.0.keys().any(|key| matches_pattern(key, READ_ONLY));
    change_each(&call, touches_block, |cluster, index| {
        let applies = |(key, _): &(&str, _)| !(preserve && index.settings.contains_key(*key));
        cluster.configure_index(&index.name, changes(edits.in_order().filter(applies)))
    })
    .await
}

/// Each index is its own write. Missing and read-only ones are looked for first, so that those refusals change nothing.
async fn change_each(
    call: &Call,
    despite_block: bool,
    change: impl Fn(&Cluster, &Index) -> Pending<Revision>,
) -> Result<Response> {
    let indices = Indices::new(&call.params, false)?.find(&call.state().await?)?;
    if let Some(index) = indices.iter().find(|index| !despite_block && index.is_read_only()) {
        let why = format!("the index [{}] is read-only; set `{READ_ONLY}` to false first", index.name);
        return Err(Fault::blocked(StatusCode::FORBIDDEN, why));
    }
    for batch in indices.chunks(WRITES_IN_FLIGHT) {
        let master = call.master().await?;
        for (index, pending) in Vec::from_iter(batch.iter().map(|index| (index, change(&master, index)))) {
            match pending.await {
                // Someone else has just deleted it, which matters only if it was asked for by name.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    if call.params.list("index")?.contains(&index.name.as_str()) {
                        return Err(Fault::no_index(&index.name));
                    }
                }
                result => drop(result?),
            }
        }
    }
    call.json(&json!({ "acknowledged": true }))
}
