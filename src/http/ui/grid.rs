//! The grid of shards: a page of servers by a page of indices.

use super::super::call::Call;
use super::super::problem::Problem;
use super::overview::View;
use crate::routing::{Index, ShardCopy};
use crate::{NodeId, State};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::HashMap;

const SERVERS: usize = 12;
const INDICES: usize = 6;
/// Any more in one cell are only counted.
const COPIES_SHOWN: usize = 24;

/// A shard's number, whether the copy is its primary, and the copy's state.
type Chip = (u32, bool, &'static str);

pub fn grid(call: &Call, state: &State) -> Result<Value, Problem> {
    let (rows, columns) = (View::of(call, "servers", SERVERS)?, View::of(call, "indices", INDICES)?);
    let routing = state.routing();
    let has_data = |server: &crate::Member| server.roles().any(|role| role == "data");
    let mut servers = Vec::from_iter(state.servers().filter(|server| has_data(server) && rows.matches(server.name())));
    servers.sort_by(|a, b| a.name().cmp(b.name()));
    let colour = |index: &Index| routing.index_health(index.id).colour();
    let mut indices = Vec::from_iter(routing.indices().filter(|index| columns.matches(&index.name)));
    indices.sort_by_cached_key(|index| (Reverse(colour(index)), index.name.clone()));

    let mut cells: Vec<_> = columns.cut(&indices).iter().map(|index| cells(state, index)).collect();
    let mut row =
        |node| cells.iter_mut().map(|column| cell(column.remove(&node).unwrap_or_default())).collect::<Value>();
    Ok(json!({
        "indices": columns.table(&indices, |index| json!({
            "name": *index.name, "colour": colour(index).to_string(), "shards": index.shards, "replicas": index.replicas(),
        })),
        "unassigned": row(None),
        "servers": rows.table(&servers, |server| json!({ "name": server.name(), "cells": row(Some(server.id())) })),
    }))
}

fn cells(state: &State, index: &Index) -> HashMap<Option<NodeId>, Vec<Chip>> {
    let mut cells = HashMap::<_, Vec<Chip>>::new();
    for shard in state.routing().shards(index.id) {
        for (place, copy) in shard.copies.iter().enumerate() {
            let target = copy.target().map(|target| (Some(target.node), "INITIALIZING"));
            let own = (copy.holder().map(|holder| holder.node), ShardCopy::state(copy));
            for (node, state) in [own].into_iter().chain(target) {
                cells.entry(node).or_default().push((shard.id.number, place == 0, state));
            }
        }
    }
    cells
}

/// What needs attention comes first, so that it is among those shown.
fn cell(mut copies: Vec<Chip>) -> Value {
    copies.sort_by_key(|&(_, _, state)| state == "STARTED");
    let hidden = copies.len().saturating_sub(COPIES_SHOWN);
    copies.truncate(COPIES_SHOWN);
    json!({ "copies": copies, "hidden": hidden })
}
