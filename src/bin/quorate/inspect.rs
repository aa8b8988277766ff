//! Commands that show the cluster.

use crate::context::Context;
use crate::output::{self, safe, table};
use quorate::{Cluster, Member, State, Status};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Shows the cluster as the first server that answers sees it, with or without a master
    Status {
        /// Asks every server
        #[arg(long)]
        all: bool,
    },
    /// Lists the members, with their load
    #[command(alias = "members")]
    Nodes,
    /// Lists the locks that are held, and by whom
    Locks,
    /// Prints the whole state but for the keys, as JSON
    State,
    /// Shows who votes, or changes who may
    Voters {
        #[command(subcommand)]
        change: Option<VotersChange>,
    },
}

#[derive(clap::Subcommand)]
pub enum VotersChange {
    /// Keeps servers from voting, so that they can be shut down for good, and waits until they don't
    Exclude {
        /// Names or ids
        #[arg(required = true)]
        nodes: Vec<String>,
    },
    /// Lets all servers vote again
    Clear,
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let cluster = context.connect()?;
        match self {
            Self::Status { all: false } => {
                let status = cluster.status().wait()?;
                context.print(&status.to_json(), || describe(&status))
            }
            Self::Status { all: true } => all_statuses(context, &cluster),
            Self::Nodes => nodes(context, &cluster),
            Self::Locks => locks(context, &cluster.fetch_state().wait()?),
            Self::State => {
                let state = cluster.fetch_state().wait()?.to_json();
                context.print(&state, || format!("{state:#}"))
            }
            Self::Voters { change } => voters(context, &cluster, change),
        }
    }
}

fn describe(status: &Status) -> String {
    let mut lines = vec![
        format!(
            "cluster  {} ({})",
            safe(&status.cluster_name),
            status.cluster_uuid.as_deref().unwrap_or("not formed yet")
        ),
        format!("master   {}", status.master.as_ref().map_or("none".into(), safe)),
        format!("term     {}", status.term),
        format!("version  {}", status.version),
        format!("asked    {} ({})", safe(&status.name), status.address),
    ];
    lines.extend(status.reason.iter().map(|reason| format!("reason   {reason}")));
    lines.join("\n")
}

fn all_statuses(context: &Context, cluster: &Cluster) -> anyhow::Result<()> {
    // Without a master the members can't be fetched, so it also asks the addresses that it was given.
    let first = cluster.status().wait()?;
    let state = if first.master.is_some() { cluster.fetch_state().wait()? } else { cluster.state() };
    let members = state.servers().filter_map(|member| member.address()).chain([first.address]);
    let addresses: BTreeSet<String> =
        members.map(|it| it.to_string()).chain(context.servers().map(String::from)).collect();
    let options = context.options().timeout(context.timeout / 4).share_thread_with(cluster);
    let connecting: Vec<_> = addresses.iter().map(|address| Cluster::connect([address], options.clone())).collect();
    let mut seen = BTreeSet::new();
    let answers: Vec<_> = (addresses.iter().zip(connecting))
        .map(|(address, connecting)| (address, connecting.wait().and_then(|server| server.status().wait())))
        .filter(|(_, answer)| answer.as_ref().map_or(true, |status| seen.insert(status.id)))
        .collect();

    let json = answers.iter().map(|(address, answer)| match answer {
        Ok(status) => status.to_json(),
        Err(error) => json!({ "address": address, "error": error.to_string() }),
    });
    let rows = answers.iter().map(|(address, answer)| match answer.clone() {
        Ok(Status { name, master, term, version, state_hash, reason, .. }) => [
            name,
            address.to_string(),
            master.unwrap_or("none".into()),
            term.to_string(),
            version.to_string(),
            state_hash,
            reason.unwrap_or_default(),
        ],
        Err(error) => ["-", address, "-", "-", "-", "-", &error.to_string()].map(String::from),
    });
    context.print(&json.collect(), || table(["NAME", "ADDRESS", "MASTER", "TERM", "VERSION", "HASH", "PROBLEM"], rows))
}

