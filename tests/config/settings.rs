use std::{collections::BTreeSet, time::Duration};

use quorate::state::settings::*;

use crate::assert_refused;

fn canonical(key: &str, value: &str) -> Result<String, SettingError> {
    TABLE.validate(key, value).map(|(_, value)| value)
}

#[test]
fn every_declaration_is_sound() {
    let mut keys = BTreeSet::new();
    for spec in catalogue() {
        assert!(spec.keys().all(|key| keys.insert(key.replace('.', "_"))), "{} shares a key or variable", spec.name);
        assert_eq!(spec.validate(spec.name, spec.default).as_deref(), Ok(spec.default), "{}", spec.name);
        for bound in spec.bounds.iter().flat_map(|(least, greatest)| [least, greatest]) {
            spec.validate(spec.name, bound).unwrap();
        }
        assert!(!(spec.secret && spec.dynamic), "{} would put a secret in the state", spec.name);
    }
}

#[test]
fn values_take_one_canonical_form() {
    for (key, given, expected) in [
        ("node.lease", " 1500MS ", "1500ms"),
        ("node.lease", "1M", "1m"),
        ("node.lease", "1m 30s", "90s"),
        ("node.lease", "1.5s", "1500ms"),
        ("cluster.history_size", "1048576b", "1mb"),
        ("cluster.history_size", "1.5 GiB", "1536mb"),
        ("cluster.history_size", "0", "0b"),
        ("cluster.blocks.read_only", "TRUE", "true"),
        ("discovery.type", "Single_Node", "single-node"),
        ("transport.port", "9300 - 9305", "9300-9305"),
        ("node.roles", "[data, cluster_manager, master]", "master,data"),
        ("node.roles", "[]", ""),
        ("discovery.seed_hosts", r#"["a:1", "[::1]:2"]"#, "a:1,[::1]:2"),
        ("discovery.seed_hosts", "[::1], [::2]", "[::1],[::2]"),
        ("discovery.seed_hosts", "[::1]", "[::1]"),
    ] {
        assert_eq!(canonical(key, given).as_deref(), Ok(expected), "{key}={given}");
    }
}

#[test]
fn bad_values_name_the_remedy() {
    for (key, value, remedy) in [
        ("node.lease", "5", "with a unit"),
        ("node.lease", "999ms", "from 1s to 1h"),
        ("discovery.initial_state_timeout", "99999999999d", "at most"),
        ("cluster.history_size", "16", "with a unit"),
        ("cluster.history_size", "-1mb", "with a unit"),
        ("transport.port", "4751-4747", "rising range"),
        ("transport.port", "65536", "up to 65535"),
        ("node.roles", "master,ingest", "master, data, voting_only"),
        ("http.enabled", "yes", "true or false"),
        ("cluster.name", "", "give a value"),
        ("node.name", "a\x1b[2J", r"\u{1b}"),
        ("path.data", "~/data", "write the path out"),
    ] {
        assert_refused(canonical(key, value), &[key, remedy]);
    }
    assert_refused(canonical("cluster.metadata.a", &"x".repeat(70_000)), &["at most 65536 bytes"]);
}

#[test]
fn an_unknown_key_names_the_nearest() {
    for (key, nearest) in [
        ("cluster.nmae", "`cluster.name`"),
        ("seed_hosts", "`discovery.seed_hosts`"),
        ("node.attrs.zone", "`node.attr.*`"),
        ("discovery.zen.ping.unicast.host", "`discovery.seed_hosts`"),
    ] {
        assert_refused(canonical(key, "x"), &[key, nearest]);
    }
}

#[test]
fn other_spellings_and_families_read_back() {
    let mut settings = Settings::default();
    for (key, value) in [
        ("cluster.initial_cluster_manager_nodes", "a, b"),
        ("node.data", "false"),
        ("node.voting_only", "true"),
        ("node.attr.Zone", "west"),
        ("cluster.routing.allocation.awareness.force.zone.values", "a,b"),
    ] {
        settings.set(key, value).unwrap();
    }
    assert_eq!(settings.get(&CLUSTER_INITIAL_MASTER_NODES), ["a", "b"]);
    assert_eq!(settings.get(&NODE_ROLES), ["master", "voting_only"]);
    assert_eq!(settings.get(&NODE_LEASE), Duration::from_secs(5));
    assert_eq!(Vec::from_iter(settings.group("node.attr")), [("Zone", "west")]);
    let forced = Vec::from_iter(settings.members(&CLUSTER_ROUTING_ALLOCATION_AWARENESS_FORCE_VALUES));
    assert_eq!(forced, [("zone", vec!["a".to_owned(), "b".to_owned()])]);
}

#[test]
fn only_dynamic_settings_change_at_run_time() {
    let changed = validate_dynamic("discovery.zen.no_master_block", "ALL").unwrap();
    assert_eq!(changed, ("cluster.no_master_block".into(), "all".into()));
    assert_refused(validate_dynamic("node.name", "a"), &["cannot change at run time"]);
}

#[test]
fn secrets_are_never_shown() {
    let key = DISCOVERY_EC2_SECRET_KEY.name();
    let mut settings = Settings::default();
    settings.set(key, "hunter2").unwrap();
    let refusal = settings.set(key, "hunter2\u{7}").unwrap_err();
    let shown = format!("{settings:?} {:?} {refusal} {refusal:?}", Vec::from_iter(settings.group("discovery")));
    assert!(shown.contains(key) && !shown.contains("hunter2"), "{shown}");
    assert_eq!(settings.get(&DISCOVERY_EC2_SECRET_KEY).as_deref(), Some("hunter2"));
}
