//! The settings of one index.

use std::time::Duration;

use super::{AllocationEnable, RebalanceEnable, Table, settings};

/// Every setting of an index.
pub static INDEX_TABLE: Table = Table(&[&SECTION]);

settings! {
    "Index";

    /// How many shards the index has.
    INDEX_NUMBER_OF_SHARDS: u32 = "index.number_of_shards", default("1"), within("1", "1024");
    /// How many copies each shard has besides its primary.
    INDEX_NUMBER_OF_REPLICAS: u32 = "index.number_of_replicas", default("1"), dynamic(), within("0", "31");
    /// How long a lost replica waits for its server to come back, before it is rebuilt on another.
    INDEX_DELAYED_TIMEOUT: Duration = "index.unassigned.node_left.delayed_timeout", default("1m"), dynamic();
    /// Promotes a replica as soon as the primary's server is unreachable, while its lease still runs. Only for
    /// applications whose replicas refuse an older primary term.
    INDEX_PROMOTE_ON_DISCONNECT: bool = "index.promote_on_disconnect", default("false"), dynamic();
    /// Refuses to delete the index or to change its other settings.
    INDEX_BLOCKS_READ_ONLY: bool = "index.blocks.read_only", default("false"), dynamic();
    /// How soon the application should make writes visible. Quorate only keeps it.
    INDEX_REFRESH_INTERVAL: Duration = "index.refresh_interval", default("1s"), dynamic();
    /// Which of its copies may be placed. If unset, `cluster.routing.allocation.enable`.
    INDEX_ROUTING_ALLOCATION_ENABLE: Option<AllocationEnable> = "index.routing.allocation.enable", dynamic();
    /// Which of its copies may move to even out the load. If unset, `cluster.routing.rebalance.enable`.
    INDEX_ROUTING_REBALANCE_ENABLE: Option<RebalanceEnable> = "index.routing.rebalance.enable", dynamic();
    /// Its copies go only to servers whose attribute has any of these values.
    INDEX_ROUTING_ALLOCATION_INCLUDE: Vec<String> = "index.routing.allocation.include.*", dynamic();
    /// Its copies leave servers whose attribute has any of these values.
    INDEX_ROUTING_ALLOCATION_EXCLUDE: Vec<String> = "index.routing.allocation.exclude.*", dynamic();
    /// Its copies go only to servers whose attribute matches all of these values.
    INDEX_ROUTING_ALLOCATION_REQUIRE: Vec<String> = "index.routing.allocation.require.*", dynamic();
    /// The most of its copies on one server; -1 for no limit.
    INDEX_ROUTING_ALLOCATION_TOTAL_SHARDS_PER_NODE: i32 = "index.routing.allocation.total_shards_per_node",
        default("-1"), dynamic(), within("-1", "2147483647");
}
