//! The servers that waiting copies are meant for.

use super::ledger::{Gates, Seat};
use crate::state::routing::{IndexId, ShardId};
use std::collections::BTreeMap;

pub(super) struct Plan {
    pub position: usize,
    pub seat: Seat,
    /// It is chosen afresh once the placer's generation has moved on.
    pub generation: u64,
    /// The gates that it is queued for.
    pub queued: Option<Gates>,
}

/// For each index with plans, how many it has, and those of each shard. While a large index is placed all its shards
/// have some, and each is looked up many times.
#[derive(Default)]
pub(super) struct Plans(BTreeMap<IndexId, (usize, Vec<Vec<Plan>>)>);

impl Plans {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, shard: ShardId) -> &[Plan] {
        self.0.get(&shard.index).and_then(|(_, shards)| shards.get(shard.number as usize)).map_or(&[], Vec::as_slice)
    }

    pub fn shards(&self) -> impl Iterator<Item = ShardId> {
        self.0.iter().flat_map(|(&index, (_, shards))| {
            (0..).zip(shards).filter(|(_, plans)| !plans.is_empty()).map(move |(number, _)| ShardId { index, number })
        })
    }

    pub fn add(&mut self, shard: ShardId, plan: Plan) {
        let ((count, shards), number) = (self.0.entry(shard.index).or_default(), shard.number as usize);
        shards.resize_with(shards.len().max(number + 1), Vec::new);
        shards[number].reserve_exact(1);
        shards[number].push(plan);
        *count += 1;
    }

    pub fn take(&mut self, shard: ShardId) -> Vec<Plan> {
        let Some((count, shards)) = self.0.get_mut(&shard.index) else { return Vec::new() };
        let plans = shards.get_mut(shard.number as usize).map(std::mem::take).unwrap_or_default();
        *count -= plans.len();
        if *count == 0 {
            self.0.remove(&shard.index);
        }
        plans
    }

    /// Notes that a shard has left the queue for these gates. False if none of its plans was waiting there.
    pub fn dequeue(&mut self, shard: ShardId, gates: Gates) -> bool {
        let plans = self.0.get_mut(&shard.index).and_then(|(_, shards)| shards.get_mut(shard.number as usize));
        plans.into_iter().flatten().any(|plan| plan.queued.take_if(|queued| *queued == gates).is_some())
    }
}
