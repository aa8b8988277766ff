//! The fault runner: real servers under load, killed, frozen and partitioned, and what their callers saw, checked.
//!
//! `FAULTS_SECONDS` sets the length, `FAULTS_SEED` the choices (though not the timing), and `FAULTS_SERVER` another
//! build of `quorate-server`. `FAULTS_TLS=1` turns on TLS, whose handshakes are slow in an unoptimized build.

#![cfg(all(feature = "cli", feature = "tls", target_os = "linux"))]

mod checks;
mod faults;
#[path = "../processes/harness/mod.rs"]
mod harness;
mod history;
mod site;
mod workload;

use faults::Faults;
use harness::tell;
use history::{Ending, History};
use rand::{RngExt, SeedableRng};
use site::Site;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};
use workload::Workload;

type Random = rand::rngs::Xoshiro256PlusPlus;

/// Each round has keys of its own, which keeps the histories small enough to check.
const ROUND: Duration = Duration::from_secs(7);

fn variable(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.trim().parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn the_guarantees_hold_under_faults() {
    let length = Duration::from_secs(variable("FAULTS_SECONDS").unwrap_or(30));
    let seed = variable("FAULTS_SEED").unwrap_or_else(|| getrandom::u32().unwrap().into());
    let mut random = Random::seed_from_u64(seed);
    let mut site = Site::start(&mut random, variable("FAULTS_TLS") > Some(0));
    tell(&format!("FAULTS_SEED={seed}: {site}"));
    let mut faults = Faults::new(&site, Random::seed_from_u64(random.random()));
    let (start, mut holds, mut counts) = (Instant::now(), Vec::new(), BTreeMap::<&str, usize>::new());

    for round in 0.. {
        let workload = Workload::start(&site, format!("round-{round}/"), &mut random);
        let end = Instant::now() + ROUND;
        while Instant::now() < end {
            faults.strike(&mut site);
        }
        let history = workload.finish(&site);
        site.await_agreement();

        holds.extend(history.holds.iter().cloned());
        let verdict = (checks::linearizable(&history))
            .and_then(|()| checks::writes_and_watches(&history))
            .and_then(|()| checks::locks(&holds))
            .and_then(|()| checks::logs(&site.logs()));
        if let Err(violation) = verdict {
            site.note(format_args!("{history:#?}"));
            panic!("round {round}: {violation}");
        }
        count(&history).into_iter().for_each(|(what, count)| *counts.entry(what).or_default() += count);
        // On a busy machine it takes longer to have something to show.
        let has_evidence = ["writes", "reads", "watched", "holds"].iter().all(|what| counts[what] >= 10);
        if has_evidence && start.elapsed() + ROUND / 2 >= length {
            break;
        }
        assert!(start.elapsed() < length + 2 * harness::PATIENCE, "too little got done to check: {counts:?}");
    }
    counts.insert("elections", checks::elections(&site.logs()).count());
    tell(&format!("clean for {:.0?}: {counts:?}, under {:?}", start.elapsed(), faults.counts));
}

fn count(history: &History) -> [(&'static str, usize); 9] {
    let calls = |is_counted: fn(&Ending) -> bool| history.calls.iter().filter(|call| is_counted(&call.ending)).count();
    let sights = || history.watches.iter().flatten();
    [
        ("writes", calls(|ending| matches!(ending, Ending::Committed(_)))),
        ("reads", calls(|ending| matches!(ending, Ending::Read(_)))),
        ("failed conditions", calls(|ending| *ending == Ending::ConditionFailed)),
        ("refused", calls(|ending| *ending == Ending::Refused)),
        ("unknown", calls(|ending| *ending == Ending::Unknown)),
        ("watched", sights().filter(|sight| matches!(sight, history::Sight::Change(_))).count()),
        (
            "resyncs",
            sights().filter(|sight| matches!(sight, history::Sight::Contents(..))).count() - history.watches.len(),
        ),
        ("holds", history.holds.len()),
        ("holds lost", history.holds.iter().filter(|hold| hold.was_lost).count()),
    ]
}
