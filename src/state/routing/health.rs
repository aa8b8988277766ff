//! How complete a shard, an index or all indices are.

use super::{Shard, ShardCopy};
use std::fmt;

/// How well shards are served. A worse colour is greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Colour {
    /// Every copy is active.
    Green,
    /// A replica is not active, or a new primary is still starting.
    Yellow,
    /// A primary is not active.
    Red,
}

/// Counts of shard copies. Those of several shards or indices add up with `sum`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ShardHealth {
    /// Primaries that are started or relocating.
    pub active_primaries: usize,
    /// Copies that are started or relocating, primaries included.
    pub active: usize,
    /// Active copies that are moving.
    pub relocating: usize,
    /// Copies that a server is getting ready, not counting the targets of moves.
    pub initializing: usize,
    /// Copies without a server.
    pub unassigned: usize,
    /// Unassigned copies that wait for their server to come back.
    pub delayed: usize,
    /// Shards whose colour is red.
    pub red_shards: usize,
}

impl ShardHealth {
    /// The worst colour of the shards counted. Green if there are none.
    pub fn colour(&self) -> Colour {
        match (self.red_shards, self.copies() - self.active) {
            (0, 0) => Colour::Green,
            (0, _) => Colour::Yellow,
            _ => Colour::Red,
        }
    }

    /// How many copies there should be.
    pub fn copies(&self) -> usize {
        self.active + self.initializing + self.unassigned
    }

    pub(super) fn combine(self, other: Self, with: impl Fn(usize, usize) -> usize) -> Self {
        Self {
            active_primaries: with(self.active_primaries, other.active_primaries),
            active: with(self.active, other.active),
            relocating: with(self.relocating, other.relocating),
            initializing: with(self.initializing, other.initializing),
            unassigned: with(self.unassigned, other.unassigned),
            delayed: with(self.delayed, other.delayed),
            red_shards: with(self.red_shards, other.red_shards),
        }
    }
}

impl std::iter::Sum for ShardHealth {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| sum.combine(part, usize::wrapping_add))
    }
}

impl Shard {
    /// The counts of its copies.
    pub fn health(&self) -> ShardHealth {
        let mut health = ShardHealth::default();
        for copy in &self.copies {
            match copy {
                ShardCopy::Unassigned(vacancy) => {
                    health.unassigned += 1;
                    health.delayed += usize::from(vacancy.delayed);
                }
                ShardCopy::Initializing { .. } => health.initializing += 1,
                _ => {
                    health.active += 1;
                    health.relocating += usize::from(copy.target().is_some());
                }
            }
        }
        health.active_primaries = usize::from(self.primary().is_some());
        let vacancy = self.copies.first().and_then(ShardCopy::vacancy);
        let is_red = vacancy.is_some_and(|vacancy| !self.in_sync.is_empty() || vacancy.failures > 0 || vacancy.refused);
        health.red_shards = usize::from(is_red);
        health
    }
}

impl fmt::Display for Colour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Green => "green",
            Self::Yellow => "yellow",
            Self::Red => "red",
        })
    }
}
