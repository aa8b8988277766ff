//! Settings as JSON, flat or nested.

use super::timestamp;
use crate::state::routing::Index;
use crate::state::settings::TABLE;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// Settings by dotted key, to be written as Elasticsearch writes them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SettingsJson(pub BTreeMap<String, String>);

impl SettingsJson {
    /// An index's settings, with its name, UUID, creation date and data version. `human` adds readable forms.
    pub fn of_index(index: &Index, human: bool) -> Self {
        let uuid = [index.uuid.high.0.to_be_bytes(), index.uuid.low.0.to_be_bytes()];
        let version = index.data_version.unwrap_or(0).to_string();
        let mut settings = Self::from_iter(&index.settings);
        settings.extend([
            ("index.provided_name", index.name.to_string()),
            ("index.uuid", BASE64_URL_SAFE_NO_PAD.encode(uuid.as_flattened())),
            ("index.creation_date", index.created.to_string()),
            ("index.version.created", version.clone()),
        ]);
        if human {
            let date = timestamp(index.created);
            settings.extend([("index.creation_date_string", date), ("index.version.created_string", version)]);
        }
        settings
    }

    /// What a server was given. Secrets are hidden.
    #[cfg(feature = "http")]
    pub fn of_config(config: &crate::Config) -> Self {
        config.settings().iter().collect()
    }

    /// The server and cluster settings that have a default, each with that.
    #[cfg(feature = "http")]
    pub fn defaults() -> Self {
        use crate::state::settings::{catalogue, role_switched_by};
        let plain = catalogue().filter(|spec| !spec.name.contains('*') && role_switched_by(spec.name).is_none());
        plain.filter(|spec| !spec.default.is_empty()).map(|spec| (spec.name, spec.default)).collect()
    }

    /// Values are strings or lists of strings. Unless `flat`, a key's parts become nested objects.
    pub fn to_json(&self, flat: bool) -> Value {
        let mut object = Map::new();
        for (key, text) in &self.0 {
            let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
            let value = if is_list(key) { items.collect() } else { text.as_str().into() };
            match flat {
                true => drop(object.insert(key.clone(), value)),
                false => nest(&mut object, key, value),
            }
        }
        object.into()
    }
}

impl<K: ToString, V: ToString> Extend<(K, V)> for SettingsJson {
    fn extend<I: IntoIterator<Item = (K, V)>>(&mut self, settings: I) {
        self.0.extend(settings.into_iter().map(|(key, value)| (key.to_string(), value.to_string())));
    }
}

impl<K: ToString, V: ToString> FromIterator<(K, V)> for SettingsJson {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(settings: I) -> Self {
        let mut all = Self::default();
        all.extend(settings);
        all
    }
}

/// Elasticsearch keeps an allocation filter, whose key ends in a name of the user's, as one string with commas.
fn is_list(key: &str) -> bool {
    let spec = (!key.starts_with("index.")).then(|| TABLE.find(key).ok()).flatten();
    spec.is_some_and(|(_, spec)| spec.kind().starts_with("list") && !spec.name.ends_with('*'))
}

/// Keys come in order, so `a` is there before `a.b`, which then keeps its dot.
fn nest(object: &mut Map<String, Value>, key: &str, value: Value) {
    if let Some((first, rest)) = key.split_once('.')
        && let Value::Object(inner) = object.entry(first).or_insert_with(|| Map::new().into())
    {
        return nest(inner, rest, value);
    }
    object.insert(key.into(), value);
}
