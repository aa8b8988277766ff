//! Checks the consensus rules that ship, over every order of events within given bounds.

mod cluster;
#[path = "../../../src/protocol/consensus.rs"]
pub mod consensus;
mod model;
#[cfg(test)]
mod tests;

pub use model::{Bounds, Flaw, Protocol};
use quorate::state;
use stateright::{Checker, HasDiscoveries, Model};

/// Visits every state. It panics with the steps that break a guarantee, or if the bounds miss what they should reach.
pub fn check(bounds: Bounds) {
    let start = std::time::Instant::now();
    let checker = Protocol::new(bounds, None).checker().finish_when(HasDiscoveries::AnyFailures).spawn_dfs().join();
    println!("{bounds:?}: {} states in {:.0?}", checker.unique_state_count(), start.elapsed());
    checker.assert_properties();
}
