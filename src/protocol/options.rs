//! How a server is set up, and the settings that the cluster can change while it runs.

use crate::placement::Rules;
use crate::state::settings::{self, NoMasterBlock, Settings};
use crate::state::{ClusterState, Member, Peer, Profile, Reason, Refusal, Text, Versions};
use std::sync::Arc;
use std::time::Duration;

pub struct NodeOptions {
    pub me: Peer,
    pub cluster_name: Text,
    pub protocol: Versions,
    pub bootstrap: Bootstrap,
    /// This node's own values of the cluster settings. The cluster's override them.
    pub settings: Settings,
    pub validators: Vec<Validator>,
    pub rules: Rules,
    /// The most bytes of callers' requests that may be open at once.
    pub max_bytes_in_flight: usize,
    /// The size at which a batch, a snapshot's chunk or a subscription's update is cut.
    pub batch_bytes: usize,
    pub seed: u64,
}

/// When a node without a state may found a cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Bootstrap {
    Never,
    /// With these nodes, sorted by name, if it is the first of them.
    Listed(Vec<Text>),
    /// By itself, if no seed holds a state. Others may join.
    IfAlone,
    /// By itself, and no other server may join.
    SingleNode,
}

/// Judges a join. It runs on the master for every joiner, and on a joining server for itself.
pub type Validator = Arc<dyn Fn(&JoinCheck<'_>) -> Result<(), String> + Send + Sync>;

pub struct JoinCheck<'a> {
    pub joiner: &'a Profile,
    /// The servers that are members already.
    pub servers: &'a [Arc<Member>],
    pub on_master: bool,
}

impl NodeOptions {
    pub const BATCH_BYTES: usize = 256 << 10;

    pub(super) fn validate(&self, check: &JoinCheck<'_>) -> Result<(), Refusal> {
        let judge = &self.me.name;
        let verdict = self.validators.iter().try_for_each(|validator| validator(check));
        verdict.map_err(|why| Reason::Rejected.because(format_args!("the join validator on {judge} refused: {why}")))
    }
}

/// The settings in force.
#[derive(Clone, Debug)]
pub(super) struct Tuning {
    pub heartbeat: Duration,
    pub suspicion: Duration,
    pub disk_stall: Duration,
    pub replication_delay: Duration,
    pub busy_poll: Duration,
    pub history_bytes: usize,
    pub max_state_bytes: u64,
    pub minimum_masters: usize,
    pub read_only: bool,
    pub no_master_blocks_reads: bool,
}

impl Tuning {
    pub fn new(own: &Settings, state: &ClusterState) -> Self {
        // Persistent settings sort first, so transient ones win.
        Self::with(own, state.settings.iter().map(|((_, key), value)| (key, value)))
    }

    pub fn with<'a>(own: &Settings, overrides: impl Iterator<Item = (&'a Text, &'a Text)>) -> Self {
        let mut all = own.clone();
        for (key, value) in overrides {
            // A newer master may know settings that this build does not.
            all.set(key, value).ok();
        }
        let heartbeat = all.get(&settings::CLUSTER_FAULT_DETECTION_INTERVAL);
        Self {
            heartbeat,
            // A voter that lagged by a whole heartbeat would seem not to keep up.
            replication_delay: all.get(&settings::CLUSTER_REPLICATION_DELAY).min(heartbeat / 2),
            busy_poll: all.get(&settings::CLUSTER_BUSY_POLL),
            suspicion: all.get(&settings::CLUSTER_FAULT_DETECTION_TIMEOUT),
            disk_stall: all.get(&settings::CLUSTER_DISK_STALL_TIMEOUT),
            history_bytes: all.get(&settings::CLUSTER_HISTORY_SIZE).0 as usize,
            max_state_bytes: all.get(&settings::CLUSTER_MAX_STATE_SIZE).0,
            minimum_masters: all.get(&settings::DISCOVERY_ZEN_MINIMUM_MASTER_NODES).unwrap_or(0) as usize,
            read_only: all.get(&settings::CLUSTER_BLOCKS_READ_ONLY),
            no_master_blocks_reads: all.get(&settings::CLUSTER_NO_MASTER_BLOCK) == NoMasterBlock::All,
        }
    }

    /// How long a peer may be silent.
    pub fn silence_limit(&self, round_trip: Duration) -> Duration {
        self.suspicion.max(2 * self.heartbeat) + 4 * round_trip
    }
}

/// A smoothed round-trip time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RoundTrip(Option<Duration>);

impl RoundTrip {
    /// A peer's pause is no measure of the link.
    pub const LONGEST: Duration = Duration::from_millis(500);

    pub fn get(self) -> Duration {
        self.0.unwrap_or_default()
    }

    pub fn at_most(&mut self, bound: Duration) {
        self.0 = self.0.map(|old| old.min(bound));
    }

    pub fn sample(&mut self, sample: Duration) {
        let sample = sample.min(Self::LONGEST);
        self.0 = Some(self.0.map_or(sample, |old| (old * 7 + sample) / 8));
    }
}
