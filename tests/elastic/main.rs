//! Elasticsearch's cluster API, over real sockets against whole clusters.

#![cfg(feature = "http")]

mod cat;
mod cluster;
mod indices;
mod placement;
mod requests;
mod rig;
