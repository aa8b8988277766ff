//! From a name to its addresses.

use std::net::{SocketAddr, ToSocketAddrs};

#[cfg(feature = "dns")]
use super::dns::Servers;
use super::{SeedError, Surroundings};
use crate::state::settings::{DISCOVERY_DNS_SERVERS, Settings};

const NO_SERVERS: &str = "`discovery.dns.servers` is not set";

pub(super) enum Names {
    /// The C library's resolver, which obeys the hosts file and the search domains.
    System,
    #[cfg(feature = "dns")]
    Chosen(Servers),
    /// Confined surroundings that name no DNS server.
    Forbidden,
}

impl Names {
    pub fn new(settings: &Settings, surroundings: &Surroundings) -> Result<Self, SeedError> {
        match settings.get(&DISCOVERY_DNS_SERVERS).as_slice() {
            [] if surroundings.is_confined() => Ok(Self::Forbidden),
            [] => Ok(Self::System),
            #[cfg(feature = "dns")]
            servers => Servers::parse(servers, surroundings).map(Self::Chosen),
            #[cfg(not(feature = "dns"))]
            _ => Err(SeedError::FeatureOff { wanted: DISCOVERY_DNS_SERVERS.name().into(), feature: "dns" }),
        }
    }

    /// Blocks. The ports are zero.
    pub fn resolve(&self, name: &str) -> Result<Vec<SocketAddr>, String> {
        let found = match self {
            Self::System => (name, 0).to_socket_addrs().map(Vec::from_iter).map_err(|error| error.to_string()),
            #[cfg(feature = "dns")]
            Self::Chosen(servers) => servers.addresses(name),
            Self::Forbidden => Err(NO_SERVERS.into()),
        };
        let mut addresses = found.map_err(|why| format!("cannot resolve {name}: {why}"))?;
        addresses.sort_unstable();
        addresses.dedup();
        if addresses.is_empty() { Err(format!("{name} has no address")) } else { Ok(addresses) }
    }

    /// Blocks. The targets of the name's SRV records.
    #[cfg(feature = "dns")]
    pub fn services(&self, name: &str) -> Result<Vec<String>, String> {
        let found = match self {
            Self::System => Servers::default().services(name),
            Self::Chosen(servers) => servers.services(name),
            Self::Forbidden => Err(NO_SERVERS.into()),
        };
        found.map_err(|why| format!("cannot get the SRV records of {name}: {why}"))
    }
}
