//! An open data directory.

use super::chain::Chain;
use super::chore::{Chore, ChoreResult, Outcome, Snapshot, Worker};
use super::disk::{Directory, Disk};
use super::error::{Result, StorageError};
use super::frame::Address;
use super::log_writer::LogWriter;
use super::names::Name;
use super::node_file::NodeFile;
use super::recovery::{Recovery, recover};
use super::upkeep::Upkeep;
use crate::protocol::disk::{Recovered, Store};
use crate::state::{ClusterState, Diff, NodeId};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering;

/// Nothing else waits for the disk during an install, so it takes steps this many times as large as a chore's.
const INSTALL_STEPS: usize = 32;

/// Sizes, in bytes. They may differ from one start to the next.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The first segment of the log. It is small, so that a new node is ready at once.
    pub first_segment_bytes: u64,
    /// Later segments grow to this size.
    pub segment_bytes: u64,
    /// A snapshot is written when the log exceeds its share of the state's size by this much, or up to a third sooner.
    pub snapshot_threshold: u64,
    /// How much a chore writes between syncs. A sync of the log may have to wait for that much.
    pub step_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            first_segment_bytes: 256 << 10,
            segment_bytes: 16 << 20,
            snapshot_threshold: 32 << 20,
            step_bytes: 256 << 10,
        }
    }
}

impl Options {
    /// Sizes at which a few dozen writes go through every kind of chore. For tests.
    pub const TINY: Self =
        Self { first_segment_bytes: 256, segment_bytes: 1024, snapshot_threshold: 1024, step_bytes: 128 };
}

/// An open data directory. After one failure every call fails, and the files are left as after a crash.
pub struct Storage<D: Disk> {
    worker: Worker<D>,
    node: NodeFile<D>,
    log: LogWriter<D>,
    chain: Chain<()>,
    upkeep: Upkeep<D>,
    chore_is_out: bool,
    failure: Option<String>,
}

impl<D: Disk> Storage<D> {
    /// Reads a directory, or sets up an empty one for the node `new_id`. All that it returns is durable.
    ///
    /// A directory that is damaged, or of a newer format, is refused and left as it is.
    pub fn open(disk: D, new_id: NodeId, options: Options) -> Result<(Self, Recovered)> {
        Self::open_if(disk, new_id, options, |_| Ok(()))
    }

    /// As [`open`](Self::open), but a directory in which `check` finds fault is also left as it is.
    pub fn open_if(
        disk: D,
        new_id: NodeId,
        options: Options,
        check: impl FnOnce(&Recovered) -> Result<(), String>,
    ) -> Result<(Self, Recovered)> {
        let directory = Directory(disk);
        let mut names = directory.list()?;
        if is_new(&directory, &names)? {
            NodeFile::create(&directory, new_id)?;
            names.clear();
        }
        let mut node = NodeFile::open(&directory)?;
        let Recovery { recovered, chain, tail, snapshot_bytes } = recover(&directory, &node.manifest)?;
        check(&recovered).map_err(StorageError::Unsuitable)?;

        // What was read may be only in the page cache, or in only one copy. A new directory's copies are durable.
        directory.sync()?;
        if !names.is_empty() {
            node.save()?;
        }
        let manifest = &mut node.manifest;
        let mut upkeep = Upkeep::new(options, manifest.id, manifest.snapshot_number(), snapshot_bytes, tail.bytes);
        for name in names {
            match name {
                Name::Node => {}
                Name::Log(segment) if segment < manifest.start.segment => upkeep.spares.push(segment),
                Name::Log(segment) if segment <= manifest.last_segment => {}
                Name::Snapshot(number) if number == manifest.snapshot_number() => {}
                unfinished => directory.remove(unfinished)?,
            }
        }
        let worker = Worker { directory, step_bytes: options.step_bytes.max(1), stopped: Default::default() };
        if manifest.run == 0 {
            let first = worker.directory.open(Name::Log(manifest.last_segment))?;
            worker.fill(&first, 0, options.first_segment_bytes.max(1))?;
        }
        manifest.run += 1;
        let log = LogWriter::resume(&worker.directory, tail, manifest.salt, manifest.run)?;
        let mut storage = Self { worker, node, log, chain, upkeep, chore_is_out: false, failure: None };
        storage.save_node_file()?;
        Ok((storage, recovered))
    }

    /// Stores these in order. When it returns, all but the commit marks are durable.
    ///
    /// Any run of `Accept` and `Committed` costs one write, and one sync if there is an `Accept` in it.
    pub fn store(&mut self, stores: &[Store]) -> Result<()> {
        self.unless_failed(|storage| {
            stores.iter().try_for_each(|store| storage.store_one(store))?;
            storage.flush()
        })
    }

