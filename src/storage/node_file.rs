//! The node file: who this node is, its term, and which other files hold its state.

use super::disk::{Directory, Disk, Handle};
use super::envelope::{self, Blocks, Magic};
use super::error::{ReadError, Result, attempt};
use super::frame::Address;
use super::names::Name;
use crate::state::encoding::{Token, record};
use crate::state::{NodeId, Stamp, Term, Uuid};

const MAGIC: &Magic = b"QUORNODE";
/// Each copy has a page of its own, so that no one write or bad sector touches both.
const COPY_BYTES: usize = 4096;

record! {
    /// What the node file holds.
    #[derive(Default)]
    pub struct Manifest {
        pub id: NodeId,
        pub term: Term,
        pub cluster: Option<Uuid>,
        /// Seeds the seal of each frame, so that no user's value can pass for one.
        pub salt: Token,
        /// How many times the directory has been opened.
        pub run: u32,
        /// The snapshot's number and stamp. Without one, replay starts on the empty state.
        pub snapshot: Option<(u64, Stamp)>,
        /// Where replay starts.
        pub start: Address,
        /// Every segment from that of `start` to this one exists.
        pub last_segment: u64,
        /// Frames below this number were synced. All others are of this run.
        pub synced: u64,
    }
}

impl Manifest {
    /// The first copy is written first, so it is the newer one whenever it is whole.
    pub fn decode(file: &[u8]) -> Result<Self, ReadError> {
        let copy = |offset| Blocks::unseal(file.get(offset..).unwrap_or_default(), MAGIC).map(|(_, manifest)| manifest);
        match (copy(0), copy(COPY_BYTES)) {
            (Err(ReadError::Damaged { problem, .. }), Err(ReadError::Damaged { .. })) => {
                Err(ReadError::damaged(0, format_args!("{problem}, and the second copy is damaged too")))
            }
            (Err(ReadError::Damaged { .. }), second) => second,
            (first, _) => first,
        }
    }

    pub fn has_state(&self) -> bool {
        self.cluster.is_some() || self.snapshot.is_some() || self.synced > 0
    }

    pub fn snapshot_number(&self) -> u64 {
        self.snapshot.map_or(0, |(number, _)| number)
    }

    fn encode(&self) -> Vec<u8> {
        let mut copy = envelope::seal(MAGIC, self);
        copy.resize(COPY_BYTES, 0);
        copy
    }
}

pub(super) struct NodeFile<D: Disk> {
    file: Handle<D>,
    pub manifest: Manifest,
}

impl<D: Disk> NodeFile<D> {
    /// Sets up an empty directory. The node file appears last, and whole.
    pub fn create(directory: &Directory<D>, id: NodeId) -> Result<()> {
        let salt = Token(attempt("draw a salt for", directory.0.path(), directory.0.salt())?);
        let manifest = Manifest { id, salt, start: Address::FIRST, last_segment: 1, ..Manifest::default() };
        directory.create(Name::Log(manifest.last_segment))?;
        let file = directory.create(Name::NewNode)?;
        file.write(&manifest.encode().repeat(2), 0)?;
        file.sync()?;
        directory.sync()?;
        directory.rename(Name::NewNode, Name::Node)
    }

    pub fn open(directory: &Directory<D>) -> Result<Self> {
        let file = directory.open(Name::Node)?;
        let manifest = Manifest::decode(&file.read(0, 2 * COPY_BYTES)?).map_err(|error| file.blame(error))?;
        let Address { number, offset, segment, .. } = manifest.start;
        if manifest.run == u32::MAX || [number, offset, segment].iter().any(|&it| it > u64::MAX / 2) {
            return Err(file.blame(ReadError::damaged(0, "one of its counts is too high to go on from")));
        }
        Ok(Self { file, manifest })
    }

    /// Stores the manifest. One copy is durable and whole at every moment, and both are in the end.
    pub fn save(&self) -> Result<()> {
        let copy = self.manifest.encode();
        for offset in [0, COPY_BYTES as u64] {
            self.file.write(&copy, offset)?;
            self.file.sync()?;
        }
        Ok(())
    }
}
