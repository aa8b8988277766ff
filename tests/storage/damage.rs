//! A node never starts on less than it acknowledged, and a refusal changes no file.

use crate::rig::{Promise, Rig, accept, committed, do_chores, open, promise};
use quorate::protocol::disk::Store;
use quorate::state::{ClusterState, Term};
use quorate::storage::{MemoryDisk, StorageError};

/// A directory with a snapshot and several segments.
fn used(seed: u64) -> (MemoryDisk, Promise) {
    let mut rig = Rig::new(seed);
    rig.run(300).unwrap();
    rig.settle();
    assert!(rig.disk.files().keys().any(|name| name.starts_with("snapshot")));
    (rig.disk.fork(), rig.allowed[0])
}

/// The refusal, unless the node starts with all that it promised.
fn refusal(disk: &MemoryDisk, promised: Promise) -> Option<StorageError> {
    let operations = disk.operations();
    let error = open(disk).map(|(_, recovered)| assert_eq!(promise(&recovered), promised)).err()?;
    assert_eq!(disk.operations(), operations, "a refusal changed a file");
    assert!(error.to_string().contains("move this data directory aside"), "{error}");
    Some(error)
}

#[test]
fn any_changed_byte_is_harmless_or_is_reported_with_its_place() {
    for seed in 0..2 {
        let (disk, promised) = used(seed);
        let mut refusals = 0;
        for (name, bytes) in disk.files() {
            for flipped in (0..bytes.len()).filter(|offset| name != "node" || offset % 4096 < 128) {
                let disk = disk.fork();
                disk.flip(&name, flipped);
                let Some(error) = refusal(&disk, promised) else { continue };
                let StorageError::Damaged { file, offset, .. } = &error else { panic!("{error}") };
                assert!(file.ends_with(&name) && *offset <= flipped as u64, "{name} at {flipped}: {error}");
                assert_ne!(name, "node", "one copy is enough");
                refusals += 1;
            }
        }
        assert!(refusals > 200);
    }
}

#[test]
fn a_removed_or_emptied_file_is_noticed() {
    let mut noticed = Vec::new();
    for seed in 0..20 {
        let (disk, promised) = used(seed);
        for name in disk.files().into_keys() {
            let (removed, emptied) = (disk.fork(), disk.fork());
            removed.remove_file(&name);
            emptied.put_file(&name, &[]);
            let error = refusal(&removed, promised);
            assert_eq!(error.is_some(), refusal(&emptied, promised).is_some());
            if let Some(error) = error {
                assert!(matches!(&error, StorageError::Missing { file } if file.ends_with(&name)), "{error}");
                noticed.push(name);
            }
        }
    }
    assert!(["node", "log", "snapshot"].iter().all(|kind| noticed.iter().any(|name| name.starts_with(kind))));
}

#[test]
fn a_node_that_has_only_voted_misses_its_node_file() {
    let disk = MemoryDisk::new();
    open(&disk).unwrap().0.store(&[Store::Term(Term(3))]).unwrap();
    disk.remove_file("node");
    assert!(matches!(refusal(&disk, Promise::default()), Some(StorageError::Missing { .. })));
}

#[test]
fn a_start_mends_either_copy_of_the_term() {
    let (disk, promised) = used(0);
    for offset in [20, 4096 + 20, 20] {
        disk.flip("node", offset);
        assert!(refusal(&disk, promised).is_none());
    }
    disk.flip("node", 20);
    disk.flip("node", 4096 + 20);
    assert!(refusal(&disk, promised).unwrap().to_string().contains("second copy"));
}

#[test]
fn a_later_mark_term_or_start_proves_that_the_last_batch_was_synced() {
    for proof in ["mark", "term", "start"] {
        let (disk, mut state) = (MemoryDisk::new(), ClusterState::default());
        let (mut storage, _) = open(&disk).unwrap();
        storage.store(&[accept(&mut state, "key", b"1")]).unwrap();
        match proof {
            "mark" => storage.store(&[committed(&state)]).unwrap(),
            "term" => storage.store(&[Store::Term(Term(2))]).unwrap(),
            _ => drop(open(&disk).unwrap()),
        }
        disk.flip("log-0000000001", 50);
        assert!(refusal(&disk, Promise::default()).is_some(), "{proof}");
    }
}

#[test]
fn a_newer_format_is_refused_as_such() {
    let (disk, _) = used(0);
    let mut node = disk.files()["node"].clone();
    node[11] = 2;
    let end = 16 + usize::from(node[15]);
    let checksum = crc32fast::hash(&node[..end]);
    node[end..end + 4].copy_from_slice(&checksum.to_be_bytes());
    disk.put_file("node", &node);
    let operations = disk.operations();
    assert!(matches!(open(&disk), Err(StorageError::Newer { format: 2, .. })));
    assert_eq!(disk.operations(), operations);
}

#[test]
fn files_of_others_are_left_alone() {
    let disk = MemoryDisk::new();
    let names = ["lost+found", "log-1", "log-0000000009.bak", "snapshot-old"];
    names.iter().for_each(|name| disk.put_file(name, b"mine"));
    (0..2).for_each(|_| do_chores(&mut open(&disk).unwrap().0).unwrap());
    assert!(names.iter().all(|name| disk.files()[*name] == b"mine"));
}

#[test]
fn a_full_or_read_only_disk_stops_the_storage_and_keeps_its_files_valid() {
    let faults = [(MemoryDisk::make_full as fn(&_), "free some space"), (MemoryDisk::make_read_only, "let this user")];
    for seed in 0..40 {
        let (fault, remedy) = faults[seed as usize % 2];
        let mut rig = Rig::new(seed);
        rig.run(seed as usize * 7).unwrap();
        fault(&rig.disk);
        let error = (0..2000).find_map(|_| rig.step().err()).unwrap();
        assert!(error.to_string().contains(remedy), "{error}");

        rig.disk.heal();
        let (storage, operations) = (rig.storage.as_mut().unwrap(), rig.disk.operations());
        assert!(storage.store(&[Store::Term(Term(999))]).unwrap_err().to_string().contains(remedy));
        assert!(storage.take_chore().is_none());
        assert_eq!(rig.disk.operations(), operations);
        rig.run(50).unwrap();
    }
}
