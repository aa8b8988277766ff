//! The role of a server that has a master: it accepts states, applies commits, and listens for heartbeats.

use super::ConnId;
use super::context::Context;
use super::disk::Store;
use super::ledger::Ledger;
use super::options::RoundTrip;
use super::seeker::Cause;
use crate::state::encoding::take_all;
use crate::state::{Change, ClusterState, Diff, Mismatch, Peer, Position, Stamp, Time, Uuid};
use crate::wire::Message;
use std::sync::Arc;
use std::time::Duration;

pub struct Follower {
    pub master: Peer,
    /// Carries states and forwarded requests.
    pub data: ConnId,
    /// Carries heartbeats and confirmations, which so never wait behind bulk data. Known from the first heartbeat.
    pub control: Option<ConnId>,
    heard: Time,
    round_trip: Duration,
    /// The newest commit that the master has announced, on either connection.
    committed: Position,
    snapshot: Option<Snapshot>,
}

/// A state that is arriving in chunks.
struct Snapshot {
    stamp: Stamp,
    next_index: u64,
    state: ClusterState,
}

impl Follower {
    pub fn new(context: &mut Context, master: Peer, data: ConnId) -> Self {
        say!(info, context, "following the master {master} in term {}", context.term());
        context.send_when_stored(data, Self::report(context, &master));
        let (heard, round_trip) = (context.now, context.round_trip.get());
        Self { master, data, control: None, heard, round_trip, committed: Position::default(), snapshot: None }
    }

    /// The answer to `Lead`.
    pub fn report(context: &Context, master: &Peer) -> Message {
        Message::Follow {
            term: context.term(),
            voted: context.voted_for == Some(master.id),
            accepted: context.consensus.accepted(),
            base: context.ledger.base().position(),
            cluster: if context.diverged { Uuid::default() } else { context.ledger.accepted().identity.uuid },
        }
    }

    pub fn owns(&self, conn: ConnId) -> bool {
        conn == self.data || Some(conn) == self.control
    }

    pub fn heartbeat(&mut self, context: &mut Context, conn: ConnId, committed: Position, round_trip: Duration) {
        (self.heard, self.round_trip) = (context.now, round_trip.min(RoundTrip::LONGEST));
        // A connection of the master's previous attempt may still deliver one.
        self.control = self.control.max(Some(conn));
        context.round_trip.sample(self.round_trip);
        self.commit(context, committed);
    }

    /// Handles a message on the data connection.
    pub fn handle(&mut self, context: &mut Context, message: Message) -> Result<(), Cause> {
        self.heard = context.now;
        match message {
            Message::Publish { diffs, committed } => {
                context.beat(diffs.last().map_or(0, Diff::transactions));
                self.accept(context, diffs)?;
                self.commit(context, committed);
            }
            Message::Commit(committed) => self.commit(context, committed),
            Message::SnapshotChunk { state, index, body } => self.load(context, state, index, &body)?,
            Message::Ping => context.send(self.data, Message::Pong),
            Message::Handover { successor } => return Err(Cause::Handover(successor)),
            _ => {}
        }
        Ok(())
    }

    pub fn check(&self, context: &Context) -> Result<(), Cause> {
        if context.now < self.deadline(context) {
            return Ok(());
        }
        Err(self.lost(format_args!("has been silent for {:.0?}", context.now - self.heard)))
    }

    pub fn deadline(&self, context: &Context) -> Time {
        self.heard + context.tuning.silence_limit(self.round_trip)
    }

    pub fn lost(&self, how: impl std::fmt::Display) -> Cause {
        Cause::Lost(self.master.id, format!("the master {} {how}", self.master))
    }

    pub fn leave(self, context: &mut Context) {
        self.control.into_iter().chain([self.data]).for_each(|conn| context.close(conn));
        if let Some(snapshot) = self.snapshot {
            context.discard(snapshot);
        }
    }

    fn commit(&mut self, context: &mut Context, committed: Position) {
        self.committed = self.committed.max(committed);
        context.commit(self.committed);
    }

    fn accept(&mut self, context: &mut Context, diffs: Vec<Diff>) -> Result<(), Cause> {
        let staged = context.ledger.stage(&diffs).map_err(|mismatch| self.mismatch(context, &mismatch))?;
        let Some(state) = staged.state() else { return Ok(()) };
        if diffs[0].base != context.consensus.accepted() {
            context.count("accepted_states_abandoned");
        }
        self.admit(context, state)?;
        let position = state.position();
        context.ledger.accept(staged, &diffs);
        context.store(Store::Accept(diffs));
        context.send_when_stored(self.data, Message::Accepted(position));
        Ok(())
    }

    fn load(&mut self, context: &mut Context, stamp: Stamp, index: u64, body: &[u8]) -> Result<(), Cause> {
        if index == 0 {
            let fresh = Snapshot { stamp, next_index: 0, state: ClusterState::default() };
            self.snapshot.replace(fresh).into_iter().for_each(|old| context.discard(old));
        }
        let Some(mut snapshot) = self.snapshot.take_if(|known| (known.stamp, known.next_index) == (stamp, index))
        else {
            return Err(self.lost("sent a snapshot's chunks out of order"));
        };
        let changes: Vec<Change> = take_all(body).map_err(|error| self.mismatch(context, &error.into()))?;
        changes.iter().for_each(|change| snapshot.state.apply(change));
        context.send(self.data, Message::SnapshotAck { index });
        if !body.is_empty() {
            snapshot.next_index += 1;
            self.snapshot = Some(snapshot);
            return Ok(());
        }

        snapshot.state.verify(stamp).map_err(|mismatch| self.mismatch(context, &mismatch))?;
        let state = Arc::new(snapshot.state);
        self.admit(context, &state)?;
        let old = std::mem::replace(&mut context.ledger, Ledger::new(state.clone(), Vec::new()));
        context.discard(old);
        (context.showing, context.diverged) = (false, false);
        context.count("snapshots_installed");
        context.store(Store::Install(state));
        context.send_when_stored(self.data, Message::Accepted(stamp.position));
        context.commit(self.committed);
        Ok(())
    }

    fn admit(&self, context: &mut Context, state: &ClusterState) -> Result<(), Cause> {
        let uuid = state.identity.uuid;
        if let Some(ours) = context.cluster.filter(|&ours| ours != uuid) {
            return Err(self.lost(format_args!("leads the cluster {uuid}, but this node is in {ours}")));
        }
        let accepted = context.consensus.accept(state.position(), state.voters.clone());
        accepted.map_err(|rule| self.lost(format_args!("sent a state that can't be accepted: {rule}")))
    }

    fn mismatch(&self, context: &mut Context, mismatch: &Mismatch) -> Cause {
        say!(error, context, "{mismatch}; asking for the whole state again");
        context.count("state_mismatches");
        context.diverged = true;
        self.lost("sent a state that does not fit")
    }
}
