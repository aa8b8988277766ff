//! From a name to its addresses.

use std::net::{SocketAddr, ToSocketAddrs};

use super::{SeedError, Surroundings};
use crate::state::settings::{DISCOVERY_DNS_SERVERS, Settings};

pub(super) enum Names {
    /// The C library's resolver, which obeys the hosts file and the search domains.
    System,
    /// Confined surroundings that name no DNS server.
    Forbidden,
}

impl Names {
    pub fn new(settings: &Settings, surroundings: &Surroundings) -> Result<Self, SeedError> {
        if settings.get(&DISCOVERY_DNS_SERVERS).is_empty() {
            return Ok(if surroundings.is_confined() { Self::Forbidden } else { Self::System });
        }
        Err(SeedError::FeatureOff { wanted: DISCOVERY_DNS_SERVERS.name().into(), feature: "dns" })
    }

    /// Blocks. The ports are zero.
    pub fn resolve(&self, name: &str) -> Result<Vec<SocketAddr>, String> {
        let found = match self {
            Self::System => (name, 0).to_socket_addrs().map(Vec::from_iter).map_err(|error| error.to_string()),
            Self::Forbidden => Err(format!("`{}` is not set", DISCOVERY_DNS_SERVERS.name())),
        };
        let mut addresses = found.map_err(|why| format!("cannot resolve {name}: {why}"))?;
        addresses.sort_unstable();
        addresses.dedup();
        if addresses.is_empty() { Err(format!("{name} has no address")) } else { Ok(addresses) }
    }
}