    /// The next piece of background work, unless one is out. Ask after each `open`, `store` and `finish_chore`.
    pub fn take_chore(&mut self) -> Option<Chore<D>> {
        if self.chore_is_out || self.failure.is_some() {
            return None;
        }
        let work = match self.node.manifest.last_segment {
            last if last == self.log.end.segment => self.upkeep.prepare(last + 1, self.log.capacity),
            _ => self.upkeep.other_work()?,
        };
        self.chore_is_out = true;
        Some(Chore { worker: self.worker.clone(), work })
    }

    /// Puts a chore's work to use. A failed chore fails the storage.
    pub fn finish_chore(&mut self, result: ChoreResult<D>) -> Result<()> {
        self.chore_is_out = false;
        self.unless_failed(|storage| {
            match result.0? {
                Outcome::Prepared(segment) => {
                    storage.node.manifest.last_segment = segment;
                    storage.save_node_file()?;
                }
                // An install has overtaken it.
                Outcome::Wrote(snapshot) if snapshot.number < storage.node.manifest.snapshot_number() => {
                    storage.upkeep.garbage.push(Name::Snapshot(snapshot.number));
                }
                Outcome::Wrote(snapshot) if snapshot.done => storage.adopt(&snapshot)?,
                Outcome::Wrote(snapshot) => storage.upkeep.begun = Some(snapshot),
                Outcome::Shrunk(name) => storage.upkeep.garbage.push(name),
                Outcome::Nothing => {}
            }
            Ok(())
        })
    }

    fn unless_failed(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if let Some(failure) = &self.failure {
            return Err(StorageError::Stopped(failure.clone()));
        }
        work(self).inspect_err(|error| {
            self.failure = Some(error.to_string());
            self.worker.stopped.store(true, Ordering::Relaxed);
        })
    }

    fn store_one(&mut self, store: &Store) -> Result<()> {
        match store {
            Store::Accept(diffs) => self.accept(diffs),
            Store::Committed(state) => {
                self.mark_committed(state);
                Ok(())
            }
            Store::Term(term) => {
                self.node.manifest.term = *term;
                self.save_node_file()
            }
            Store::Cluster(uuid) => {
                self.node.manifest.cluster = Some(*uuid);
                self.save_node_file()
            }
            Store::Install(state) => self.install(state),
        }
    }

    fn accept(&mut self, diffs: &[Diff]) -> Result<()> {
        let frame = self.log.end;
        for diff in diffs {
            self.chain.accept(diff, frame, ()).map_err(|_| StorageError::Unconnected { base: diff.base })?;
        }
        self.log.accept(diffs);
        self.count_from(frame);
        Ok(())
    }

    fn mark_committed(&mut self, state: &ClusterState) {
        let frame = self.log.end;
        if self.chain.commit(state.position()).count() > 0 {
            self.log.mark_committed(state.position());
            self.count_from(frame);
        }
        if self.chain.base() == state.position() {
            self.upkeep.consider(state, self.chain.first_frame().unwrap_or(self.log.end));
        }
    }

    fn count_from(&mut self, frame: Address) {
        self.upkeep.log_bytes += self.log.end.offset - frame.offset;
    }

    fn install(&mut self, state: &ClusterState) -> Result<()> {
        self.flush()?;
        let mut snapshot = self.upkeep.snapshot(state, self.log.end);
        while !snapshot.done {
            snapshot.step(&self.worker.directory, self.worker.step_bytes * INSTALL_STEPS)?;
        }
        self.upkeep.garbage.extend(self.upkeep.begun.take().map(|overtaken| Name::Snapshot(overtaken.number)));
        self.chain = Chain::on(state.position());
        self.adopt(&snapshot)
    }

    /// Makes a durable snapshot the start of replay, and gives up the files that it covers.
    fn adopt(&mut self, snapshot: &Snapshot<D>) -> Result<()> {
        let manifest = &mut self.node.manifest;
        let replaced = manifest.snapshot.replace((snapshot.number, snapshot.stamp));
        self.upkeep.garbage.extend(replaced.map(|(number, _)| Name::Snapshot(number)));
        self.upkeep.spares.extend(manifest.start.segment..snapshot.start.segment);
        manifest.start = snapshot.start;
        self.save_node_file()
    }

    fn flush(&mut self) -> Result<()> {
        self.log.flush(&self.worker.directory, self.node.manifest.last_segment)
    }

    /// The log goes first, so that stores take effect in order.
    fn save_node_file(&mut self) -> Result<()> {
        self.flush()?;
        self.node.manifest.synced = self.log.synced;
        self.node.save()
    }
}

impl<D: Disk> Drop for Storage<D> {
    fn drop(&mut self) {
        self.worker.stopped.store(true, Ordering::Relaxed);
    }
}

/// Whether the directory holds no more than a set-up that was cut short can leave.
fn is_new<D: Disk>(directory: &Directory<D>, names: &BTreeSet<Name>) -> Result<bool> {
    let first = Name::Log(Address::FIRST.segment);
    let only_set_up = names.iter().all(|name| [Name::NewNode, first].contains(name));
    Ok(only_set_up && (!names.contains(&first) || directory.open(first)?.size()? == 0))
}
