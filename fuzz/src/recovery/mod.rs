//! Snapshots, diffs and data directories come back exactly; or, once damaged, give an error or a state that works.

mod forge;

use crate::dice::Dice;
use crate::maker::Maker;
use crate::{decoding_limit, within_memory};
use quorate::protocol::disk::{Recovered, Store};
use quorate::state::encoding::Encode;
use quorate::state::{ClusterState, Diff, NodeId, Term, Token, Topic};
use quorate::storage::{MemoryDisk, Options, SnapshotReader, Storage, StorageError, write_snapshot};
use std::sync::Arc;

/// A state's tables take their first nodes whole.
const TABLE_BYTES: usize = 256 << 10;

pub fn run(input: &[u8]) {
    let mut maker = Maker::new(input);
    match maker.dice.below(4) {
        0 => snapshot(&mut maker),
        1 => diffs(&mut maker),
        _ => directory(&mut maker),
    }
}

fn step(maker: &mut Maker<'_>, state: &mut ClusterState, term: Term) -> Diff {
    let publication = maker.publication(state, term);
    publication.changes.iter().for_each(|change| maker.overhear(change));
    *state = publication.state;
    publication.diff
}

fn snapshot(maker: &mut Maker<'_>) {
    let mut state = ClusterState::default();
    (0..=maker.dice.below(8)).for_each(|_| drop(step(maker, &mut state, Term(1))));
    let mut file = Vec::new();
    write_snapshot(&mut file, state.stamp, state.contents(&Topic::Everything)).unwrap();
    let read = |file: &[u8]| {
        within_memory(decoding_limit(file.len()) + TABLE_BYTES, || SnapshotReader::new(file)?.into_state())
    };
    assert_eq!(read(&file).expect("a sound snapshot must load").stamp, state.stamp);
    for _ in 0..=maker.dice.below(3) {
        forge::blocks(&mut maker.dice, &mut file);
        read(&file).ok();
    }
}

fn diffs(maker: &mut Maker<'_>) {
    let mut state = ClusterState::default();
    while !maker.dice.is_empty() {
        let base = state.clone();
        let mut diff = step(maker, &mut state, Term(1));
        let apply = |diff: &Diff| {
            let (mut copy, size) = (base.clone(), diff.body.len() + base.size() as usize);
            within_memory(decoding_limit(size) + TABLE_BYTES, || copy.apply_diff(diff)).map(|_| copy.stamp)
        };
        assert_eq!(apply(&Diff::from_bytes(&diff.to_bytes()).unwrap()).expect("a sound diff must apply"), state.stamp);
        let mut body = diff.body.to_vec();
        maker.dice.damage(&mut body);
        diff.body = body.into();
        apply(&diff).ok();
    }
}

fn open(disk: &MemoryDisk) -> Result<(Storage<MemoryDisk>, Recovered), StorageError> {
    let size: usize = disk.files().values().map(Vec::len).sum();
    within_memory(decoding_limit(size) + TABLE_BYTES, || Storage::open(disk.clone(), NodeId(Token(1)), Options::TINY))
}

fn directory(maker: &mut Maker<'_>) {
    let disk = MemoryDisk::new();
    let damages = maker.dice.below(4);
    let forgery = maker.dice.bytes(31);
    write(maker, &disk).expect("a sound directory must work").expect("what was stored must come back");
    let mut dice = Dice(forgery);
    (0..damages).for_each(|_| forge::directory(&mut dice, &disk));
    let outcome = write(maker, &disk);
    assert!(damages > 0 || matches!(outcome, Ok(Some(()))), "a sound directory gave {outcome:?}");
}

/// Opens a directory, stores a few things, and gives `Some` if they are there afterwards.
fn write(maker: &mut Maker<'_>, disk: &MemoryDisk) -> Result<Option<()>, StorageError> {
    let (mut storage, recovered) = open(disk)?;
    let Some(mut state) = accepted(&recovered) else { return Ok(None) };
    let mut term = recovered.term.max(state.position().term).max(Term(1));
    for _ in 0..=maker.dice.below(16) {
        let store = match maker.dice.below(8) {
            ..4 => Store::Accept(vec![step(maker, &mut state, term)]),
            4 | 5 => Store::Committed(Arc::new(state.clone())),
            6 => {
                term = Term(term.0.saturating_add(1));
                Store::Term(term)
            }
            _ => {
                step(maker, &mut state, term);
                Store::Install(Arc::new(state.clone()))
            }
        };
        storage.store(&[store])?;
        for _ in 0..maker.dice.pick(&[2, 0, 16]) {
            storage.take_chore().map(|chore| storage.finish_chore(chore.run())).transpose()?;
        }
    }
    drop(storage);
    let found = accepted(&open(disk)?.1).map(|state| state.stamp);
    Ok((found == Some(state.stamp)).then_some(()))
}

fn accepted(recovered: &Recovered) -> Option<ClusterState> {
    let mut state = recovered.base.clone();
    recovered.pending.iter().all(|diff| state.apply_diff(diff).is_ok()).then_some(state)
}
