//! Slow disk work, done off the thread that syncs the log. A chore touches only files that the node file does not name.

use super::disk::{Directory, Disk, Handle};
use super::error::Result;
use super::frame::Address;
use super::names::Name;
use super::snapshot::Encoder;
use crate::state::{ClusterState, Contents, Stamp, Topic};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A file is freed in pieces of this size, because freeing many blocks at once stalls the file system's journal.
const FREE_BYTES: u64 = 16 << 20;
/// In a hurry, a chore writes this many steps of a snapshot. More would keep the log waiting for its next segment.
const HURRIED_STEPS: usize = 8;

/// A short piece of background work. Run it on any thread, and give the result to `Storage::finish_chore`.
pub struct Chore<D: Disk> {
    pub(super) worker: Worker<D>,
    pub(super) work: Work<D>,
}

/// How a [`Chore`] ended.
pub struct ChoreResult<D: Disk>(pub(super) Result<Outcome<D>>);

pub(super) enum Work<D: Disk> {
    Prepare { segment: u64, size: u64, spare: Option<u64> },
    Write { snapshot: Box<Snapshot<D>>, is_hurried: bool },
    Free(Name),
}

pub(super) enum Outcome<D: Disk> {
    Prepared(u64),
    Wrote(Box<Snapshot<D>>),
    /// The file has only shrunk so far.
    Shrunk(Name),
    Nothing,
}

/// A snapshot on its way to the disk.
pub(super) struct Snapshot<D: Disk> {
    pub number: u64,
    pub stamp: Stamp,
    /// Where the log carries on from it.
    pub start: Address,
    /// Whether it is whole and durable.
    pub done: bool,
    changes: Contents,
    encoder: Encoder,
    unwritten: Vec<u8>,
    file: Option<Handle<D>>,
    size: u64,
}

impl<D: Disk> Snapshot<D> {
    pub fn new(number: u64, state: &ClusterState, start: Address) -> Self {
        let (stamp, changes) = (state.stamp, state.contents(&Topic::Everything));
        let (encoder, unwritten) = Encoder::begin(stamp);
        Self { number, stamp, start, done: false, changes, encoder, unwritten, file: None, size: 0 }
    }

    /// Writes and syncs about `bytes` more.
    pub fn step(&mut self, directory: &Directory<D>, bytes: usize) -> Result<()> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(directory.create(Name::Snapshot(self.number))?),
        };
        let mut more = true;
        let goal = self.unwritten.len() + bytes;
        while more && self.unwritten.len() < goal {
            more = self.encoder.chunk(&mut self.changes, goal - self.unwritten.len(), &mut self.unwritten);
        }
        file.write(&self.unwritten, self.size)?;
        file.sync()?;
        self.size += self.unwritten.len() as u64;
        self.unwritten.clear();
        if !more {
            directory.sync()?;
            // Lets go of the state here, since freeing it can take long.
            self.changes = Box::new(std::iter::empty());
            self.done = true;
        }
        Ok(())
    }
}

impl<D: Disk> Chore<D> {
    /// Whether the next may wait, so that writes have the disk and the core to themselves in between.
    pub fn allows_rest(&self) -> bool {
        matches!(self.work, Work::Write { is_hurried: false, .. })
    }

    /// Does the work. It gives up within one step once its `Storage` has failed or been dropped.
    pub fn run(self) -> ChoreResult<D> {
        let Self { worker, work } = self;
        ChoreResult(match work {
            _ if worker.is_stopped() => Ok(Outcome::Nothing),
            Work::Prepare { segment, size, spare } => worker.prepare(segment, size, spare),
            Work::Write { snapshot, is_hurried } => worker.write(snapshot, if is_hurried { HURRIED_STEPS } else { 1 }),
            Work::Free(name) => worker.free(name),
        })
    }
}

/// What every chore needs.
#[derive(Clone)]
pub(super) struct Worker<D> {
    pub directory: Directory<D>,
    pub step_bytes: usize,
    pub stopped: Arc<AtomicBool>,
}

impl<D: Disk> Worker<D> {
    fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    /// Gives a file `size` bytes that are really written, so that a sync of the log has no metadata to commit.
    pub fn fill(&self, file: &Handle<D>, from: u64, size: u64) -> Result<()> {
        let zeros = vec![0; self.step_bytes.min(size.saturating_sub(from) as usize)];
        for offset in (from..size).step_by(self.step_bytes).take_while(|_| !self.is_stopped()) {
            file.write(&zeros[..zeros.len().min((size - offset) as usize)], offset)?;
            file.sync()?;
        }
        Ok(())
    }

    /// A spare keeps its old frames: their seals name another segment, so they count for nothing.
    fn prepare(&self, segment: u64, size: u64, spare: Option<u64>) -> Result<Outcome<D>> {
        let name = Name::Log(segment);
        let file = match spare {
            Some(spare) => self.directory.rename(Name::Log(spare), name).and_then(|()| self.directory.open(name))?,
            None => self.directory.create(name)?,
        };
        let found = file.size()?;
        if found > size {
            file.truncate(size)?;
            file.sync()?;
        }
        self.fill(&file, found, size)?;
        self.directory.sync()?;
        Ok(if self.is_stopped() { Outcome::Nothing } else { Outcome::Prepared(segment) })
    }

    fn write(&self, mut snapshot: Box<Snapshot<D>>, steps: usize) -> Result<Outcome<D>> {
        for _ in 0..steps {
            if !snapshot.done && !self.is_stopped() {
                snapshot.step(&self.directory, self.step_bytes)?;
            }
        }
        Ok(Outcome::Wrote(snapshot))
    }

    fn free(&self, name: Name) -> Result<Outcome<D>> {
        let file = self.directory.open(name)?;
        let rest = file.size()?.saturating_sub(FREE_BYTES);
        if rest == 0 {
            return self.directory.remove(name).map(|()| Outcome::Nothing);
        }
        file.truncate(rest)?;
        file.sync()?;
        Ok(Outcome::Shrunk(name))
    }
}
