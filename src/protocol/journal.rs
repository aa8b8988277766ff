//! Stores that the disk has yet to finish, and the messages that must wait for them.

use super::ConnId;
use super::disk::Store;
use crate::state::{Diff, Time};
use crate::wire::Message;
use std::collections::VecDeque;
use std::time::Duration;

#[derive(Default)]
pub struct Journal {
    issued: u64,
    /// Those that need a sync.
    unfinished: VecDeque<Unfinished>,
    unfinished_bytes: usize,
    waiting: VecDeque<(u64, ConnId, Message)>,
}

struct Unfinished {
    number: u64,
    since: Time,
    bytes: usize,
    is_term: bool,
}

impl Journal {
    /// Gives a store its number.
    pub fn issue(&mut self, store: &Store, now: Time) -> u64 {
        self.issued += 1;
        let bytes = match store {
            Store::Committed(_) => return self.issued,
            Store::Accept(diffs) => diffs.iter().map(Diff::size).sum(),
            Store::Term(_) | Store::Cluster(_) | Store::Install(_) => 0,
        };
        self.unfinished_bytes += bytes;
        let is_term = matches!(store, Store::Term(_));
        self.unfinished.push_back(Unfinished { number: self.issued, since: now, bytes, is_term });
        self.issued
    }

    /// Keeps a message until all stores so far are durable; or gives it back, if they are.
    pub fn hold(&mut self, conn: ConnId, message: Message) -> Option<Message> {
        let Some(last) = self.unfinished.back() else { return Some(message) };
        self.waiting.push_back((last.number, conn, message));
        None
    }

    /// Returns how long the oldest of the finished stores took.
    pub fn finish(&mut self, number: u64, now: Time) -> Option<Duration> {
        let mut longest = None;
        while let Some(store) = self.unfinished.pop_front_if(|store| store.number <= number) {
            self.unfinished_bytes -= store.bytes;
            longest = longest.or(Some(now - store.since));
        }
        longest
    }

    pub fn release(&mut self, finished: u64) -> Option<(ConnId, Message)> {
        self.waiting.pop_front_if(|(number, ..)| *number <= finished).map(|(_, conn, message)| (conn, message))
    }

    /// Drops what waits for a connection that has closed, so that a stalled disk does not grow the queue for ever.
    pub fn forget(&mut self, closed: ConnId) {
        self.waiting.retain(|(_, conn, _)| *conn != closed);
    }

    pub fn is_idle(&self) -> bool {
        self.unfinished.is_empty()
    }

    pub fn is_storing_term(&self) -> bool {
        self.unfinished.iter().any(|store| store.is_term)
    }

    pub fn backlog_bytes(&self) -> usize {
        self.unfinished_bytes
    }

    /// How long the oldest unfinished store has waited.
    pub fn delay(&self, now: Time) -> Duration {
        self.unfinished.front().map_or(Duration::ZERO, |store| now - store.since)
    }
}
