//! What users hold.

#[cfg(feature = "tls")]
pub mod certs;
pub mod config;
