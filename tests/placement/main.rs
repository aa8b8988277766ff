//! Shards and tasks: the planner alone, and then whole clusters.

mod cluster;
mod model;
mod planner;
