//! Rebuilds the state from the snapshot and the log. It changes no file.

use super::chain::Chain;
use super::disk::{Directory, Disk};
use super::error::{ReadError, Result};
use super::frame::{Address, Entry};
use super::log_reader::{Tail, read_log};
use super::names::Name;
use super::node_file::Manifest;
use super::snapshot::SnapshotReader;
use crate::protocol::disk::Recovered;
use crate::state::{ClusterState, Diff, Mismatch, Position};
use std::collections::VecDeque;

const HISTORY_BYTES: usize = 8 << 20;

pub(super) struct Recovery {
    pub recovered: Recovered,
    pub chain: Chain<()>,
    pub tail: Tail,
    /// The size of the snapshot's state.
    pub snapshot_bytes: u64,
}

pub(super) fn recover<D: Disk>(directory: &Directory<D>, manifest: &Manifest) -> Result<Recovery> {
    let state = load_snapshot(directory, manifest)?;
    let snapshot_bytes = state.size();
    let mut replay = Replay { chain: Chain::on(state.position()), state, history: VecDeque::new(), history_bytes: 0 };
    let tail = read_log(directory, manifest, |frame, entry| replay.follow(frame, entry))?;
    let (pending, chain) = replay.chain.split();
    let Manifest { id, term, cluster, .. } = *manifest;
    let recovered = Recovered { id, term, cluster, base: replay.state, history: replay.history.into(), pending };
    Ok(Recovery { recovered, chain, tail, snapshot_bytes })
}

fn load_snapshot<D: Disk>(directory: &Directory<D>, manifest: &Manifest) -> Result<ClusterState> {
    let Some((number, stamp)) = manifest.snapshot else { return Ok(ClusterState::default()) };
    let file = directory.open(Name::Snapshot(number))?;
    let reader = SnapshotReader::new(file.stream(0)).map_err(|error| file.blame(error))?;
    if reader.stamp() != stamp {
        return Err(file.blame(ReadError::damaged(0, "it is not the snapshot that the node file names")));
    }
    reader.into_state().map_err(|error| file.blame(error))
}

/// A diff is applied only once it is known to be committed, so the one state is never shared and changes in place.
struct Replay {
    state: ClusterState,
    chain: Chain<Diff>,
    history: VecDeque<Diff>,
    history_bytes: usize,
}

impl Replay {
    fn follow(&mut self, frame: Address, entry: Entry) -> Result<(), Mismatch> {
        match entry {
            Entry::Committed(position) => self.commit(position),
            Entry::Accept(diffs) => diffs.iter().try_for_each(|diff| {
                self.chain.accept(diff, frame, diff.clone())?;
                if diff.proves_base_committed() { self.commit(diff.base) } else { Ok(()) }
            }),
        }
    }

    fn commit(&mut self, position: Position) -> Result<(), Mismatch> {
        for diff in self.chain.commit(position) {
            self.state.apply_diff(&diff)?;
            self.history_bytes += diff.size();
            self.history.push_back(diff);
            while self.history_bytes > HISTORY_BYTES
                && let Some(oldest) = self.history.pop_front()
            {
                self.history_bytes -= oldest.size();
            }
        }
        Ok(())
    }
}
