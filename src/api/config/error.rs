//! What can be wrong with a server's settings.

use std::{fmt, io, path::PathBuf};

use crate::state::settings::SettingError;

/// Why a server cannot start with these settings. The text names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    /// A key or value that was given in code is wrong.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// A key or value that was loaded is wrong.
    #[error("{origin}: {error}")]
    Refused {
        /// Where it was given.
        origin: Origin,
        /// What is wrong with it.
        error: SettingError,
    },
    /// The text is not in the form that settings take.
    #[error("{origin}: {problem}")]
    Malformed {
        /// Where the fault is.
        origin: Origin,
        /// The fault and its remedy.
        problem: String,
    },
    /// One setting is given twice.
    #[error("{origin}: `{key}` sets the same as `{earlier_key}` ({earlier}): keep one of them")]
    Duplicate {
        /// Where it was given again.
        origin: Origin,
        /// Its spelling there.
        key: String,
        /// Where it was given first.
        earlier: Origin,
        /// Its spelling there.
        earlier_key: String,
    },
    /// The file cannot be read.
    #[error("cannot read the config file {path:?}: {error}: {}", match error.kind() {
        io::ErrorKind::InvalidData => "save it as UTF-8",
        _ => "check the path and its permissions",
    })]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// What reading it gave.
        error: io::Error,
    },
    /// A host setting gives no single, usable address.
    #[error("`{key}` is {host:?}, {problem}")]
    Address {
        /// The setting.
        key: &'static str,
        /// Its value.
        host: String,
        /// The fault and its remedy.
        problem: String,
    },
    /// Settings that are valid alone do not go together. Each entry is one fault and its remedy.
    #[error("{}", .0.join("\n"))]
    Conflicts(Vec<String>),
}

/// Where a setting was given.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// In the config file.
    File {
        /// The file.
        path: PathBuf,
        /// The line, from 1.
        line: usize,
    },
    /// In the environment variable of this name.
    Variable(String),
    /// In the `-E` option of this number, from 1.
    Override(usize),
}

impl fmt::Display for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(formatter, "{}, line {line}", path.display()),
            Self::Variable(name) => write!(formatter, "variable {}", name.escape_debug()),
            Self::Override(number) => write!(formatter, "-E option {number}"),
        }
    }
}
