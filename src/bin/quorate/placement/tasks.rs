//! `quorate task`.

use super::{list, name_of, report};
use crate::context::Context;
use clap::Subcommand;
use quorate::Cluster;

#[derive(Subcommand)]
pub enum Command {
    /// Creates a task, which waits for a member that runs its kind
    Create {
        name: String,
        /// Only members that have offered themselves for this kind run it
        #[arg(long)]
        kind: String,
        /// What its owner is given
        #[arg(long, default_value = "", hide_default_value = true)]
        parameters: String,
    },
    /// Removes a task, and has its owner stop
    #[command(alias = "delete")]
    Remove { name: String },
    /// Lists the tasks
    List,
}

impl Command {
    pub fn run(self, context: &Context, cluster: &Cluster) -> anyhow::Result<()> {
        match self {
            Self::Create { name, kind, parameters } => {
                report(context, cluster.create_task(name, kind, parameters).wait()?)
            }
            Self::Remove { name } => report(context, cluster.remove_task(name).wait()?),
            Self::List => {
                let state = cluster.fetch_state().wait()?;
                let rows = state.routing().tasks().map(|task| {
                    let mut row = task.to_json();
                    row["node"] = task.owner.map(|owner| name_of(&state, owner.node)).into();
                    row
                });
                list(context, rows.collect(), ["name", "kind", "node", "fence", "progress"])
            }
        }
    }
}
