use crate::rig::{Web, servers, web};
use quorate::Server;
use quorate::testing::LocalCluster;
use std::collections::{BTreeMap, BTreeSet};

fn scrape(web: Web) -> BTreeMap<String, f64> {
    let text = web.call("GET /metrics").text();
    assert!(text.ends_with("# EOF\n"));
    let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    samples.map(|(name, value)| (name.strip_prefix("quorate_").unwrap().into(), value.parse().unwrap())).collect()
}

#[test]
fn the_figures_follow_the_work() {
    let local = servers(2);
    let master = local.master().unwrap();
    let (web, follower) = (web(&local, master), web(&local, 1 - master));
    let (before, _watch) = (scrape(web), web.stream("/_watch", None));
    (0..10).for_each(|number| drop(web.send(&format!("PUT /_kv/{number}"), [0; 1000]).ok()));
    let after = scrape(web);
    for (name, least) in [
        ("revision", 10.0),
        ("commits_total", 10.0),
        ("tasks_published_total", 10.0),
        ("bytes_published_total", 1e4),
        ("state_bytes", 1e4),
        ("syncs_total", 1.0),
        ("commit_seconds_total", 1e-6),
        ("sync_seconds_total", 1e-6),
        ("loop_seconds_total", 1e-6),
        ("subscriptions", 1.0),
        ("http_write_seconds_count", 10.0),
    ] {
        assert!(after[name] - before[name] >= least, "{name} went from {} to {}", before[name], after[name]);
    }
    assert_eq!(after[r#"members{kind="server",status="active"}"#], 2.0);
    assert!(after.contains_key(&format!(r#"follower_lag_versions{{follower="n{}"}}"#, 1 - master)));
    assert_eq!([after["is_master"], scrape(follower)["is_master"], scrape(follower)["has_master"]], [1.0, 0.0, 1.0]);
}

#[test]
fn a_name_stays_a_label() {
    let start = |_, config: quorate::Config| Ok(Server::builder(config.http_port(0).cluster_name(r#"a"} 1\"#)).http());
    let local = LocalCluster::start_with(1, start).unwrap();
    assert!(web(&local, 0).call("GET /metrics").text().contains(r#"{cluster="a\"} 1\\",node="n0""#));
}

#[test]
fn the_manual_names_just_the_metrics_that_exist() {
    let local = servers(2);
    let web = web(&local, local.master().unwrap());
    web.call("GET /_ready").ok();
    let is_part = |name: &&str| ["_bucket", "_sum", "_count"].iter().any(|part| name.ends_with(part));
    let samples = scrape(web);
    let names = samples.keys().map(|sample| sample.split('{').next().unwrap());
    let served = BTreeSet::from_iter(names.filter(|name| !is_part(name)).chain(["http_write_seconds"]));
    let words = include_str!("../../docs/monitoring.md").split(|c: char| !c.is_ascii_lowercase() && c != '_');
    assert_eq!(
        BTreeSet::from_iter(words.filter_map(|word| word.strip_prefix("quorate_")).filter(|it| !is_part(it))),
        served
    );
}
