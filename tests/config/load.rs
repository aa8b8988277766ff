use std::{fs, path::Path};

use quorate::{
    config::{Config, ConfigError},
    state::settings::*,
};

use crate::assert_refused;

const CLEAN: &str =
    "cluster.name: orders\nnode.name: 007\nnode.attr.rack: 1.10\ndiscovery.seed_hosts: [a, \"[::1]:2\"]\n";

fn load_in(dir: &Path, yaml: &[u8], variables: &[(&str, &str)], overrides: &[&str]) -> Result<Settings, ConfigError> {
    let file = dir.join("quorate.yml");
    fs::write(&file, yaml).unwrap();
    let variables = variables.iter().map(|(name, value)| (name.into(), value.into()));
    let overrides = Vec::from_iter(overrides.iter().map(|text| text.to_string()));
    Config::load(Some(&file), variables, &overrides).map(|config| config.settings().clone())
}

fn load(yaml: impl AsRef<[u8]>, variables: &[(&str, &str)], overrides: &[&str]) -> Result<Settings, ConfigError> {
    load_in(tempfile::tempdir().unwrap().path(), yaml.as_ref(), variables, overrides)
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_typed() {
    let clean = load(CLEAN, &[], &[]).unwrap();
    assert_eq!(
        Vec::from_iter(clean.iter()),
        [
            ("cluster.name", "orders"),
            ("discovery.seed_hosts", "a,[::1]:2"),
            ("node.attr.rack", "1.10"),
            ("node.name", "007")
        ]
    );
    for variant in [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', "  # note\n\n"),
        CLEAN.replace(": ", " :   "),
        CLEAN.replace("orders", "'orders '").replace("cluster.name", "Cluster.Name"),
        CLEAN.replace("[a, \"[::1]:2\"]", "a , [::1]:2,"),
        CLEAN.replace("[a, \"[::1]:2\"]", "|\n  a\n  [::1]:2"),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}"),
        format!("---\n{CLEAN}network:\n  # host: x\n...\n"),
        "cluster:\n  name: orders\nnode:\n  name: \"007\"\n  attr: {rack: 1.10}\ndiscovery:\n  seed_hosts:\n  - a\n  -\n  - '[::1]:2'"
            .into(),
    ] {
        assert_eq!(load(&variant, &[], &[]).map_err(|error| error.to_string()), Ok(clean.clone()), "{variant:?}");
    }
    assert_eq!(load("# nothing yet\n", &[], &[]).unwrap(), Settings::default());
}

#[test]
fn a_fault_names_the_file_the_line_and_the_remedy() {
    for (yaml, words) in [
        ("node.name: a\nclutser.name: b", ["line 2", "did you mean `cluster.name`"]),
        ("\nnode:\n  lease: 5", ["line 3", "with a unit"]),
        ("node.name: a\nnode:\n  name: b", ["line 3", "line 1"]),
        ("node.name: a\n---\nnode.name: b", ["line 3", "keep one"]),
        ("discovery.seed_hosts: a\ndiscovery.zen.ping.unicast.hosts: b", ["line 2", "keep one"]),
        ("node.roles: [data]\nnode.master: true", ["line 2", "`node.roles`"]),
        ("node.name=a\nnode.lease=5s", ["line 1", "colon and a space"]),
        ("node.lease: 5s\nnode.name=a\npath.data: b", ["line 2", "expected ':'"]),
        ("node:\n\tname: a", ["line 2", "indent with spaces"]),
        ("discovery.seed_hosts:\n  - [::1]", ["line 2", "quote"]),
        ("cluster.name:\nnode.name: a", ["line 1", "has no value"]),
        ("cluster.name:\u{a0}a\nnode.name: a", ["line 1", "non-breaking space"]),
        ("node.nmae:", ["line 1", "`node.name`"]),
        ("node.name: ${POD}", ["line 1", "\"POD\" is not set"]),
    ] {
        assert_refused(load(yaml, &[], &[]), &["quorate.yml", words[0], words[1]]);
    }
    assert_refused(load(b"\xff\xfea\0", &[], &[]), &["quorate.yml", "save it as UTF-8"]);
    assert_refused(load("#".repeat(2 << 20), &[], &[]), &["1 MiB"]);
    assert_refused(load("{a: ".repeat(100) + &"}".repeat(100), &[], &[]), &["nested"]);
    assert_refused(Config::load(Some(Path::new("absent.yml")), [], &[]), &["absent.yml", "check the path"]);
}

#[test]
fn options_beat_variables_which_beat_the_file() {
    let variables = [("QUORATE_NODE_NAME", "b"), ("QUORATE_CLUSTER_NAME", "b"), ("QUORATE_NODE_ATTR_RACK_ID", "7")];
    let settings = load(CLEAN, &variables, &["cluster.name = c=d", "node.data=false"]).unwrap();
    assert_eq!(settings.get(&CLUSTER_NAME), "c=d");
    assert_eq!(settings.get(&NODE_NAME).unwrap(), "b");
    assert_eq!(settings.get(&NODE_ROLES), ["master"]);
    assert_eq!(Vec::from_iter(settings.group("node.attr")), [("rack", "1.10"), ("rack_id", "7")]);

    assert_refused(load("", &[("QUORATE_NODE_LEASE", "5")], &[]), &["QUORATE_NODE_LEASE", "with a unit"]);
    assert_refused(load("", &[], &["node.name:a"]), &["-E node.name=VALUE"]);
    assert_refused(load("", &[], &["node.name=a", "node.name=b"]), &["option 2", "keep one"]);
}

#[test]
fn variables_that_are_not_settings_do_no_harm() {
    let variables = [
        ("QUORATE_PORT", "tcp://10.0.0.1:4747"),
        ("QUORATE_HTTP_PORT", "tcp://10.0.0.1:4847"),
        ("QUORATE_TRANSPORT_PORT_4747_TCP_PORT", "4747"),
        ("QUORATE_SERVERS", "a:1"),
        ("QUORATE_CLUSTER_NAME", ""),
    ];
    assert_eq!(load("", &variables, &[]).unwrap(), Settings::default());
}

#[test]
fn placeholders_and_aliases_are_filled_in() {
    let yaml = "node.name: ${POD}.${ZONE:west}\ndiscovery.seed_hosts: &all [a, b]\ncluster.initial_master_nodes: *all";
    let settings = load(yaml, &[("POD", "a")], &[]).unwrap();
    assert_eq!(settings.get(&NODE_NAME).unwrap(), "a.west");
    assert_eq!(settings.get(&CLUSTER_INITIAL_MASTER_NODES), ["a", "b"]);
}

#[test]
fn paths_in_the_file_are_relative_to_it() {
    let dir = tempfile::tempdir().unwrap();
    let overrides = ["security.certs=certs", "discovery.seed_providers=file"];
    let settings = load_in(dir.path(), b"path.data: data", &[], &overrides).unwrap();
    assert_eq!(settings.get(&PATH_DATA), Some(dir.path().join("data")));
    assert_eq!(settings.get(&DISCOVERY_SEED_FILE), Some(dir.path().join("unicast_hosts.txt")));
    assert_eq!(settings.get(&SECURITY_CERTS), Some("certs".into()));
}
