//! Commands for indices, shards and tasks.

mod drain;
mod indices;
mod reroute;
mod shards;
mod tasks;

use crate::context::Context;
use crate::output::table;
use clap::Subcommand;
use quorate::routing::CopySelector;
use quorate::{Cluster, NodeId, Revision, State};
use serde_json::{Value, json};
use std::time::Instant;

#[derive(Subcommand)]
pub enum Command {
    /// Shows the shards' colour, and how many failures the cluster can take now
    Health {
        /// Waits for this colour or a better one, and exits with 1 if the time-out comes first
        #[arg(long, value_name = "COLOUR", num_args = 0..=1, default_missing_value = "green", value_parser = ["green", "yellow"])]
        wait: Option<String>,
    },
    /// Creates, changes, deletes and lists indices
    #[command(subcommand)]
    Index(indices::Command),
    /// Lists the shards' copies, and where they are
    Shards {
        /// Only those of this index
        index: Option<String>,
    },
    /// Says why a copy is where it is, or is nowhere [default: the first unassigned one]
    Explain {
        #[arg(requires = "shard")]
        index: Option<String>,
        shard: Option<u32>,
        /// A replica, instead of the primary
        #[arg(long, requires = "index")]
        replica: bool,
    },
    /// Moves, cancels or assigns a copy by hand
    #[command(subcommand)]
    Reroute(reroute::Command),
    /// Moves all copies and tasks off a server, and gives it no new ones
    Drain {
        /// Its name or id
        node: String,
        /// Waits until it is empty, and exits with 1 if something has nowhere to go
        #[arg(long)]
        wait: bool,
        /// Lets it have copies and tasks again
        #[arg(long, conflicts_with = "wait")]
        undo: bool,
    },
    /// Lists, creates and removes persistent tasks
    Task {
        #[command(subcommand)]
        command: Option<tasks::Command>,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let cluster = context.connect()?;
        match self {
            Self::Health { wait } => shards::health(context, &cluster, wait.as_deref()),
            Self::Shards { index } => shards::copies(context, &cluster.fetch_state().wait()?, index.as_deref()),
            Self::Explain { index, shard, replica } => {
                let select = |(index, shard): (String, _)| CopySelector {
                    index: index.into(),
                    shard,
                    primary: !replica,
                    node: None,
                };
                shards::explain(context, &cluster.explain(index.zip(shard).map(select)).wait()?)
            }
            Self::Index(command) => command.run(context, &cluster),
            Self::Reroute(command) => {
                cluster.reroute(command.into_request()).wait()?;
                context.print(&json!({}), String::new)
            }
            Self::Drain { node, undo: true, .. } => report(context, cluster.undrain(node).wait()?),
            Self::Drain { node, wait, .. } => {
                let revision = cluster.drain(&node).wait()?;
                if wait {
                    drain::wait_until_empty(context, &cluster, &node)?;
                }
                report(context, revision)
            }
            Self::Task { command } => command.unwrap_or(tasks::Command::List).run(context, &cluster),
        }
    }
}

fn report(context: &Context, revision: Revision) -> anyhow::Result<()> {
    context.print(&json!({ "revision": revision.get() }), String::new)
}

/// The first state that is good enough, or else the last before the time-out.
fn wait_for(context: &Context, cluster: &Cluster, is_enough: impl Fn(&State) -> bool) -> quorate::Result<State> {
    let (start, mut state, mut states) = (Instant::now(), cluster.fetch_state().wait()?, None);
    while !is_enough(&state) {
        let states = states.get_or_insert_with(|| cluster.watch_routing());
        let Some(next) = states.next_timeout(context.timeout.saturating_sub(start.elapsed()))? else { break };
        state = next;
    }
    Ok(state)
}

fn name_of(state: &State, node: NodeId) -> String {
    state.member(node).map_or_else(|| node.to_string(), |member| member.name().into())
}

/// Prints objects as a JSON list, or some of their fields as a table.
fn list<const N: usize>(context: &Context, rows: Vec<Value>, columns: [&str; N]) -> anyhow::Result<()> {
    let cell = |value: &Value| match value {
        Value::String(text) => text.clone(),
        Value::Null => "-".into(),
        other => other.to_string(),
    };
    let headings = columns.map(str::to_uppercase);
    let text =
        || table(headings.each_ref().map(String::as_str), rows.iter().map(|row| columns.map(|key| cell(&row[key]))));
    context.print(&rows.clone().into(), text)
}
