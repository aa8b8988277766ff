//! Settings. Each is declared once, and the parser, the builder, `--help` and the reference page follow from that.

mod allocation;
mod cluster;
mod index;
mod node;
mod seeds;
mod table;
mod value;

use std::{collections::BTreeMap, fmt};

pub use allocation::*;
pub use cluster::*;
pub use index::*;
pub use node::*;
pub use seeds::*;
pub(crate) use table::settings;
pub use table::{Section, Setting, Spec, Table};
pub(crate) use value::choice;
pub use value::{ByteSize, Value};

/// Every setting of a server and of the cluster.
pub static TABLE: Table = Table(&[&node::SECTION, &cluster::SECTION, &seeds::SECTION, &allocation::SECTION]);

/// Shown in place of a secret.
const HIDDEN: &str = "<hidden>";

/// Why a setting was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingError {
    /// No setting has this key.
    #[error("unknown setting {key:?}: {}", match nearest {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => "remove it, or find the right name on the settings page".into(),
    })]
    Unknown {
        /// The key as given.
        key: String,
        /// The known key that is most like it, unless none is.
        nearest: Option<&'static str>,
    },
    /// The key is longer than any may be.
    #[error("the key {key:?} is too long: give at most {limit} bytes")]
    KeyTooLong {
        /// How the key begins.
        key: String,
        /// The most bytes that a key may have.
        limit: usize,
    },
    /// The value does not suit the setting.
    #[error("`{key}` cannot be {value:?}: {remedy}")]
    Invalid {
        /// The key as given.
        key: String,
        /// How the value begins, unless it is secret.
        value: String,
        /// What to give instead.
        remedy: String,
    },
    /// The setting is read only when its owner starts.
    #[error("`{key}` cannot change at run time: give it at the start instead")]
    Static {
        /// The canonical key.
        key: String,
    },
}

/// The canonical key and value of a cluster setting. Refuses one that cannot change at run time.
pub fn validate_dynamic(key: &str, value: &str) -> Result<(String, String), SettingError> {
    TABLE.validate_dynamic(key, value)
}

/// Every setting of a server and of the cluster, in the order of the reference page.
pub fn catalogue() -> impl Iterator<Item = &'static Spec> {
    TABLE.specs()
}

/// Validated settings, under their canonical keys.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Settings {
    values: BTreeMap<String, Stored>,
}

#[derive(Clone, PartialEq, Eq)]
struct Stored {
    text: String,
    secret: bool,
}

impl Settings {
    /// Sets `key`, in any of its spellings, and replaces an earlier value.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), SettingError> {
        let (canonical, spec) = TABLE.find(key)?;
        let text = spec.validate(key.trim(), value)?;
        if let Some(role) = role_switched_by(&canonical) {
            let mut roles = self.get(&NODE_ROLES);
            roles.retain(|held| held != role);
            roles.extend((text == "true").then(|| role.to_owned()));
            return self.set(NODE_ROLES.name(), &roles.render());
        }
        self.values.insert(canonical, Stored { text, secret: spec.secret });
        Ok(())
    }

    /// The value, or the default if it is not set.
    pub fn get<T: Value>(&self, setting: &Setting<T>) -> T {
        setting.read(self.values.get(setting.name()).map(|stored| stored.text.as_str()))
    }

    /// Whether it was given, even if as its default.
    pub fn is_set<T: Value>(&self, setting: &Setting<T>) -> bool {
        self.values.contains_key(setting.name())
    }

    /// The settings under `prefix`, such as `node.attr.`, by the rest of their keys. Secrets are hidden.
    pub fn group<'a>(&'a self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let prefix = format!("{}.", prefix.trim_end_matches(['*', '.']));
        self.iter().filter_map(move |(key, value)| Some((key.strip_prefix(&prefix)?, value)))
    }

    /// The members of a family that are set, by what its `*` stands for.
    pub fn members<'a, T: Value>(&'a self, family: &'a Setting<T>) -> impl Iterator<Item = (&'a str, T)> {
        self.values.iter().filter_map(|(key, stored)| Some((family.member(key)?, family.read(Some(&stored.text)))))
    }

    /// All that is set, in the order of the keys. Secrets are hidden.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(key, stored)| (key.as_str(), if stored.secret { HIDDEN } else { &stored.text }))
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}
