//! One entry of the log, as bytes.

use super::FORMAT;
use super::error::ReadError;
use crate::state::encoding::{Encode, Token, record, take_all};
use crate::state::{Diff, Position};
use byteorder::{BigEndian, ByteOrder};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub(super) const HEADER_BYTES: usize = 40;
/// Frames start at multiples of this, which keeps the search for them short.
pub(super) const ALIGNMENT: usize = 8;
const SEALED_BYTES: usize = 32;

pub(super) const ACCEPT: u16 = 1;
pub(super) const COMMITTED: u16 = 2;

record! {
    /// A place in the log, and the frame that belongs there.
    #[derive(Copy, Default)]
    pub struct Address {
        pub segment: u64,
        pub offset: u64,
        /// Counts frames.
        pub number: u64,
        /// A frame of an earlier run than this is a leftover.
        pub run: u32,
    }
}

impl Address {
    pub const FIRST: Self = Self { segment: 1, offset: 0, number: 0, run: 0 };

    /// The address after a frame whose body has this length.
    pub fn after(self, length: usize) -> Self {
        let size = (HEADER_BYTES + length).next_multiple_of(ALIGNMENT);
        Self { offset: self.offset + size as u64, number: self.number + 1, ..self }
    }

    pub fn in_next_segment(self) -> Self {
        Self { segment: self.segment + 1, offset: 0, ..self }
    }
}

pub(super) enum Entry {
    Accept(Vec<Diff>),
    Committed(Position),
}

pub(super) struct Header {
    pub at: Address,
    /// Frames below this number had been synced when this one was written.
    pub synced: u64,
    pub length: u32,
    pub checksum: u32,
    pub format: u16,
    pub kind: u16,
}

impl Header {
    pub fn new(at: Address, synced: u64, kind: u16, body: &[u8]) -> Self {
        let length = body.len().try_into().expect("a chain of diffs is far shorter than 4 GiB");
        Self { at, synced, length, checksum: crc32fast::hash(body), format: FORMAT as u16, kind }
    }

    pub fn put(&self, salt: Token, out: &mut [u8]) {
        BigEndian::write_u64_into(&[self.at.number, self.synced], &mut out[..16]);
        BigEndian::write_u32_into(&[self.at.run, self.length, self.checksum], &mut out[16..28]);
        BigEndian::write_u16_into(&[self.format, self.kind], &mut out[28..SEALED_BYTES]);
        let seal = seal(out, salt, self.at.segment, self.at.offset);
        BigEndian::write_u64(&mut out[SEALED_BYTES..], seal);
    }

    /// The header in these bytes, if this directory's log once wrote it at this very place.
    #[inline]
    pub fn take(bytes: &[u8], salt: Token, segment: u64, offset: u64) -> Option<Self> {
        // The kind rules out nearly all other bytes before any hashing.
        if bytes[30] != 0 || bytes[31] == 0 {
            return None;
        }
        let (short, word, long) = (BigEndian::read_u16, BigEndian::read_u32, BigEndian::read_u64);
        (long(&bytes[SEALED_BYTES..]) == seal(bytes, salt, segment, offset)).then(|| Self {
            at: Address { segment, offset, number: long(bytes), run: word(&bytes[16..]) },
            synced: long(&bytes[8..]),
            length: word(&bytes[20..]),
            checksum: word(&bytes[24..]),
            format: short(&bytes[28..]),
            kind: short(&bytes[30..]),
        })
    }

    pub fn entry(&self, body: &[u8]) -> Result<Entry, ReadError> {
        let entry = match self.kind {
            _ if u32::from(self.format) > FORMAT => return Err(ReadError::Newer(self.format.into())),
            ACCEPT => take_all(body).map(Entry::Accept),
            COMMITTED => Position::from_bytes(body).map(Entry::Committed),
            _ => return Err(ReadError::damaged(self.at.offset, "a frame of an unknown kind")),
        };
        entry.map_err(|error| ReadError::damaged(self.at.offset, error))
    }
}

fn seal(header: &[u8], salt: Token, segment: u64, offset: u64) -> u64 {
    let mut bytes = [0; SEALED_BYTES + 16];
    bytes[..SEALED_BYTES].copy_from_slice(&header[..SEALED_BYTES]);
    BigEndian::write_u64_into(&[segment, offset], &mut bytes[SEALED_BYTES..]);
    xxh3_64_with_seed(&bytes, salt.0)
}
