//! `quorate health`, `shards` and `explain`.

use super::{list, name_of, wait_for};
use crate::common::{Exit, REFUSED};
use crate::context::Context;
use crate::output::{safe, table};
use quorate::routing::{Answer, Colour, Explanation, ServerDecision, ShardCopy, ShardHealth};
use quorate::{Cluster, State};
use serde_json::{Value, json};

pub fn health(context: &Context, cluster: &Cluster, wait: Option<&str>) -> anyhow::Result<()> {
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

pub fn copies(context: &Context, state: &State, only: Option<&str>) -> anyhow::Result<()> {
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

pub fn explain(context: &Context, explanation: &Explanation) -> anyhow::Result<()> {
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
