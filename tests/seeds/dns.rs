//! Names, and the `dns` provider.

use quorate::seeds::Finding;

use crate::{
    dns_mock::{DnsMock, Zone},
    rig::{Rig, begin, round},
};

#[test]
fn a_name_gives_all_its_addresses_and_is_looked_up_again_every_round() {
    let dns = DnsMock::start();
    let lookup = dns.serve(Rig::of("")).hosts(&["DB.test:1-2"]).start();
    round(&lookup).assert(&[], &["settings: DB.test:1-2: cannot resolve db.test: no such name"]);
    dns.put("db.test", Zone::Addresses(vec!["127.0.0.2", "::1", "127.0.0.2"]));
    round(&lookup).assert(&["127.0.0.2:1", "127.0.0.2:2", "[::1]:1", "[::1]:2"], &[]);
    dns.put("db.test", Zone::Addresses(vec!["127.0.0.3"]));
    round(&lookup).assert(&["127.0.0.3:1", "127.0.0.3:2"], &[]);
}

#[test]
fn names_that_fail_or_hang_do_not_hold_up_the_others() {
    let dns = DnsMock::start();
    dns.put("silent.test", Zone::Silence);
    dns.put("broken.test", Zone::ServerFailure);
    dns.put("good.test", Zone::Addresses(vec!["127.0.0.2"]));
    let rig = dns.serve(Rig::of("")).hosts(&["silent.test", "broken.test", "good.test"]);
    let lookup = rig.start();
    for _ in 0..2 {
        let running = begin(&lookup);
        let mut sources = [running.next(), running.next()].map(|finding| match finding {
            Finding::Addresses { source, .. } => format!("found {source}"),
            Finding::Problem { source, .. } => format!("lost {source}"),
            Finding::RoundOver => "over".into(),
        });
        sources.sort();
        assert_eq!(sources, ["found settings: good.test", "lost settings: broken.test"]);
    }
    let hurried = rig.hosts(&["silent.test"]).set("discovery.seed_resolver.timeout", "100ms");
    hurried.round().assert(&[], &["silent.test: no answer within 100ms"]);
}

#[test]
fn names_beyond_the_limit_of_resolvers_wait_their_turn() {
    let dns = DnsMock::start();
    dns.put("silent.test", Zone::Silence);
    dns.put("good.test", Zone::Addresses(vec!["127.0.0.2"]));
    let rig = dns.serve(Rig::of("")).set("discovery.seed_resolver.max_concurrent_resolvers", "1");
    rig.clone().hosts(&["gone.test", "good.test"]).round().assert(&["127.0.0.2:4747"], &["no such name"]);
    let rig = rig.hosts(&["silent.test", "good.test"]).set("discovery.seed_resolver.timeout", "300ms");
    rig.round().assert(&[], &["silent.test: no answer", "good.test: no answer"]);
}

#[test]
fn the_provider_follows_srv_records_and_plain_names() {
    let dns = DnsMock::start();
    let targets = [("n1.test", 9301), ("n2.test", 9302), ("gone.test", 9303), ("", 0)];
    dns.put("_quorate._tcp.test", Zone::Services(targets.map(|(name, port)| (name.into(), port)).into()));
    dns.put("n1.test", Zone::Addresses(vec!["127.0.0.2"]));
    dns.put("n2.test", Zone::Addresses(vec!["::1"]));
    dns.put("headless.test", Zone::Addresses(vec!["127.0.0.4", "127.0.0.5"]));
    let rig = dns.serve(Rig::of("dns")).set("discovery.dns.names", "_quorate._tcp.test, headless.test., _no._tcp.test");
    rig.round().assert(
        &["127.0.0.2:9301", "127.0.0.4:4747", "127.0.0.5:4747", "[::1]:9302"],
        &["dns: gone.test.:9303: cannot resolve", "SRV records of _no._tcp.test: no such name"],
    );
}

#[test]
fn an_answer_too_long_for_a_datagram_is_fetched_over_tcp() {
    let dns = DnsMock::start();
    dns.put("_quorate._tcp.test", Zone::Services((1..=80).map(|port| ("n1.test".into(), port)).collect()));
    dns.put("n1.test", Zone::Addresses(vec!["127.0.0.2"]));
    let outcome = dns.serve(Rig::of("dns")).set("discovery.dns.names", "_quorate._tcp.test").round();
    assert_eq!((outcome.found.len(), outcome.problems.len()), (80, 0), "{outcome:?}");
}

#[test]
fn impossible_settings_are_refused_at_the_start() {
    Rig::of("dns").assert_refused("`discovery.dns.names` is needed");
    Rig::of("dns").set("discovery.dns.names", "_quorate._tcp.test:1").assert_refused("remove the port");
    Rig::of("").set("discovery.dns.servers", "ns.test").assert_refused("give `ip` or `ip:port`");
    let unlisted = Rig { mocks: Vec::new(), ..DnsMock::start().serve(Rig::of("")) };
    unlisted.assert_refused("out of bounds");
}
