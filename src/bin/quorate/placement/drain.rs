//! Waiting for a drained server to be empty.

use crate::common::{Exit, REFUSED};
use crate::context::Context;
use crate::output::safe;
use indicatif::{ProgressBar, ProgressStyle};
use quorate::routing::{Answer, CopySelector, Routing};
use quorate::{Cluster, ErrorKind, Member};
use std::time::Instant;

/// Moves can take any time, so the time-out only says how long nothing may happen before it asks why.
pub fn wait_until_empty(context: &Context, cluster: &Cluster, node: &str) -> anyhow::Result<()> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} copies and tasks moved, {elapsed}")?;
    let (bar, mut states) = (ProgressBar::new(0).with_style(style), cluster.watch_routing());
    let mut state = cluster.fetch_state().wait()?;
    let (mut fewest, mut since) = (u64::MAX, Instant::now());
    loop {
        let Some(member) = state.servers().find(|member| member.is_called(node)) else {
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
