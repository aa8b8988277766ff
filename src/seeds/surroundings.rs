//! What the providers take from the machine, so that a test can put its own in place.

use std::{collections::HashMap, ffi::OsString, net::SocketAddr};

/// The environment variables that providers read, and the addresses that they may call.
#[derive(Clone, Default)]
pub struct Surroundings {
    confinement: Option<Confinement>,
}

#[derive(Clone)]
struct Confinement {
    variables: HashMap<String, String>,
    reachable: Vec<SocketAddr>,
}

impl Surroundings {
    /// For tests: these variables in place of the process's, no endpoint or DNS server by default, and no call to any
    /// address but these.
    pub fn confined(variables: HashMap<String, String>, reachable: Vec<SocketAddr>) -> Self {
        Self { confinement: Some(Confinement { variables, reachable }) }
    }

    /// Whether the machine's DNS servers and the clouds' real endpoints are out of bounds.
    pub fn is_confined(&self) -> bool {
        self.confinement.is_some()
    }

    /// The environment variables that are not empty.
    pub fn variables(&self) -> HashMap<String, String> {
        let text = |(name, value): (OsString, OsString)| name.into_string().ok().zip(value.into_string().ok());
        let all = match &self.confinement {
            Some(confinement) => confinement.variables.clone(),
            None => std::env::vars_os().filter_map(text).collect(),
        };
        let trimmed = all.into_iter().map(|(name, value)| (name, value.trim().to_owned()));
        trimmed.filter(|(_, value)| !value.is_empty()).collect()
    }

    /// One of [`Surroundings::variables`].
    pub fn variable(&self, name: &str) -> Option<String> {
        self.variables().remove(name)
    }

    /// Whether `host:port` may be called.
    pub fn may_call(&self, authority: &str) -> bool {
        self.confinement.as_ref().is_none_or(|it| authority.parse().is_ok_and(|at| it.reachable.contains(&at)))
    }
}
