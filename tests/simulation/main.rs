//! Whole clusters on a simulated network, disks and clocks, running the protocol and the storage that ship.
//!
//! `world` drives the machines, `checks` holds the guarantees, and `sim` joins the two. `search` draws a cluster, a
//! workload and faults from each seed; `scenarios` scripts them. `seeds` says how to choose and replay seeds.

#[macro_use]
mod transcript;

mod checks;
mod faults;
mod placement;
mod scenarios;
mod search;
mod seeds;
mod sim;
mod workload;
mod world;
