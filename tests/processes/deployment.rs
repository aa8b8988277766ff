//! What `docs/deployment.md` says to run, run: three servers over TLS, each in a network namespace of its own.

use crate::harness::{Network, Process, SERVER, command, tell};
use crate::rig::{CLI, Cli, wait_until};
use crate::tls::Authority;
use std::fs;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::{Arc, Mutex};

const PAGE: &str = include_str!("../../docs/deployment.md");
const SERVICE: &str = "quorate.default.svc.cluster.local";
/// The host of the operator and the DNS server. The others are for servers.
const OUTSIDE: usize = 0;

fn between(start: &str, end: &str) -> &'static str {
    PAGE.split_once(start).and_then(|(_, rest)| rest.split_once(end)).expect(start).0
}

fn folder_with(certs: String) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    symlink(certs, folder.path().join("certs")).unwrap();
    folder
}

#[test]
fn bare_hosts_find_each_other_by_a_file_that_comes_late() {
    let Some(network) = Network::new(4) else { return tell("skipped, as no network namespaces may be made") };
    let authority = Authority::new();
    let folders = [1, 2, 3].map(|host| (host, folder_with(authority.node(&format!("db{host}")))));
    let mut servers = folders.each_ref().map(|(host, folder)| {
        let file = folder.path().join("quorate.yml");
        let config = between("```yaml\n", "```").replace("node.name: db1", &format!("node.name: db{host}"));
        // The namespaces' addresses are for documentation, so none counts as private.
        fs::write(&file, config.replace("/var/lib/quorate", "data").replace("_site_", "_eth0_")).unwrap();
        network.hosts[*host].enter(|| Process::spawn(command(SERVER).arg("--config").arg(file)))
    });
    let at = |hosts: &[usize]| Cli::at(hosts.iter().map(|&host| (Network::address(host), 4747).into()));
    let admin = authority.client("admin");
    network.hosts[OUTSIDE].enter(|| {
        at(&[1]).with("--certs", &admin).has_no_master(&["unicast_hosts.txt", "no node named"]);
        let seeds: String = [1, 2, 3].map(|host| format!("{}\n", Network::address(host))).concat();
        folders.iter().for_each(|(_, folder)| fs::write(folder.path().join("unicast_hosts.txt"), &seeds).unwrap());

        let cli = at(&[1, 2, 3]).with("--certs", &admin);
        let master: usize = cli.settled(3)["db".len()..].parse().unwrap();
        cli.ok("put a 1");
        servers[master - 1].kill();
        assert_eq!(cli.ok("get a"), "1");
        at(&[1, 2, 3]).fails("--timeout 1s get a", 3, &["requires TLS"]);
    });
}

#[test]
fn pods_find_each_other_by_dns_and_again_at_new_addresses() {
    let Some(network) = Network::new(7) else { return tell("skipped, as no network namespaces may be made") };
    let (authority, pods) = (Authority::new(), Arc::new(Mutex::new(Vec::new())));
    let dns = network.hosts[OUTSIDE].enter(|| UdpSocket::bind((Network::address(OUTSIDE), 53))).unwrap();
    let published = pods.clone();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, from)) = dns.recv_from(&mut query) {
            dns.send_to(&answer(&query, &published.lock().unwrap()), from).ok();
        }
    });
    let certs = authority.node("quorate");
    let folders = [(); 3].map(|()| folder_with(certs.clone()));
    let start = |pod: usize, host: usize| {
        let arguments = between("args:\n", "env:").replace("$(POD_NAME)", &format!("quorate-{pod}"));
        let arguments = arguments.replace("$(POD_IP)", &Network::address(host).to_string());
        let mut server = command(SERVER);
        server.args(arguments.split_whitespace().filter(|word| *word != "-")).current_dir(&folders[pod]);
        server.env("QUORATE_DISCOVERY_DNS_SERVERS", Network::address(OUTSIDE).to_string());
        pods.lock().unwrap().push(Network::address(host));
        let server = network.hosts[host].enter(|| Process::spawn(&mut server));
        server.says(&["listening"]);
        server
    };
    let is_ready = |pod: usize, host: usize| {
        let mut probe = command("sh");
        probe.args(["-c", &format!("PATH=$0:$PATH; {}", between("- -c\n                - ", "\n"))]);
        probe.arg(Path::new(CLI).parent().unwrap()).current_dir(&folders[pod]);
        network.hosts[host].enter(|| probe.output()).unwrap().status.success()
    };

    for (first_host, line, output) in [(1, "put a 1", "revision"), (4, "get a", "1")] {
        pods.lock().unwrap().clear();
        let _first = start(0, first_host);
        assert!(!is_ready(0, first_host));
        let _others = [1, 2].map(|pod| start(pod, first_host + pod));
        (0..3).for_each(|pod| wait_until("a pod to be ready", || is_ready(pod, first_host + pod)));
        let cli = Cli::at([(Network::address(first_host), 4747).into()]).with("--certs", &certs);
        assert!(network.hosts[OUTSIDE].enter(|| cli.ok(line)).starts_with(output));
    }
}

/// As a headless service's: an SRV record for each pod, and an A record for each of their targets.
fn answer(query: &[u8], pods: &[Ipv4Addr]) -> Vec<u8> {
    let encode = |name: String| -> Vec<u8> {
        name.split('.').flat_map(|label| [&[label.len() as u8], label.as_bytes()].concat()).chain([0]).collect()
    };
    let end = 13 + query[12..].iter().position(|&byte| byte == 0).unwrap();
    let (name, kind) = (query[12..end].to_ascii_lowercase(), query[end + 1]);
    let records = pods.iter().enumerate().filter_map(|(pod, address)| {
        let target = encode(format!("quorate-{pod}.{SERVICE}"));
        let data = match kind {
            1 if name == target => address.octets().to_vec(),
            33 if name == encode(format!("_transport._tcp.{SERVICE}")) => {
                [&[0, 0, 0, 0], &4747_u16.to_be_bytes()[..], &target].concat()
            }
            _ => return None,
        };
        // The question's name and type, the class IN, 30 s to live, and the length.
        Some([&[0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 30, 0, data.len() as u8], &data[..]].concat())
    });
    let records: Vec<_> = records.collect();
    [&query[..2], &[0x85, 0x80, 0, 1, 0, records.len() as u8, 0, 0, 0, 0], &query[12..end + 4], &records.concat()]
        .concat()
}
