//! Turns processes into a cluster. Nodes find each other, elect a master and share one durable, ordered state.
//!
//! Embed a [`Server`], join as a [`Client`], or just [`connect`](Cluster::connect). Each gives the same [`Cluster`]
//! handle. Every call that goes to the network returns a [`Pending`], which can be waited for or awaited on any
//! executor, and every [`Subscription`] is an `Iterator` and a `Stream`.
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! use quorate::{Config, Server, WatchEvent};
//!
//! let config = Config::new().set("discovery.type", "single-node")?.set("transport.port", 0)?;
//! let server = Server::start(config.data_dir(folder.path()))?;
//! let cluster = server.cluster();
//!
//! let revision = cluster.put("config/limit", "100").wait()?;
//! let mut watch = cluster.watch("config/");
//! assert!(matches!(watch.next(), Some(Ok(WatchEvent::Present(entry))) if entry.revision == revision));
//!
//! let guard = cluster.lock("compactor").wait()?;
//! assert!(guard.is_held() && guard.fence() > revision);
//! # Ok(()) }
//! ```

#![forbid(unsafe_code)]

// The layers, each using only those before it. They are public for the simulator and the fuzzers, and may change freely.
#[doc(hidden)]
pub mod state;

#[doc(hidden)]
pub mod placement;

#[doc(hidden)]
pub mod wire;

#[doc(hidden)]
pub mod protocol;

#[doc(hidden)]
pub mod storage;

#[doc(hidden)]
pub mod seeds;

#[doc(hidden)]
pub mod runtime;

#[deny(missing_docs)]
mod api;

#[cfg(feature = "http")]
#[deny(missing_docs)]
mod http;

pub use api::exports::*;

/// Runs the manual's Rust code.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/discovery.md")]
    mod discovery {}
    #[doc = include_str!("../docs/library.md")]
    mod library {}
    #[doc = include_str!("../docs/placement.md")]
    mod placement {}
}
