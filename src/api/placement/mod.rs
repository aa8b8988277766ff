//! Shards and tasks.
