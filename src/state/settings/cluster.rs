//! The settings of the whole cluster, which can change while it runs.

use std::time::Duration;

use super::{ByteSize, choice, settings};

settings! {
    "Cluster";

    /// What a server refuses while it has no master: `write`, or `all`, which refuses local reads too.
    CLUSTER_NO_MASTER_BLOCK: NoMasterBlock = "cluster.no_master_block", default("write"), dynamic(),
        also(&["cluster.no_cluster_manager_block", "discovery.zen.no_master_block"]);
    /// An extra floor on how many master-eligible servers a master needs. A majority is needed whatever it says.
    DISCOVERY_ZEN_MINIMUM_MASTER_NODES: Option<u32> = "discovery.zen.minimum_master_nodes", dynamic(),
        within("1", "1000");
    /// How often the master and the servers check each other.
    CLUSTER_FAULT_DETECTION_INTERVAL: Duration = "cluster.fault_detection.interval", default("50ms"), dynamic(),
        within("5ms", "10s");
    /// How long a silence counts as a failure. The measured round trip stretches it.
    CLUSTER_FAULT_DETECTION_TIMEOUT: Duration = "cluster.fault_detection.timeout", default("300ms"), dynamic(),
        within("20ms", "5m");
    /// How long a master waits for its own disk before it steps down.
    CLUSTER_DISK_STALL_TIMEOUT: Duration = "cluster.disk_stall_timeout", default("2s"), dynamic(),
        within("100ms", "1h");
    /// In a quick run of writes to keys, how long the master may gather batches for a server that neither the quorum
    /// nor a caller or watcher waits for. It is capped at half of the fault detection's interval, and 0 turns it off.
    CLUSTER_REPLICATION_DELAY: Duration = "cluster.replication_delay", default("3ms"), dynamic(),
        within("0ms", "100ms");
    /// While batches, or on the master reads, follow each other within this time, a server polls instead of sleeping. A
    /// batch of 8 or more writes is allowed twice the time. That cuts their latency, and uses a core that nothing else
    /// wants. 0 turns it off, and so does having only one core.
    CLUSTER_BUSY_POLL: Duration = "cluster.busy_poll", default("750us"), dynamic(), within("0ms", "10ms");
    /// The size of the state past which writes are refused. Deletes always work.
    CLUSTER_MAX_STATE_SIZE: ByteSize = "cluster.max_state_size", default("2gb"), dynamic(), within("1kb", "1tb");
    /// How much of the recent changes each server keeps, for peers and watchers that fall behind.
    CLUSTER_HISTORY_SIZE: ByteSize = "cluster.history_size", default("16mb"), dynamic(), within("0b", "1tb");
    /// Refuses writes until it is turned off again.
    CLUSTER_BLOCKS_READ_ONLY: bool = "cluster.blocks.read_only", default("false"), dynamic();
    /// Free text of your own about the cluster, such as `cluster.metadata.owner`.
    CLUSTER_METADATA: Option<String> = "cluster.metadata.*", dynamic();
}

choice! {
    /// What a server refuses while it has no master.
    NoMasterBlock {
        /// Writes and linearizable reads.
        Write = "write",
        /// Local reads too.
        All = "all",
    }
}
