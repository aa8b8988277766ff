//! What happened in a run, for people. It costs nothing unless it is being recorded.

use std::cell::RefCell;
use std::fmt::{Arguments, Write};

use quorate::state::{Change, Time, encoding::take_all};
use quorate::wire::Message;

thread_local! {
    static RECORDING: RefCell<Option<(String, Time)>> = const { RefCell::new(None) };
}

macro_rules! note {
    ($($text:tt)+) => {
        if $crate::transcript::is_on() {
            $crate::transcript::write(format_args!($($text)+));
        }
    };
}

pub fn is_on() -> bool {
    RECORDING.with_borrow(Option::is_some)
}

pub fn set_time(now: Time) {
    RECORDING.with_borrow_mut(|recording| recording.iter_mut().for_each(|(_, time)| *time = now));
}

pub fn write(line: Arguments<'_>) {
    RECORDING.with_borrow_mut(|recording| {
        if let Some((text, now)) = recording {
            writeln!(text, "{:10.6} {line}", now.0 as f64 / 1e6).unwrap();
        }
    });
}

/// Runs something, and returns its transcript with the servers' own log lines.
pub fn record<T>(run: impl FnOnce() -> T) -> (T, String) {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
    RECORDING.set(Some(Default::default()));
    (run(), RECORDING.take().unwrap().0)
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        is_on()
    }

    fn log(&self, record: &log::Record<'_>) {
        note!("{} {}", record.level(), record.args());
    }

    fn flush(&self) {}
}

/// Anything, cut to fit a line.
pub fn brief(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").replace("Position ", "").chars().take(400).collect()
}

pub fn message(message: &Message) -> String {
    match message {
        Message::HandshakeRequest(_) | Message::HandshakeResponse(_) | Message::JoinRequest(_) => {
            message.variant().into()
        }
        Message::Probe(it) | Message::ProbeAnswer(it) => {
            let (kind, master) = (message.variant(), it.master.as_ref().map(|master| &master.name));
            format!(
                "{kind} term {}, holds {}, {:?}, ready {}, master {master:?}",
                it.term, it.accepted, it.candidacy, it.ready
            )
        }
        Message::Publish { diffs, committed } => {
            format!("Publish from {} to {}; committed {committed}", diffs[0].base, diffs[diffs.len() - 1].position())
        }
        Message::SnapshotChunk { state, index, .. } => format!("SnapshotChunk {index} of {}", state.position),
        other => brief(other),
    }
}

pub fn changes(body: &[u8]) -> String {
    let describe = |change: &Change| match change {
        Change::Member(it) => {
            format!("Member({}, lease {}, active {}, reachable {})", it.profile.name, it.lease, it.active, it.reachable)
        }
        other => brief(other),
    };
    take_all(body).unwrap().iter().map(describe).collect::<Vec<_>>().join(", ")
}
