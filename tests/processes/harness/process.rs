//! A child process, with its output in files. Dropping it kills it.

use super::wait_for;
use rustix::process::{Pid, Signal, kill_process};
use std::process::{Child, Command};
use tempfile::NamedTempFile;

pub struct Process {
    pub child: Child,
    line: String,
    output: NamedTempFile,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let (output, log) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let child = command.stdout(output.reopen().unwrap()).stderr(log.reopen().unwrap()).spawn().unwrap();
        Self { child, line: format!("{:?}", command.get_args().collect::<Vec<_>>()), output, log }
    }

    pub fn output(&self) -> Vec<u8> {
        std::fs::read(&self.output).unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits for its end. A death by signal gives no code.
    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        wait_for("a process to end", || self.child.try_wait().unwrap()).code()
    }

    pub fn kill(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let text = String::from_utf8_lossy(&self.output()).into_owned() + &self.log();
            let lines: Vec<_> = text.lines().map(|line| format!("{line:.600}")).collect();
            eprintln!("--- {:.600}\n{}", self.line, lines[lines.len().saturating_sub(25)..].join("\n"));
        }
    }
}
