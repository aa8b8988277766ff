//! The syntax of one seed entry.

use std::{
    net::{IpAddr, Ipv6Addr, SocketAddr},
    ops::RangeInclusive,
};

use super::{SeedError, one_line};
use crate::state::settings::Value;

pub(super) type Ports = RangeInclusive<u16>;

/// Every port of a range is dialled in every round.
const MOST_PORTS: usize = 100;
const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Machine {
    Ip(IpAddr),
    Name(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Host {
    pub machine: Machine,
    pub ports: Ports,
}

/// A host, and who listed it.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub source: String,
    pub host: Result<Host, String>,
}

impl Entry {
    pub fn parse(provider: &str, text: &str, usual: &Ports) -> Self {
        let host = Host::parse(text, usual).map_err(|error| error.to_string());
        Self { source: format!("{provider}: {}", one_line(text.trim(), LONGEST_NAME)), host }
    }
}

impl Host {
    pub fn parse(text: &str, usual: &Ports) -> Result<Self, SeedError> {
        let text = text.trim();
        let parsed = split(text).and_then(|(machine, ports)| {
            let ports = if ports.is_empty() { usual.clone() } else { parse_ports(ports)? };
            Ok(Self { machine, ports })
        });
        // What comes before an `@` in a pasted URL is a password.
        let shown = text.rfind('@').map_or(text, |at| &text[at..]);
        parsed.map_err(|remedy| SeedError::BadHost { entry: one_line(shown, 80), remedy })
    }
}

/// Each address with each port. An address keeps its IPv6 scope.
pub(super) fn on_ports(addresses: &[SocketAddr], ports: &Ports) -> Vec<SocketAddr> {
    let with_port = |mut address: SocketAddr, port| {
        address.set_port(port);
        address
    };
    addresses.iter().flat_map(|&address| ports.clone().map(move |port| with_port(address, port))).collect()
}

pub(super) fn parse_ports(text: &str) -> Result<Ports, String> {
    match Ports::parse(text) {
        Ok(ports) if ports.len() > MOST_PORTS => Err(format!("give a range of at most {MOST_PORTS} ports")),
        Ok(ports) if *ports.start() > 0 => Ok(ports),
        _ => Err("give a port from 1 to 65535, or a rising range such as 4747-4751".into()),
    }
}

fn split(text: &str) -> Result<(Machine, &str), String> {
    if text.contains("://") {
        return Err("give only `host` or `host:port`, not a URL".into());
    }
    if let Some(rest) = text.strip_prefix('[') {
        let bracketed = rest.split_once(']').and_then(|(inside, after)| {
            let ports = if after.is_empty() { after } else { after.trim_start().strip_prefix(':')? };
            Some((ipv6(inside.trim())?, ports.trim()))
        });
        return bracketed.ok_or_else(|| "brackets are for an IPv6 address, as in [2001:db8::1]:4747".into());
    }
    let (machine, ports) = text.split_once(':').unwrap_or((text, ""));
    let (machine, ports) = (machine.trim(), ports.trim());
    if machine.contains(char::is_whitespace) || (ports.contains(char::is_whitespace) && ports.contains(':')) {
        return Err("write `host:port`, with a comma or a new line between hosts".into());
    }
    if ports.contains(':') {
        return Err("write `host:port`, and put an IPv6 address in brackets, as in [2001:db8::1]:4747".into());
    }
    Ok((machine.parse().map(Machine::Ip).or_else(|_| parse_name(machine).map(Machine::Name))?, ports))
}

fn ipv6(text: &str) -> Option<Machine> {
    match text.split_once('%') {
        // The system's resolver turns the interface into a scope.
        Some((address, _)) => address.parse::<Ipv6Addr>().ok().map(|_| Machine::Name(text.into())),
        None => text.parse().ok().map(|address| Machine::Ip(IpAddr::V6(address))),
    }
}

fn parse_name(text: &str) -> Result<String, String> {
    let name = text.strip_suffix('.').unwrap_or(text);
    let is_label = |label: &str| {
        (1..=LONGEST_LABEL).contains(&label.len())
            && !label.starts_with('-')
            && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    };
    if name.is_empty() {
        Err("name the host, as in 127.0.0.1:4747".into())
    } else if name.len() > LONGEST_NAME || !name.split('.').all(is_label) {
        Err("give an IP address, or a name made of letters, digits, `-` and `_`, with single dots between".into())
    } else if name.rsplit('.').next().is_some_and(|last| last.bytes().all(|byte| byte.is_ascii_digit())) {
        // The system's resolver would take `4747` or `10.1` for an address, and `010.0.0.1` for octal.
        Err("an IPv4 address is four numbers up to 255 without leading zeros, as in 127.0.0.1:4747".into())
    } else {
        Ok(text.to_ascii_lowercase())
    }
}
