//! What the two binaries share: the allocator, the logger, and how they end.

use quorate::ErrorKind;
use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pub const REFUSED: u8 = 1;
pub const BAD_USAGE: u8 = 2;
pub const UNAVAILABLE: u8 = 3;
pub const UNKNOWN: u8 = 4;

/// An error of the binary's own, with its exit code.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Exit(pub u8, pub String);

pub fn start(default_level: &str) {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or(default_level))
        // It dumps whole requests, credentials included.
        .filter_module("ureq_proto", log::LevelFilter::Off)
        .format_timestamp_millis()
        .format_target(false)
        .init();
    // The usual soft limit of 1,024 descriptors is far too few for a server's clients.
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit { current: limit.maximum, ..limit };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).ok();
}

pub fn finish(program: &str, result: anyhow::Result<u8>) -> ExitCode {
    ExitCode::from(result.unwrap_or_else(|error| {
        let code = if let Some(Exit(code, _)) = error.downcast_ref() {
            *code
        } else if let Some(error) = error.downcast_ref::<quorate::Error>() {
            match error.kind() {
                ErrorKind::Setup | ErrorKind::Invalid => BAD_USAGE,
                ErrorKind::Unavailable => UNAVAILABLE,
                ErrorKind::Unknown => UNKNOWN,
                _ => REFUSED,
            }
        } else if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
        {
            // Whoever read the output has seen enough.
            return 0;
        } else {
            REFUSED
        };
        eprintln!("{program}: {error:#}");
        code
    }))
}

/// Calls `act`, on a thread of its own, for each signal that asks the process to end.
pub fn on_termination(mut act: impl FnMut(i32) + Send + 'static) -> std::io::Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM};
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new().name("signals".into()).spawn(move || signals.forever().for_each(&mut act)).map(drop)
}
