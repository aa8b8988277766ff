//! The accepted states that follow the last one known to be committed.

use super::frame::Address;
use crate::state::{Diff, Mismatch, Position};
use std::collections::VecDeque;

/// One accepted state, the frame that holds its diff, and whatever else the chain's owner keeps of it.
pub(super) struct Link<T> {
    position: Position,
    frame: Address,
    kept: T,
}

pub(super) struct Chain<T> {
    base: Position,
    /// In the order of their positions.
    links: VecDeque<Link<T>>,
}

impl<T> Chain<T> {
    pub fn on(base: Position) -> Self {
        Self { base, links: VecDeque::new() }
    }

    pub fn base(&self) -> Position {
        self.base
    }

    /// The oldest frame that replay needs on top of the base.
    pub fn first_frame(&self) -> Option<Address> {
        self.links.front().map(|link| link.frame)
    }

    /// Adds a diff, and abandons whatever followed its base. One that only led up to the chain's base is ignored.
    pub fn accept(&mut self, diff: &Diff, frame: Address, kept: T) -> Result<(), Mismatch> {
        if diff.position() > self.base {
            let found = self.links.back().map_or(self.base, |link| link.position);
            let ancestors = self.count_through(diff.base).ok_or(Mismatch::Base { base: diff.base, found })?;
            self.links.truncate(ancestors);
            self.links.push_back(Link { position: diff.position(), frame, kept });
        }
        Ok(())
    }

    /// Makes this state the base, if it is in the chain, and gives up the links that led to it.
    pub fn commit(&mut self, position: Position) -> impl Iterator<Item = T> {
        let count = self.count_through(position).inspect(|_| self.base = position);
        self.links.drain(..count.unwrap_or(0)).map(|link| link.kept)
    }

    /// Parts what was kept from the bare chain.
    pub fn split(self) -> (Vec<T>, Chain<()>) {
        let part = |Link { position, frame, kept }| (kept, Link { position, frame, kept: () });
        let (kept, links) = self.links.into_iter().map(part).unzip();
        (kept, Chain { base: self.base, links })
    }

    fn count_through(&self, position: Position) -> Option<usize> {
        let found = self.links.binary_search_by_key(&position, |link| link.position).ok();
        found.map(|index| index + 1).or((position == self.base).then_some(0))
    }
}
