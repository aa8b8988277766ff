//! A stand-in for the protocol: it makes valid stores, and knows what each recovery may return.

use quorate::protocol::disk::{Recovered, Store};
use quorate::state::{Change, ClusterState, Diff, Draft, Entry, NodeId, Position, Stamp, Term, Token, Uuid, Version};
use quorate::storage::{Chore, ChoreResult, Disk, MemoryDisk, Options, Storage, StorageError};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use std::sync::Arc;

pub const ID: NodeId = NodeId(Token(0x1122_3344_5566_7788));

pub fn rng(seed: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed)
}

pub fn open(disk: &MemoryDisk) -> Result<(Storage<MemoryDisk>, Recovered), StorageError> {
    Storage::open(disk.clone(), ID, Options::TINY)
}

/// Moves `state` on by one put, and returns the diff. An empty value deletes.
pub fn put(state: &mut ClusterState, term: u64, key: &str, value: &[u8]) -> Diff {
    let (mut draft, key) = (Draft::on(state), key.into());
    let entry = Entry::new(value.into(), draft.revision(), None);
    draft.change(if value.is_empty() { Change::Delete { key } } else { Change::Put { key, entry } });
    let published = draft.finish(Position { term: Term(term), version: Version(state.position().version.0 + 1) });
    *state = published.state;
    published.diff
}

pub fn accept(state: &mut ClusterState, key: &str, value: &[u8]) -> Store {
    Store::Accept(vec![put(state, 1, key, value)])
}

pub fn committed(state: &ClusterState) -> Store {
    Store::Committed(Arc::new(state.clone()))
}

pub fn do_chores<D: Disk>(storage: &mut Storage<D>) -> Result<(), StorageError> {
    while let Some(chore) = storage.take_chore() {
        storage.finish_chore(chore.run())?;
    }
    Ok(())
}

/// What a node has promised to others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Promise {
    pub term: Term,
    pub cluster: Option<Uuid>,
    pub accepted: Stamp,
}

/// The base and each accepted state after it, checked by their hashes.
fn states(recovered: &Recovered) -> Vec<(Option<Diff>, ClusterState)> {
    let mut state = recovered.base.clone();
    let mut states = vec![(None, state.clone())];
    for diff in &recovered.pending {
        state.apply_diff(diff).unwrap();
        states.push((Some(diff.clone()), state.clone()));
    }
    states
}

pub fn promise(recovered: &Recovered) -> Promise {
    let accepted = states(recovered).pop().unwrap().1.stamp;
    Promise { term: recovered.term, cluster: recovered.cluster, accepted }
}

pub struct Rig {
    pub disk: MemoryDisk,
    pub rng: Xoshiro256PlusPlus,
    pub storage: Option<Storage<MemoryDisk>>,
    chore: Option<Chore<MemoryDisk>>,
    result: Option<ChoreResult<MemoryDisk>>,
    /// What was acknowledged, then what each store in flight would make of it.
    pub allowed: Vec<Promise>,
    /// The last committed state and the accepted ones after it, each with its diff.
    chain: Vec<(Option<Diff>, ClusterState)>,
    /// Every state that has been committed or installed.
    safe: Vec<Stamp>,
    /// The term of the master that publishes.
    term: u64,
}

impl Rig {
    pub fn new(seed: u64) -> Self {
        let (allowed, safe) = (vec![Promise::default()], vec![Stamp::default()]);
        let (disk, rng) = (MemoryDisk::new(), rng(seed));
        Self { disk, rng, storage: None, chore: None, result: None, allowed, chain: Vec::new(), safe, term: 1 }
    }

    /// Opens the disk as after a kill, and checks what comes back.
    pub fn restart(&mut self) -> Result<(), StorageError> {
        (self.storage, self.chore, self.result) = (None, None, None);
        let (storage, recovered) = open(&self.disk)?;
        let found = promise(&recovered);
        assert!(self.allowed.contains(&found), "recovered {found:?}, which is none of {:?}", self.allowed);
        assert!(self.safe.contains(&recovered.base.stamp), "the base was never committed");
        let bases = recovered.history.iter().skip(1).map(|diff| diff.base).chain([recovered.base.position()]);
        assert!(recovered.history.iter().zip(bases).all(|(diff, next)| diff.position() == next));
        assert_eq!(recovered.id, ID);
        (self.storage, self.allowed, self.chain) = (Some(storage), vec![found], states(&recovered));
        self.term += 1;
        Ok(())
    }

