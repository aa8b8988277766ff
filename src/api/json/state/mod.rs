//! The state as JSON, in the shape of Elasticsearch's `GET /_cluster/state`.

mod copies;
mod settings;

pub use settings::SettingsJson;

use super::super::member::Member;
use super::super::state::State;
use crate::state::NodeId;
use crate::state::routing::Index;
use crate::state::settings::{CLUSTER_BLOCKS_READ_ONLY, CLUSTER_NO_MASTER_BLOCK, NoMasterBlock, Setting};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

const ABSENT: &str = "_absent_";
const EVERY_LEVEL: &[&str] = &["read", "write", "metadata_read", "metadata_write"];
const WRITE_LEVELS: &[&str] = &["write", "metadata_write"];

/// A state, or parts of it, to serialize. It is written piece by piece, so a large one needs no tree in memory.
#[derive(Clone, Debug)]
pub struct StateJson {
    state: State,
    /// The top-level fields to write, of [`PARTS`](Self::PARTS). `cluster_uuid` is always written.
    pub parts: Vec<&'static str>,
    /// The indices to write.
    pub indices: Vec<Arc<Index>>,
    /// Whether settings keep their dotted keys.
    pub flat_settings: bool,
}

impl StateJson {
    /// What can be left out. `version` brings `state_uuid`.
    pub const PARTS: [&str; 9] = [
        "cluster_name",
        "version",
        "master_node",
        "cluster_manager_node",
        "blocks",
        "nodes",
        "metadata",
        "routing_table",
        "routing_nodes",
    ];

    /// All of it.
    pub fn new(state: State) -> Self {
        let indices = state.inner.routing.indices().cloned().collect();
        Self { state, parts: Self::PARTS.into(), indices, flat_settings: false }
    }

    fn blocks(&self) -> Value {
        let block =
            |text: &str, retry: bool, levels| json!({ "description": text, "retryable": retry, "levels": levels });
        let (state, mut global) = (&self.state, Map::new());
        if !state.is_recovered() {
            global.insert("1".into(), block("no master has confirmed a state yet", true, EVERY_LEVEL));
        }
        if state.master_id().is_none() {
            let is_all = self.setting(&CLUSTER_NO_MASTER_BLOCK) == NoMasterBlock::All;
            global.insert("2".into(), block("no master", true, if is_all { EVERY_LEVEL } else { WRITE_LEVELS }));
        }
        if self.setting(&CLUSTER_BLOCKS_READ_ONLY) {
            global.insert("6".into(), block("cluster read-only (api)", false, WRITE_LEVELS));
        }
        let read_only = self.indices.iter().filter(|index| index.is_read_only());
        let blocked = json!({ "5": block("index read-only (api)", false, WRITE_LEVELS) });
        let indices: Map<_, _> = read_only.map(|index| (index.name.to_string(), blocked.clone())).collect();
        [("global", global), ("indices", indices)].into_iter().filter(|(_, blocks)| !blocks.is_empty()).collect()
    }

    fn setting<T: crate::state::settings::Value>(&self, setting: &Setting<T>) -> T {
        setting.read(self.state.setting(setting.name()))
    }

    fn metadata(&self) -> impl Serialize {
        #[derive(serde::Serialize)]
        struct Metadata<Indices> {
            cluster_uuid: String,
            cluster_uuid_committed: bool,
            cluster_coordination: Value,
            templates: Map<String, Value>,
            indices: Indices,
        }
        let (state, ids) = (&self.state, |ids: &BTreeSet<NodeId>| Value::from_iter(ids.iter().map(NodeId::to_string)));
        Metadata {
            cluster_uuid: self.cluster_uuid(),
            cluster_uuid_committed: state.is_recovered(),
            cluster_coordination: json!({
                "term": state.term(),
                "last_committed_config": ids(&state.inner.voters.committed),
                "last_accepted_config": ids(&state.inner.voters.accepted),
                "voting_config_exclusions": Value::from_iter(state.exclusions().map(|node| self.exclusion(node))),
            }),
            templates: Map::new(),
            indices: Object(|| self.indices.iter().map(|index| (index.name.as_str(), self.index(index)))),
        }
    }

