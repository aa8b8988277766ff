//! Commands for indices, shards and tasks.

use crate::common::{Exit, REFUSED};
use crate::context::Context;
use crate::output::{safe, table};
use clap::Subcommand;
use indicatif::{ProgressBar, ProgressStyle};
use quorate::routing::*;
use quorate::{Cluster, ErrorKind, Member, NodeId, Revision, State};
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
    Index(IndexCommand),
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
    Reroute(RerouteChoice),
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
        command: Option<TaskCommand>,
    },
}

#[derive(Subcommand)]
pub enum IndexCommand {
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

#[derive(clap::Args)]
pub struct CopyOnServer {
    index: String,
    shard: u32,
    /// The server's name or id
    node: String,
}

#[derive(Subcommand)]
pub enum RerouteChoice {
    /// Moves a started copy from NODE to another server
    Move {
        #[command(flatten)]
        copy: CopyOnServer,
        to: String,
    },
    /// Takes a copy off NODE, or ends its move there
    Cancel {
        #[command(flatten)]
        copy: CopyOnServer,
        /// Even if it is the primary
        #[arg(long)]
        allow_primary: bool,
    },
    /// Assigns an unassigned replica to NODE
    Replica(CopyOnServer),
    /// Makes NODE the primary of a shard whose in-sync copies are gone, with whatever it has on disk
    Primary {
        #[command(flatten)]
        copy: CopyOnServer,
        /// Starts it empty instead
        #[arg(long)]
        empty: bool,
        /// Confirms that acknowledged writes may be lost
        #[arg(long, required = true)]
        accept_data_loss: bool,
    },
    /// Tries failed copies again at once
    Retry,
}

#[derive(Subcommand)]
pub enum TaskCommand {
    /// Creates a task, which waits for a member that runs its kind
    Create {
        name: String,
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

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("give it as KEY=VALUE")
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        let cluster = context.connect()?;
        let revision = match self {
            Self::Health { wait } => return health(context, &cluster, wait.as_deref()),
            Self::Index(IndexCommand::List) => return indices(context, &cluster.fetch_state().wait()?),
            Self::Shards { index } => return shards(context, &cluster.fetch_state().wait()?, index.as_deref()),
            Self::Task { command: None | Some(TaskCommand::List) } => {
                return tasks(context, &cluster.fetch_state().wait()?);
            }
            Self::Explain { index, shard, replica } => {
                let select = |(index, shard): (String, _)| CopySelector {
                    index: index.into(),
                    shard,
                    primary: !replica,
                    node: None,
                };
                return explain(context, &cluster.explain(index.zip(shard).map(select)).wait()?);
            }
            Self::Reroute(choice) => {
                cluster.reroute(choice.into_request()).wait()?;
                return context.print(&json!({}), String::new);
            }
            Self::Index(IndexCommand::Create { name, shards, replicas, settings }) => {
                let settings = settings.iter().fold(IndexSettings::new(), |all, (key, value)| all.set(key, value));
                let settings = shards.into_iter().fold(settings, IndexSettings::shards);
                create_index(context, &cluster, &name, replicas.into_iter().fold(settings, IndexSettings::replicas))?
            }
            Self::Index(IndexCommand::Set { name, key, value }) => {
                let settings =
                    value.map_or(IndexSettings::new().reset(&key), |value| IndexSettings::new().set(&key, value));
                cluster.configure_index(name, settings).wait()?
            }
            Self::Index(IndexCommand::Delete { name }) => cluster.delete_index(name).wait()?,
            Self::Drain { node, undo: true, .. } => cluster.undrain(node).wait()?,
            Self::Drain { node, wait, .. } => {
                let revision = cluster.drain(&node).wait()?;
                if wait {
                    wait_until_empty(context, &cluster, &node)?;
                }
                revision
            }
            Self::Task { command: Some(TaskCommand::Create { name, kind, parameters }) } => {
                cluster.create_task(name, kind, parameters).wait()?
            }
            Self::Task { command: Some(TaskCommand::Remove { name }) } => cluster.remove_task(name).wait()?,
        };
        context.print(&json!({ "revision": revision.get() }), String::new)
    }
}

impl RerouteChoice {
    fn into_request(self) -> Reroute {
        let (CopyOnServer { index, shard, node }, action) = match self {
            Self::Retry => return Reroute { retry_failed: true, ..Reroute::default() },
            Self::Move { copy, to } => (copy, RerouteAction::Move(to.into())),
            Self::Cancel { copy, allow_primary } => (copy, RerouteAction::Cancel { allow_primary }),
            Self::Replica(copy) => (copy, RerouteAction::AllocateReplica),
            Self::Primary { copy, empty: true, accept_data_loss } => {
                (copy, RerouteAction::AllocateEmptyPrimary { accept_data_loss })
            }
            Self::Primary { copy, accept_data_loss, .. } => {
                (copy, RerouteAction::AllocateStalePrimary { accept_data_loss })
            }
        };
        Reroute {
            commands: vec![RerouteCommand { index: index.into(), shard, node: node.into(), action }],
            ..Reroute::default()
        }
    }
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

fn health(context: &Context, cluster: &Cluster, wait: Option<&str>) -> anyhow::Result<()> {
    let wanted = wait.map_or(Colour::Red, |colour| if colour == "green" { Colour::Green } else { Colour::Yellow });
    let state = wait_for(context, cluster, |state| state.routing().health().colour() <= wanted)?;
    let (health, servers, spare) = (state.routing().health(), state.servers().count(), state.failures_tolerated());
    let json = json!({
        "status": health.colour().to_string(),
        "failures_tolerated": spare,
        "servers": servers,
        "active_primary_shards": health.active_primaries,
        "active_shards": health.active,
        "relocating_shards": health.relocating,
        "initializing_shards": health.initializing,
        "unassigned_shards": health.unassigned,
        "delayed_unassigned_shards": health.delayed,
    });
    context.print(&json, || {
        let ShardHealth { active, relocating, initializing, unassigned, .. } = health;
        let hint = if unassigned > 0 { " (`quorate explain` says why)" } else { "" };
        format!(
            "status   {}\nservers  {servers}\ncopies   {active} active, {relocating} relocating, {initializing} initializing, \
             {unassigned} unassigned{hint}\nFailures that the cluster can take now: {spare}",
            health.colour()
        )
    })?;
    if health.colour() > wanted {
        anyhow::bail!(Exit(REFUSED, format!("the cluster is not {wanted} after {:?}", context.timeout)));
    }
    Ok(())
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
            "The index exists, but not all of its primaries have started. See `quorate shards` and `quorate explain`."
        );
    }
    Ok(revision)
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

fn shards(context: &Context, state: &State, only: Option<&str>) -> anyhow::Result<()> {
    if let Some(name) = only.filter(|name| state.routing().index(name).is_none()) {
        anyhow::bail!(Exit(REFUSED, format!("there is no index {name:?}")));
    }
    let mut rows = Vec::new();
    for index in state.routing().indices().filter(|index| only.is_none_or(|name| name == index.name)) {
        for shard in state.routing().shards(index.id) {
            rows.extend(shard.copies.iter().enumerate().map(|(position, copy)| {
                json!({
                    "index": index.name.as_str(),
                    "shard": shard.id.number,
                    "primary": position == 0,
                    "state": copy.state(),
                    "node": copy.holder().map(|holder| name_of(state, holder.node)),
                    "target": copy.target().map(|holder| name_of(state, holder.node)),
                    "term": shard.term,
                    "reason": copy.vacancy().map(|vacancy| vacancy.cause.name()),
                })
            }));
        }
    }
    list(context, rows, ["index", "shard", "primary", "state", "node", "target", "term", "reason"])
}

fn tasks(context: &Context, state: &State) -> anyhow::Result<()> {
    let rows = state.routing().tasks().map(|task| {
        let mut row = json!({
            "name": task.name.as_str(),
            "kind": task.kind.as_str(),
            "node": task.owner.map(|owner| name_of(state, owner.node)),
            "fence": task.owner.map(|owner| owner.fence.get()),
        });
        for (key, bytes) in [("parameters", &task.parameters), ("progress", &task.progress)] {
            match bytes.as_str() {
                Some(text) => row[key] = text.into(),
                None => {
                    row[format!("{key}_base64")] =
                        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, bytes).into()
                }
            }
        }
        row
    });
    list(context, rows.collect(), ["name", "kind", "node", "fence", "progress"])
}

