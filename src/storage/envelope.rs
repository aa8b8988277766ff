//! How the node file and a snapshot begin. This layout is the same in every format, so that a release can tell a
//! newer file from a damaged one.

use super::FORMAT;
use super::error::ReadError;
use crate::state::encoding::Encode;
use byteorder::{BigEndian, ByteOrder};
use std::io::Read;

pub(super) type Magic = [u8; 8];

pub(super) fn seal(magic: &Magic, contents: &impl Encode) -> Vec<u8> {
    let mut bytes = [&magic[..], &FORMAT.to_be_bytes()].concat();
    let mut checksum = crc32fast::hash(&bytes);
    put_block(&contents.to_bytes(), &mut checksum, &mut bytes);
    bytes
}

/// Appends a length, the body and a checksum that carries on from the one before.
pub(super) fn put_block(body: &[u8], checksum: &mut u32, out: &mut Vec<u8>) {
    let length = (body.len() as u32).to_be_bytes();
    *checksum = carry_on(*checksum, &length, body);
    for part in [&length, body, &checksum.to_be_bytes()] {
        out.extend_from_slice(part);
    }
}

pub(super) fn last_checksum(sealed: &[u8]) -> u32 {
    BigEndian::read_u32(&sealed[sealed.len() - 4..])
}

fn carry_on(checksum: u32, length: &[u8], body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(checksum);
    hasher.update(length);
    hasher.update(body);
    hasher.finalize()
}

/// Reads an envelope, and the blocks after it.
pub(super) struct Blocks<R> {
    input: R,
    /// Where the last block began. The first one includes the magic and the format.
    start: u64,
    end: u64,
    checksum: u32,
    buffer: Vec<u8>,
}

impl<R: Read> Blocks<R> {
    pub fn unseal<T: Encode>(input: R, magic: &Magic) -> Result<(Self, T), ReadError> {
        let mut blocks = Self { input, start: 0, end: 0, checksum: 0, buffer: Vec::new() };
        blocks.fill(12)?;
        if !blocks.buffer.starts_with(magic) {
            return Err(blocks.damaged(format_args!("it does not begin with {}", magic.escape_ascii())));
        }
        let format = BigEndian::read_u32(&blocks.buffer[magic.len()..]);
        blocks.checksum = crc32fast::hash(&blocks.buffer);
        let contents = T::from_bytes(blocks.read_block()?);
        if format > FORMAT {
            return Err(ReadError::Newer(format));
        }
        let contents = contents.map_err(|error| blocks.damaged(error))?;
        Ok((blocks, contents))
    }

    pub fn next(&mut self) -> Result<&[u8], ReadError> {
        self.start = self.end;
        self.read_block()
    }

    fn read_block(&mut self) -> Result<&[u8], ReadError> {
        self.fill(4)?;
        let length = BigEndian::read_u32(&self.buffer);
        self.fill(u64::from(length) + 4)?;
        let body = &self.buffer[..length as usize];
        self.checksum = carry_on(self.checksum, &length.to_be_bytes(), body);
        if self.checksum != last_checksum(&self.buffer) {
            return Err(self.damaged("the checksum does not match"));
        }
        Ok(body)
    }

    pub fn damaged(&self, problem: impl ToString) -> ReadError {
        ReadError::damaged(self.start, problem)
    }

    /// The buffer grows only as bytes arrive, so a damaged length reserves nothing.
    fn fill(&mut self, count: u64) -> Result<(), ReadError> {
        self.buffer.clear();
        if (self.input.by_ref().take(count).read_to_end(&mut self.buffer)? as u64) < count {
            return Err(self.damaged("the file ends too soon"));
        }
        self.end += count;
        Ok(())
    }
}
