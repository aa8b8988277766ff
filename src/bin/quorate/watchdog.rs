//! Runs a command under a lock.
//!
//! The holder starts a watchdog, in a process group of its own, and keeps telling it until when the lock is sure to be
//! held. The watchdog starts the command in a third group, and ends that group by then unless it hears more. So the
//! command ends in time whatever happens to the holder; and if the watchdog dies instead, the holder ends it.

use crate::common::{BAD_USAGE, Exit};
use quorate::Guard;
use quorate::runtime::clock;
use quorate::state::Time;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

/// `EX_TEMPFAIL`.
pub const LOCK_LOST: u8 = 75;
/// How often the holder speaks, and the watchdog reads a clock that runs through suspend.
const BEAT: Duration = Duration::from_millis(25);

#[derive(clap::Args)]
pub struct Arguments {
    socket: PathBuf,
    /// How long the command has between SIGTERM and SIGKILL, in milliseconds.
    grace: u64,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

enum News {
    HeldUntil(Time),
    HolderGone,
    Ended(io::Result<ExitStatus>),
}

/// The holder's side. Gives the exit code.
pub fn run_guarded(command: &[OsString], guard: &Guard, lease: Duration, signals: Receiver<i32>) -> anyhow::Result<u8> {
    let no_socket = |error: io::Error| {
        Exit(BAD_USAGE, format!("can't make the watchdog's socket: {error}; set TMPDIR to a short, writable folder"))
    };
    let folder = tempfile::Builder::new().prefix("quorate-lock-").tempdir().map_err(no_socket)?;
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path).map_err(no_socket)?;
    let grace = (lease / 10).min(Duration::from_secs(5));
    let mut watchdog = Command::new(std::env::current_exe()?);
    watchdog
        .arg0("lock-watchdog")
        .arg("watchdog")
        .arg(&path)
        .arg(grace.as_millis().to_string())
        .arg("--")
        .args(command);
    let mut watchdog = watchdog.env("QUORATE_FENCE", guard.fence().to_string()).process_group(0).spawn()?;
    let mut socket = accept(&listener, &mut watchdog)?;
    drop((listener, folder));

    // The clock is read first, so a pause between the two can only shorten the time.
    let promise = |socket: &mut UnixStream| writeln!(socket, "{}", (clock::now() + guard.held_for()).0);
    promise(&mut socket)?;
    let mut line = String::new();
    BufReader::new(&socket).read_line(&mut line)?;
    let group = line.trim().parse::<u32>().ok();
    socket.set_nonblocking(true)?;

    let (report, ended) = mpsc::channel();
    std::thread::spawn(move || report.send(watchdog.wait()));
    let signal_group = |signal| group.into_iter().for_each(|group| send_signal(group, signal, true));
    let status = loop {
        match ended.recv_timeout(BEAT) {
            Err(RecvTimeoutError::Timeout) if guard.is_held() => drop(promise(&mut socket)),
            Err(RecvTimeoutError::Timeout) => break None,
            status => break Some(status??),
        }
        signals.try_iter().for_each(signal_group);
    };
    status.and_then(|status| status.code()).map(|code| code as u8).ok_or_else(|| {
        signal_group(Signal::KILL.as_raw());
        let why = if guard.is_held() { "the watchdog was killed" } else { "the lock was lost" };
        Exit(LOCK_LOST, format!("{why}, so the command was ended")).into()
    })
}

fn accept(listener: &UnixListener, watchdog: &mut Child) -> anyhow::Result<UnixStream> {
    listener.set_nonblocking(true)?;
    loop {
        match listener.accept() {
            Ok((socket, _)) => return Ok(socket.set_nonblocking(false).map(|()| socket)?),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
            Err(_) if watchdog.try_wait()?.is_some() => anyhow::bail!("the watchdog could not start"),
            Err(_) => std::thread::sleep(Duration::from_micros(200)),
        }
    }
}

