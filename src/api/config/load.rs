//! Merges the config file, the variables and the command line.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    mem::discriminant,
    path::{Path, PathBuf},
};

use super::{Config, ConfigError, Origin, yaml};
use crate::state::settings::{
    DISCOVERY_SEED_FILE, DISCOVERY_SEED_PROVIDERS, NODE_ROLES, ProviderName, ROLE_SWITCHES, TABLE, Value, catalogue,
    role_switched_by,
};

const VARIABLE_PREFIX: &str = "QUORATE_";
const SEED_FILE: &str = "unicast_hosts.txt";

/// One setting as it was given.
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    pub origin: Origin,
}

type Variables = BTreeMap<String, OsString>;

impl Config {
    /// Reads a YAML `file`, then the `QUORATE_*` ones of `variables` (pass [`std::env::vars_os`]), then `overrides`
    /// of the form `key=value`. Each wins over those before it.
    pub fn load(
        file: Option<&Path>,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
        overrides: &[String],
    ) -> Result<Self, ConfigError> {
        let variables: Variables =
            variables.into_iter().filter_map(|(name, value)| Some((name.into_string().ok()?, value))).collect();
        let mut entries = file.map(yaml::read).transpose()?.unwrap_or_default();
        for entry in &mut entries {
            entry.value = substitute(entry, &variables)?;
        }
        for (name, value) in &variables {
            entries.extend(from_variable(name, value)?);
        }
        for (index, text) in overrides.iter().enumerate() {
            entries.push(from_override(text, Origin::Override(index + 1))?);
        }

        let mut config = Self::new();
        let mut seen = BTreeMap::new();
        for entry in &entries {
            let refused = |error| ConfigError::Refused { origin: entry.origin.clone(), error };
            let (key, spec) = TABLE.find(&entry.key).map_err(refused)?;
            refuse_repeat(&key, entry, &seen)?;
            config.settings.set(&entry.key, &entry.value).map_err(refused)?;
            if let Origin::File { path, .. } = &entry.origin
                && spec.kind() == PathBuf::kind()
                && !entry.value.trim().is_empty()
            {
                config
                    .settings
                    .set(&key, &path.with_file_name("").join(entry.value.trim()).render())
                    .map_err(refused)?;
            }
            seen.insert(key, entry);
        }

        let reads_seed_file = config.settings.get(&DISCOVERY_SEED_PROVIDERS).contains(&ProviderName::File);
        match file {
            Some(file) if reads_seed_file && config.settings.get(&DISCOVERY_SEED_FILE).is_none() => {
                config.set(DISCOVERY_SEED_FILE.name(), file.with_file_name(SEED_FILE).display())
            }
            _ => Ok(config),
        }
    }
}

/// A later source may override an earlier one in the same spelling. Any other repeat is a mistake.
fn refuse_repeat(key: &str, entry: &Entry, seen: &BTreeMap<String, &Entry>) -> Result<(), ConfigError> {
    let same_source = |earlier: &&Entry| discriminant(&earlier.origin) == discriminant(&entry.origin);
    let repeated = seen.get(key).copied().filter(|earlier| {
        let in_other_words = !earlier.key.eq_ignore_ascii_case(&entry.key);
        in_other_words || same_source(earlier)
    });
    let rivals = match role_switched_by(key) {
        Some(_) => vec![NODE_ROLES.name()],
        None if key == NODE_ROLES.name() => ROLE_SWITCHES.iter().map(|switch| switch.name()).collect(),
        None => Vec::new(),
    };
    match repeated.or(rivals.into_iter().filter_map(|rival| seen.get(rival).copied()).find(same_source)) {
        None => Ok(()),
        Some(earlier) => Err(ConfigError::Duplicate {
            origin: entry.origin.clone(),
            key: entry.key.clone(),
            earlier: earlier.origin.clone(),
            earlier_key: earlier.key.clone(),
        }),
    }
}

/// Replaces `${NAME}` and `${NAME:default}`.
fn substitute(entry: &Entry, variables: &Variables) -> Result<String, ConfigError> {
    let mut done = String::new();
    let mut rest = entry.value.as_str();
    while let Some((before, opened)) = rest.split_once("${")
        && let Some((inside, after)) = opened.split_once('}')
    {
        let (name, default) = inside.split_once(':').map_or((inside, None), |(name, default)| (name, Some(default)));
        let value = variables.get(name).and_then(|value| value.to_str()).or(default);
        let value = value.ok_or_else(|| ConfigError::Malformed {
            origin: entry.origin.clone(),
            problem: format!("the variable {name:?} is not set: set it, or give a default as in `${{NAME:default}}`"),
        })?;
        done.extend([before, value]);
        rest = after;
    }
    Ok(done + rest)
}

fn from_variable(name: &str, value: &OsString) -> Result<Option<Entry>, ConfigError> {
    let Some(key) = name.strip_prefix(VARIABLE_PREFIX).and_then(key_of_variable) else { return Ok(None) };
    let origin = Origin::Variable(name.into());
    let Some(value) = value.to_str() else {
        return Err(ConfigError::Malformed { origin, problem: "the value is not UTF-8: set it again".into() });
    };
    // For a service named `quorate-http`, Kubernetes sets `QUORATE_HTTP_PORT=tcp://...`.
    let is_service_link = ["tcp://", "udp://", "sctp://"].iter().any(|scheme| value.starts_with(scheme));
    Ok((!is_service_link && !value.trim().is_empty()).then(|| Entry { key, value: value.into(), origin }))
}

fn key_of_variable(name: &str) -> Option<String> {
    let name = name.to_ascii_lowercase();
    let in_family = |key: &str| {
        let pattern = key.replace('.', "_");
        let (before, after) = pattern.split_once('*')?;
        let member = name.strip_prefix(before)?.strip_suffix(after)?;
        (!member.is_empty()).then(|| key.replace('*', member))
    };
    let keys = || catalogue().flat_map(|spec| spec.keys());
    keys().find(|key| key.replace('.', "_") == name).map(String::from).or_else(|| keys().find_map(in_family))
}

fn from_override(text: &str, origin: Origin) -> Result<Entry, ConfigError> {
    match text.split_once('=') {
        Some((key, value)) => Ok(Entry { key: key.trim().into(), value: value.into(), origin }),
        None => {
            // What follows the key may be a secret.
            let key = text.trim().split([':', ' ']).next().unwrap_or_default().escape_debug();
            Err(ConfigError::Malformed { origin, problem: format!("there is no `=`: write `-E {key}=VALUE`") })
        }
    }
}
