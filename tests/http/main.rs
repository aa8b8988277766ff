//! The HTTP server, our own API, the metrics and the status page, on real servers.

#![cfg(feature = "http")]

mod browser;
mod keys;
mod leases;
mod lifecycle;
mod manual;
mod metrics;
mod openapi;
mod page;
mod rig;
mod safety;
mod streams;
