//! Sets the providers up from the settings, and starts rounds.

use std::sync::Arc;

#[cfg(feature = "cloud")]
use super::cloud::{self, Sources};
#[cfg(feature = "dns")]
use super::dns;
use super::{
    Finding, SeedError, SeedProvider, Surroundings, file,
    host::{Entry, Host, Machine, Ports, on_ports, parse_ports},
    names::Names,
    rounds::{Lister, Plan, Rounds},
};
use crate::state::settings::{
    DISCOVERY_SEED_FILE, DISCOVERY_SEED_PORT, DISCOVERY_SEED_PROVIDERS, DISCOVERY_SEED_RESOLVER_MAX_CONCURRENT,
    DISCOVERY_SEED_RESOLVER_TIMEOUT, ProviderName, Settings, Value,
};

/// Finds the addresses to try, a round at a time. It has threads only while a look-up is under way.
pub struct Lookup {
    literals: Vec<Finding>,
    /// None if the literals are all there is.
    rounds: Option<Arc<Rounds>>,
}

impl Lookup {
    /// For a server. `seed_hosts` is the list of the `settings` provider. Calls no service.
    pub fn new(
        settings: &Settings,
        seed_hosts: &[String],
        custom: Vec<Arc<dyn SeedProvider>>,
    ) -> Result<Self, SeedError> {
        Self::within(&Surroundings::default(), settings, seed_hosts, custom)
    }

    /// For a client, which has only a list of servers.
    pub fn hosts(entries: &[String]) -> Result<Self, SeedError> {
        Self::build("servers", &Surroundings::default(), &Settings::default(), entries, Vec::new())
    }

    /// Like [`Lookup::new`], in other surroundings than the process's own.
    pub fn within(
        surroundings: &Surroundings,
        settings: &Settings,
        seed_hosts: &[String],
        custom: Vec<Arc<dyn SeedProvider>>,
    ) -> Result<Self, SeedError> {
        Self::build("settings", surroundings, settings, seed_hosts, custom)
    }

    fn build(
        list_name: &str,
        surroundings: &Surroundings,
        settings: &Settings,
        list: &[String],
        custom: Vec<Arc<dyn SeedProvider>>,
    ) -> Result<Self, SeedError> {
        let ports = parse_ports(&settings.get(&DISCOVERY_SEED_PORT).render())
            .map_err(|remedy| SeedError::setting(DISCOVERY_SEED_PORT.name(), format!("is not usable: {remedy}")))?;
        let mut plan = Plan {
            entries: Vec::new(),
            listers: custom.into_iter().map(|provider| lister(provider, &ports)).collect(),
            names: Arc::new(Names::new(settings, surroundings)?),
            timeout: settings.get(&DISCOVERY_SEED_RESOLVER_TIMEOUT),
            most_resolvers: settings.get(&DISCOVERY_SEED_RESOLVER_MAX_CONCURRENT),
        };
        let mut literals = Vec::new();
        for text in list {
            let (source, host) = (format!("{list_name}: {}", text.trim()), Host::parse(text, &ports)?);
            match host.machine {
                Machine::Ip(ip) => {
                    literals.push(Finding::Addresses { source, addresses: on_ports(&[(ip, 0).into()], &host.ports) });
                }
                Machine::Name(_) => plan.entries.push(Entry { source, host: Ok(host) }),
            }
        }
        let mut providers = settings.get(&DISCOVERY_SEED_PROVIDERS);
        providers.sort_unstable();
        providers.dedup();
        for provider in providers {
            match provider {
                ProviderName::Settings => {}
                ProviderName::File => plan.listers.push(file_lister(settings, ports.clone())?),
                #[cfg(feature = "dns")]
                ProviderName::Dns => dns::add_to(&mut plan, settings, &ports)?,
                #[cfg(not(feature = "dns"))]
                ProviderName::Dns => return Err(SeedError::FeatureOff { wanted: provider.render(), feature: "dns" }),
                #[cfg(feature = "cloud")]
                ProviderName::Ec2 => plan.listers.push(cloud::ec2(Sources { settings, surroundings }, &ports)?),
                #[cfg(feature = "cloud")]
                ProviderName::Gce => plan.listers.extend(cloud::gce(Sources { settings, surroundings }, &ports)?),
                #[cfg(feature = "cloud")]
                ProviderName::Azure => plan.listers.push(cloud::azure(Sources { settings, surroundings }, &ports)?),
                #[cfg(not(feature = "cloud"))]
                ProviderName::Ec2 | ProviderName::Gce | ProviderName::Azure => {
                    return Err(SeedError::FeatureOff { wanted: provider.render(), feature: "cloud" });
                }
            }
        }
        let needs_threads = !plan.entries.is_empty() || !plan.listers.is_empty();
        Ok(Self { literals, rounds: needs_threads.then(|| Rounds::new(plan)) })
    }

    /// The addresses that need no look-up.
    pub fn literals(&self) -> &[Finding] {
        &self.literals
    }

    /// Starts a round and returns at once. Literal addresses reach `sink` before that, and all else from another thread
    /// as soon as it is known. `sink` must not block.
    ///
    /// Rounds may overlap: they then share the look-ups that are still under way.
    pub fn start_round(&self, sink: Arc<dyn Fn(Finding) + Send + Sync>) {
        self.literals.iter().cloned().for_each(&*sink);
        match &self.rounds {
            Some(rounds) => rounds.start(sink),
            None => sink(Finding::RoundOver),
        }
    }
}

fn lister(provider: Arc<dyn SeedProvider>, ports: &Ports) -> Lister {
    let ports = ports.clone();
    Lister {
        name: provider.name().to_owned(),
        list: Box::new(move || {
            let hosts = provider.hosts().map_err(|error| error.to_string())?;
            Ok(hosts.iter().map(|host| Entry::parse(provider.name(), host, &ports)).collect())
        }),
    }
}

fn file_lister(settings: &Settings, ports: Ports) -> Result<Lister, SeedError> {
    let path = settings.get(&DISCOVERY_SEED_FILE).ok_or_else(|| {
        SeedError::setting(DISCOVERY_SEED_FILE.name(), "is needed by the `file` provider: give the file's path")
    })?;
    Ok(Lister { name: "file".into(), list: Box::new(move || file::read(&path, &ports)) })
}