fn explain(context: &Context, explanation: &Explanation) -> anyhow::Result<()> {
    let Explanation { index, shard, position, summary, .. } = explanation;
    let servers = || explanation.current.iter().chain(&explanation.servers);
    let objections = |server: &ServerDecision| {
        let against = server.decisions.iter().filter(|decision| decision.answer != Answer::Yes);
        Vec::from_iter(against.map(|decision| format!("{}: {}", decision.rule, decision.why)))
    };
    let (state, answer) = (explanation.copy().map_or("", ShardCopy::state), |server: &ServerDecision| {
        server.answer.variant().to_lowercase()
    });
    let describe = |server: &ServerDecision| json!({ "node": server.name.as_str(), "answer": answer(server), "objections": objections(server) });
    let json = json!({
        "index": index.name.as_str(),
        "shard": shard.id.number,
        "primary": *position == 0,
        "state": state,
        "node": explanation.current.as_ref().map(|server| server.name.as_str()),
        "summary": summary.as_str(),
        "servers": servers().map(describe).collect::<Value>(),
    });
    context.print(&json, || {
        let rows = servers().map(|server| [server.name.to_string(), answer(server), objections(server).join("; ")]);
        let (part, place) = (if *position == 0 { "The primary" } else { "A replica" }, explanation.current.as_ref());
        let place = place.map(|server| format!(" on {}", server.name)).unwrap_or_default();
        let heading = format!("{part} of shard {} of {} is {state}{place}: {summary}.", shard.id.number, index.name);
        format!("{}\n\n{}", safe(heading), table(["SERVER", "ALLOWED", "WHY NOT"], rows))
    })
}

