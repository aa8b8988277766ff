use std::{path::Path, time::Duration};

use quorate::config::{Config, ConfigError, Resolved};

use crate::assert_refused;

fn resolve(settings: &str) -> Result<Resolved, ConfigError> {
    let mut pairs = settings.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.try_fold(Config::new(), |config, (key, value)| config.set(key, value))?.resolve()
}

#[test]
fn no_settings_mean_siblings_on_loopback() {
    let resolved = resolve("").unwrap();
    assert!(resolved.unconfigured && resolved.bind.is_loopback() && resolved.publish == resolved.bind);
    assert_eq!(resolved.seed_hosts, Vec::from_iter((4747..=4751).map(|port| format!("127.0.0.1:{port}"))));
    assert_eq!(resolved.data_dir(4748), Path::new("quorate-data/4748"));
    assert_eq!(resolved.node_name(4748), format!("{}-4748", resolved.node_name(4747)));
    assert_eq!(resolved.node_name(9300), resolved.node_name(4747));
}

#[test]
fn any_discovery_setting_ends_the_unconfigured_mode() {
    for (settings, unconfigured, seeds) in [
        ("transport.port=4749 node.name=a network.host=localhost", true, 5),
        ("transport.port=9300", false, 5),
        ("cluster.initial_master_nodes=a", false, 5),
        ("discovery.seed_hosts=[]", false, 0),
        ("discovery.seed_hosts=localhost:1", false, 1),
        ("discovery.seed_providers=file", false, 0),
        ("discovery.type=single-node", false, 0),
        ("network.host=192.0.2.1 transport.port=4747 path.data=d security.allow_plaintext=true", false, 0),
    ] {
        let resolved = resolve(settings).unwrap();
        assert_eq!((resolved.unconfigured, resolved.seed_hosts.len()), (unconfigured, seeds), "{settings}");
    }
}

#[test]
fn leaving_loopback_lists_all_that_is_missing() {
    assert_refused(resolve("network.host=192.0.2.1"), &["security.certs", "path.data", "transport.port"]);
}

#[test]
fn conflicts_are_refused() {
    for (settings, words) in [
        ("discovery.type=single-node cluster.initial_master_nodes=a", "founds a cluster alone"),
        ("discovery.type=single-node node.roles=data", "must be able to lead"),
        ("discovery.type=single-node discovery.zen.minimum_master_nodes=2", "can never meet"),
        ("cluster.initial_master_nodes=a,b,a", "\"a\" twice"),
        ("cluster.initial_master_nodes=a node.name=a node.master=false", "cannot vote"),
        ("node.roles=voting_only", "without `master`"),
        ("node.name=a,b", "give one name"),
        ("transport.port=0", "path.data"),
        ("http.enabled=true http.port=5000 transport.port=5000", "both 5000"),
        ("discovery.seed_file=hosts.txt", "never be read"),
        ("cluster.fault_detection.interval=1s", "longer than"),
        ("network.publish_host=0.0.0.0", "wildcard"),
        ("network.host=127.0.0.1:4747", "transport.port"),
    ] {
        assert_refused(resolve(settings), &[words]);
    }
}

#[test]
fn typed_methods_equal_keys_and_report_bad_values_later() {
    let typed = Config::new().node_name("a").transport_port(4800).data_dir("d").seed_hosts(["x", "y"]);
    let keyed = [("node.name", "a"), ("transport.port", "4800"), ("path.data", "d"), ("discovery.seed_hosts", "x,y")];
    assert_eq!(Vec::from_iter(typed.settings().iter()).len(), keyed.len());
    assert!(typed.settings().iter().all(|pair| keyed.contains(&pair)), "{typed:?}");
    assert_refused(typed.node_lease(Duration::ZERO).node_name("b").resolve(), &["node.lease", "from 1s to 1h"]);
}
