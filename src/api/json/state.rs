//! The state as JSON, in the shape of Elasticsearch's `GET /_cluster/state`.

use super::super::member::Member;
use super::super::state::State;
use crate::state::NodeId;
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

impl State {
    /// All but the keys, as JSON.
    pub fn to_json(&self) -> Value {
        let ids = |ids: &BTreeSet<NodeId>| ids.iter().map(NodeId::to_string).collect::<Vec<_>>();
        let master = self.master_id().map(|id| id.to_string());
        let exclusion = |node: &str| {
            let member = self.servers().find(|member| member.name() == node || member.id().to_string() == node);
            let (id, name) =
                member.map_or(("_absent_".into(), node.into()), |it| (it.id().to_string(), it.name().to_owned()));
            json!({ "node_id": id, "node_name": name })
        };
        json!({
            "cluster_name": self.cluster_name(),
            "cluster_uuid": self.cluster_uuid(),
            "version": self.version(),
            "state_uuid": self.state_uuid(),
            "master_node": master,
            "cluster_manager_node": master,
            "blocks": self.blocks_json(),
            "nodes": self.members().map(|member| (member.id().to_string(), node_json(&member))).collect::<Map<_, _>>(),
            "metadata": {
                "cluster_uuid": self.cluster_uuid(),
                "cluster_uuid_committed": self.is_recovered(),
                "cluster_coordination": {
                    "term": self.term(),
                    "last_committed_config": ids(&self.inner.voters.committed),
                    "last_accepted_config": ids(&self.inner.voters.accepted),
                    "voting_config_exclusions": self.exclusions().map(exclusion).collect::<Vec<_>>(),
                },
            },
        })
    }

    fn blocks_json(&self) -> Value {
        let blocks = [
            (
                !self.is_recovered(),
                "1",
                "state not recovered / initialized",
                &["read", "write", "metadata_read", "metadata_write"][..],
            ),
            (self.master_id().is_none(), "2", "no master", &["write", "metadata_write"][..]),
        ];
        let in_force = blocks.into_iter().filter(|(holds, ..)| *holds);
        let global: Map<_, _> = in_force
            .map(|(_, id, description, levels)| {
                (id.into(), json!({ "description": description, "retryable": true, "levels": levels }))
            })
            .collect();
        if global.is_empty() { json!({}) } else { json!({ "global": global }) }
    }
}

fn node_json(member: &Member) -> Value {
    json!({
        "name": member.name(),
        "ephemeral_id": member.0.profile.incarnation.to_string(),
        "transport_address": member.address().map(|address| address.to_string()),
        "attributes": member.attributes().map(|(name, value)| (name.into(), value.into())).collect::<Map<_, _>>(),
    })
}
