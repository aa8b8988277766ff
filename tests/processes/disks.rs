//! Disks that are full or read-only.

use crate::harness::{Process, command, tell, wait_for};
use crate::rig::{Server, files, start, wait_until};
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

/// A small file system, mounted in the namespace of a shell that does as it is told.
struct Disk {
    shell: Process,
    mount: tempfile::TempDir,
}

impl Disk {
    fn new() -> Option<Self> {
        let (mount, script) = (tempfile::tempdir().unwrap(), "exec unshare --mount sh -e");
        let shell = Process::spawn(command("sh").args(["-c", script]).stdin(Stdio::piped()));
        let mut disk = Self { shell, mount };
        if !disk.mount("-t tmpfs -o size=8m tmpfs") {
            tell("skipped, as no file system may be mounted");
            return None;
        }
        Some(disk)
    }

    fn mount(&mut self, options: &str) -> bool {
        let (seen, line) = (self.shell.output().len(), format!("mount {options} {:?}; echo\n", self.mount.path()));
        self.shell.child.stdin.as_ref().unwrap().write_all(line.as_bytes()).ok();
        wait_until("the mount", || self.shell.output().len() > seen || !self.shell.is_running());
        self.shell.is_running()
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/root{}/{name}", self.shell.child.id(), self.mount.path().display()).into()
    }

    fn fill(&self) {
        assert!(std::fs::write(self.path("filler"), vec![1; 8 << 20]).is_err());
    }
}

#[test]
fn a_master_whose_disk_fills_says_so_and_gives_way() {
    let Some(disk) = Disk::new() else { return };
    let mut servers = Server::founders(["a", "b", "c"]);
    servers[0].set("path.data", disk.path("data").display());
    let cli = start(&mut servers);
    while let master @ ("b" | "c") = cli.settled(3).as_str() {
        cli.ok(&format!("voters exclude {master}"));
        cli.ok("voters clear");
    }

    disk.fill();
    let (value, mut count) = ("v".repeat(100_000), 0);
    wait_for("the disk to be felt", || {
        cli.ok(&format!("put key-{count} {value}"));
        count += 1;
        (!servers[0].is_running()).then_some(())
    });
    servers[0].ends(1, &["No space left", "free some space"]);
    cli.ok("put afterwards 1");

    std::fs::remove_file(disk.path("filler")).unwrap();
    let again = servers[0].spawn().joined();
    (0..count).for_each(|key| assert!(again.ok(&format!("get key-{key} --local")) == value));
}

#[test]
fn a_read_only_disk_is_named_and_loses_nothing() {
    let Some(mut disk) = Disk::new() else { return };
    let mut server = Server::single();
    server.set("path.data", disk.path("data").display()).spawn().joined().ok("put kept 1");
    server.kill();
    let before = files(&server.data());
    assert!(disk.mount("-o remount,ro"));
    server.spawn().ends(2, &["Read-only", "path.data"]);
    assert!(files(&server.data()) == before);

    assert!(disk.mount("-o remount,rw"));
    assert_eq!(server.spawn().joined().ok("get kept"), "1");
}
