//! Where a server looks for its peers: the seed providers, and name resolution.

#[cfg(feature = "cloud")]
mod cloud;
#[cfg(feature = "dns")]
mod dns;
mod file;
mod host;
mod lookup;
mod names;
mod rounds;
mod surroundings;

use std::{error::Error, net::SocketAddr};

pub use lookup::Lookup;
pub use surroundings::Surroundings;

/// A source of hosts at which other servers may be found.
///
/// A server asks its providers only while it has no master, about twice a second, so one that calls a remote service
/// should cache. Each is called on a thread of its own and may block. It is never called again before it has returned.
pub trait SeedProvider: Send + Sync + 'static {
    /// A short name, for the log and for the explanation of why there is no master.
    fn name(&self) -> &str;

    /// The hosts, each as `host`, `host:port`, `[ipv6]:port` or `host:first-last`.
    ///
    /// An error is logged and shown to operators, so it must hold no secret.
    fn hosts(&self) -> Result<Vec<String>, Box<dyn Error + Send + Sync>>;
}

/// One result of a round of look-ups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Finding {
    /// Where one entry leads.
    Addresses {
        /// The provider and its entry, such as `file: db1:4747`.
        source: String,
        /// Never empty.
        addresses: Vec<SocketAddr>,
    },
    /// A provider or an entry gave no address in this round.
    Problem {
        /// The provider, and its entry if only that failed.
        source: String,
        /// One line for an operator.
        why: String,
    },
    /// Every provider and entry has been reported. This comes last, once a round.
    RoundOver,
}

/// Why look-ups cannot be set up.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SeedError {
    /// An entry is not a host.
    #[error("{entry:?} is not a server's address: {remedy}")]
    BadHost {
        /// How the entry begins.
        entry: String,
        /// What to write instead.
        remedy: String,
    },
    /// A setting is missing, malformed or at odds with another.
    #[error("`{key}` {remedy}")]
    BadSetting {
        /// The setting to change.
        key: &'static str,
        /// What is wrong with it, and what to do.
        remedy: String,
    },
    /// The program was built without the code for this.
    #[error("`{wanted}` needs the cargo feature `{feature}`, which this build lacks: rebuild quorate with it")]
    FeatureOff {
        /// The provider or setting.
        wanted: String,
        /// The feature that has it.
        feature: &'static str,
    },
}

impl SeedError {
    fn setting(key: &'static str, remedy: impl Into<String>) -> Self {
        Self::BadSetting { key, remedy: remedy.into() }
    }
}

/// Text from a file or a service, made fit for one line of a log or a terminal.
fn one_line(text: &str, most: usize) -> String {
    let mut line: String = text.chars().take(most).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if text.chars().nth(most).is_some() {
        line.push_str("...");
    }
    line
}
