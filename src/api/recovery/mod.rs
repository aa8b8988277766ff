//! Backups, and what to do when a majority of the voters is lost for good. These calls block.
//!
//! [`restore`] and [`force_new_cluster`] start a new history: a new cluster UUID, with this node as the only voter. The
//! old servers are shut out, the old clients are told to resync and to join again, and fences still grow.

mod backup;
mod directory;
mod history;

pub use backup::{backup, verify};
pub use directory::{detach, force_new_cluster, inspect, restore};

use crate::state::{ClusterState, Revision};

/// What a backup or a data directory holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The cluster's name.
    pub cluster_name: String,
    /// Its UUID.
    pub cluster_uuid: String,
    /// The state's term. The freshest of several has the highest term, and then the highest version.
    pub term: u64,
    /// The state's version.
    pub version: u64,
    /// The state's revision.
    pub revision: Revision,
    /// How many keys it has.
    pub keys: usize,
    /// The voters' names, or their ids where those are not known.
    pub voters: Vec<String>,
}

impl Summary {
    fn of(state: &ClusterState) -> Self {
        let name = |&id| state.peer(id).map_or_else(|| id.to_string(), |peer| peer.name.into());
        Self {
            cluster_name: state.identity.name.to_string(),
            cluster_uuid: state.identity.uuid.to_string(),
            term: state.position().term.0,
            version: state.position().version.0,
            revision: state.revision(),
            keys: state.keys.len(),
            voters: state.voters.accepted.iter().map(name).collect(),
        }
    }
}
