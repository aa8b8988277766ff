//! No peer's text may forge a log line or steer a terminal.

use log::{LevelFilter, Log, Metadata, Record};

struct Checker;

pub fn install() {
    if log::set_logger(&Checker).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}

impl Log for Checker {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let line = record.args().to_string();
        assert!(!line.contains(char::is_control), "{} logs a control character: {line:?}", record.target());
    }

    fn flush(&self) {}
}
