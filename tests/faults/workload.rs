//! One round's callers: members and plain ones, that read, write, watch and take turns at a lock.

use crate::Random;
use crate::harness::wait_for;
use crate::history::{Call, Ending, History, Hold, Put, Request, Sight};
use crate::site::{CALLER_HOSTS, Site};
use quorate::{Client, Cluster, ErrorKind, KeyChange, KeyValue, LockOptions, Subscription, WatchEvent};
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const KEYS: u8 = 3;
/// Written when a round is over.
const LAST_KEY: u8 = 9;
const LEASE: Duration = Duration::from_secs(1);

struct Round {
    prefix: String,
    values: AtomicU64,
    is_over: AtomicBool,
    /// How far the watches must get.
    last_revision: AtomicU64,
}

pub struct Workload {
    round: Arc<Round>,
    writers: Vec<JoinHandle<Vec<Call>>>,
    contenders: Vec<JoinHandle<Vec<Hold>>>,
    watchers: Vec<JoinHandle<Vec<Sight>>>,
    _members: Vec<Client>,
}

fn now() -> u64 {
    quorate::runtime::clock::now().0
}

impl Workload {
    /// Each host of callers gets one member and one plain caller.
    pub fn start(site: &Site, prefix: String, random: &mut Random) -> Self {
        let round = Arc::new(Round { prefix, values: 1.into(), is_over: false.into(), last_revision: u64::MAX.into() });
        let (mut members, mut handles, mut seeds) = (Vec::new(), Vec::new(), site.addresses.clone());
        for host in (site.addresses.len()..).take(CALLER_HOSTS) {
            seeds.shuffle(random);
            let options = site.options().lease(LEASE);
            let member = site.on_host(host, || Client::join(&seeds, options.clone()).wait().unwrap());
            handles.extend([
                member.cluster().clone(),
                site.on_host(host, || Cluster::connect(&seeds, options).wait().unwrap()),
            ]);
            members.push(member);
        }
        let watches = handles.iter().map(|cluster| (cluster.watch(&round.prefix), round.clone()));
        let watchers = watches.map(|(watch, round)| thread::spawn(move || round.follow(watch))).collect();
        let mut worker = |cluster: &Cluster| Worker {
            // A member retries across a failover, which is where it might apply a write twice.
            cluster: cluster.with_timeout(Duration::from_secs(if cluster.id().is_some() { 5 } else { 1 })),
            round: round.clone(),
            random: Random::seed_from_u64(random.random()),
        };
        let writers = handles.iter().chain(&handles).map(&mut worker).map(|it| thread::spawn(|| it.write())).collect();
        let contenders = handles.iter().map(worker).map(|it| thread::spawn(|| it.contend())).collect();
        Self { round, writers, contenders, watchers, _members: members }
    }

    /// The site must be healed. Then every watch must catch up, and every key be readable.
    pub fn finish(self, site: &Site) -> History {
        self.round.is_over.store(true, Relaxed);
        let mut calls: Vec<_> = self.writers.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
        let holds = self.contenders.into_iter().flat_map(|thread| thread.join().unwrap()).collect();
        let cluster = site.connect(&site.addresses);
        let mut call_until_done = |key, request: &dyn Fn() -> Request| {
            wait_for("an answer from the healed cluster", || {
                let call = self.round.call(&cluster, key, request(), 0);
                calls.push(call.clone());
                matches!(call.ending, Ending::Read(_) | Ending::Committed(_)).then_some(call)
            })
        };
        (0..KEYS).for_each(|key| _ = call_until_done(key, &|| Request::Get));
        let Call { request: Request::Put(value), ending: Ending::Committed(revision), .. } =
            call_until_done(LAST_KEY, &|| Request::Put(self.round.values.fetch_add(1, Relaxed)))
        else {
            unreachable!("a put ends with its revision")
        };
        self.round.last_revision.store(revision, Relaxed);
        wait_for("the watches to catch up", || self.watchers.iter().all(JoinHandle::is_finished).then_some(()));
        let watches = self.watchers.into_iter().map(|thread| thread.join().unwrap()).collect();
        History { calls, watches, last: Put { revision, key: LAST_KEY, value }, holds }
    }
}

fn put_of(entry: &KeyValue) -> Put {
    let key = entry.key.rsplit('/').next().unwrap().parse().unwrap();
    Put { revision: entry.revision.get(), key, value: str::from_utf8(&entry.value).unwrap().parse().unwrap() }
}

