//! `/_cluster/settings`, and settings in a request's body.

use super::call::Call;
use super::fault::{Fault, Result};
use super::nodes;
use crate::SettingsChange;
use crate::api::json::SettingsJson;
use axum::response::Response;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Bounds the work before the master's own, lower limits are checked.
const MAX_EDITS: usize = 2000;
const MAX_KEY_BYTES: usize = 1024;

/// New values by dotted key. None resets.
#[derive(Default)]
pub struct Edits(pub BTreeMap<String, Option<String>>);

impl Edits {
    /// Keys may be dotted, nested or both. One that lacks `prefix` gets it.
    pub fn new(settings: &Value, prefix: &str) -> Result<Self> {
        let mut edits = Self::default();
        match settings {
            Value::Null => {}
            Value::Object(entries) => entries.iter().try_for_each(|(key, value)| edits.add(prefix, key, value))?,
            _ => return Err(Fault::bad("parse_exception", "settings must be a JSON object")),
        }
        Ok(edits)
    }

    fn add(&mut self, prefix: &str, key: &str, value: &Value) -> Result<()> {
        if self.0.len() >= MAX_EDITS || key.len() > MAX_KEY_BYTES {
            let limits = format!("give at most {MAX_EDITS} settings, with keys of at most {MAX_KEY_BYTES} bytes");
            return Err(Fault::argument(limits));
        }
        let text = |value: &Value| match value {
            Value::String(text) => Ok(text.clone()),
            Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
            _ => Err(Fault::argument(format_args!("the list [{key}] may hold only strings, numbers and booleans"))),
        };
        let value = match value {
            Value::Object(inner) => {
                return inner.iter().try_for_each(|(name, value)| self.add(prefix, &format!("{key}.{name}"), value));
            }
            Value::Null => None,
            Value::Array(items) => Some(items.iter().map(text).collect::<Result<Vec<_>>>()?.join(",")),
            scalar => Some(text(scalar)?),
        };
        let key = format!("{prefix}{}", key.strip_prefix(prefix).unwrap_or(key));
        match self.0.insert(key.clone(), value) {
            None => Ok(()),
            Some(_) => Err(Fault::bad("settings_exception", format_args!("the setting [{key}] is given twice"))),
        }
    }

    /// The resets come first, so that one with a wildcard does not undo what the same request sets.
    pub fn in_order(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        let all = || self.0.iter().map(|(key, value)| (key.as_str(), value.as_deref()));
        all().filter(|(_, value)| value.is_none()).chain(all().filter(|(_, value)| value.is_some()))
    }
}

pub async fn get(call: Arc<Call>) -> Result<Response> {
    let has_defaults = call.params.flag("include_defaults")?;
    let state = call.state().await?;
    let mut answer = json!({
        "persistent": SettingsJson::from_iter(state.persistent_settings()).to_json(call.flat_settings),
        "transient": SettingsJson::from_iter(state.transient_settings()).to_json(call.flat_settings),
    });
    if has_defaults {
        let mut defaults = call.api.effective.clone();
        let me = call.api.cluster.id().and_then(|id| state.member(id));
        defaults.extend(me.into_iter().flat_map(|me| nodes::settings(&call, &me).0));
        defaults.0.retain(|key, _| state.setting(key).is_none());
        answer["defaults"] = defaults.to_json(call.flat_settings);
    }
    call.json(&answer)
}

pub async fn put(call: Arc<Call>) -> Result<Response> {
    let body = call.required_body(None)?;
    let (persistent, transient) = (Edits::new(&body["persistent"], "")?, Edits::new(&body["transient"], "")?);
    let has_stray = body.as_object().into_iter().flatten().any(|(key, _)| key != "persistent" && key != "transient");
    if has_stray || persistent.0.len() + transient.0.len() == 0 {
        return Err(Fault::incomplete("no settings to update: put all of them under [persistent] or [transient]"));
    }
    let change =
        persistent.in_order().fold(SettingsChange::new(), |change, (key, value)| change.persistent(key, value));
    let change = transient.in_order().fold(change, |change, (key, value)| change.transient(key, value));
    call.master().await?.configure(change).await?;
    let echo = |edits: &Edits| {
        let set = edits.in_order().filter_map(|(key, value)| Some((key, value?)));
        SettingsJson::from_iter(set).to_json(call.flat_settings)
    };
    call.json(&json!({ "acknowledged": true, "persistent": echo(&persistent), "transient": echo(&transient) }))
}
