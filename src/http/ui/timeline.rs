//! What this server has seen happen since it started: elections, joins and moves.

use super::super::App;
use super::overview::name_of;
use crate::routing::Shard;
use crate::{Event, NodeId, State};
use serde_json::{Value, json};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

/// Of each kind, so that a crowd of clients or a rebalance never pushes the last election out.
const KEPT: usize = 40;
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// Any more in one look are only counted.
const MOVES_TOLD: usize = 8;

#[derive(Default)]
pub struct Timeline(Mutex<VecDeque<Entry>>);

struct Entry {
    at: Duration,
    kind: &'static str,
    text: String,
}

impl Timeline {
    /// The first events only list who was there already.
    pub fn note_event(&self, event: &Event, is_first: bool) {
        let (member, what) = match event {
            Event::Master { name, .. } => return self.note("election", format!("{name} is the master")),
            Event::Joined(member) if !is_first => (member, "joined"),
            Event::Unreachable(member) => (member, "is unreachable"),
            Event::Reachable(member) => (member, "is reachable again"),
            Event::Left(member) => (member, "left"),
            _ => return,
        };
        self.note(if member.is_server() { "server" } else { "client" }, format!("{} {what}", member.name()));
    }

    /// Newest first.
    pub fn to_json(&self) -> Value {
        let render =
            |Entry { at, kind, text }: &Entry| json!({ "at": at.as_millis() as u64, "kind": kind, "text": text });
        self.entries().iter().map(render).collect()
    }

    fn note(&self, kind: &'static str, text: String) {
        let (mut entries, mut count) = (self.entries(), 0);
        entries.push_front(Entry { at: UNIX_EPOCH.elapsed().unwrap_or_default(), kind, text });
        entries.retain(|entry| {
            count += usize::from(entry.kind == kind);
            entry.kind != kind || count <= KEPT
        });
    }

    fn entries(&self) -> MutexGuard<'_, VecDeque<Entry>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note_changes(&self, old: &State, new: &State) {
        let (before, after) = (old.routing(), new.routing());
        let deleted = before.indices().filter(|index| after.index_by_id(index.id).is_none());
        let created = after.indices().filter(|index| before.index_by_id(index.id).is_none());
        let moved = after.indices().flat_map(|index| {
            let pairs = before.shards(index.id).zip(after.shards(index.id)).filter(|(a, b)| !Arc::ptr_eq(a, b));
            pairs.filter_map(|(a, b)| {
                Some(format!("shard {} of {} {}", b.id.number, index.name, change(old, a, new, b)?))
            })
        });
        let mut lines = (deleted.map(|index| format!("the index {} was deleted", index.name)))
            .chain(created.map(|index| format!("the index {} was created", index.name)))
            .chain(moved);
        lines.by_ref().take(MOVES_TOLD).for_each(|line| self.note("shards", line));
        if let more @ 1.. = lines.count() {
            self.note("shards", format!("{more} more shards or indices changed"));
        }
    }
}

/// Compares the shards once a second. One that has not changed costs a comparison of two pointers.
pub async fn record_moves(app: &Arc<App>) -> Infallible {
    // The first events come with the first state.
    app.journal.subscribe().changed().await.ok();
    let mut old = app.cluster.state().without_keys();
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let new = app.cluster.state().without_keys();
        if old.master_id().is_some() && new.master_id().is_none() {
            app.timeline.note("election", "this server has lost its master".into());
        }
        let old = std::mem::replace(&mut old, new.clone());
        let has_indices = [&old, &new].iter().any(|state| state.routing().indices().len() > 0);
        if has_indices && old.is_recovered() && old.version() != new.version() {
            let app = app.clone();
            tokio::task::spawn_blocking(move || app.timeline.note_changes(&old, &new)).await.ok();
        }
    }
}

fn change(old: &State, before: &Shard, new: &State, after: &Shard) -> Option<String> {
    let only = |state: &State, here: &Shard, there: &Shard| {
        let is_there = |node: NodeId| there.active().any(|holder| holder.node == node);
        let nodes = here.active().map(|holder| holder.node).filter(|node| !is_there(*node));
        Some(nodes.map(|node| name_of(state, node)).collect::<Vec<_>>().join(", ")).filter(|names| !names.is_empty())
    };
    let primary = |shard: &Shard| shard.primary().map(|holder| holder.node);
    let promoted =
        primary(after).filter(|node| primary(before) != Some(*node) && before.active().any(|it| it.node == *node));
    let moved = match (only(old, before, after), only(new, after, before)) {
        (Some(from), Some(to)) => Some(format!("moved from {from} to {to}")),
        (Some(from), None) => Some(format!("is no longer on {from}")),
        (None, to) => to.map(|to| format!("started on {to}")),
    };
    let promoted = promoted.map(|node| format!("has its primary on {}", name_of(new, node)));
    moved.into_iter().chain(promoted).reduce(|first, second| format!("{first}, and {second}"))
}
