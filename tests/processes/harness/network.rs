//! Network namespaces with no way out. They have no names, so they vanish with the test, however it ends.

use super::{Process, command, wait_for};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Stdio;

pub struct Namespace(File);

impl Namespace {
    /// One with loopback up; or nothing, where this user may not make one.
    pub fn new() -> Option<Self> {
        let script = "exec unshare --net sh -c 'ip link set lo up && echo up && exec cat'";
        let mut holder = Process::spawn(command("sh").args(["-c", script]).stdin(Stdio::piped()));
        wait_for("a namespace", || (!holder.output().is_empty() || !holder.is_running()).then_some(()));
        holder.is_running().then(|| Self(File::open(format!("/proc/{}/ns/net", holder.child.id())).unwrap()))
    }

    /// The sockets, threads and processes that `work` makes are in the namespace, and stay there.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network)).unwrap();
            work()
        };
        std::thread::scope(|scope| scope.spawn(inside).join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn run(&self, script: &str) -> Result<(), String> {
        let output = self.enter(|| command("sh").args(["-ec", script]).output()).unwrap();
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
    }
}

/// Hosts in a namespace each, on one bridge.
pub struct Network {
    pub hosts: Vec<Namespace>,
    _switch: Namespace,
}

impl Network {
    /// Gives nothing without the right to make namespaces, or without iproute2 and nftables.
    pub fn new(hosts: usize) -> Option<Self> {
        let switch = Namespace::new()?;
        switch.run("ip link add name switch up type bridge; nft add table ip probe").ok()?;
        let plug_in = |index| {
            let host = Namespace::new().unwrap();
            let path = format!("/proc/{}/fd/{}", std::process::id(), host.0.as_raw_fd());
            let cable = format!("ip link add name port{index} up master switch type veth peer name eth0 netns {path}");
            switch.run(&cable).unwrap();
            host.run(&format!("ip address add {}/24 dev eth0; ip link set eth0 up", Self::address(index))).unwrap();
            host
        };
        Some(Self { hosts: (0..hosts).map(plug_in).collect(), _switch: switch })
    }

    pub fn address(host: usize) -> Ipv4Addr {
        Ipv4Addr::new(192, 0, 2, host as u8 + 1)
    }

    /// From now on, `host` silently drops what these others send it, and nothing else.
    pub fn deafen(&self, host: usize, to: &[usize]) {
        let drops: String = to.iter().map(|&other| format!("ip saddr {} drop; ", Self::address(other))).collect();
        let table = format!("table ip cuts {{ chain input {{ type filter hook input priority 0; {drops}}}; }}");
        self.hosts[host].run(&format!("nft 'add table ip cuts; delete table ip cuts; {table}'")).unwrap();
    }
}
