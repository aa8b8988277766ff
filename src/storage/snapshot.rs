//! The snapshot file, which is also the format of a backup.

use super::envelope::{self, Blocks, Magic};
use super::error::ReadError;
use crate::state::encoding::take_all;
use crate::state::{Change, ClusterState, Stamp, encode_chunk};
use std::io::{self, Read, Write};

const MAGIC: &Magic = b"QUORSNAP";
/// Small enough to stay in the processor's cache between its checksum and its decoding.
const CHUNK_BYTES: usize = 128 << 10;

/// Writes a whole snapshot, and flushes it.
pub fn write_snapshot(out: impl Write, stamp: Stamp, changes: impl IntoIterator<Item = Change>) -> io::Result<()> {
    let mut writer = SnapshotWriter::new(out, stamp)?;
    writer.write(changes)?;
    writer.finish().map(drop)
}

/// Turns changes into a snapshot's bytes, a chunk at a time.
pub(super) struct Encoder {
    checksum: u32,
}

impl Encoder {
    pub fn begin(stamp: Stamp) -> (Self, Vec<u8>) {
        let head = envelope::seal(MAGIC, &stamp);
        (Self { checksum: envelope::last_checksum(&head) }, head)
    }

    /// Appends a chunk of about `limit` bytes at most. If no change is left, it ends the snapshot and returns false.
    pub fn chunk(&mut self, changes: &mut impl Iterator<Item = Change>, limit: usize, out: &mut Vec<u8>) -> bool {
        let chunk = encode_chunk(changes, limit.clamp(1, CHUNK_BYTES));
        envelope::put_block(&chunk, &mut self.checksum, out);
        !chunk.is_empty()
    }
}

/// Writes a snapshot whose changes arrive bit by bit. It is valid only after [`SnapshotWriter::finish`].
pub struct SnapshotWriter<W> {
    out: W,
    encoder: Encoder,
}

impl<W: Write> SnapshotWriter<W> {
    /// Starts the snapshot of the state with this stamp.
    pub fn new(mut out: W, stamp: Stamp) -> io::Result<Self> {
        let (encoder, head) = Encoder::begin(stamp);
        out.write_all(&head)?;
        Ok(Self { out, encoder })
    }

    /// Adds changes.
    pub fn write(&mut self, changes: impl IntoIterator<Item = Change>) -> io::Result<()> {
        let mut changes = changes.into_iter().peekable();
        while changes.peek().is_some() {
            self.chunk(&mut changes)?;
        }
        Ok(())
    }

    /// Ends the snapshot, flushes it, and gives the output back.
    pub fn finish(mut self) -> io::Result<W> {
        self.chunk(&mut std::iter::empty())?;
        self.out.flush()?;
        Ok(self.out)
    }

    fn chunk(&mut self, changes: &mut impl Iterator<Item = Change>) -> io::Result<()> {
        let mut bytes = Vec::new();
        self.encoder.chunk(changes, CHUNK_BYTES, &mut bytes);
        self.out.write_all(&bytes)
    }
}

/// Reads a snapshot, and checks each chunk before it hands it out.
pub struct SnapshotReader<R> {
    blocks: Blocks<R>,
    stamp: Stamp,
    ended: bool,
}

impl<R: Read> SnapshotReader<R> {
    /// Reads the head of a snapshot.
    pub fn new(input: R) -> Result<Self, ReadError> {
        let (blocks, stamp) = Blocks::unseal(input, MAGIC)?;
        Ok(Self { blocks, stamp, ended: false })
    }

    /// Which state it holds.
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// The next changes, or `None` at the end. Only that shows that the snapshot is whole.
    pub fn next_changes(&mut self) -> Result<Option<Vec<Change>>, ReadError> {
        if self.ended {
            return Ok(None);
        }
        let changes: Vec<Change> = take_all(self.blocks.next()?).map_err(|error| self.blocks.damaged(error))?;
        self.ended = changes.is_empty();
        Ok((!self.ended).then_some(changes))
    }

    /// Builds the state, and checks it against the stamp's hash.
    pub fn into_state(mut self) -> Result<ClusterState, ReadError> {
        let mut state = ClusterState::default();
        while let Some(changes) = self.next_changes()? {
            changes.iter().for_each(|change| state.apply(change));
        }
        state.verify(self.stamp).map_err(|error| self.blocks.damaged(error))?;
        Ok(state)
    }
}
