//! Reads the log, and tells a torn tail from damage.

use super::disk::{Directory, Disk, Handle};
use super::error::{ReadError, Result};
use super::frame::{ALIGNMENT, Address, Entry, HEADER_BYTES, Header};
use super::names::Name;
use super::node_file::Manifest;
use crate::state::Mismatch;
use std::io::{self, BufReader, Read};

const READ_BYTES: u64 = 256 << 10;

/// How the log ends.
#[derive(Clone, Copy)]
pub(super) struct Tail {
    pub end: Address,
    /// From this offset in the last segment on, nothing proves that the frames were synced.
    pub doubtful_from: u64,
    /// The size of all the frames that were read.
    pub bytes: u64,
}

/// Passes each entry to `visit`, in order. It changes no file.
pub(super) fn read_log<D: Disk>(
    directory: &Directory<D>,
    manifest: &Manifest,
    mut visit: impl FnMut(Address, Entry) -> Result<(), Mismatch>,
) -> Result<Tail> {
    let mut next = manifest.start;
    let mut tail = Tail { end: next, doubtful_from: next.offset, bytes: 0 };
    let mut body = Vec::new();
    while next.segment <= manifest.last_segment {
        let file = directory.open(Name::Log(next.segment))?;
        let size = file.size()?;
        if size == 0 && manifest.run > 0 {
            return Err(file.blame(ReadError::damaged(0, "the file is empty")));
        }
        let mut input = BufReader::with_capacity(size.min(READ_BYTES) as usize, file.stream(next.offset));
        while let Some(header) = read_frame(&mut input, manifest, next, &mut body).map_err(|error| file.blame(error))? {
            let at = header.at;
            let entry = header.entry(&body).map_err(|error| file.blame(error))?;
            visit(at, entry).map_err(|error| file.blame(ReadError::damaged(at.offset, error)))?;
            next = at.after(header.length as usize);
            let doubtful_from = if header.synced == at.number { at.offset } else { tail.doubtful_from };
            tail = Tail { end: next, doubtful_from, bytes: tail.bytes + next.offset - at.offset };
        }
        next = next.in_next_segment();
    }
    check_tail(directory, manifest, tail.end)?;
    Ok(tail)
}

/// The frame that belongs at `at`, if it is there and whole.
fn read_frame(
    input: &mut impl Read,
    manifest: &Manifest,
    at: Address,
    body: &mut Vec<u8>,
) -> io::Result<Option<Header>> {
    let mut read = |count: u64, into: &mut Vec<u8>| {
        into.clear();
        input.by_ref().take(count).read_to_end(into)
    };
    if read(HEADER_BYTES as u64, body)? < HEADER_BYTES {
        return Ok(None);
    }
    let oldest_run = if at.number < manifest.synced { at.run } else { manifest.run };
    let header = Header::take(body, manifest.salt, at.segment, at.offset);
    let Some(header) = header.filter(|header| header.at.number == at.number && header.at.run >= oldest_run) else {
        return Ok(None);
    };
    let length = header.length as usize;
    let arrived = read(length.next_multiple_of(ALIGNMENT) as u64, body)?;
    body.truncate(length);
    Ok((arrived >= length && crc32fast::hash(body) == header.checksum).then_some(header))
}

/// Fails if anything on the disk proves that the frame that belongs at `end` had been synced.
fn check_tail<D: Disk>(directory: &Directory<D>, manifest: &Manifest, end: Address) -> Result<()> {
    let (mut synced, mut first_stray) = (manifest.synced, None);
    let mut from = end;
    while from.segment <= manifest.last_segment {
        find_headers(&directory.open(Name::Log(from.segment))?, manifest, from, |header| {
            synced = synced.max(header.synced);
            if header.at.number >= end.number && header.at.run >= end.run {
                first_stray.get_or_insert(header.at);
            }
        })?;
        from = from.in_next_segment();
    }
    if synced <= end.number {
        return Ok(());
    }
    // The lost frame may have been the first of the next segment.
    let is_next = |stray: Address| stray.segment > end.segment && (stray.offset > 0 || stray.number == end.number);
    let place = if first_stray.is_some_and(is_next) { end.in_next_segment() } else { end };
    let error = ReadError::damaged(place.offset, "a frame that had been synced is changed or gone");
    Err(error.in_file(directory.path_of(Name::Log(place.segment))))
}

/// Looks for headers at every place from `from` on, since a damaged frame does not tell where the next begins.
fn find_headers<D: Disk>(
    file: &Handle<D>,
    manifest: &Manifest,
    from: Address,
    mut found: impl FnMut(Header),
) -> Result<()> {
    let size = file.size()?;
    for start in (from.offset..size).step_by(READ_BYTES as usize) {
        let length = READ_BYTES.min(size - start) as usize;
        let bytes = file.read(start, length + HEADER_BYTES)?;
        for index in (0..length).step_by(ALIGNMENT) {
            if let Some(header) = Header::take(&bytes[index..], manifest.salt, from.segment, start + index as u64) {
                found(header);
            }
        }
    }
    Ok(())
}
