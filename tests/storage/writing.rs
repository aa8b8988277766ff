//! What stores and chores cost, and what they leave behind.

use crate::rig::{ID, accept, committed, do_chores, open, promise, put};
use quorate::protocol::disk::Store;
use quorate::state::ClusterState;
use quorate::storage::{MemoryDisk, Options, Storage, StorageError};
use std::sync::Arc;

fn used_bytes(disk: &MemoryDisk) -> usize {
    disk.files().iter().filter(|(name, _)| *name != "node").map(|(_, bytes)| bytes.len()).sum()
}

fn write(storage: &mut Storage<MemoryDisk>, state: &mut ClusterState, key: usize, value: &[u8]) {
    storage.store(&[accept(state, &key.to_string(), value), committed(state)]).unwrap();
}

#[test]
fn a_batch_costs_one_write_and_one_sync_and_a_mark_no_sync() {
    let (disk, mut state) = (MemoryDisk::new(), ClusterState::default());
    let (mut storage, _) = open(&disk).unwrap();
    for _ in 0..100 {
        let mut cost = |stores: &[Store]| {
            let (operations, syncs) = (disk.operations(), disk.syncs());
            storage.store(stores).unwrap();
            (disk.operations() - operations, disk.syncs() - syncs)
        };
        assert_eq!(cost(&[accept(&mut state, "a", b"1"), committed(&state), accept(&mut state, "b", b"2")]), (2, 1));
        assert_eq!(cost(&[committed(&state)]), (1, 0));
        assert_eq!(cost(&[committed(&state)]), (0, 0));
        do_chores(&mut storage).unwrap();
    }
}

#[test]
fn disk_use_follows_the_live_data() {
    let (disk, mut state) = (MemoryDisk::new(), ClusterState::default());
    let (mut storage, _) = open(&disk).unwrap();
    for (rounds, value) in [(1000, &[7; 500][..]), (200, &[])] {
        for round in 0..rounds {
            write(&mut storage, &mut state, round % 100, value);
            do_chores(&mut storage).unwrap();
            assert!(used_bytes(&disk) < 4 * state.size() as usize + 10_000, "{}", used_bytes(&disk));
        }
    }
    assert_eq!(open(&disk).unwrap().1.base.stamp, state.stamp);
}

#[test]
fn the_log_carries_on_while_a_chore_is_late() {
    let (disk, mut state) = (MemoryDisk::new(), ClusterState::default());
    let (mut storage, _) = open(&disk).unwrap();
    let late = storage.take_chore().unwrap();
    (0..300).for_each(|_| write(&mut storage, &mut state, 0, &[7; 100]));
    assert!(storage.take_chore().is_none());
    assert_eq!(open(&disk.fork()).unwrap().1.base.stamp, state.stamp);

    storage.finish_chore(late.run()).unwrap();
    for _ in 0..30 {
        write(&mut storage, &mut state, 0, &[7; 100]);
        do_chores(&mut storage).unwrap();
    }
    assert!(used_bytes(&disk) < 10_000);
}

#[test]
fn a_snapshot_rests_between_its_steps_until_the_log_runs_ahead() {
    let (disk, mut state) = (MemoryDisk::new(), ClusterState::default());
    let (mut storage, _) = open(&disk).unwrap();
    for key in 0..100 {
        do_chores(&mut storage).unwrap();
        write(&mut storage, &mut state, key, &[7; 200]);
    }
    let step = loop {
        match storage.take_chore() {
            Some(chore) if chore.allows_rest() => break chore,
            Some(chore) => storage.finish_chore(chore.run()).unwrap(),
            None => write(&mut storage, &mut state, 0, &[7; 200]),
        }
        assert!(state.revision().0 < 1000, "no snapshot allowed a rest");
    };
    let syncs = disk.syncs();
    storage.finish_chore(step.run()).unwrap();
    assert_eq!(disk.syncs(), syncs + 1);

    // A third of what the log may hold, so that no newer snapshot is planned.
    (0..15).for_each(|_| write(&mut storage, &mut state, 0, &[7; 200]));
    let snapshots = || disk.files().keys().filter(|name| name.starts_with("snapshot")).count();
    assert_eq!(snapshots(), 2);
    while let Some(chore) = storage.take_chore() {
        assert!(!chore.allows_rest());
        storage.finish_chore(chore.run()).unwrap();
    }
    assert_eq!(snapshots(), 1);
}

#[test]
fn an_install_overtakes_a_snapshot_that_is_being_written() {
    for chores_before in 0..8 {
        let (disk, mut state) = (MemoryDisk::new(), ClusterState::default());
        let (mut storage, _) = open(&disk).unwrap();
        (0..100).for_each(|round| write(&mut storage, &mut state, round % 20, &[7; 400]));
        for _ in 0..chores_before {
            let chore = storage.take_chore().into_iter();
            chore.for_each(|chore| storage.finish_chore(chore.run()).unwrap());
        }
        let chore = storage.take_chore();
        put(&mut state, 2, "installed", b"1");
        storage.store(&[Store::Install(Arc::new(state.clone()))]).unwrap();
        chore.into_iter().for_each(|chore| storage.finish_chore(chore.run()).unwrap());
        do_chores(&mut storage).unwrap();
        assert_eq!(disk.files().keys().filter(|name| name.starts_with("snapshot")).count(), 1);
        assert_eq!(open(&disk).unwrap().1.base.stamp, state.stamp);
    }
}

#[test]
fn a_chore_does_nothing_once_its_storage_is_gone() {
    let disk = MemoryDisk::new();
    let chore = open(&disk).unwrap().0.take_chore().unwrap();
    let operations = disk.operations();
    chore.run();
    assert_eq!(disk.operations(), operations);
}

#[test]
fn a_diff_that_could_not_be_replayed_is_refused() {
    let (disk, mut state) = (MemoryDisk::new(), ClusterState::default());
    put(&mut state, 1, "never stored", b"1");
    let result = open(&disk).unwrap().0.store(&[accept(&mut state, "key", b"2")]);
    assert!(matches!(result, Err(StorageError::Unconnected { .. })));
    assert!(promise(&open(&disk).unwrap().1).accepted.position.is_none());
}

#[test]
fn only_recent_diffs_come_back_as_history() {
    let (disk, mut state) = (MemoryDisk::new(), ClusterState::default());
    let (mut storage, _) = Storage::open(disk.clone(), ID, Options::default()).unwrap();
    (0..12).for_each(|_| storage.store(&[accept(&mut state, "key", &vec![7; 1_000_000])]).unwrap());
    let (_, recovered) = open(&disk).unwrap();
    assert_eq!((recovered.history.len(), recovered.base.position().version.0, recovered.pending.len()), (8, 11, 1));
}
