//! Processes and network namespaces. The fault runner uses these too.

mod network;
mod process;

pub use network::{Namespace, Network};
pub use process::Process;

use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// Only a failing test waits this long, so it can be generous enough for a very busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);
pub const SERVER: &str = env!("CARGO_BIN_EXE_quorate-server");

/// A command that none of the developer's own settings reach.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).stdin(Stdio::null());
    command
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(2));
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// A free port below those that the kernel hands out, so that it is still free when its server restarts.
pub fn free_address() -> SocketAddr {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || 10_000 + (std::process::id() % 40 * 500 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 20_000;
    let mut addresses = std::iter::repeat_with(|| SocketAddr::from((Ipv4Addr::LOCALHOST, next() as u16)));
    addresses.find(|address| TcpListener::bind(address).is_ok()).unwrap()
}

/// Gets past the capture of a passing test's output.
pub fn tell(text: &str) {
    writeln!(std::io::stderr(), "{}: {text}", std::thread::current().name().unwrap_or_default()).ok();
}
