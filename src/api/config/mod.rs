//! A server's settings: built in code, or loaded from a file, variables and the command line.

mod address;
mod builder;
mod error;
mod help;
#[cfg(feature = "yaml")]
mod load;
mod resolve;
#[cfg(feature = "yaml")]
mod yaml;

use std::fmt::Display;

pub use builder::IntoSetting;
pub use error::{ConfigError, Origin};
#[doc(hidden)]
pub use resolve::Resolved;

use crate::state::settings::Settings;
pub use crate::state::settings::{ByteSize, DiscoveryType, SettingError};

/// The settings that a server starts with.
///
/// The methods that are named after a setting never fail: a bad value is reported when the server starts.
///
/// ```
/// # use quorate::{Config, ConfigError};
/// let config = Config::new()
///     .cluster_name("orders")
///     .node_name("a")
///     .seed_hosts(["10.0.0.1", "10.0.0.2", "10.0.0.3"])
///     .set("node.attr.zone", "west")?;
/// # Ok::<(), ConfigError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Config {
    settings: Settings,
    first_refusal: Option<SettingError>,
}

impl Config {
    /// The defaults: a server on loopback that forms a cluster with others like it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets any setting by its key, as `-E key=value` does.
    pub fn set(mut self, key: &str, value: impl Display) -> Result<Self, ConfigError> {
        self.settings.set(key, &value.to_string())?;
        Ok(self)
    }

    /// What has been set. It is public only for the binaries.
    #[doc(hidden)]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }
}