    /// Stores a few things, or moves a chore on by one stage.
    pub fn step(&mut self) -> Result<(), StorageError> {
        if self.rng.random_bool(0.3) {
            let stores: Vec<_> = (0..self.rng.random_range(1..4)).map(|_| self.next_store()).collect();
            return self.store(&stores);
        }
        let storage = self.storage.as_mut().unwrap();
        match (self.chore.take(), self.result.take()) {
            (Some(chore), _) => self.result = Some(chore.run()),
            (_, Some(result)) => storage.finish_chore(result)?,
            _ => self.chore = storage.take_chore(),
        }
        Ok(())
    }

    pub fn run(&mut self, steps: usize) -> Result<(), StorageError> {
        self.restart()?;
        (0..steps).try_for_each(|_| self.step())
    }

    /// Ends with a batch and then its commit mark, so that the disk proves every batch to be synced.
    pub fn settle(&mut self) {
        let accept = self.next_accept();
        self.store(&[accept]).unwrap();
        let mark = self.commit(self.chain.len() - 1);
        self.store(&[mark]).unwrap();
    }

    fn store(&mut self, stores: &[Store]) -> Result<(), StorageError> {
        self.storage.as_mut().unwrap().store(stores)?;
        self.allowed.drain(..self.allowed.len() - 1);
        Ok(())
    }

    fn next_store(&mut self) -> Store {
        match self.rng.random_range(0..60) {
            0..3 => Store::Term(self.promise(|promise| promise.term.0 += 1).term),
            3 => {
                let uuid = Uuid { high: Token(1), low: Token(2) };
                self.promise(|promise| promise.cluster = Some(uuid));
                Store::Cluster(uuid)
            }
            4 => {
                self.next_accept();
                let state = self.chain.last().unwrap().1.clone();
                self.commit(self.chain.len() - 1);
                Store::Install(Arc::new(state))
            }
            5..25 => {
                let index = self.rng.random_range(0..self.chain.len());
                self.commit(index)
            }
            _ => self.next_accept(),
        }
    }

    /// A chain that may abandon accepted states, repeat stored diffs, and span several terms.
    fn next_accept(&mut self) -> Store {
        if self.rng.random_bool(0.15) {
            self.chain.truncate(self.rng.random_range(1..=self.chain.len()));
            self.term += 1;
        }
        let repeated = if self.rng.random_bool(0.2) { self.rng.random_range(0..self.chain.len()) } else { 0 };
        let mut diffs: Vec<_> =
            self.chain[self.chain.len() - repeated..].iter().flat_map(|link| link.0.clone()).collect();
        let mut state = self.chain.last().unwrap().1.clone();
        for _ in 0..self.rng.random_range(1..3) {
            self.term += u64::from(self.rng.random_bool(0.2));
            // Few lengths, so that a new frame often ends exactly where a stale one begins.
            let value = vec![self.rng.random(); [0, 8, 8, 8, 90][self.rng.random_range(0..5)]];
            let diff = put(&mut state, self.term, &format!("key{}", self.rng.random_range(0..6)), &value);
            if diff.proves_base_committed() {
                self.commit(self.chain.len() - 1);
            }
            self.chain.push((Some(diff.clone()), state.clone()));
            diffs.push(diff);
        }
        self.promise(|promise| promise.accepted = state.stamp);
        Store::Accept(diffs)
    }

    fn commit(&mut self, index: usize) -> Store {
        self.safe.extend(self.chain[..=index].iter().map(|link| link.1.stamp));
        self.chain.drain(..index);
        committed(&self.chain[0].1)
    }

    fn promise(&mut self, change: impl FnOnce(&mut Promise)) -> Promise {
        let mut promise = *self.allowed.last().unwrap();
        change(&mut promise);
        self.allowed.push(promise);
        promise
    }
}
