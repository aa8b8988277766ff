//! Which seeds a test runs.
//!
//! - `SIM_SEEDS=0..5000` runs a range in place of the test's own.
//! - `SIM_SEED=17` replays one seed and prints its transcript.
//! - `SIM_FAILURES=10` goes on until that many seeds have failed.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::transcript;

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn number(text: &str) -> u64 {
    text.parse().unwrap_or_else(|_| panic!("expected a number, not {text:?}"))
}

pub fn each_seed(default: Range<u64>, mut run: impl FnMut(u64)) {
    let mut passes = |seed| catch_unwind(AssertUnwindSafe(|| run(seed))).is_ok();
    if let Some(seed) = variable("SIM_SEED") {
        let (passed, transcript) = transcript::record(|| passes(number(&seed)));
        println!("{transcript}");
        return assert!(passed, "seed {seed} failed");
    }
    let seeds = variable("SIM_SEEDS").map_or(default, |range| {
        let (start, end) = range.split_once("..").expect("SIM_SEEDS is a range, such as 0..5000");
        number(start)..number(end)
    });
    let most = variable("SIM_FAILURES").map_or(1, |most| number(&most) as usize);
    let failed = seeds.filter(|&seed| !passes(seed)).inspect(|seed| eprintln!("that was seed {seed}"));
    let failed: Vec<_> = failed.take(most).collect();
    assert!(failed.is_empty(), "the seeds {failed:?} failed; replay one with SIM_SEED={}", failed[0]);
}
