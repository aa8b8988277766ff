//! The protocol.

pub mod disk;
