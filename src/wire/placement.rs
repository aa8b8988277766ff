//! Requests about shards and tasks.

use super::Access;
use crate::placement::{CopyReport, CopySelector, Explanation, Reroute, Rerouted};
use crate::state::encoding::union;
use crate::state::routing::{AllocationId, ShardId};
use crate::state::{Revision, Text, Value};

union! {
    /// A request about shards or tasks. Each ends in a `Verdict` unless it names an answer.
    pub enum PlacementRequest {
        DeleteIndex(name: Text) = 1,
        /// The verdict's revision is the index's id.
        CreateIndex {
            name: Text,
            /// Keys and values. A key may leave out `index.`.
            settings: Vec<(Text, Option<Text>)>,
            /// The sender's clock, in milliseconds since 1970.
            created: u64,
        } = 2,
        /// Changes an index's settings, all or none.
        ConfigureIndex {
            name: Text,
            /// Keys and values. No value resets the setting, and then the key may end in `*`.
            settings: Vec<(Text, Option<Text>)>,
        } = 3,
        /// Ends in `Explanation`. Without a selector, it is about the first unassigned copy.
        Explain(which: Option<CopySelector>) = 4,
        /// Ends in `Rerouted`. A retry of one that was carried out ends in a `Verdict`.
        Reroute(request: Reroute) = 5,
        /// Adds a server to `cluster.routing.allocation.exclude._name`, or takes it out.
        Drain {
            /// Its name or id.
            node: Text,
            drained: bool,
        } = 6,
        /// A server's answer to an order. It needs a `sender`.
        Report(report: CopyReport) = 7,
        /// A primary says that a copy has missed a write. It needs a `sender`, and is refused with `ConditionFailed`
        /// unless that holds the primary in this term.
        MarkStale { shard: ShardId, term: u64, copy: AllocationId, detail: Text } = 8,
        /// A server has these copies on disk. It needs a `sender`.
        Found(copies: Vec<(ShardId, AllocationId)>) = 9,
        CreateTask { name: Text, kind: Text, parameters: Value } = 10,
        /// Removes a task. Its owner is asked to let go.
        RemoveTask(name: Text) = 11,
        /// Says whether the sender runs tasks of a kind. It needs a `sender`.
        Work { kind: Text, present: bool } = 12,
        /// Replaces a task's progress. It needs a `sender`, and is refused with `ConditionFailed` unless that owns the
        /// task under this fence.
        SaveTask { name: Text, fence: Revision, progress: Value } = 13,
        /// Removes a task that is done. It is refused as `SaveTask` is.
        FinishTask { name: Text, fence: Revision } = 14,
        /// The sender has stopped working on a task, so another may have it. With an old fence it changes nothing.
        ReleaseTask { name: Text, fence: Revision } = 15,
    }

    pub enum PlacementAnswer {
        Explanation(explanation: Box<Explanation>) = 1,
        Rerouted(result: Rerouted) = 2,
    }
}

impl PlacementRequest {
    pub fn needs(&self) -> Access {
        match self {
            Self::Explain(_) => Access::Read,
            Self::CreateTask { .. } | Self::RemoveTask(_) | Self::Work { .. } => Access::Write,
            Self::SaveTask { .. } | Self::FinishTask { .. } | Self::ReleaseTask { .. } => Access::Write,
            Self::CreateIndex { .. } | Self::ConfigureIndex { .. } | Self::DeleteIndex(_) => Access::Admin,
            Self::Reroute(_) | Self::Drain { .. } => Access::Admin,
            Self::Report(_) | Self::MarkStale { .. } | Self::Found(_) => Access::Node,
        }
    }

    /// Whether sending it twice does no harm, even without a `Sender`.
    pub fn is_repeatable(&self) -> bool {
        match self {
            Self::Explain(_) => true,
            Self::Reroute(request) => request.dry_run || request.commands.is_empty(),
            _ => false,
        }
    }
}
