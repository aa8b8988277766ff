//! Whatever happens to unsynced bytes, the node starts with all that it acknowledged.

use crate::rig::{Rig, accept, committed, open, promise, rng};
use quorate::state::ClusterState;
use quorate::storage::{MemoryDisk, StorageError};
use rand::RngExt;

const LOG: &str = "log-0000000001";

#[test]
fn an_acknowledged_store_survives_the_loss_of_every_unsynced_byte() {
    for seed in 0..10 {
        let mut rig = Rig::new(seed);
        rig.restart().unwrap();
        for _ in 0..300 {
            rig.step().unwrap();
            let copy = rig.disk.fork();
            copy.lose_unsynced();
            assert_eq!([promise(&open(&copy).unwrap().1)], rig.allowed[..], "seed {seed}");
        }
    }
}

#[test]
fn a_crash_at_every_write_point_loses_nothing() {
    for seed in 0..3 {
        for point in 0.. {
            let mut rig = Rig::new(seed);
            rig.disk.fail_after(point);
            if rig.run(200).is_ok() {
                assert!(point > 100);
                break;
            }
            rig.disk.crash(&mut rng(point));
            rig.run(20).unwrap_or_else(|error| panic!("seed {seed}, point {point}: {error}"));
        }
    }
}

/// Faults also strike during recovery, and a kill leaves the page cache to the next run.
#[test]
fn repeated_kills_and_crashes_lose_nothing() {
    let seeds = std::env::var("QUORATE_SEEDS").map_or(200, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let mut rig = Rig::new(seed);
        for _ in 0..30 {
            rig.disk.fail_after(rig.rng.random_range(0..50));
            let steps = rig.rng.random_range(0..80);
            if let Err(error) = rig.run(steps) {
                assert!(matches!(error, StorageError::Io { .. }), "seed {seed}: {error}");
            }
            if rig.rng.random_bool(0.6) {
                rig.disk.crash(&mut rig.rng);
            }
        }
        rig.disk.heal();
        rig.restart().unwrap();
    }
}

#[test]
fn the_unsynced_tail_may_be_cut_or_zeroed_or_holed_at_any_offset() {
    let (disk, mut state) = (MemoryDisk::new(), ClusterState::default());
    let (mut storage, _) = open(&disk).unwrap();
    storage.store(&[accept(&mut state, "kept", b"1")]).unwrap();
    let (before, mut whole) = (disk.fork(), vec![state.stamp]);
    let mut stores = Vec::new();
    for key in ["a", "b"] {
        stores.extend([accept(&mut state, key, b"2"), committed(&state)]);
        whole.push(state.stamp);
    }
    storage.store(&stores).unwrap();

    let (old, new) = (&before.files()[LOG], &disk.files()[LOG]);
    let tail = old.iter().zip(new).position(|(old, new)| old != new).unwrap();
    for offset in tail..new.len() {
        let zeroed = |from: usize, to: usize| [&new[..from], &vec![0; to - from], &new[to..]].concat();
        for torn in
            [new[..offset].to_vec(), zeroed(offset, new.len()), zeroed(tail, offset), zeroed(offset, offset + 1)]
        {
            before.put_file(LOG, &torn);
            let (_, recovered) = open(&before.fork()).unwrap_or_else(|error| panic!("offset {offset}: {error}"));
            assert!(whole.contains(&promise(&recovered).accepted));
        }
    }
}

#[test]
fn a_frame_behind_a_tear_stays_dead_when_the_gap_is_filled() {
    // At some lengths the first frame ends with a block, so writing it again leaves the second one as it is.
    let mut survivors = 0;
    for length in 1..=64 {
        let (disk, mut state) = (MemoryDisk::new(), ClusterState::default());
        let first = accept(&mut state, "a", &vec![1; length]);
        let kept = state.stamp;
        open(&disk).unwrap().0.store(&[first.clone(), accept(&mut state, "b", b"stale")]).unwrap();
        disk.flip(LOG, 0);
        open(&disk).unwrap().0.store(&[first]).unwrap();
        survivors += usize::from(disk.files()[LOG].windows(5).any(|bytes| bytes == b"stale"));
        assert_eq!(promise(&open(&disk).unwrap().1).accepted, kept);
    }
    assert!(survivors > 0);
}

#[test]
fn a_value_that_looks_like_a_log_proves_nothing() {
    let (other, mut state) = (MemoryDisk::new(), ClusterState::default());
    let (mut storage, _) = open(&other).unwrap();
    (0..5).for_each(|_| storage.store(&[accept(&mut state, "key", b"1")]).unwrap());
    for shift in 0..8 {
        let (disk, value) = (MemoryDisk::new(), [&vec![0; shift][..], &other.files()[LOG]].concat());
        open(&disk).unwrap().0.store(&[accept(&mut ClusterState::default(), "key", &value)]).unwrap();
        disk.flip(LOG, 0);
        assert!(open(&disk).unwrap().1.pending.is_empty());
    }
}

#[test]
#[should_panic(expected = "which is none of")]
fn the_rig_notices_a_lost_write() {
    let mut rig = Rig::new(1);
    rig.run(50).unwrap();
    let old = rig.disk.fork();
    rig.settle();
    rig.disk = old;
    rig.restart().unwrap();
}
