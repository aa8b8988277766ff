//! The stated limits on indices and tasks. Those on shards and replicas are in the settings' table.

use crate::state::{Reason, Refusal};

pub const INDICES: usize = 10_000;
/// Over all indices.
pub const COPIES: usize = 2_000_000;
pub const INDEX_NAME_BYTES: usize = 255;
pub const INDEX_SETTINGS: usize = 100;
pub const INDEX_SETTING_BYTES: usize = 16 << 10;
pub const REROUTE_COMMANDS: usize = 100;
/// Stored copies in one report.
pub const FOUND_COPIES: usize = 1000;
pub const TASKS: usize = 100_000;
/// A task's parameters, and also its progress.
pub const TASK_BYTES: usize = 64 << 10;
pub const KINDS_PER_MEMBER: usize = 100;

pub fn check(what: &str, count: usize, limit: usize) -> Result<(), Refusal> {
    if count <= limit {
        return Ok(());
    }
    Err(Reason::TooLarge.because(format_args!("that would make {count} {what}; the limit is {limit}")))
}

/// As much of a name as a refusal repeats.
pub(super) fn excerpt(name: &str) -> &str {
    &name[..name.floor_char_boundary(INDEX_NAME_BYTES + 1)]
}
