//! The stated limits on what goes into the state.

pub const KEY_BYTES: usize = 4 << 10;
pub const VALUE_BYTES: usize = 1 << 20;
/// Conditions and operations together.
pub const TRANSACTION_OPERATIONS: usize = 10_000;
/// Keys and values together, counting the keys that a prefix matches.
pub const TRANSACTION_BYTES: usize = 8 << 20;
/// Keys deleted in one transaction, and so also the keys on one lease.
pub const DELETED_KEYS: usize = 100_000;
/// The name of a member, lock, topic, attribute or gauge.
pub const NAME_BYTES: usize = 256;
/// The value of an attribute, a setting or a candidate in an election.
pub const LABEL_BYTES: usize = 4 << 10;
/// All that a member says about itself, encoded.
pub const PROFILE_BYTES: usize = 32 << 10;
/// Locks held or waited for under one lease.
pub const CLAIMS_PER_LEASE: usize = 10_000;
/// How far a member's request number may run ahead of the lowest that it still waits for.
pub const REQUEST_WINDOW: u64 = 1 << 16;
pub const VOTERS: usize = 7;
pub const EXCLUSIONS: usize = 10;
pub const SHORTEST_LEASE: std::time::Duration = std::time::Duration::from_secs(1);
pub const LONGEST_LEASE: std::time::Duration = std::time::Duration::from_secs(3600);
