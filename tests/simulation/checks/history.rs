//! The one chain of committed states, and the rules of consensus that lead to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use quorate::state::{Change, ClusterState, Diff, Entry, NodeId, Position, Revision, Stamp, Term, Text, Version};

use crate::transcript;
use crate::world::{HostId, Seen, World};

pub struct History {
    /// By version.
    states: Vec<Arc<ClusterState>>,
    /// By revision.
    transactions: Vec<Vec<Change>>,
    keys: BTreeMap<Text, Vec<(Revision, Option<Entry>)>>,
    fences: BTreeMap<Text, Vec<(Revision, Option<Revision>)>>,
    published: BTreeMap<Position, Diff>,
    /// Who has had each state on disk.
    holders: BTreeSet<(Position, NodeId)>,
    /// Each term's master, and how often its process had ended before.
    masters: BTreeMap<Term, (HostId, u32)>,
    servers: BTreeMap<NodeId, Record>,
    ends: BTreeMap<HostId, u32>,
    /// The newest state, until its quorum has been checked.
    unproven: Option<Position>,
}

/// What a server has done, across its restarts.
#[derive(Default)]
struct Record {
    term: Term,
    accepted: Position,
    shown: Version,
}

impl Default for History {
    fn default() -> Self {
        let (keys, fences, published, holders, masters, servers, ends, unproven) = Default::default();
        let (states, transactions) = (vec![Arc::default()], vec![Default::default()]);
        Self { states, transactions, keys, fences, published, holders, masters, servers, ends, unproven }
    }
}

fn as_of<T>(timeline: Option<&Vec<(Revision, Option<T>)>>, revision: Revision) -> Option<&T> {
    let timeline = timeline?;
    timeline[..timeline.partition_point(|(at, _)| *at <= revision)].last()?.1.as_ref()
}

impl History {
    /// The newest state that any server has shown.
    pub fn head(&self) -> &Arc<ClusterState> {
        self.states.last().unwrap()
    }

    pub fn state(&self, stamp: Stamp) -> &Arc<ClusterState> {
        let state = self.states.get(stamp.position.version.0 as usize).filter(|state| state.stamp == stamp);
        state.unwrap_or_else(|| panic!("a state was shown that is not on the committed chain: {stamp:?}"))
    }

    pub fn transaction(&self, revision: Revision) -> &[Change] {
        &self.transactions[revision.0 as usize]
    }

    pub fn entry(&self, key: &Text, revision: Revision) -> Option<&Entry> {
        as_of(self.keys.get(key), revision)
    }

    pub fn fence(&self, lock: &Text, revision: Revision) -> Option<Revision> {
        as_of(self.fences.get(lock), revision).copied()
    }

    pub fn see(&mut self, world: &World, host: HostId, seen: &Seen) {
        let (name, id) = (&world.hosts[host].name, world.hosts[host].id);
        match *seen {
            Seen::Recovered { term, accepted } => {
                let record = self.servers.entry(id).or_default();
                // A copy of a directory may be older than its original.
                let is_copy = world.hosts[..host].iter().any(|other| other.id == id);
                assert!(
                    is_copy || (term >= record.term && accepted >= record.accepted),
                    "{name} lost what it had stored"
                );
                (record.term, record.accepted) = (record.term.max(term), record.accepted.max(accepted));
                self.holders.insert((accepted, id));
            }
            Seen::Storing(ref diffs) => diffs.iter().for_each(|diff| self.publish(name, diff)),
            Seen::StoredTerm(term) => self.servers.entry(id).or_default().term = term,
            Seen::StoredState(position) => {
                note!("{name} has stored {position}");
                self.servers.entry(id).or_default().accepted = position;
                self.holders.insert((position, id));
            }
            Seen::Vouched { term, accepted } => {
                let record = &self.servers[&id];
                assert!(term <= record.term, "{name} answered in term {term} before it had stored that term");
                assert!(accepted <= record.accepted, "{name} vouched for {accepted} before it had stored it");
            }
            Seen::Leads(term) => {
                let process = (host, self.ends.get(&host).copied().unwrap_or(0));
                assert_eq!(*self.masters.entry(term).or_insert(process), process, "two masters in term {term}");
            }
            Seen::Ended => *self.ends.entry(host).or_default() += 1,
            Seen::TurnOver => self.prove(),
            Seen::Notice(_) => {}
        }
    }

