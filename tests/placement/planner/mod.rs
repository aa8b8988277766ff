//! The planner, with no network and on a clock of the test's own.

mod behaviour;
mod checker;
mod operator;
mod properties;
mod tasks;

use crate::model::{Model, edits};
use quorate::placement::{CopySelector, Explanation, Rules};
use quorate::state::routing::{Colour, Shard};
use quorate::state::*;
use std::sync::Arc;

/// A model whose every publication is checked, with the servers `n1` to `n{servers}`.
fn cluster(servers: u64) -> Model {
    let mut model = Model::new(Rules::default());
    model.observer = Box::new(checker::check_publication);
    for number in 1..=servers {
        model.join(number, &[]);
    }
    model
}

impl Model {
    fn member(&self, number: u64) -> Arc<Member> {
        self.state.servers.get(&NodeId(Token(number))).unwrap().clone()
    }

    fn stop(&mut self, number: u64) {
        self.end_leases([self.member(number).lease]);
    }

    fn set_reachable(&mut self, number: u64, reachable: bool) {
        self.apply(Change::Member(Arc::new(Member { reachable, ..Member::clone(&self.member(number)) })));
    }

    fn configure(&mut self, index: &str, key: &str, value: &str) -> Result<(), Refusal> {
        self.publish(|placer, draft, now| placer.configure_index(draft, index, &edits(&[(key, value)]), now))
    }

    fn shard(&self, index: &str, number: u32) -> Arc<Shard> {
        let routing = &self.state.routing;
        routing.shard(routing.index(index).unwrap().shard(number)).unwrap().clone()
    }

    fn shards(&self) -> Vec<Arc<Shard>> {
        checker::shards(&self.state).cloned().collect()
    }

    /// The numbers of the servers with a shard's active copies, the primary's first.
    fn homes(&self, index: &str, number: u32) -> Vec<u64> {
        self.shard(index, number).active().map(|holder| holder.node.0.0).collect()
    }

    fn loads(&self) -> Vec<usize> {
        self.state.servers.values().map(|member| self.state.routing.held_by(member.lease).count()).collect()
    }

    fn colour(&self) -> Colour {
        self.state.routing.health().colour()
    }

    fn explain(&mut self, index: &str, shard: u32, primary: bool) -> Explanation {
        let which = CopySelector { index: index.into(), shard, primary, node: None };
        self.placer.explain(&self.state, Some(&which), self.now).unwrap()
    }
}
