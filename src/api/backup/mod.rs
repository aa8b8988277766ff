//! Backups, and recovery of a stopped node.
