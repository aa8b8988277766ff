//! Measures the storage alone, on the file system of the temporary directory: `cargo bench --bench storage`.

use quorate::protocol::disk::{Recovered, Store};
use quorate::state::encoding::Encode;
use quorate::state::{Change, ClusterState, Diff, Entry, NodeId, Position, Revision, Term, Version};
use quorate::storage::{Chore, ChoreResult, Options, RealDisk, Storage};
use rustix::time::{ClockId, clock_gettime};
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

const KEYS: u64 = 1_000_000;
/// About 100 KB of puts.
const BATCH: u64 = 360;

/// A storage with its chore thread.
struct Node {
    storage: Storage<RealDisk>,
    state: ClusterState,
    chores: mpsc::Sender<Chore<RealDisk>>,
    results: mpsc::Receiver<ChoreResult<RealDisk>>,
    worker: std::thread::JoinHandle<Duration>,
    busy: bool,
    latencies: Vec<Duration>,
    cpu: Duration,
}

fn open(path: &Path) -> (Storage<RealDisk>, Recovered) {
    Storage::open(RealDisk::open(path).unwrap(), NodeId::default(), Options::default()).unwrap()
}

fn thread_cpu() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

impl Node {
    fn start(path: &Path, what: &str) -> Self {
        let start = Instant::now();
        let (storage, Recovered { base: mut state, pending, .. }) = open(path);
        let bytes: u64 = path.read_dir().unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum();
        println!("open {what} ({} MB of files): {:.1?}", bytes / 1_000_000, start.elapsed());
        pending.iter().for_each(|diff| drop(state.apply_diff(diff).unwrap()));
        let ((chores, queue), (done, results)) = (mpsc::channel(), mpsc::channel());
        let worker = std::thread::spawn(move || {
            queue.iter().for_each(|chore| drop(done.send(Chore::run(chore))));
            thread_cpu()
        });
        Self { storage, state, chores, results, worker, busy: false, latencies: vec![], cpu: Duration::ZERO }
    }

    /// Stores one diff of `count` puts, scattered over `keys` keys, after a commit mark for the one before if asked.
    fn write(&mut self, count: u64, keys: u64, mark: bool) {
        let mut stores = Vec::from_iter(mark.then(|| Store::Committed(Arc::new(self.state.clone()))));
        let (base, base_revision, mut body) = (self.state.position(), self.state.revision(), Vec::new());
        for revision in (1..=count).map(|put| Revision(base_revision.0 + put)) {
            let key = format!("key/{:08}", revision.0 * 618_031 % keys).into();
            let entry = Entry::new([7; 256][..].into(), revision, None);
            for change in [Change::Begin(revision), Change::Put { key, entry }] {
                self.state.apply(&change);
                change.put(&mut body);
            }
        }
        self.state.seal(Position { term: Term(1), version: Version(base.version.0 + 1) });
        stores.push(Store::Accept(vec![Diff { base, base_revision, result: self.state.stamp, body: body.into() }]));

        let (start, cpu) = (Instant::now(), thread_cpu());
        if let Ok(result) = self.results.try_recv() {
            self.storage.finish_chore(result).unwrap();
            self.busy = false;
        }
        self.storage.store(&stores).unwrap();
        if let Some(chore) = self.storage.take_chore() {
            self.chores.send(chore).unwrap();
            self.busy = true;
        }
        self.latencies.push(start.elapsed());
        self.cpu += thread_cpu() - cpu;
    }

    fn stop(self, what: &str) {
        let Self { storage, chores, worker, mut latencies, cpu, state, .. } = self;
        // The process is about to end.
        std::mem::forget(state);
        drop((storage, chores));
        let (chore_cpu, count, total) = (worker.join().unwrap(), latencies.len(), latencies.iter().sum::<Duration>());
        latencies.sort();
        let [median, p99, max] = [count / 2, count * 99 / 100, count - 1].map(|index| latencies[index]);
        println!(
            "{what}: {count} syncs in {total:.2?}, median {median:.0?}, p99 {p99:.0?}, max {max:.0?}, \
             CPU {cpu:.0?} and {chore_cpu:.0?} in chores"
        );
    }
}

fn phase(root: &Path, number: u8) {
    let batches = |node: &mut Node, puts: u64| (0..puts.div_ceil(BATCH)).for_each(|_| node.write(BATCH, KEYS, false));
    let large = |what| Node::start(&root.join("large"), what);
    match number {
        0 => {
            let mut node = Node::start(&root.join("small"), "an empty directory");
            (0..10_000).for_each(|round| node.write(1, 1000, round % 250 == 0));
            node.stop("one put each");
        }
        1 => {
            let mut node = Node::start(&root.join("busy"), "an empty directory");
            (0..10_000).for_each(|round| node.write(BATCH, 1000, round % 50 == 0));
            node.stop("1 GB in batches of 100 KB");
        }
        2 => {
            let mut node = large("an empty directory");
            batches(&mut node, KEYS);
            node.stop("a million new keys");
        }
        3 => {
            // Without commit marks no snapshot has been written yet.
            let mut node = large("a million keys, all in the log");
            node.write(1, KEYS, true);
            while node.busy {
                node.write(1, KEYS, false);
            }
            node.stop("one put each, during a snapshot");
        }
        4 => {
            let mut node = large("a million keys, just after a snapshot");
            batches(&mut node, KEYS * 62 / 100);
            node.stop("overwrites");
        }
        _ => std::mem::forget(large("a million keys, with the next snapshot due")),
    }
}

/// Each phase has a process of its own, so that it starts on a fresh heap, as a restarted server does.
fn main() {
    let arguments: Vec<_> = std::env::args().collect();
    if let [_, flag, number, root] = &arguments[..]
        && flag == "--phase"
    {
        return phase(root.as_ref(), number.parse().unwrap());
    }
    let root = tempfile::tempdir().unwrap();
    for number in 0..6 {
        let mut child = std::process::Command::new(&arguments[0]);
        assert!(child.args(["--phase", &number.to_string()]).arg(root.path()).status().unwrap().success());
    }
}
