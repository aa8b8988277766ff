//! What all workloads share.

use std::fmt::Write;
use std::time::Duration;

const VALUE_BYTES: usize = 256;

/// A value that differs from every earlier one, so that no server can skip the write.
pub fn value() -> String {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    let mut value = String::with_capacity(VALUE_BYTES);
    write!(value, "{}{:09}", now.as_secs(), now.subsec_nanos()).expect("a string takes any text");
    value.push_str(&"x".repeat(VALUE_BYTES - value.len()));
    value
}

/// Makes another from one of [`value`]'s, for less than the quickest systems spend on a write.
pub fn renumber(value: &mut String, number: usize) {
    const DIGITS: usize = 12;
    value.truncate(VALUE_BYTES - DIGITS);
    write!(value, "{number:0DIGITS$}").expect("a string takes any text");
}

/// A key that no earlier invocation has used.
pub fn key(name: impl std::fmt::Display) -> String {
    format!("{}-{name}", std::process::id())
}

pub fn ms(d: Duration) -> f64 {
    d.as_secs_f64() * 1e3
}

pub fn cpu_seconds() -> f64 {
    let mut t = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `t` is a valid timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut t) };
    t.tv_sec as f64 + t.tv_nsec as f64 / 1e9
}
