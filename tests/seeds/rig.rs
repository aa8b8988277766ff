//! Makes look-ups that can reach only a test's own mocks, and collects what they find.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use quorate::{
    seeds::{Finding, Lookup, SeedError, SeedProvider, Surroundings},
    state::settings::Settings,
};

pub const PATIENCE: Duration = Duration::from_secs(60);

/// Its surroundings are confined, so an endpoint or a DNS server that a test forgets has no default.
#[derive(Clone, Default)]
pub struct Rig {
    pub settings: Vec<(String, String)>,
    pub variables: HashMap<String, String>,
    pub mocks: Vec<SocketAddr>,
    pub hosts: Vec<String>,
    pub custom: Vec<Arc<dyn SeedProvider>>,
}

impl Rig {
    pub fn of(providers: &str) -> Self {
        Self::default().set("discovery.seed_providers", providers).set("discovery.seed_resolver.timeout", "50s")
    }

    /// An empty value unsets it.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.settings.push((key.into(), value.into()));
        self
    }

    pub fn hosts(self, hosts: &[&str]) -> Self {
        Self { hosts: hosts.iter().map(|&host| host.into()).collect(), ..self }
    }

    fn try_start(&self) -> Result<Lookup, SeedError> {
        assert!(self.mocks.iter().all(|mock| mock.ip().is_loopback()));
        let mut settings = Settings::default();
        self.settings.iter().for_each(|(key, value)| settings.set(key, value).unwrap());
        let surroundings = Surroundings::confined(self.variables.clone(), self.mocks.clone());
        Lookup::within(&surroundings, &settings, &self.hosts, self.custom.clone())
    }

    pub fn start(&self) -> Lookup {
        self.try_start().unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, words: &str) {
        let refusal = self.try_start().err().expect("it should have been refused").to_string();
        assert!(refusal.contains(words), "{refusal:?} lacks {words:?}");
    }

    pub fn round(&self) -> Outcome {
        round(&self.start())
    }
}

pub struct Running(pub mpsc::Receiver<Finding>);

pub fn begin(lookup: &Lookup) -> Running {
    let (sender, findings) = mpsc::channel();
    lookup.start_round(Arc::new(move |finding| drop(sender.send(finding))));
    Running(findings)
}

impl Running {
    pub fn next(&self) -> Finding {
        self.0.recv_timeout(PATIENCE).expect("the round should go on")
    }

    pub fn finish(self) -> Outcome {
        let mut outcome = Outcome::default();
        loop {
            match self.next() {
                Finding::Addresses { addresses, .. } => outcome.found.extend(addresses.iter().map(|it| it.to_string())),
                Finding::Problem { source, why } => outcome.problems.push(format!("{source}: {why}")),
                Finding::RoundOver => break,
            }
        }
        assert_eq!(self.0.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected), "the end comes last");
        outcome.found.sort();
        outcome
    }
}

pub fn round(lookup: &Lookup) -> Outcome {
    begin(lookup).finish()
}

/// Runs rounds, as a server without a master does, until one finds something.
pub fn round_that_finds(lookup: &Lookup) -> Outcome {
    let start = Instant::now();
    loop {
        let outcome = round(lookup);
        if !outcome.found.is_empty() {
            return outcome;
        }
        assert!(start.elapsed() < PATIENCE, "{outcome:?}");
        thread::sleep(Duration::from_millis(20));
    }
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub found: Vec<String>,
    pub problems: Vec<String>,
}

impl Outcome {
    /// Exactly these addresses, and one problem for each of `problems`, which has those words in it.
    #[track_caller]
    pub fn assert(&self, found: &[&str], problems: &[&str]) {
        assert_eq!(self.found, found, "{self:?}");
        assert_eq!(self.problems.len(), problems.len(), "{self:?}");
        for words in problems {
            assert!(self.problems.iter().any(|problem| problem.contains(words)), "{self:?} lacks {words:?}");
        }
    }
}
