//! `quorate index`.

use super::{list, report, wait_for};
use crate::context::{Context, key_and_value};
use clap::Subcommand;
use quorate::routing::{Colour, IndexSettings};
use quorate::{Cluster, Revision, State};
use serde_json::{Value, json};

#[derive(Subcommand)]
pub enum Command {
    /// Creates an index, and waits until its primaries have started
    Create {
        name: String,
        /// From 1 to 1024 [default: 1]
        #[arg(long)]
        shards: Option<u32>,
        /// Copies of each shard besides the primary, from 0 to 31 [default: 1]
        #[arg(long)]
        replicas: Option<u32>,
        /// Any index setting
        #[arg(long = "set", value_name = "KEY=VALUE", value_parser = key_and_value)]
        settings: Vec<(String, String)>,
    },
    /// Changes one of an index's settings, or without a value resets it
    Set {
        name: String,
        key: String,
        #[arg(allow_negative_numbers = true)]
        value: Option<String>,
    },
    /// Deletes an index, and has its servers delete its data
    Delete { name: String },
    /// Lists the indices
    List,
}

impl Command {
    pub fn run(self, context: &Context, cluster: &Cluster) -> anyhow::Result<()> {
        let revision = match self {
            Self::List => return indices(context, &cluster.fetch_state().wait()?),
            Self::Create { name, shards, replicas, settings } => {
                let settings = settings.iter().fold(IndexSettings::new(), |all, (key, value)| all.set(key, value));
                let settings = shards.into_iter().fold(settings, IndexSettings::shards);
                create_index(context, cluster, &name, replicas.into_iter().fold(settings, IndexSettings::replicas))?
            }
            Self::Set { name, key, value } => {
                let settings =
                    value.map_or(IndexSettings::new().reset(&key), |value| IndexSettings::new().set(&key, value));
                cluster.configure_index(name, settings).wait()?
            }
            Self::Delete { name } => cluster.delete_index(name).wait()?,
        };
        report(context, revision)
    }
}

fn create_index(
    context: &Context,
    cluster: &Cluster,
    name: &str,
    settings: IndexSettings,
) -> quorate::Result<Revision> {
    let revision = cluster.create_index(name, settings).wait()?;
    let progress = |state: &State| {
        let index = state.routing().index(name)?;
        let health = state.routing().index_health(index.id);
        (health.active_primaries < index.shards as usize).then_some(health.colour())
    };
    // The index exists whatever comes of the wait.
    let state = wait_for(context, cluster, |state| progress(state).is_none_or(|colour| colour == Colour::Red));
    if !state.is_ok_and(|state| progress(&state).is_none()) {
        eprintln!(
            "The index exists, but not all of its primaries have started. See `quorate shards` and `quorate explain`.\n\
             A server that is embedded in a program starts a copy only when the program answers `Server::shards`."
        );
    }
    Ok(revision)
}

fn indices(context: &Context, state: &State) -> anyhow::Result<()> {
    let rows = state.routing().indices().map(|index| {
        let settings = index.settings.iter().map(|(key, value)| (key.to_string(), Value::from(value.as_str())));
        json!({
            "name": index.name.as_str(),
            "status": state.routing().index_health(index.id).colour().to_string(),
            "shards": index.shards,
            "replicas": index.replicas(),
            "uuid": index.uuid.to_string(),
            "data_version": index.data_version,
            "settings": settings.collect::<serde_json::Map<_, _>>(),
        })
    });
    list(context, rows.collect(), ["name", "status", "shards", "replicas", "uuid"])
}
