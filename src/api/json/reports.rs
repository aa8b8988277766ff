//! Keys, members, events and tasks as JSON.

use super::super::admin::Status;
use super::super::events::Event;
use super::super::keys::KeyValue;
use super::super::lock::LockHolder;
use super::super::member::Member;
use super::super::watch::{KeyChange, WatchEvent};
use super::with_bytes;
use crate::state::routing::Task;
use serde_json::{Map, Value, json};

impl KeyValue {
    /// `key`, `value` or `value_base64`, `revision`, and `lease` if it has one.
    pub fn to_json(&self) -> Value {
        self.add_to(json!({}))
    }

    fn add_to(&self, mut object: Value) -> Value {
        object["key"] = self.key.as_str().into();
        let mut object = with_bytes(object, "value", &self.value);
        object["revision"] = self.revision.0.into();
        if let Some(lease) = self.lease {
            object["lease"] = lease.0.into();
        }
        object
    }
}

impl WatchEvent {
    /// One object for each change, with the `type` `put`, `delete`, `synced` or `resync`. A transaction's changes share
    /// their `revision`, and all but the last have `more`.
    pub fn to_json(&self) -> Vec<Value> {
        match self {
            Self::Present(entry) => vec![entry.add_to(json!({ "type": "put" }))],
            Self::Synced(revision) => vec![json!({ "type": "synced", "revision": revision.0 })],
            Self::Resync => vec![json!({ "type": "resync" })],
            Self::Transaction { revision, changes } => {
                let mut objects: Vec<_> = (changes.iter())
                    .map(|change| match change {
                        KeyChange::Put(entry) => entry.add_to(json!({ "type": "put" })),
                        KeyChange::Delete(key) => json!({ "type": "delete", "key": key, "revision": revision.0 }),
                    })
                    .collect();
                objects.iter_mut().rev().skip(1).for_each(|object| object["more"] = true.into());
                objects
            }
        }
    }
}

impl LockHolder {
    /// `value` or `value_base64`, `fence` and `lease`.
    pub fn to_json(&self) -> Value {
        with_bytes(json!({ "fence": self.fence.0, "lease": self.lease.0 }), "value", &self.value)
    }
}

impl Task {
    /// `name`, `kind`, its owner's `fence`, and `parameters` and `progress` or their `_base64` forms.
    pub fn to_json(&self) -> Value {
        let object = json!({ "name": *self.name, "kind": *self.kind, "fence": self.owner.map(|owner| owner.fence.0) });
        with_bytes(with_bytes(object, "parameters", &self.parameters), "progress", &self.progress)
    }
}

impl Member {
    /// All that is known of it.
    pub fn to_json(&self) -> Value {
        self.add_to(json!({}))
    }

    fn add_to(&self, mut object: Value) -> Value {
        let host = self.host();
        let fields = [
            ("name", self.name().into()),
            ("id", self.id().to_string().into()),
            ("kind", if self.is_server() { "server" } else { "client" }.into()),
            ("status", self.status().as_str().into()),
            ("order", self.order().0.into()),
            ("ready", self.is_ready().into()),
            ("lease", self.lease().0.into()),
            ("address", self.address().map(|address| address.to_string()).into()),
            ("roles", self.roles().collect()),
            (
                "attributes",
                self.attributes().map(|(name, value)| (name.into(), value.into())).collect::<Map<_, _>>().into(),
            ),
            (
                "host",
                json!({
                    "name": *host.name, "os": *host.os, "arch": *host.arch, "cpus": host.cpus, "memory_bytes": host.memory,
                    "addresses": host.addresses.iter().map(|address| address.as_str()).collect::<Value>(), "pid": host.pid,
                }),
            ),
        ];
        fields.into_iter().for_each(|(name, value)| object[name] = value);
        object
    }
}

impl Event {
    /// An object with a `type`: the variant's name in lower case.
    pub fn to_json(&self) -> Value {
        let about = |kind: &str, member: &Member| member.add_to(json!({ "type": kind }));
        match self {
            Self::Joined(member) => about("joined", member),
            Self::Updated(member) => about("updated", member),
            Self::Unreachable(member) => about("unreachable", member),
            Self::Reachable(member) => about("reachable", member),
            Self::Left(member) => about("left", member),
            Self::Master { id, name } => json!({ "type": "master", "name": name, "id": id.to_string() }),
            Self::Custom { topic, payload, sender, revision } => with_bytes(
                json!({ "type": "custom", "name": sender, "topic": topic, "revision": revision.0 }),
                "payload",
                payload,
            ),
            Self::Synced(revision) => json!({ "type": "synced", "revision": revision.0 }),
            Self::Resync => json!({ "type": "resync" }),
            Self::Suspended => json!({ "type": "suspended" }),
            Self::Resumed => json!({ "type": "resumed" }),
            Self::Expired => json!({ "type": "expired" }),
        }
    }
}

impl Status {
    /// All its fields, with `reason` only if there is one.
    pub fn to_json(&self) -> Value {
        let mut object = json!({
            "cluster_name": self.cluster_name, "cluster_uuid": self.cluster_uuid, "term": self.term, "version": self.version,
            "revision": self.revision.0, "state_hash": self.state_hash, "master": self.master,
            "name": self.name, "id": self.id.to_string(), "address": self.address.to_string(), "figures": self.figures,
        });
        self.reason.iter().for_each(|reason| object["reason"] = reason.as_str().into());
        object
    }
}