    fn publish(&mut self, name: &str, diff: &Diff) {
        match self.published.insert(diff.position(), diff.clone()) {
            // A founding that was lost before its sync is made again.
            Some(known) if diff.position().term > Term(0) => {
                assert_eq!(known.result, diff.result, "two states were published at one position");
            }
            _ => note!("{name} publishes {}: {}", diff.position(), transcript::changes(&diff.body)),
        }
    }

    /// A server shows a state as committed.
    pub fn shown(&mut self, world: &World, host: HostId, state: &Arc<ClusterState>) {
        let (name, position) = (&world.hosts[host].name, state.position());
        note!("{name} shows {position}, revision {}", state.revision());
        let before =
            std::mem::replace(&mut self.servers.entry(world.hosts[host].id).or_default().shown, position.version);
        assert!(position.version >= before, "{name} went back from version {before} to {position}");
        let (mut chain, mut at) = (Vec::new(), position);
        while at.version > self.head().position().version {
            chain.push(self.published[&at].clone());
            at = self.published[&at].base;
        }
        for diff in chain.into_iter().rev() {
            assert_eq!(diff.base, self.head().position(), "{name} shows {position}, which lacks a committed state");
            self.extend(&diff, state);
            self.unproven = Some(position);
        }
        self.state(state.stamp);
    }

    fn extend(&mut self, diff: &Diff, shown: &Arc<ClusterState>) {
        let state = Some(shown.clone()).filter(|shown| shown.stamp == diff.result).unwrap_or_else(|| {
            let mut state = ClusterState::clone(self.head());
            state.apply_diff(diff).unwrap();
            Arc::new(state)
        });
        self.states.push(state);
        for change in diff.changes().unwrap() {
            let revision = Revision(self.transactions.len() as u64 - 1);
            match &change {
                Change::Begin(next) => {
                    assert_eq!(next.0, revision.0 + 1, "revisions have a gap");
                    self.transactions.push(Vec::new());
                    continue;
                }
                Change::Put { key, entry } => {
                    self.keys.entry(key.clone()).or_default().push((revision, Some(entry.clone())))
                }
                Change::Delete { key } => self.keys.entry(key.clone()).or_default().push((revision, None)),
                Change::Claim(claim) if claim.fence.is_some() => {
                    assert_eq!(self.fence(&claim.lock, revision), None, "a lock was given while it was held");
                    assert_eq!(claim.fence, Some(revision), "a fence is the revision at which it was given");
                    self.fences.entry(claim.lock.clone()).or_default().push((revision, claim.fence));
                }
                Change::ClaimRemoved { lock, ticket, .. } if self.is_holder(lock, *ticket, revision) => {
                    self.fences.entry(lock.clone()).or_default().push((revision, None));
                }
                _ => {}
            }
            self.transactions.last_mut().unwrap().push(change);
        }
    }

    fn is_holder(&self, lock: &Text, ticket: Revision, revision: Revision) -> bool {
        let is_it = |change: &Change| matches!(change, Change::Claim(it) if it.lock == *lock && it.ticket == ticket);
        self.fence(lock, revision).is_some_and(|fence| self.transaction(fence).iter().any(is_it))
    }

    /// A turn may show earlier terms' states first. They are committed by the last one that it shows.
    fn prove(&mut self) {
        let Some(position) = self.unproven.take() else { return };
        for voters in [&self.head().voters.committed, &self.head().voters.accepted] {
            let holders = voters.iter().filter(|&&id| self.holders.contains(&(position, id))).count();
            assert!(2 * holders > voters.len(), "{position} was shown before a quorum had it on disk");
        }
    }
}
