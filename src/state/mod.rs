//! The cluster state.

pub mod settings;
