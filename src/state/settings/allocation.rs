//! The cluster settings that steer the placement of shards and tasks.

use super::{choice, settings};

settings! {
    "Placement";

    /// Which unassigned shard copies may be placed.
    CLUSTER_ROUTING_ALLOCATION_ENABLE: AllocationEnable = "cluster.routing.allocation.enable", default("all"),
        dynamic();
    /// Which shard copies may move to even out the load.
    CLUSTER_ROUTING_REBALANCE_ENABLE: RebalanceEnable = "cluster.routing.rebalance.enable", default("all"), dynamic();
    /// What must be active before copies move to even out the load.
    CLUSTER_ROUTING_ALLOCATION_ALLOW_REBALANCE: AllowRebalance = "cluster.routing.allocation.allow_rebalance",
        default("indices_all_active"), dynamic();
    /// The most copies that move at once to even out the load; -1 for no limit.
    CLUSTER_ROUTING_ALLOCATION_CLUSTER_CONCURRENT_REBALANCE: i32 =
        "cluster.routing.allocation.cluster_concurrent_rebalance", default("2"), dynamic(), within("-1", "2147483647");
    /// The node attributes, such as `zone`, over whose values a shard's copies are spread.
    CLUSTER_ROUTING_ALLOCATION_AWARENESS_ATTRIBUTES: Vec<String> = "cluster.routing.allocation.awareness.attributes",
        dynamic();
    /// Values of an attribute that count even while no server has them, so that a lost zone's copies are not rebuilt.
    CLUSTER_ROUTING_ALLOCATION_AWARENESS_FORCE_VALUES: Vec<String> =
        "cluster.routing.allocation.awareness.force.*.values", dynamic();
    /// Copies go only to servers whose attribute has any of these values.
    CLUSTER_ROUTING_ALLOCATION_INCLUDE: Vec<String> = "cluster.routing.allocation.include.*", dynamic();
    /// Copies leave servers whose attribute has any of these values.
    CLUSTER_ROUTING_ALLOCATION_EXCLUDE: Vec<String> = "cluster.routing.allocation.exclude.*", dynamic();
    /// Copies go only to servers whose attribute matches all of these values.
    CLUSTER_ROUTING_ALLOCATION_REQUIRE: Vec<String> = "cluster.routing.allocation.require.*", dynamic();
    /// The most copies on one server; -1 for no limit.
    CLUSTER_ROUTING_ALLOCATION_TOTAL_SHARDS_PER_NODE: i32 = "cluster.routing.allocation.total_shards_per_node",
        default("-1"), dynamic(), within("-1", "2147483647");
    /// The most copies that one server receives at once, and the most that it sends.
    CLUSTER_ROUTING_ALLOCATION_NODE_CONCURRENT_RECOVERIES: u32 =
        "cluster.routing.allocation.node_concurrent_recoveries", default("2"), dynamic();
    /// The most copies that one server receives at once. If unset, `node_concurrent_recoveries`.
    CLUSTER_ROUTING_ALLOCATION_NODE_CONCURRENT_INCOMING_RECOVERIES: Option<u32> =
        "cluster.routing.allocation.node_concurrent_incoming_recoveries", dynamic();
    /// The most copies that one server sends at once. If unset, `node_concurrent_recoveries`.
    CLUSTER_ROUTING_ALLOCATION_NODE_CONCURRENT_OUTGOING_RECOVERIES: Option<u32> =
        "cluster.routing.allocation.node_concurrent_outgoing_recoveries", dynamic();
    /// The most primaries that one server starts at once, empty or from its own disk.
    CLUSTER_ROUTING_ALLOCATION_NODE_INITIAL_PRIMARIES_RECOVERIES: u32 =
        "cluster.routing.allocation.node_initial_primaries_recoveries", default("4"), dynamic();
    /// Placement does not go by free disk space, so this can only be off.
    CLUSTER_ROUTING_ALLOCATION_DISK_THRESHOLD_ENABLED: bool = "cluster.routing.allocation.disk.threshold_enabled",
        default("false"), dynamic(), within("false", "false");
    /// Whether tasks without a server are given one.
    CLUSTER_PERSISTENT_TASKS_ALLOCATION_ENABLE: TaskAllocationEnable = "cluster.persistent_tasks.allocation.enable",
        default("all"), dynamic();
}

choice! {
    /// Which unassigned shard copies may be placed.
    AllocationEnable {
        /// Every copy.
        All = "all",
        /// Primaries only.
        Primaries = "primaries",
        /// Only primaries that have never started.
        NewPrimaries = "new_primaries",
        /// No copy.
        None = "none",
    }
}

choice! {
    /// Which shard copies may move to even out the load.
    RebalanceEnable {
        /// Every copy.
        All = "all",
        /// Primaries only.
        Primaries = "primaries",
        /// Replicas only.
        Replicas = "replicas",
        /// No copy.
        None = "none",
    }
}

choice! {
    /// What must be active before copies move to even out the load.
    AllowRebalance {
        /// Nothing.
        Always = "always",
        /// Every primary.
        IndicesPrimariesActive = "indices_primaries_active",
        /// Every copy.
        IndicesAllActive = "indices_all_active",
    }
}

choice! {
    /// Whether tasks without a server are given one.
    TaskAllocationEnable {
        /// They are.
        All = "all",
        /// They wait.
        None = "none",
    }
}
