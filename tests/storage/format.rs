//! The stored format is the one in the spec, and stays readable.

use crate::rig::{accept, committed, open, promise, put};
use quorate::protocol::disk::Store;
use quorate::state::{ClusterState, Term, Topic};
use quorate::storage::{MemoryDisk, ReadError, SnapshotReader, write_snapshot};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The example's files, without the zeros at their ends. A line of a file is an offset, bytes in hex, and a comment.
fn files_in_spec() -> BTreeMap<String, Vec<u8>> {
    let blocks = include_str!("../../spec/storage.md").split("```").filter_map(|block| block.strip_prefix("file "));
    let file = |block: &str| {
        let (name, lines) = block.split_once('\n').unwrap();
        let mut bytes = Vec::new();
        for line in lines.lines() {
            let mut words = line.split('#').next().unwrap().split_whitespace();
            bytes.resize(words.next().unwrap().parse().unwrap(), 0);
            bytes.extend(words.map(|word| u8::from_str_radix(word, 16).unwrap()));
        }
        (
            name.to_owned(),
            if name == "node" { [&bytes[..], &vec![0; 4096 - bytes.len()], &bytes].concat() } else { bytes },
        )
    };
    blocks.map(file).collect()
}

fn example() -> (MemoryDisk, ClusterState) {
    let (disk, mut state) = (MemoryDisk::new(), ClusterState::default());
    let (mut storage, _) = open(&disk).unwrap();
    put(&mut state, 1, "a", b"x");
    storage.store(&[Store::Term(Term(1)), Store::Install(Arc::new(state.clone()))]).unwrap();
    storage.store(&[accept(&mut state, "b", b"y")]).unwrap();
    storage.store(&[committed(&state)]).unwrap();
    (disk, state)
}

#[test]
fn the_example_in_the_spec_is_what_gets_written() {
    let (written, mut shown) = (example().0.files(), files_in_spec());
    for (name, bytes) in &written {
        let shown = shown.entry(name.clone()).or_default();
        shown.resize(shown.len().max(bytes.len()), 0);
    }
    assert!(written == shown, "the format has changed, to {written:02x?}");
}

#[test]
fn the_example_in_the_spec_opens() {
    let disk = MemoryDisk::new();
    files_in_spec().iter().for_each(|(name, bytes)| disk.put_file(name, bytes));
    let (_, recovered) = open(&disk).unwrap();
    assert_eq!((recovered.term, promise(&recovered).accepted), (Term(1), example().1.stamp));
}

fn snapshot(keys: usize, value: &[u8]) -> (ClusterState, Vec<u8>) {
    let (mut state, mut bytes) = (ClusterState::default(), Vec::new());
    (0..keys).for_each(|key| drop(put(&mut state, 1, &key.to_string(), value)));
    write_snapshot(&mut bytes, state.stamp, state.contents(&Topic::Everything)).unwrap();
    (state, bytes)
}

fn read(bytes: &[u8]) -> Result<ClusterState, ReadError> {
    SnapshotReader::new(bytes)?.into_state()
}

#[test]
fn a_snapshot_of_many_chunks_reads_back() {
    let (state, bytes) = snapshot(100, &[7; 10_000]);
    let copy = read(&bytes).unwrap();
    assert_eq!(copy.stamp, state.stamp);
    assert!(copy.keys.iter().eq(state.keys.iter()));
}

#[test]
fn a_snapshot_that_is_cut_or_changed_anywhere_is_refused() {
    let (_, bytes) = snapshot(5, b"value");
    for offset in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[offset] ^= 0x40;
        for bad in [&changed, &bytes[..offset]] {
            assert!(matches!(read(bad), Err(ReadError::Damaged { .. })), "offset {offset}");
        }
    }
}
