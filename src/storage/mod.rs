//! The log and snapshots.
