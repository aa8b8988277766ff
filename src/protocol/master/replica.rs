//! Keeps one follower's state up to date: with diffs if the history reaches it, and otherwise with a snapshot.

use super::super::ConnId;
use super::super::context::Context;
use super::pace::Pace;
use crate::state::{ClusterState, Contents, Diff, NodeId, Position, Stamp, Time, Topic, Version, encode_chunk};
use crate::wire::Message;
use std::collections::VecDeque;
use std::time::Duration;

/// How many batches or chunks may be unacknowledged, by size.
const WINDOW: usize = 16;
/// Diffs of earlier terms must arrive in one piece. Beyond this size a snapshot is sent.
const MAX_CHAIN_BYTES: usize = 32 << 20;
/// A connection is stuck if it moves less than this, after `STUCK_AFTER`.
const SLOWEST_BYTES_PER_MILLI: usize = 64;
const STUCK_AFTER: Duration = Duration::from_secs(3);
/// An idle connection is tried this often. If it were lost silently, the requests forwarded on it would wait for ever.
const PING_AFTER: Duration = Duration::from_secs(1);

pub struct Replica {
    conn: ConnId,
    stream: Stream,
    /// The newest state of this cluster that it has on disk.
    stored: Position,
    /// States sent and not yet stored, with their sizes.
    unacknowledged: VecDeque<(Position, usize)>,
    unacknowledged_bytes: usize,
    commit_told: Position,
    /// When it last acknowledged anything, had nothing to acknowledge, or was busy with its disk.
    moved: Time,
    /// When anything last came on the connection, and whether it has been pinged since.
    heard: Time,
    is_pinged: bool,
    /// What was committed at the last tick, and whether it had stored what was committed at the tick before.
    goal: Position,
    kept_up: bool,
    /// Whether its answer helped to make the last commit.
    pub was_in_quorum: bool,
    pub hurried_until: Time,
}

enum Stream {
    /// It has yet to say what it holds.
    Asked,
    /// It will hold `sent`. If that turns out to be abandoned, the chain starts from `fallback`.
    Diffs { sent: Position, fallback: Position },
    /// What it holds is of no use, but it accepts only something newer.
    Unusable(Position),
    /// Chunks are encoded as they are sent, from the shared state, so no follower costs a copy of it.
    Snapshot { stamp: Stamp, contents: Contents, sent: u64, arrived: u64 },
}

impl Replica {
    pub fn new(context: &mut Context, conn: ConnId) -> Self {
        context.send(conn, Message::Lead { term: context.term() });
        Self {
            conn,
            stream: Stream::Asked,
            stored: Position::default(),
            unacknowledged: VecDeque::new(),
            unacknowledged_bytes: 0,
            commit_told: Position::default(),
            moved: context.now,
            heard: context.now,
            is_pinged: false,
            goal: context.ledger.accepted().position(),
            kept_up: false,
            was_in_quorum: false,
            hurried_until: Time::default(),
        }
    }

    pub fn follows(&mut self, accepted: Position, base: Option<Position>, now: Time) {
        if matches!(self.stream, Stream::Asked) {
            self.moved = now;
            (self.stream, self.stored) = match base {
                Some(fallback) => (Stream::Diffs { sent: accepted, fallback }, accepted),
                None if accepted.is_none() => (Stream::Diffs { sent: accepted, fallback: accepted }, accepted),
                None => (Stream::Unusable(accepted), Position::default()),
            };
        }
    }

    pub fn accepted(&mut self, position: Position, now: Time) {
        (self.stored, self.moved) = (self.stored.max(position), now);
        while let Some((_, bytes)) = self.unacknowledged.pop_front_if(|(sent, _)| *sent <= position) {
            self.unacknowledged_bytes -= bytes;
        }
    }

    pub fn chunk_arrived(&mut self, index: u64, now: Time) {
        self.moved = now;
        if let Stream::Snapshot { sent, arrived, .. } = &mut self.stream {
            *arrived = index.saturating_add(1).min(*sent);
        }
    }

    pub fn heard(&mut self, now: Time) {
        (self.heard, self.is_pinged) = (now, false);
    }

    pub fn is_busy(&mut self, now: Time) {
        self.moved = now;
    }

    pub fn stored(&self) -> Position {
        self.stored
    }

    pub fn keeps_up(&self) -> bool {
        matches!(self.stream, Stream::Diffs { .. }) && (self.kept_up || self.stored >= self.goal)
    }

    pub fn history_needed(&self) -> Option<Version> {
        match &self.stream {
            Stream::Diffs { sent, .. } => Some(sent.version),
            Stream::Snapshot { stamp, .. } => Some(stamp.position.version),
            Stream::Asked | Stream::Unusable(_) => None,
        }
    }

