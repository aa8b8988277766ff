//! What the providers take from the machine, so that a test can put its own in place.

use std::{collections::HashMap, net::SocketAddr};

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

    /// An environment variable, unless it is empty.
    pub fn variable(&self, name: &str) -> Option<String> {
        let value = match &self.confinement {
            Some(confinement) => confinement.variables.get(name).cloned(),
            None => std::env::var(name).ok(),
        };
        value.map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    /// Whether `host:port` may be called.
    pub fn may_call(&self, authority: &str) -> bool {
        self.confinement.as_ref().is_none_or(|it| authority.parse().is_ok_and(|at| it.reachable.contains(&at)))
    }
}
