//! From `network.host` and `network.publish_host` to addresses.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs},
};

use if_addrs::IfOperStatus;

use super::ConfigError;
use crate::state::settings::{NETWORK_HOST, NETWORK_PUBLISH_HOST, Settings};

/// Lists the host's addresses, each with the name of its interface. Called only if a setting needs them.
pub(super) type Interfaces = fn() -> io::Result<Vec<(String, IpAddr)>>;

pub(super) fn system_interfaces() -> io::Result<Vec<(String, IpAddr)>> {
    let usable = |found: &if_addrs::Interface| found.oper_status != IfOperStatus::Down && !found.is_link_local();
    Ok(if_addrs::get_if_addrs()?.into_iter().filter(usable).map(|found| (found.name.clone(), found.ip())).collect())
}

/// The address to bind, and the one to publish.
pub(super) fn choose(settings: &Settings, interfaces: Interfaces) -> Result<(IpAddr, IpAddr), ConfigError> {
    let blame = |key, host: &str, problem| ConfigError::Address { key, host: host.into(), problem };
    let host = settings.get(&NETWORK_HOST);
    let bind = address_of(&host, interfaces).map_err(|problem| blame(NETWORK_HOST.name(), &host, problem))?;
    let publish = match settings.get(&NETWORK_PUBLISH_HOST) {
        Some(host) => address_of(&host, interfaces)
            .and_then(|address| match address.is_unspecified() {
                true => Err("a wildcard, which no one can dial: give an address of this host".into()),
                false => Ok(address),
            })
            .map_err(|problem| blame(NETWORK_PUBLISH_HOST.name(), &host, problem))?,
        None if bind.is_unspecified() => {
            behind_wildcard(bind, interfaces).map_err(|problem| blame(NETWORK_HOST.name(), &host, problem))?
        }
        None => bind,
    };
    Ok((bind, publish))
}

fn behind_wildcard(wildcard: IpAddr, interfaces: Interfaces) -> Result<IpAddr, String> {
    let found = matching(interfaces, |_, address| !address.is_loopback() && address.is_ipv4() == wildcard.is_ipv4())?;
    match found[..] {
        [] if wildcard.is_ipv4() => Ok(Ipv4Addr::LOCALHOST.into()),
        [] => Err("and this host has no IPv6 address to publish: set `network.publish_host`, or bind 0.0.0.0".into()),
        [only] => Ok(only),
        _ => Err(format!("and this host has the addresses {found:?}: set `network.publish_host` to the one to dial")),
    }
}

fn address_of(host: &str, interfaces: Interfaces) -> Result<IpAddr, String> {
    if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Ok(address.to_canonical());
    }
    let mut found = match host.strip_prefix('_').and_then(|rest| rest.strip_suffix('_')) {
        Some(special) => special_addresses(special, interfaces)?,
        None if host.contains(',') => return Err("but a server has one address: give one, or 0.0.0.0 for all".into()),
        None if host.contains([':', '/']) => {
            return Err("which is more than a host: give only the host, and the port in `transport.port`".into());
        }
        None => (host, 0)
            .to_socket_addrs()
            .map_err(|error| format!("which cannot be looked up ({error}): correct it, or give an IP address"))?
            .map(|address| address.ip())
            .collect(),
    };
    if found.iter().any(IpAddr::is_ipv4) {
        found.retain(IpAddr::is_ipv4);
    }
    found.sort();
    found.dedup();
    match found[..] {
        [] => Err("which matches no address of this host: give an IP address".into()),
        [only] => Ok(only),
        _ => Err(format!("which stands for the addresses {found:?}: give one of them")),
    }
}

/// `local`, `site`, `global` or an interface, with `:ipv4` or `:ipv6` after it to keep to one family.
fn special_addresses(special: &str, interfaces: Interfaces) -> Result<Vec<IpAddr>, String> {
    let (scope, family) = special.split_once(':').unwrap_or((special, ""));
    let is_private = |address| match address {
        IpAddr::V4(address) => address.is_private(),
        IpAddr::V6(address) => address.is_unique_local(),
    };
    let mut found = match scope {
        "local" => vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()],
        "site" => matching(interfaces, |_, address| is_private(address))?,
        "global" => matching(interfaces, |_, address| !is_private(address) && !address.is_loopback())?,
        _ => matching(interfaces, |name, _| name == scope)?,
    };
    found.retain(|address| ["", if address.is_ipv4() { "ipv4" } else { "ipv6" }].contains(&family));
    Ok(found)
}

fn matching(interfaces: Interfaces, wanted: impl Fn(&str, IpAddr) -> bool) -> Result<Vec<IpAddr>, String> {
    let all = interfaces()
        .map_err(|error| format!("but this host's addresses cannot be listed ({error}): give an IP address"))?;
    Ok(all.into_iter().filter(|(name, address)| wanted(name, *address)).map(|(_, address)| address).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host_with(addresses: &[(&str, &str)]) -> io::Result<Vec<(String, IpAddr)>> {
        Ok(addresses.iter().map(|(name, address)| (name.to_string(), address.parse().unwrap())).collect())
    }

    const ONE: Interfaces = || host_with(&[("lo", "127.0.0.1"), ("eth0", "10.0.0.5"), ("eth0", "fd00::5")]);
    const TWO: Interfaces = || host_with(&[("lo", "127.0.0.1"), ("eth0", "10.0.0.5"), ("eth1", "192.0.2.7")]);

    fn published(host: &str, interfaces: Interfaces) -> Result<String, String> {
        let mut settings = Settings::default();
        settings.set("network.host", host).unwrap();
        choose(&settings, interfaces).map(|(_, publish)| publish.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_wildcard_publishes_the_only_address_of_its_family() {
        assert_eq!(published("0.0.0.0", ONE).unwrap(), "10.0.0.5");
        assert_eq!(published("[::]", ONE).unwrap(), "fd00::5");
        let refusal = published("0.0.0.0", TWO).unwrap_err();
        assert!(refusal.contains("10.0.0.5, 192.0.2.7") && refusal.contains("network.publish_host"), "{refusal}");
    }

    #[test]
    fn special_names_pick_an_interface_or_a_scope() {
        for (host, address) in [("_site_", "10.0.0.5"), ("_global_", "192.0.2.7"), ("_eth1_", "192.0.2.7")] {
            assert_eq!(published(host, TWO).unwrap(), address);
        }
        assert_eq!(published("_eth0:ipv6_", ONE).unwrap(), "fd00::5");
        assert_eq!(published("_local_", ONE).unwrap(), "127.0.0.1");
        assert!(published("_eth9_", ONE).unwrap_err().contains("matches no address"));
    }
}
