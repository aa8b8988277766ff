//! The `settings` provider, and a client's list of servers.

use quorate::seeds::{Finding, Lookup};

use crate::rig::{Rig, begin, round};

#[test]
fn literal_addresses_and_the_end_arrive_before_the_call_returns() {
    let findings: Vec<_> = begin(&Rig::of("").hosts(&["127.0.0.2"]).start()).0.try_iter().collect();
    let addresses = vec!["127.0.0.2:4747".parse().unwrap()];
    assert_eq!(findings, [Finding::Addresses { source: "settings: 127.0.0.2".into(), addresses }, Finding::RoundOver]);
}

#[test]
fn every_form_of_entry_is_understood() {
    for (entry, found) in [
        (" 127.0.0.2:9300\t", &["127.0.0.2:9300"][..]),
        ("127.0.0.2:", &["127.0.0.2:4747"]),
        ("127.0.0.2 : 9300 - 9301", &["127.0.0.2:9300", "127.0.0.2:9301"]),
        ("[::1]", &["[::1]:4747"]),
        ("[::1]:65534-65535", &["[::1]:65534", "[::1]:65535"]),
    ] {
        Rig::of("").hosts(&[entry]).round().assert(found, &[]);
    }
    let rig = Rig::of("").set("discovery.seed_port", "9300-9301").hosts(&["127.0.0.2", "127.0.0.3:1"]);
    rig.round().assert(&["127.0.0.2:9300", "127.0.0.2:9301", "127.0.0.3:1"], &[]);
}

#[test]
fn a_bad_entry_is_refused_at_the_start_with_its_remedy() {
    for (entry, remedy) in [
        ("", "name the host"),
        (":4747", "name the host"),
        ("4747", "four numbers"),
        ("127.0.0.256", "four numbers"),
        ("0127.0.0.1", "four numbers"),
        ("::1", "in brackets"),
        ("[127.0.0.1]", "brackets are for"),
        ("[::1", "brackets are for"),
        ("[::1]4747", "brackets are for"),
        ("db:0", "from 1 to 65535"),
        ("db:65536", "from 1 to 65535"),
        ("db:9301-9300", "rising range"),
        ("db:1-65535", "at most 100 ports"),
        ("db:1 db:2", "between hosts"),
        ("db..test", "single dots"),
        ("db\u{1b}[2J", "letters, digits"),
        ("http://db:4747", "not a URL"),
        ("http://me:password@db", "\"@db\" is not"),
    ] {
        Rig::of("").hosts(&[entry]).assert_refused(remedy);
    }
    Rig::of("").set("discovery.seed_port", "0").assert_refused("`discovery.seed_port`");
}

#[test]
fn a_client_resolves_names_through_the_system() {
    let outcome = round(&Lookup::hosts(&["LocalHost:9300".into()]).unwrap());
    assert!(outcome.found.contains(&"127.0.0.1:9300".into()), "{outcome:?}");
}

#[test]
fn the_rig_resolves_nothing_without_a_dns_server_of_its_own() {
    Rig::of("").hosts(&["localhost"]).round().assert(&[], &["`discovery.dns.servers` is not set"]);
}

#[test]
#[cfg(not(any(feature = "dns", feature = "cloud")))]
fn a_provider_that_was_not_built_names_its_feature() {
    Rig::of("dns").assert_refused("cargo feature `dns`");
    for provider in ["ec2", "gce", "azure"] {
        Rig::of(provider).assert_refused("cargo feature `cloud`");
    }
}
