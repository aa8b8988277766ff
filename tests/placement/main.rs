//! Shards and tasks: the planner alone, and then whole clusters.

mod model;
mod planner;
