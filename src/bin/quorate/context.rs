//! The options that every command takes.

use crate::common::{Exit, UNAVAILABLE};
use crate::output;
use quorate::{ClientOptions, Cluster, ErrorKind};
use serde_json::Value;
use std::path::PathBuf;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Context {
    /// Where to find the cluster [default: the five default ports on loopback]
    #[arg(long, global = true, env = "QUORATE_SERVERS", value_name = "HOST:PORT,...", value_delimiter = ',')]
    servers: Vec<String>,
    /// A folder made by `quorate certs client`, for mutual TLS
    #[arg(long, global = true, env = "QUORATE_CERTS", value_name = "DIR")]
    certs: Option<PathBuf>,
    /// How long to keep trying
    #[arg(long, global = true, default_value = "5s", value_parser = humantime::parse_duration)]
    pub timeout: Duration,
    /// Prints JSON: one value, or one a line for streams
    #[arg(long, global = true)]
    pub json: bool,
}

impl Context {
    pub fn servers(&self) -> impl Iterator<Item = &str> {
        self.servers.iter().map(|server| server.trim()).filter(|server| !server.is_empty())
    }

    pub fn options(&self) -> ClientOptions {
        let options = ClientOptions::new().timeout(self.timeout);
        self.certs.iter().fold(options, ClientOptions::certs)
    }

    pub fn connect(&self) -> anyhow::Result<Cluster> {
        self.connect_with(self.options())
    }

    /// Connecting and the first call share the time-out.
    pub fn connect_with(&self, options: ClientOptions) -> anyhow::Result<Cluster> {
        let start = Instant::now();
        let cluster = Cluster::connect(self.servers(), options).wait().map_err(|error| {
            if error.kind() != ErrorKind::Unavailable || self.servers().next().is_some() {
                return anyhow::Error::from(error);
            }
            let advice =
                "Those are the default addresses. Give --servers, or start a cluster: `quorate-server --dev 3`";
            Exit(UNAVAILABLE, format!("{error}\n{advice}")).into()
        })?;
        Ok(cluster.with_timeout(self.timeout.saturating_sub(start.elapsed()).max(self.timeout / 10)))
    }

    /// Prints the JSON or the text, whichever was asked for.
    pub fn print(&self, json: &Value, text: impl FnOnce() -> String) -> anyhow::Result<()> {
        output::line(if self.json { json.to_string() } else { text() })
    }
}

/// Parses an option that is given as `KEY=VALUE`.
pub fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("give a key and a value, as K=V")
}