fn nodes(context: &Context, cluster: &Cluster) -> anyhow::Result<()> {
    let (state, reports) = (cluster.fetch_state(), cluster.reports());
    let (state, reports) = (state.wait()?, reports.wait()?);
    let mut members: Vec<_> = state.members().collect();
    members.sort_by_key(Member::order);
    let voters: BTreeSet<_> = state.voters().map(|voter| voter.id).collect();
    let (is_master, no_gauges) = (|member: &Member| state.master_id() == Some(member.id()), BTreeMap::new());
    let gauges = |member: &Member| reports.get(&member.id()).unwrap_or(&no_gauges);
    if context.json {
        let describe = |member: &Member| {
            let mut object = member.to_json();
            object["master"] = is_master(member).into();
            object["voter"] = voters.contains(&member.id()).into();
            object["metrics"] = json!(gauges(member));
            object
        };
        return output::line(members.iter().map(describe).collect::<Value>().to_string());
    }
    let rows = members.iter().map(|member| {
        let gauge =
            |name: &str, show: fn(f64) -> String| gauges(member).get(name).map_or("-".into(), |value| show(*value));
        let part = match member.is_server() {
            _ if is_master(member) => "master",
            true if voters.contains(&member.id()) => "voter",
            true => "server",
            false => "client",
        };
        let is_ours = |name: &str| {
            ["disk_", "host_", "process_"].iter().any(|prefix| name.starts_with(prefix))
                || ["cpu_percent", "memory_bytes", "load_1m"].contains(&name)
        };
        let own_gauges =
            gauges(member).iter().filter(|(name, _)| !is_ours(name)).map(|(name, value)| format!("{name}={value}"));
        [
            member.name().into(),
            member.id().to_string(),
            part.into(),
            format!("{}{}", member.status().as_str(), if member.is_ready() { "" } else { ", not ready" }),
            member.address().map_or("-".into(), |address| address.to_string()),
            gauge("cpu_percent", |percent| format!("{percent:.1}%")),
            gauge("memory_bytes", |bytes| indicatif::HumanBytes(bytes as u64).to_string()),
            member.attributes().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" "),
            own_gauges.collect::<Vec<_>>().join(" "),
        ]
    });
    output::line(table(["NAME", "ID", "PART", "STATUS", "ADDRESS", "CPU", "MEMORY", "ATTRIBUTES", "GAUGES"], rows))
}

fn locks(context: &Context, state: &State) -> anyhow::Result<()> {
    let members: BTreeMap<_, _> = state.members().map(|member| (member.lease(), member)).collect();
    let json = state.locks().map(|(name, holder, waiting)| {
        let mut object = holder.to_json();
        (object["name"], object["waiting"]) = (name.into(), waiting.into());
        object["member"] = members.get(&holder.lease).map(Member::name).into();
        object
    });
    let rows = state.locks().map(|(name, holder, waiting)| {
        [
            name.into(),
            members.get(&holder.lease).map_or("-", Member::name).into(),
            holder.lease.0.to_string(),
            holder.fence.to_string(),
            waiting.to_string(),
            String::from_utf8_lossy(&holder.value).into_owned(),
        ]
    });
    context.print(&json.collect(), || table(["NAME", "MEMBER", "LEASE", "FENCE", "WAITING", "VALUE"], rows))
}

fn voters(context: &Context, cluster: &Cluster, change: Option<VotersChange>) -> anyhow::Result<()> {
    match change {
        Some(VotersChange::Exclude { nodes }) => {
            // After a typing mistake, the operator would shut down a server that still votes.
            let state = cluster.fetch_state().wait()?;
            let servers = state.servers().map(|server| (server.name().to_owned(), server.id()));
            let known: Vec<_> = servers.chain(state.voters().map(|voter| (voter.name, voter.id))).collect();
            let is_known = |node: &String| known.iter().any(|(name, id)| name == node || id.to_string() == *node);
            if let Some(unknown) = nodes.iter().find(|node| !is_known(node)) {
                anyhow::bail!("no server or voter has the name or id {unknown:?}; `quorate voters` lists them");
            }
            cluster.exclude_voters(nodes).wait()?;
        }
        Some(VotersChange::Clear) => cluster.clear_exclusions().wait().map(drop)?,
        None => {}
    }
    let state: State = cluster.fetch_state().wait()?;
    let status = |voter: &quorate::Voter| voter.status.map_or("absent", |status| status.as_str());
    let json = json!({
        "voters": state.voters().map(|it| json!({ "name": it.name, "id": it.id.to_string(), "status": status(&it) })).collect::<Value>(),
        "exclusions": state.exclusions().collect::<Value>(),
        "failures_tolerated": state.failures_tolerated(),
    });
    context.print(&json, || {
        let voters = state.voters().map(|voter| [voter.name.clone(), voter.id.to_string(), status(&voter).into()]);
        let excluded = state.exclusions().map(|node| [node, "-", "excluded"].map(String::from));
        format!(
            "{}\nFailures that the cluster can take now: {}",
            table(["NAME", "ID", "STATUS"], voters.chain(excluded)),
            state.failures_tolerated()
        )
    })
}