    /// Says whether the data connection is stuck, though heartbeats may still pass on the other.
    pub fn tick(&mut self, context: &mut Context) -> bool {
        (self.kept_up, self.goal) = (self.stored >= self.goal, context.ledger.base().position());
        let oldest = match (&self.stream, self.unacknowledged.front()) {
            (_, Some((_, bytes))) => *bytes,
            (Stream::Snapshot { .. }, None) => context.options.batch_bytes,
            (Stream::Asked, None) => 0,
            _ if self.is_pinged => 0,
            _ => {
                self.moved = context.now;
                if context.now > self.heard + PING_AFTER {
                    self.is_pinged = true;
                    context.send(self.conn, Message::Ping);
                }
                0
            }
        };
        context.now > self.moved + STUCK_AFTER + Duration::from_millis((oldest / SLOWEST_BYTES_PER_MILLI) as u64)
    }

    /// Sends what it lacks, as far as the pace and the window allow. Only a voter is sent a state before its commit.
    pub fn send(&mut self, context: &mut Context, id: NodeId, pace: &Pace) {
        let (votes, is_hurried) = (context.consensus.voters().contains(id), context.now < self.hurried_until);
        let released = if votes { pace.accepted } else { pace.committed };
        let has_released = matches!(self.stream, Stream::Diffs { sent, .. } if sent >= released);
        let is_owed_commit = self.commit_told < pace.committed;
        if has_released && !(is_hurried || is_owed_commit || self.was_in_quorum) {
            return;
        }
        let target = if votes { context.ledger.accepted() } else { context.ledger.base() }.clone();
        if target.position().term != context.term() {
            return;
        }
        while self.unacknowledged_bytes < WINDOW * context.options.batch_bytes && self.step(context, &target) {}
        if is_hurried || is_owed_commit {
            self.announce_commit(context);
        }
    }

    /// Tells it of a commit that no publication has carried.
    pub fn announce_commit(&mut self, context: &mut Context) {
        let committed = context.ledger.base().position();
        if self.commit_told < committed && committed.term == context.term() && !matches!(self.stream, Stream::Asked) {
            self.commit_told = committed;
            context.send(self.conn, Message::Commit(committed));
        }
    }

    /// Says whether there may be more to send.
    fn step(&mut self, context: &mut Context, target: &ClusterState) -> bool {
        match &mut self.stream {
            Stream::Asked => return false,
            Stream::Diffs { sent: held, .. } | Stream::Unusable(held) if *held >= target.position() => return false,
            Stream::Snapshot { sent, arrived, .. } if *sent - *arrived >= WINDOW as u64 / 2 => return false,
            Stream::Unusable(_) => self.start_snapshot(context, target),
            Stream::Diffs { sent, fallback } => match next_chain(context, *sent, *fallback, target.position()) {
                Some(diffs) => {
                    let (position, committed) = (diffs[diffs.len() - 1].position(), context.ledger.base().position());
                    self.sent(position, diffs.iter().map(Diff::size).sum());
                    if committed.term == context.term() {
                        self.commit_told = committed;
                    }
                    context.send(self.conn, Message::Publish { diffs, committed });
                }
                None => self.start_snapshot(context, target),
            },
            Stream::Snapshot { stamp, contents, sent, .. } => {
                let (state, index, body) = (*stamp, *sent, encode_chunk(contents, context.options.batch_bytes));
                *sent += 1;
                if body.is_empty() {
                    // Chunks are still on their way, but each that arrives shows that the connection moves.
                    let finished = self.sent(state.position, context.options.batch_bytes);
                    context.discard(finished);
                }
                context.send(self.conn, Message::SnapshotChunk { state, index, body: body.into() });
            }
        }
        true
    }

    fn start_snapshot(&mut self, context: &mut Context, state: &ClusterState) {
        context.count("snapshots_sent");
        let contents = state.contents(&Topic::Everything);
        self.stream = Stream::Snapshot { stamp: state.stamp, contents, sent: 0, arrived: 0 };
    }

    fn sent(&mut self, position: Position, bytes: usize) -> Stream {
        self.unacknowledged.push_back((position, bytes));
        self.unacknowledged_bytes += bytes;
        std::mem::replace(&mut self.stream, Stream::Diffs { sent: position, fallback: position })
    }
}

/// The next diffs towards `target`. They always reach this term, since only such a state may be accepted.
fn next_chain(context: &Context, held: Position, fallback: Position, target: Position) -> Option<Vec<Diff>> {
    let chain = context.ledger.chain_from(held).or_else(|| context.ledger.chain_from(fallback))?;
    let (mut diffs, mut bytes) = (Vec::new(), 0);
    for diff in chain {
        diffs.push(diff.clone());
        bytes += diff.size();
        let position = diff.position();
        if position == target || (position.term == target.term && bytes >= context.options.batch_bytes) {
            return Some(diffs);
        }
        if bytes > MAX_CHAIN_BYTES {
            break;
        }
    }
    None
}
