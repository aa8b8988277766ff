//! Facts and load figures of the machine and the process.

use super::handle::Handle;
use super::pending::lock;
use crate::protocol::Command;
use crate::state::{Host, Text};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};
use sysinfo::{MemoryRefreshKind, Pid, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

const SAMPLE_EVERY: Duration = Duration::from_secs(5);
const MAX_ADDRESSES: usize = 8;

type Gauges = BTreeMap<Text, f64>;

/// Shared by all the members on one loop, so that the system is asked once for all of them.
#[derive(Default)]
pub(crate) struct Machine {
    host: OnceLock<Host>,
    load: Mutex<Option<(System, Instant, Gauges)>>,
}

impl Machine {
    pub fn host(&self) -> &Host {
        self.host.get_or_init(|| {
            let system =
                System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()));
            let memory =
                system.map(|system| system.cgroup_limits().map_or(system.total_memory(), |it| it.total_memory));
            let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
            Host {
                name: System::host_name().unwrap_or_default().into(),
                os: std::env::consts::OS.into(),
                arch: std::env::consts::ARCH.into(),
                cpus: std::thread::available_parallelism().map_or(1, |count| count.get() as u32),
                memory: memory.unwrap_or(0),
                addresses: interfaces.iter().take(MAX_ADDRESSES).map(|it| it.ip().to_string().into()).collect(),
                pid: std::process::id(),
            }
        })
    }

    fn load(&self, is_server: bool) -> Gauges {
        let mut load = lock(&self.load);
        if let Some((.., gauges)) = load.as_ref().filter(|(_, taken, _)| taken.elapsed() < SAMPLE_EVERY / 2) {
            return gauges.clone();
        }
        let Ok(mut system) = load.take().map_or_else(System::new, |(system, ..)| Ok(system)) else {
            return Gauges::new();
        };
        let (pid, wanted) = (Pid::from_u32(std::process::id()), ProcessRefreshKind::nothing().with_cpu().with_memory());
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
        let mut gauges = Gauges::from_iter(System::load_average().map(|load| ("load_1m".into(), load.one)));
        if let Some(process) = system.process(pid) {
            gauges.insert("cpu_percent".into(), process.cpu_usage().into());
            gauges.insert("memory_bytes".into(), process.memory() as f64);
        }
        if is_server {
            system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
            gauges.extend(server_figures(&system, pid).filter_map(|(name, value)| Some((name.into(), value?))));
        }
        *load = Some((system, Instant::now(), gauges.clone()));
        gauges
    }
}

/// Clients leave these out, since there may be thousands of them.
fn server_figures(system: &System, pid: Pid) -> impl Iterator<Item = (&'static str, Option<f64>)> {
    let (load, process) = (System::load_average().ok(), system.process(pid));
    [
        ("host_load_5m", load.as_ref().map(|load| load.five)),
        ("host_load_15m", load.as_ref().map(|load| load.fifteen)),
        ("host_memory_bytes", Some(system.total_memory() as f64)),
        ("host_memory_used_bytes", Some(system.used_memory() as f64)),
        ("process_open_files", process.and_then(|it| Some(it.open_files()? as f64))),
        ("process_open_files_limit", process.and_then(|it| Some(it.open_files_limit()? as f64))),
        ("process_uptime_seconds", process.map(|it| it.run_time() as f64)),
    ]
    .into_iter()
}

/// Has a member report its load for as long as it runs. A server also reports on the disk of its data directory.
pub(crate) fn report_load(handle: &Arc<Handle>, data_dir: Option<PathBuf>) {
    let (member, mut last) = (Arc::downgrade(handle), None::<Instant>);
    handle.address.repeat(move || {
        let Some(handle) = member.upgrade().filter(|handle| !handle.shared.stopped.is_raised()) else { return false };
        if last.is_none_or(|last| last.elapsed() >= SAMPLE_EVERY) {
            last = Some(Instant::now());
            let mut gauges = handle.machine.load(handle.is_server);
            if let Some(disk) = data_dir.as_ref().and_then(|path| rustix::fs::statvfs(path).ok()) {
                gauges.insert("disk_total_bytes".into(), disk.f_blocks as f64 * disk.f_frsize as f64);
                gauges.insert("disk_free_bytes".into(), disk.f_bavail as f64 * disk.f_frsize as f64);
            }
            lock(&handle.gauges).0 = gauges;
            handle.tell(Command::Report { report: handle.report(), done: None });
        }
        true
    });
}
