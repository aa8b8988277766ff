//! Turns processes into a cluster.

#[doc(hidden)]
pub mod api;
#[doc(hidden)]
pub mod runtime;
#[doc(hidden)]
pub mod seeds;
#[doc(hidden)]
pub mod state;
