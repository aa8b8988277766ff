//! Turns processes into a cluster.

#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod placement;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod runtime;
#[doc(hidden)]
pub mod seeds;
#[doc(hidden)]
pub mod state;
#[doc(hidden)]
pub mod storage;
#[doc(hidden)]
pub mod wire;