/// Moves can take any time, so the time-out only says how long nothing may happen before it asks why.
fn wait_until_empty(context: &Context, cluster: &Cluster, node: &str) -> anyhow::Result<()> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} copies and tasks moved, {elapsed}")?;
    let (bar, mut states) = (ProgressBar::new(0).with_style(style), cluster.watch_routing());
    let mut state = cluster.fetch_state().wait()?;
    let is_meant = |member: &Member| member.name() == node || member.id().to_string() == node;
    let (mut fewest, mut since) = (u64::MAX, Instant::now());
    loop {
        let Some(member) = state.servers().find(is_meant) else {
            anyhow::bail!(Exit(REFUSED, format!("{node:?} has left the cluster before it was seen to be empty")));
        };
        let routing = state.routing();
        let left = (routing.held_by(member.lease()).count() + routing.tasks_of(member.lease()).count()) as u64;
        bar.set_length(bar.length().unwrap_or(0).max(left));
        bar.set_position(bar.length().unwrap_or(0) - left);
        if left == 0 {
            bar.finish();
            return Ok(());
        } else if left < fewest {
            (fewest, since) = (left, Instant::now());
        } else if since.elapsed() >= context.timeout {
            if let Some(why) = obstacle(cluster, routing, &member)? {
                bar.abandon();
                anyhow::bail!(Exit(REFUSED, safe(format!("{node:?} stays drained, but can't be emptied: {why}"))));
            }
            since = Instant::now();
        }
        state = states.next_timeout(context.timeout.saturating_sub(since.elapsed()))?.unwrap_or(state);
    }
}

/// What keeps a copy or task on a drained server, unless something is still under way.
fn obstacle(cluster: &Cluster, routing: &Routing, member: &Member) -> quorate::Result<Option<String>> {
    let health = routing.health();
    let Some(shard) = routing.held_by(member.lease()).next().filter(|_| health.initializing + health.relocating == 0)
    else {
        let stuck = routing.tasks_of(member.lease()).find(|task| task.owner.is_some_and(|owner| !owner.releasing));
        return Ok(
            stuck.map(|task| format!("no other member may take the task {:?}, of the kind {:?}", task.name, task.kind))
        );
    };
    let index = routing.index_by_id(shard.id.index).map(|index| index.name.clone()).unwrap_or_default();
    let primary = shard.primary().is_some_and(|primary| primary.node == member.id());
    let copy = CopySelector {
        index: index.clone(),
        shard: shard.id.number,
        primary,
        node: Some(member.id().to_string().into()),
    };
    match cluster.explain(Some(copy)).wait() {
        Ok(explanation) if explanation.servers.iter().all(|server| server.answer == Answer::No) => {
            Ok(Some(format!("shard {} of {index:?}: {}", shard.id.number, explanation.summary)))
        }
        // The copy may have gone meanwhile.
        Err(error) if !matches!(error.kind(), ErrorKind::Invalid | ErrorKind::NotFound) => Err(error),
        _ => Ok(None),
    }
}
