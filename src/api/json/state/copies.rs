//! Shard copies, by index and by server.

use super::{Object, Shown, State, timestamp};
use crate::state::NodeId;
use crate::state::routing::{Index, Recovery, Shard, ShardCopy, Vacancy, VacancyCause};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy)]
struct CopyJson<'a> {
    index: &'a str,
    shard: &'a Shard,
    position: usize,
    /// A moving copy, as the server that it moves to has it.
    is_arriving: bool,
}

fn copies<'a>(index: &'a Index, shard: &'a Shard) -> impl Iterator<Item = CopyJson<'a>> {
    (0..shard.copies.len()).map(move |position| CopyJson { index: &index.name, shard, position, is_arriving: false })
}

pub(super) fn by_index<'a>(state: &'a State, indices: &'a [Arc<Index>]) -> impl Serialize {
    let shards = |index: &'a Index| {
        let shards = state.inner.routing.shards(index.id);
        shards.map(move |shard| (shard.id.number, Vec::from_iter(copies(index, shard))))
    };
    let entry = move |index: &'a Arc<Index>| (index.name.as_str(), only("shards", Object(move || shards(index))));
    only("indices", Object(move || indices.iter().map(entry)))
}

pub(super) fn by_node<'a>(state: &'a State, indices: &'a [Arc<Index>]) -> impl Serialize {
    #[derive(serde::Serialize)]
    struct ByNode<'a> {
        unassigned: Vec<CopyJson<'a>>,
        nodes: BTreeMap<String, Vec<CopyJson<'a>>>,
    }
    let hosts = state.inner.servers.values().filter(|server| server.profile.roles.data);
    let mut nodes: BTreeMap<NodeId, Vec<_>> = hosts.map(|server| (server.id(), Vec::new())).collect();
    let mut unassigned = Vec::new();
    for index in indices {
        for copy in state.inner.routing.shards(index.id).flat_map(|shard| copies(index, shard)) {
            let inner = &copy.shard.copies[copy.position];
            inner.holder().map_or(&mut unassigned, |holder| nodes.entry(holder.node).or_default()).push(copy);
            if let Some(target) = inner.target() {
                nodes.entry(target.node).or_default().push(CopyJson { is_arriving: true, ..copy });
            }
        }
    }
    ByNode { unassigned, nodes: nodes.into_iter().map(|(id, copies)| (id.to_string(), copies)).collect() }
}

fn only<T: Serialize>(key: &'static str, value: T) -> BTreeMap<&'static str, T> {
    BTreeMap::from([(key, value)])
}

impl Serialize for CopyJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let copy = &self.shard.copies[self.position];
        let (state, here, there, source) = match self.is_arriving {
            true => ("INITIALIZING", copy.target(), copy.holder(), Some("PEER")),
            false => (copy.state(), copy.holder(), copy.target(), self.shard.recovery_source(self.position)),
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("state", state)?;
        map.serialize_entry("primary", &(self.position == 0))?;
        map.serialize_entry("searchOnly", &false)?;
        map.serialize_entry("node", &here.map(|holder| Shown(holder.node)))?;
        map.serialize_entry("relocating_node", &there.map(|holder| Shown(holder.node)))?;
        map.serialize_entry("shard", &self.shard.id.number)?;
        map.serialize_entry("index", self.index)?;
        if let Some(source) = source {
            map.serialize_entry("recovery_source", &Object(|| [("type", source)]))?;
        }
        if here.is_some() {
            let ids = [("id", here), ("relocation_id", there)];
            let ids = || ids.into_iter().filter_map(|(key, holder)| Some((key, Shown(holder?.allocation))));
            map.serialize_entry("allocation_id", &Object(ids))?;
        }
        if let Some(vacancy) = copy.vacancy() {
            map.serialize_entry("unassigned_info", &vacancy.to_json())?;
        }
        map.end()
    }
}

impl Shard {
    /// Elasticsearch's name for where the copy at this position gets its data, unless it is active.
    pub(crate) fn recovery_source(&self, position: usize) -> Option<&'static str> {
        let recovery = match self.copies.get(position)? {
            ShardCopy::Initializing { recovery, .. } => *recovery,
            ShardCopy::Unassigned(_) if position > 0 => Recovery::Peer,
            ShardCopy::Unassigned(_) if self.in_sync.is_empty() => Recovery::Empty,
            ShardCopy::Unassigned(_) => Recovery::Existing,
            _ => return None,
        };
        Some(match recovery {
            Recovery::Empty => "EMPTY_STORE",
            Recovery::Existing | Recovery::Stale => "EXISTING_STORE",
            Recovery::Peer => "PEER",
        })
    }
}

impl Vacancy {
    /// As Elasticsearch's `unassigned_info`.
    pub(crate) fn to_json(&self) -> Value {
        let mut info = json!({ "reason": self.cause.name(), "at": timestamp(self.at) });
        if self.failures > 0 {
            info["failed_attempts"] = self.failures.into();
        }
        info["delayed"] = self.delayed.into();
        match (&self.detail, self.node) {
            (Some(detail), _) => info["details"] = detail.as_str().into(),
            (None, Some(node)) if self.cause == VacancyCause::NodeLeft => {
                info["details"] = format!("node_left [{node}]").into();
            }
            _ => {}
        }
        info["allocation_status"] = if self.refused { "deciders_no" } else { "no_attempt" }.into();
        info
    }
}
