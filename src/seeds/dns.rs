//! The `dns` provider, and queries that the C library's resolver cannot make: for SRV records, or to chosen servers.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use hickory_resolver::{
    TokioResolver,
    config::{LookupIpStrategy, NameServerConfig, ResolverConfig},
    net::{NetError, runtime::TokioRuntimeProvider},
    proto::rr::RData,
};

use super::{
    SeedError, Surroundings,
    host::{Entry, Host, Machine, Ports},
    names::Names,
    rounds::{Lister, Plan},
};
use crate::state::settings::{DISCOVERY_DNS_NAMES, DISCOVERY_DNS_SERVERS, Settings};

const DNS_PORT: u16 = 53;
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

/// The DNS servers to ask. None at all means those of the system.
#[derive(Default)]
pub(super) struct Servers(Vec<SocketAddr>);

impl Servers {
    pub fn parse(entries: &[String], surroundings: &Surroundings) -> Result<Self, SeedError> {
        let parse = |entry: &String| {
            let refuse = |why| SeedError::setting(DISCOVERY_DNS_SERVERS.name(), format!("has {entry:?}: {why}"));
            let without_port = || entry.trim_matches(['[', ']']).parse().map(|ip| SocketAddr::new(ip, DNS_PORT));
            let server = entry.parse().or_else(|_| without_port()).map_err(|_| refuse("give `ip` or `ip:port`"))?;
            if surroundings.may_call(&server.to_string()) { Ok(server) } else { Err(refuse("it is out of bounds")) }
        };
        entries.iter().map(parse).collect::<Result<_, _>>().map(Self)
    }

    pub fn addresses(&self, name: &str) -> Result<Vec<SocketAddr>, String> {
        self.query(async |resolver| Ok(resolver.lookup_ip(name).await?.iter().map(|ip| (ip, 0).into()).collect()))
    }

    /// Every target, as `host:port`. Priority and weight don't matter, since all seeds are dialled.
    pub fn services(&self, name: &str) -> Result<Vec<String>, String> {
        let lookup = self.query(async |resolver| resolver.srv_lookup(name).await)?;
        let targets = lookup.answers().iter().filter_map(|record| match &record.data {
            // The root stands for "no such service".
            RData::SRV(srv) if !srv.target.is_root() => Some(format!("{}:{}", srv.target.to_ascii(), srv.port)),
            _ => None,
        });
        Ok(targets.collect())
    }

    /// Each query gets a resolver of its own, so that no answer is cached, least of all "no such name".
    fn query<T>(&self, ask: impl AsyncFnOnce(TokioResolver) -> Result<T, NetError>) -> Result<T, String> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let answer = runtime.map_err(|error| error.to_string())?.block_on(async { ask(self.resolver()?).await });
        answer.map_err(|error| match error {
            error if error.is_nx_domain() => "no such name".into(),
            error if error.is_no_records_found() => "the name has no such records".into(),
            error => error.to_string(),
        })
    }

    fn resolver(&self) -> Result<TokioResolver, NetError> {
        let server = |address: &SocketAddr| {
            let mut server = NameServerConfig::udp_and_tcp(address.ip());
            server.connections.iter_mut().for_each(|connection| connection.port = address.port());
            server
        };
        let mut builder = if self.0.is_empty() {
            TokioResolver::builder_tokio()?
        } else {
            let config = ResolverConfig::from_name_servers(self.0.iter().map(server).collect());
            TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        };
        builder.options_mut().ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
        builder.options_mut().timeout = QUERY_TIMEOUT;
        builder.build()
    }
}

pub(super) fn add_to(plan: &mut Plan, settings: &Settings, ports: &Ports) -> Result<(), SeedError> {
    let refuse = |remedy: String| SeedError::setting(DISCOVERY_DNS_NAMES.name(), remedy);
    let names = settings.get(&DISCOVERY_DNS_NAMES);
    if names.is_empty() {
        return Err(refuse("is needed by the `dns` provider: give a name, or `_service._tcp.domain` for SRV".into()));
    }
    for text in names {
        let (source, host) = (format!("dns: {text}"), Host::parse(&text, ports)?);
        match host.machine {
            Machine::Name(name) if name.starts_with('_') => {
                if text.contains(':') {
                    return Err(refuse(format!("has {text:?}: remove the port, since SRV records carry their own")));
                }
                plan.listers.push(service_lister(source, name, Arc::clone(&plan.names), ports.clone()));
            }
            _ => plan.entries.push(Entry { source, host: Ok(host) }),
        }
    }
    Ok(())
}

fn service_lister(source: String, name: String, names: Arc<Names>, ports: Ports) -> Lister {
    let list = move || Ok(names.services(&name)?.iter().map(|target| Entry::parse("dns", target, &ports)).collect());
    Lister { name: source, list: Box::new(list) }
}
