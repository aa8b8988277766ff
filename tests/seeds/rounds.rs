//! Providers of an application's own, and how rounds treat those that fail, hang or panic.

use std::{
    error::Error,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
    time::{Duration, Instant},
};

use quorate::seeds::{Finding, SeedProvider};

use crate::rig::{Rig, begin, round, round_that_finds};

type Hosts = Result<Vec<String>, Box<dyn Error + Send + Sync>>;

struct Provider<F>(&'static str, F);

impl<F: Fn() -> Hosts + Send + Sync + 'static> SeedProvider for Provider<F> {
    fn name(&self) -> &str {
        self.0
    }

    fn hosts(&self) -> Hosts {
        (self.1)()
    }
}

impl Rig {
    fn with(mut self, name: &'static str, hosts: impl Fn() -> Hosts + Send + Sync + 'static) -> Self {
        self.custom.push(Arc::new(Provider(name, hosts)));
        self
    }

    /// Adds a provider whose every call hangs until the test sends it a host, and counts its calls.
    fn with_hanging(self) -> (Self, mpsc::Sender<&'static str>, Arc<AtomicUsize>) {
        let ((release, released), calls) = (mpsc::channel(), Arc::new(AtomicUsize::new(0)));
        let (released, counted) = (Mutex::new(released), Arc::clone(&calls));
        let hosts = move || {
            counted.fetch_add(1, SeqCst);
            Ok(vec![str::to_owned(released.lock().unwrap().recv()?)])
        };
        (self.with("slow", hosts), release, calls)
    }
}

#[test]
fn one_that_fails_or_panics_is_a_problem_in_every_round_and_the_others_are_used() {
    let rig = Rig::of("")
        .with("failing", || Err("no\nluck".into()))
        .with("panicking", || panic!("oh dear"))
        .with("good", || Ok(vec!["127.0.0.2".into(), "::1".into()]));
    let lookup = rig.start();
    for _ in 0..3 {
        let problems = ["failing: no luck", "panicking: it panicked: oh dear", "good: ::1: "];
        round(&lookup).assert(&["127.0.0.2:4747"], &problems);
    }
}

#[test]
fn one_that_hangs_holds_up_neither_the_others_nor_later_rounds_which_share_its_answer() {
    let (rig, release, calls) = Rig::of("").with_hanging();
    let lookup = rig.with("good", || Ok(vec!["127.0.0.2".into()])).start();
    let rounds = [(); 20].map(|()| {
        let running = begin(&lookup);
        assert!(matches!(running.next(), Finding::Addresses { source, .. } if source == "good: 127.0.0.2"));
        running
    });
    release.send("127.0.0.3").unwrap();
    for running in rounds {
        running.finish().assert(&["127.0.0.3:4747"], &[]);
    }
    assert_eq!(calls.load(SeqCst), 1);
}

#[test]
fn one_that_hangs_is_reported_at_the_deadline_is_not_called_again_and_is_heard_when_it_answers() {
    let (rig, release, calls) = Rig::of("").set("discovery.seed_resolver.timeout", "300ms").with_hanging();
    let (lookup, start) = (rig.start(), Instant::now());
    // If each waited for the deadline, they would take a minute.
    for _ in 0..200 {
        round(&lookup).assert(&[], &["slow: no answer within 300ms"]);
    }
    assert!((Duration::from_millis(300)..Duration::from_secs(30)).contains(&start.elapsed()));
    release.send("127.0.0.3").unwrap();
    round_that_finds(&lookup).assert(&["127.0.0.3:4747"], &[]);
    assert_eq!(calls.load(SeqCst), 1);
}

#[test]
fn rounds_from_many_threads_each_end_once() {
    let lookup = Rig::of("").with("good", || Ok(vec!["127.0.0.2".into()])).start();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..200).for_each(|_| round(&lookup).assert(&["127.0.0.2:4747"], &[])));
        }
    });
}
