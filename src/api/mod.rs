//! What users hold.

pub mod config;
