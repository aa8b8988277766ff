//! Which member gets which shard copy or task: state in, changes out.