    fn cluster_uuid(&self) -> String {
        if self.state.is_recovered() { self.state.cluster_uuid() } else { "_na_".into() }
    }

    fn exclusion(&self, node: &str) -> Value {
        let known = self.state.servers().find(|member| member.is_called(node));
        match (known, node.strip_prefix("_id:")) {
            (Some(member), _) => json!({ "node_id": member.id().to_string(), "node_name": member.name() }),
            (None, Some(id)) => json!({ "node_id": id, "node_name": ABSENT }),
            (None, None) if Self::excluded_id(node) == node => json!({ "node_id": node, "node_name": ABSENT }),
            (None, None) => json!({ "node_id": ABSENT, "node_name": node }),
        }
    }

    /// What to give [`exclude_voters`](crate::Cluster::exclude_voters) for text that is meant as an id. If no server
    /// could have that id, it is marked, so that it is neither shown as a name nor matches one.
    pub fn excluded_id(id: &str) -> String {
        let is_possible = id.len() == 16 && id.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        if is_possible { id.into() } else { format!("_id:{id}") }
    }

    fn index(&self, index: &Index) -> Value {
        let shards = || self.state.inner.routing.shards(index.id).map(|shard| (shard.id.number.to_string(), shard));
        let in_sync = shards().map(|(key, shard)| (key, Vec::from_iter(shard.in_sync.keys().map(ToString::to_string))));
        json!({
            "routing_num_shards": index.shards,
            "state": "open",
            "settings": SettingsJson::of_index(index, false).to_json(self.flat_settings),
            "mappings": {},
            "aliases": [],
            "primary_terms": shards().map(|(key, shard)| (key, shard.term)).collect::<Value>(),
            "in_sync_allocations": in_sync.collect::<Value>(),
            "rollover_info": {},
            "system": false,
        })
    }
}

impl Serialize for StateJson {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (state, mut map) = (&self.state, serializer.serialize_map(None)?);
        if self.parts.contains(&"cluster_name") {
            map.serialize_entry("cluster_name", state.cluster_name())?;
        }
        map.serialize_entry("cluster_uuid", &self.cluster_uuid())?;
        for part in Self::PARTS.into_iter().filter(|part| self.parts.contains(part)) {
            match part {
                "version" => {
                    map.serialize_entry(part, &state.version())?;
                    map.serialize_entry("state_uuid", &state.state_uuid())
                }
                "master_node" | "cluster_manager_node" => map.serialize_entry(part, &state.master_id().map(Shown)),
                "blocks" => map.serialize_entry(part, &self.blocks()),
                "nodes" => map.serialize_entry(part, &Object(|| state.members().map(|it| (Shown(it.id()), node(&it))))),
                "metadata" => map.serialize_entry(part, &self.metadata()),
                "routing_table" => map.serialize_entry(part, &copies::by_index(state, &self.indices)),
                "routing_nodes" => map.serialize_entry(part, &copies::by_node(state, &self.indices)),
                _ => Ok(()),
            }?;
        }
        map.end()
    }
}

impl State {
    /// All but the keys, locks and tasks, as `GET /_cluster/state` gives it.
    pub fn to_json(&self) -> Value {
        json!(StateJson::new(self.clone()))
    }
}

fn node(member: &Member) -> Value {
    json!({
        "name": member.name(),
        "ephemeral_id": Shown(member.0.profile.incarnation),
        "transport_address": member.address(),
        "attributes": member.attributes().collect::<Value>(),
    })
}

fn timestamp(millis: u64) -> String {
    // The format ends with the year 9999, and the number comes from someone else's clock.
    const LATEST: u64 = 253_402_300_799_999;
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(millis.min(LATEST))).to_string()
}

/// An object whose entries are made as they are written.
struct Object<F>(F);

impl<F: Fn() -> I, I: IntoIterator<Item = (K, V)>, K: Serialize, V: Serialize> Serialize for Object<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0())
    }
}

/// A string, written straight from `Display`.
struct Shown<T>(T);

impl<T: std::fmt::Display> Serialize for Shown<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}