impl Arguments {
    /// The watchdog's side. Gives the exit code.
    pub fn run(self) -> anyhow::Result<u8> {
        // Whoever kills or freezes everything named `quorate` must not get the watchdog too.
        #[cfg(target_os = "linux")]
        rustix::thread::set_name(c"lock-watchdog")?;
        crate::common::on_termination(|_| {})?;
        let (mut socket, grace) = (UnixStream::connect(&self.socket)?, Duration::from_millis(self.grace));
        let mut promises =
            BufReader::new(socket.try_clone()?).lines().map_while(|line| line.ok()?.parse().ok().map(Time));
        let lost = || Exit(LOCK_LOST, "the lock was lost, so the command was ended".into());
        let mut until = promises.next().filter(|&until| clock::now() + grace < until).ok_or_else(lost)?;

        // Outside the terminal's foreground group, a read from it would stop the command for good.
        let input = if io::stdin().is_terminal() { Stdio::null() } else { Stdio::inherit() };
        let program = &self.command[0];
        let spawned = Command::new(program).args(&self.command[1..]).stdin(input).process_group(0).spawn();
        let mut child = spawned.map_err(|error| spawn_failure(program, &error))?;
        let group = child.id();
        writeln!(socket, "{group}").ok();

        let (tell, news) = mpsc::channel();
        let on_end = tell.clone();
        std::thread::spawn(move || on_end.send(News::Ended(child.wait())));
        std::thread::spawn(move || {
            promises.map(News::HeldUntil).chain([News::HolderGone]).try_for_each(|it| tell.send(it))
        });
        let mut is_ending = false;
        let status = loop {
            let now = clock::now();
            if now >= until {
                break None;
            }
            if now + grace >= until && !std::mem::replace(&mut is_ending, true) {
                send_signal(group, Signal::TERM.as_raw(), true);
            }
            match news.recv_timeout(BEAT.min(until - now)) {
                Ok(News::HeldUntil(later)) if !is_ending => until = later,
                Ok(News::HolderGone) => until = until.min(clock::now() + grace),
                Ok(News::Ended(status)) => break Some(status).filter(|_| !is_ending),
                Ok(News::HeldUntil(_)) | Err(_) => {}
            }
        };
        // Nothing that the command left behind may outlive the lock.
        send_signal(group, Signal::KILL.as_raw(), true);
        Ok(exit_code(status.ok_or_else(lost)??))
    }
}

/// A process that has already ended is no error.
pub fn send_signal(pid: u32, signal: i32, to_group: bool) {
    if let Some((pid, signal)) = Pid::from_raw(pid as i32).zip(Signal::from_named_raw(signal)) {
        if to_group { kill_process_group(pid, signal) } else { kill_process(pid, signal) }.ok();
    }
}

/// As a shell gives it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}

pub fn spawn_failure(program: &OsStr, error: &io::Error) -> Exit {
    let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
    let advice = advice(Path::new(program), error.kind()).map(|advice| format!("; {advice}")).unwrap_or_default();
    Exit(code, format!("can't run {program:?}: {error}{advice}"))
}

/// The system says "no such file" also of a script whose interpreter it can't find.
fn advice(program: &Path, kind: ErrorKind) -> Option<&'static str> {
    let name = program.to_string_lossy();
    if !program.is_file() {
        return name.contains(' ').then_some("no shell reads it, so leave out the quotes, or write `-- sh -c '...'`");
    }
    let mut first_line = Vec::new();
    File::open(program).and_then(|file| BufReader::new(file.take(256)).read_until(b'\n', &mut first_line)).ok();
    match kind {
        ErrorKind::NotFound if !name.contains('/') => Some("put ./ before the name of a program in this folder"),
        ErrorKind::NotFound if first_line.ends_with(b"\r\n") => Some("its lines end in CRLF, so save it with LF"),
        ErrorKind::NotFound if first_line.starts_with(b"#!") => Some("the interpreter in its #! line is missing"),
        ErrorKind::PermissionDenied => Some("make it executable with `chmod +x`"),
        _ => None,
    }
}
