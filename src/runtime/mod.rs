//! The event loop, and all else that touches sockets.

#[cfg(feature = "tls")]
pub mod tls;
