//! `quorate backup`, `restore` and `recover`.

use crate::context::Context;
use crate::output::safe;
use indicatif::{ProgressBar, ProgressStyle};
use quorate::recovery::{self, Summary};
use serde_json::json;
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Writes one consistent, checksummed snapshot of a live cluster
    Backup {
        file: PathBuf,
        /// Checks the file instead, without a cluster
        #[arg(long)]
        verify: bool,
    },
    /// Makes a new cluster's first data directory from a backup
    Restore {
        file: PathBuf,
        #[command(flatten)]
        node: Node,
    },
    /// Works on a stopped node, after a majority of the voters is lost for good
    Recover {
        #[arg(default_value = "inspect")]
        action: Action,
        #[command(flatten)]
        node: Node,
        /// Does not ask first
        #[arg(long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct Node {
    /// The node's path.data
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The longest lease in use, if the saved state may not show it. No lock, task or shard is given for that long
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    longest_lease: Duration,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Action {
    /// Shows what it holds. The freshest node has the highest term, and then the highest version
    Inspect,
    /// Makes it the only voter of a new cluster
    Force,
    /// Has it forget its cluster, so that it can join another
    Detach,
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Backup { file, verify: true } => show(context, &recovery::verify(file)?, "The backup is whole."),
            Self::Backup { file, verify: false } => {
                let cluster = context.connect()?;
                let size = cluster.status().wait()?.figures.get("state_bytes").copied().unwrap_or(0);
                let bar = ProgressBar::new(size)
                    .with_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}")?);
                let summary = recovery::backup(&cluster, &file, |bytes| bar.set_position(bytes.min(size)));
                bar.finish_and_clear();
                show(context, &summary?, &format!("Wrote {file:?}."))
            }
            Self::Restore { file, node } => {
                let summary = recovery::restore(file, &node.data, node.longest_lease)?;
                show(context, &summary, &format!("Restored into {:?}. {}", node.data, node.next_steps()))
            }
            Self::Recover { action: Action::Inspect, node, .. } => {
                let advice =
                    "If a majority of these voters is gone for good, run `quorate recover force` on the freshest node.";
                show(context, &recovery::inspect(&node.data)?, advice)
            }
            Self::Recover { action: Action::Force, node, yes } => {
                let Summary { term, version, .. } = recovery::inspect(&node.data)?;
                confirm(
                    yes,
                    &format!(
                        "This makes {:?} the only voter of a new cluster, and shuts out the old servers.\n\
                     Every write after term {term}, version {version} is LOST, even if it was acknowledged.\n\
                     Go on only if a majority of the voters is gone for good, and no survivor is fresher or still runs.",
                        node.data
                    ),
                )?;
                let summary = recovery::force_new_cluster(&node.data, node.longest_lease)?;
                show(context, &summary, &format!("Done. {}", node.next_steps()))
            }
            Self::Recover { action: Action::Detach, node, yes } => {
                confirm(
                    yes,
                    &format!(
                        "This has {:?} forget its cluster, and its vote there.\n\
                     Any write that only it holds is LOST to the cluster that it joins next. Its files are kept.",
                        node.data
                    ),
                )?;
                let kept = recovery::detach(&node.data)?;
                context.print(&json!({ "kept": kept.to_string_lossy() }), || {
                    format!("Detached. The old files are in {kept:?}.")
                })
            }
        }
    }
}

impl Node {
    fn next_steps(&self) -> String {
        format!(
            "Start a server on it, and then join the others on empty or detached directories.\n\
             It waits out the saved leases, and at least {}. If a longer lease may have been taken since, keep the old \
             cluster down for that long first.",
            humantime::format_duration(self.longest_lease)
        )
    }
}

fn confirm(yes: bool, warning: &str) -> anyhow::Result<()> {
    eprintln!("{warning}");
    if yes {
        return Ok(());
    }
    eprint!("Type yes to go on: ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    let agrees = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
    anyhow::ensure!(agrees, "nothing was changed; answer yes, or pass --yes");
    Ok(())
}

fn show(context: &Context, summary: &Summary, last_line: &str) -> anyhow::Result<()> {
    let Summary { cluster_name, cluster_uuid, term, version, revision, keys, voters, .. } = summary;
    let json = json!({
        "cluster_name": cluster_name, "cluster_uuid": cluster_uuid, "term": term, "version": version,
        "revision": revision.get(), "keys": keys, "voters": voters,
    });
    context.print(&json, || {
        let (name, voters) = (safe(cluster_name), safe(voters.join(", ")));
        format!(
            "cluster   {name} ({cluster_uuid})\nterm      {term}\nversion   {version}\nrevision  {revision}\n\
             keys      {keys}\nvoters    {voters}\n{last_line}"
        )
    })
}
