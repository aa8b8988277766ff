//! What a node has in every role, and the steps that every role takes in the same way.

use super::connections::Connections;
use super::consensus::{Ballot, Consensus};
use super::disk::{Recovered, Store};
use super::journal::Journal;
use super::ledger::{Ledger, Step};
use super::master::LeaseMemory;
use super::options::{NodeOptions, RoundTrip, Tuning};
use super::rhythm::Rhythm;
use super::{
    ConnId, {Effect, Notice},
};
use crate::state::{Change, ClusterState, Mismatch, NodeId, Position, Term, Text, Time, Uuid};
use crate::wire::Message;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub struct Context {
    pub options: NodeOptions,
    pub tuning: Tuning,
    /// The time for which this node has been awake. It stands still in a pause, so a paused node blames no one.
    pub now: Time,
    pub consensus: Consensus,
    pub ledger: Ledger,
    pub journal: Journal,
    pub connections: Connections,
    /// The cluster's UUID, once it has been seen committed.
    pub cluster: Option<Uuid>,
    /// Whom this node entered its term for.
    pub voted_for: Option<NodeId>,
    /// Whether the ledger's base is confirmed by a master, and so is the state that the router shows.
    pub showing: bool,
    /// Whether it has shown any state since it started.
    pub warm: bool,
    /// Whether its state has turned out to differ from the master's, so that only a snapshot will do.
    pub diverged: bool,
    pub stopping: bool,
    /// How often in a row it has won a term and then failed to reach a quorum.
    pub false_starts: u32,
    pub round_trip: RoundTrip,
    pub rhythm: Rhythm,
    pub leases: LeaseMemory,
    /// Counters for operators, which also tell the simulator that rare paths were reached.
    pub counters: BTreeMap<&'static str, u64>,
    pub rng: Xoshiro256PlusPlus,
    pub effects: Vec<Effect>,
    /// Newly committed states, for the router.
    pub applied: VecDeque<Applied>,
    /// The results of update functions, which the application gets after those states.
    pub results: VecDeque<Notice>,
    /// Messages to `ConnId::SELF`.
    pub loopback: VecDeque<Message>,
    complaints: Vec<(Text, Time)>,
}

pub struct Applied {
    pub state: Arc<ClusterState>,
    /// Absent if the state does not follow from the one shown before.
    pub changes: Option<Vec<Change>>,
}

impl Context {
    pub fn new(options: NodeOptions, recovered: Recovered) -> Result<Self, Mismatch> {
        let mut ledger = Ledger::new(Arc::new(recovered.base), recovered.history);
        ledger.accept(ledger.stage(&recovered.pending)?, &recovered.pending);
        let accepted = ledger.accepted();
        Ok(Self {
            tuning: Tuning::new(&options.settings, accepted),
            now: Time::default(),
            consensus: Consensus::new(options.me.id, recovered.term, accepted.position(), accepted.voters.clone()),
            ledger,
            journal: Journal::default(),
            connections: Connections::default(),
            cluster: recovered.cluster,
            voted_for: None,
            showing: false,
            warm: false,
            diverged: false,
            stopping: false,
            false_starts: 0,
            round_trip: RoundTrip::default(),
            rhythm: Rhythm::default(),
            leases: LeaseMemory::default(),
            counters: BTreeMap::new(),
            rng: Xoshiro256PlusPlus::seed_from_u64(options.seed),
            effects: Vec::new(),
            applied: VecDeque::new(),
            results: VecDeque::new(),
            loopback: VecDeque::new(),
            complaints: Vec::new(),
            options,
        })
    }

    pub fn me(&self) -> NodeId {
        self.options.me.id
    }

    pub fn term(&self) -> Term {
        self.consensus.term()
    }

    pub fn send(&mut self, conn: ConnId, message: Message) {
        match conn {
            ConnId::SELF => self.loopback.push_back(message),
            _ => self.effects.push(Effect::Send(conn, message)),
        }
    }

    /// Sends a message that vouches for what is on disk, once it is.
    pub fn send_when_stored(&mut self, conn: ConnId, message: Message) {
        if let Some(message) = self.journal.hold(conn, message) {
            self.send(conn, message);
        }
    }

    pub fn store(&mut self, store: Store) {
        let number = self.journal.issue(&store, self.now);
        self.effects.push(Effect::Store(number, store));
    }

    pub fn stored(&mut self, number: u64) {
        if let Some(took) = self.journal.finish(number, self.now) {
            self.count("syncs");
            self.add("sync_micros", took.as_micros() as u64);
        }
        while let Some((conn, message)) = self.journal.release(number) {
            self.send(conn, message);
        }
    }

    /// A batch has begun, or without any transactions, reads have come.
    pub fn beat(&mut self, transactions: u64) {
        self.rhythm.beat(self.now, self.tuning.busy_poll, transactions);
    }

    pub fn is_disk_stalled(&self) -> bool {
        self.journal.delay(self.now) > self.tuning.disk_stall
    }

    /// Enters a higher term for a candidate or master, and starts to store it.
    pub fn enter_term(&mut self, term: Term, candidate: NodeId) -> Option<Ballot> {
        let ballot = self.consensus.enter_term(term)?;
        self.voted_for = Some(candidate);
        self.store(Store::Term(term));
        Some(ballot)
    }

    /// Applies as much as this node has of what its master has committed.
    pub fn commit(&mut self, announced: Position) {
        let (accepted, term) = (self.consensus.accepted(), self.term());
        let reached = announced.min(accepted);
        // Only a state of this term is sure to be on this master's chain.
        if announced.term != term || accepted.term != term || reached < self.ledger.base().position() {
            return;
        }
        self.consensus.commit(reached);
        self.false_starts = 0;
        while let Some(Step { state, changes }) = self.ledger.commit_next(reached.version) {
            if self.showing {
                self.applied.push_back(Applied { state, changes: Some(changes) });
            }
        }
        // Anything older than the master's commit could be older than what was shown before a restart.
        if !self.showing && reached == announced {
            (self.showing, self.warm) = (true, true);
            self.applied.push_back(Applied { state: self.ledger.base().clone(), changes: None });
        }
        if self.cluster.is_none() {
            let uuid = self.ledger.base().identity.uuid;
            self.cluster = Some(uuid);
            self.store(Store::Cluster(uuid));
        }
    }

    pub fn discard(&mut self, large: impl Send + 'static) {
        self.effects.push(Effect::Discard(Box::new(large)));
    }

    /// Whether this complaint is worth a log line. A misconfigured peer repeats its mistake several times a second.
    pub fn is_news(&mut self, complaint: &Text) -> bool {
        self.complaints.retain(|(_, until)| self.now < *until);
        let is_news = self.complaints.len() < 32 && self.complaints.iter().all(|(known, _)| known != complaint);
        self.complaints.extend(is_news.then(|| (complaint.clone(), self.now + Duration::from_secs(10))));
        is_news
    }

    pub fn count(&mut self, counter: &'static str) {
        self.add(counter, 1);
    }

    pub fn add(&mut self, counter: &'static str, amount: u64) {
        *self.counters.entry(counter).or_default() += amount;
    }

    pub fn jitter(&mut self, most: Duration) -> Duration {
        Duration::from_micros(self.rng.random_range(0..=most.as_micros() as u64))
    }

    /// How long a dial and its handshake, or a probe, may take. It grows, or overload would cause elections for ever.
    pub fn answer_limit(&self) -> Duration {
        Duration::from_secs(1 << self.false_starts.min(3)) + self.tuning.silence_limit(self.round_trip.get())
    }
}
