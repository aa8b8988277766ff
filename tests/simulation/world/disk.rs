//! A server's disk threads: batches that take time, and chores that run in between.

use quorate::protocol::Input;
use quorate::protocol::disk::Store;
use quorate::state::Time;
use quorate::storage::{Chore, ChoreResult, MemoryDisk, Storage, StorageError};
use rand::RngExt;

use super::host::Inbound;
use super::{Event, HostId, Seen, World};

pub(super) struct Drive {
    storage: Storage<MemoryDisk>,
    queue: Vec<(u64, Store)>,
    /// When the batch at the front of the queue ends, and its length.
    batch: Option<(Time, usize)>,
    chore: Option<(Time, Stage)>,
    is_stalled: bool,
}

enum Stage {
    Taken(Chore<MemoryDisk>),
    Run(ChoreResult<MemoryDisk>),
}

impl Drive {
    pub fn new(storage: Storage<MemoryDisk>) -> Self {
        Self { storage, queue: Vec::new(), batch: None, chore: None, is_stalled: false }
    }

    fn write(&mut self, count: usize) -> Result<Vec<Store>, StorageError> {
        let stores: Vec<_> = self.queue.drain(..count).map(|(_, store)| store).collect();
        self.storage.store(&stores).map(|()| stores)
    }
}

impl World {
    fn drive(&mut self, host: HostId) -> Option<&mut Drive> {
        self.process(host)?.drive.as_mut()
    }

    pub fn set_disk_stalled(&mut self, host: HostId, is_stalled: bool) {
        if let Some(drive) = self.drive(host).filter(|drive| drive.is_stalled != is_stalled) {
            (drive.is_stalled, drive.batch) = (is_stalled, None);
            note!("* {}'s disk {}", self.hosts[host].name, if is_stalled { "stalls" } else { "moves again" });
            self.begin_sync(host);
        }
    }

    pub(super) fn store(&mut self, host: HostId, number: u64, store: Store) {
        if let Store::Accept(diffs) = &store {
            self.seen.push_back((host, Seen::Storing(diffs.clone())));
        }
        self.drive(host).expect("only a server stores").queue.push((number, store));
        self.begin_sync(host);
    }

    fn begin_sync(&mut self, host: HostId) {
        let slowness = if self.chance(0.01) { 10 } else { 1 };
        let at = self.now + self.up_to(self.hosts[host].sync_time * slowness);
        if let Some(drive) = self.drive(host).filter(|it| it.batch.is_none() && !it.queue.is_empty() && !it.is_stalled)
        {
            drive.batch = Some((at, drive.queue.len()));
            self.schedule(at, Event::Sync(host));
        }
    }

    pub(super) fn finish_sync(&mut self, host: HostId) {
        let now = self.now;
        let Some(drive) = self.drive(host) else { return };
        let Some((_, count)) = drive.batch.take_if(|(at, _)| *at == now) else { return };
        let number = drive.queue[count - 1].0;
        let stores = match drive.write(count) {
            Ok(stores) => stores,
            Err(error) => return self.fail_disk(host, error),
        };
        for store in stores {
            let seen = match store {
                Store::Term(term) => Seen::StoredTerm(term),
                Store::Accept(diffs) => Seen::StoredState(diffs[diffs.len() - 1].position()),
                Store::Install(state) => Seen::StoredState(state.position()),
                Store::Cluster(_) | Store::Committed(_) => continue,
            };
            self.seen.push_back((host, seen));
        }
        self.deliver(host, Inbound::Input(Input::Stored(number)));
        self.begin_sync(host);
        self.take_chore(host);
    }

    pub(super) fn take_chore(&mut self, host: HostId) {
        if let Some(chore) = self.drive(host).and_then(|drive| drive.storage.take_chore()) {
            self.put_off_chore(host, Stage::Taken(chore));
        }
    }

    fn put_off_chore(&mut self, host: HostId, stage: Stage) {
        let at = self.now + self.up_to(self.hosts[host].sync_time * 10);
        self.drive(host).unwrap().chore = Some((at, stage));
        self.schedule(at, Event::Chore(host));
    }

    pub(super) fn advance_chore(&mut self, host: HostId) {
        let now = self.now;
        let Some(drive) = self.drive(host) else { return };
        match drive.chore.take_if(|(at, _)| *at == now) {
            Some((_, Stage::Taken(chore))) => self.put_off_chore(host, Stage::Run(chore.run())),
            Some((_, Stage::Run(result))) => match drive.storage.finish_chore(result) {
                Ok(()) => self.take_chore(host),
                Err(error) => self.fail_disk(host, error),
            },
            None => {}
        }
    }

    fn fail_disk(&mut self, host: HostId, error: StorageError) {
        assert!(
            matches!(error, StorageError::Io { .. }),
            "{}'s storage refused its work: {error}",
            self.hosts[host].name
        );
        self.count("disks_failed");
        self.end(host, Some(error.to_string()));
    }

    /// Lets the work that is under way get as far as some write or sync, for a crash to follow.
    pub(super) fn interrupt_disk(&mut self, host: HostId) {
        let (disk, operations) = (self.hosts[host].disk.clone(), self.rng.random_range(0..6));
        let Some(drive) = self.drive(host) else { return };
        disk.fail_after(operations);
        if drive.write(drive.queue.len()).is_err() {
            self.count("writes_interrupted");
        } else if let Some((_, Stage::Taken(chore))) = drive.chore.take() {
            drive.storage.finish_chore(chore.run()).ok();
        }
        disk.heal();
    }
}