impl Round {
    fn follow(&self, mut watch: Subscription<WatchEvent>) -> Vec<Sight> {
        let (mut sights, mut contents, mut reached) = (Vec::new(), Vec::new(), 0);
        while reached < self.last_revision.load(Relaxed) {
            let Some(event) = watch.next_timeout(Duration::from_millis(100)).unwrap() else { continue };
            match event {
                WatchEvent::Resync => contents.clear(),
                WatchEvent::Present(entry) => contents.push(put_of(&entry)),
                WatchEvent::Synced(revision) => {
                    reached = revision.get();
                    sights.push(Sight::Contents(reached, std::mem::take(&mut contents)));
                }
                WatchEvent::Transaction { revision, changes } => {
                    let [KeyChange::Put(entry)] = &changes[..] else { panic!("no one made {changes:?}") };
                    assert_eq!(entry.revision, revision);
                    reached = revision.get();
                    sights.push(Sight::Change(put_of(entry)));
                }
            }
        }
        sights
    }

    /// A swap goes by the revision at which its old value was read.
    fn call(&self, cluster: &Cluster, key: u8, request: Request, revision: u64) -> Call {
        let (name, start) = (format!("{}{key}", self.prefix), now());
        let committed = |revision: quorate::Revision| Ending::Committed(revision.get());
        let result = match request {
            Request::Get => {
                cluster.get(name).wait().map(|it| Ending::Read(it.as_ref().map(put_of).unwrap_or_default()))
            }
            Request::Put(value) => cluster.put(name, value.to_string()).wait().map(committed),
            Request::Swap { new, .. } => cluster.compare_and_set(name, revision, new.to_string()).wait().map(committed),
        };
        let ending = result.unwrap_or_else(|error| match error.kind() {
            ErrorKind::ConditionFailed { .. } => Ending::ConditionFailed,
            ErrorKind::Unavailable | ErrorKind::UnknownLease => Ending::Refused,
            ErrorKind::Unknown => Ending::Unknown,
            kind => panic!("{request:?} failed as {kind:?}: {error}"),
        });
        Call { key, request, ending, start, end: now() }
    }
}

struct Worker {
    cluster: Cluster,
    round: Arc<Round>,
    random: Random,
}

impl Worker {
    fn is_on(&self) -> bool {
        !self.round.is_over.load(Relaxed)
    }

    fn write(mut self) -> Vec<Call> {
        let (mut calls, mut seen) = (Vec::new(), [Put::default(); KEYS as usize]);
        while self.is_on() {
            // Short bursts on one key make calls meet, and the pauses keep the load light.
            let key = self.random.random_range(0..KEYS);
            for _ in 0..3 {
                let (last, new) = (&mut seen[usize::from(key)], self.round.values.fetch_add(1, Relaxed));
                let requests = [Request::Get, Request::Put(new), Request::Swap { old: last.value, new }];
                let call = self.round.call(&self.cluster, key, requests[self.random.random_range(0..3)], last.revision);
                match call.ending {
                    Ending::Read(put) => *last = put,
                    Ending::Committed(revision) => *last = Put { revision, key, value: new },
                    _ => {}
                }
                calls.push(call);
            }
            thread::sleep(Duration::from_millis(self.random.random_range(0..300)));
        }
        calls
    }

    fn contend(mut self) -> Vec<Hold> {
        let mut holds = Vec::new();
        while self.is_on() {
            let guard = match self.cluster.lock_with("lock", LockOptions::new().timeout(2 * LEASE)).wait() {
                Ok(guard) => guard,
                Err(error) => {
                    use ErrorKind::{LockHeld, Unavailable, Unknown, UnknownLease};
                    assert!(matches!(error.kind(), LockHeld | Unavailable | Unknown | UnknownLease), "{error:?}");
                    thread::sleep(Duration::from_millis(20));
                    continue;
                }
            };
            // Half of the holders stay until they see a renewal, so that one who is cut off stays to the very end.
            let (start, stays, mut promised) = (now(), self.random.random::<bool>(), None);
            let was_lost = loop {
                // The clock is read first, so a pause here can only shorten the promise.
                let (time, left) = (now(), guard.held_for().as_micros() as u64);
                let is_done = promised.is_some_and(|promised| !stays || time + left > promised + 50_000);
                promised = promised.max((left > 0).then_some(time + left));
                if left == 0 || is_done {
                    break left == 0;
                }
                thread::sleep(Duration::from_millis(20));
            };
            let end = promised.map(|promised| promised.min(now()));
            holds.extend(end.map(|end| Hold { fence: guard.fence().get(), start, end, was_lost }));
        }
        holds
    }
}
