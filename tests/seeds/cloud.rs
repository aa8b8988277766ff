//! What the cloud providers share: the cache, backing off, TLS, and keeping secrets.

use std::sync::Mutex;

use serde_json::json;

use crate::{
    azure,
    ec2::{self, error, page},
    gce,
    http_mock::{HttpMock, reply},
    rig::{Rig, round, round_that_finds},
};

const TWO: &[&str] = &["127.0.0.2:4747"];

#[test]
fn a_list_is_reused_for_as_long_as_it_may_be() {
    for (life, calls, last) in [("1h", 1, TWO), ("0s", 2, &["127.0.0.3:4747"])] {
        let api = HttpMock::scripted(vec![page(&[2], ""), page(&[3], "")]);
        let lookup = ec2::rig(&api).set("discovery.ec2.node_cache_time", life).start();
        round(&lookup).assert(TWO, &[]);
        round(&lookup).assert(last, &[]);
        assert_eq!(api.calls().len(), calls);
    }
}

#[test]
fn an_error_is_never_cached_as_no_hosts() {
    let api = HttpMock::scripted(vec![error(400, "Unavailable"), page(&[2], "")]);
    let lookup = ec2::rig(&api).set("discovery.ec2.node_cache_time", "1h").start();
    round(&lookup).assert(&[], &["400 Unavailable"]);
    round_that_finds(&lookup).assert(TWO, &[]);
}

#[test]
fn while_throttled_it_leaves_the_service_alone_and_keeps_the_last_whole_list() {
    let throttled = reply(429, "").header("retry-after", "300");
    let api = HttpMock::scripted(vec![page(&[2], ""), page(&[3], "more"), throttled]);
    let lookup = ec2::rig(&api).set("discovery.ec2.node_cache_time", "0s").start();
    round(&lookup).assert(TWO, &[]);
    (0..20).for_each(|_| round(&lookup).assert(TWO, &["throttled"]));
    assert_eq!(api.calls().len(), 3);
}

#[test]
fn a_page_that_is_throttled_is_tried_again_in_place_but_only_twice() {
    let api = HttpMock::scripted(vec![page(&[], "more"), error(400, "RequestLimitExceeded"), page(&[2], "")]);
    ec2::rig(&api).round().assert(TWO, &[]);
    assert_eq!(api.calls()[2].field("NextToken"), "more");
    let api = HttpMock::scripted(vec![error(503, "RequestLimitExceeded")]);
    ec2::rig(&api).round().assert(&[], &["503 RequestLimitExceeded (throttled"]);
    assert_eq!(api.calls().len(), 3);
}

#[test]
fn an_answer_that_is_no_list_or_has_no_end_is_a_problem() {
    let portal = HttpMock::scripted(vec![reply(200, "<html><body>Welcome</body></html>")]);
    for rig in [ec2::rig, gce::rig, azure::rig] {
        rig(&portal).round().assert(&[], &["check the endpoint"]);
    }
    ec2::rig(&HttpMock::scripted(vec![page(&[2], "again")])).round().assert(&[], &["repeats itself"]);
}

#[test]
fn a_call_that_hangs_is_given_up() {
    let (_release, released) = std::sync::mpsc::channel();
    let api = HttpMock::start(move |_| released.recv().unwrap_or(reply(500, "")));
    ec2::rig(&api).set("discovery.ec2.read_timeout", "100ms").round().assert(&[], &["timeout"]);
}

#[test]
fn a_bad_endpoint_is_refused_at_the_start() {
    let api = HttpMock::scripted(vec![page(&[2], "")]);
    let at =
        |endpoint: &str| ec2::rig(&api).set("discovery.ec2.endpoint", &endpoint.replace('*', &api.address.to_string()));
    for endpoint in ["ftp://*", "http://me:hush@*", "http://*/?a", "http://*00000", "http://", "* *"] {
        at(endpoint).assert_refused("is not an endpoint");
    }
    at("*/").set("discovery.ec2.protocol", "HTTP").round().assert(TWO, &[]);
}

#[test]
fn in_the_rig_a_forgotten_endpoint_has_no_default_and_a_stray_one_is_not_called() {
    let api = HttpMock::scripted(vec![page(&[2], "")]);
    let with_secret = azure::with_secret(azure::rig(&api), &api);
    for (rig, keys) in [
        (
            ec2::rig(&api),
            &["discovery.ec2.endpoint", "discovery.ec2.metadata_endpoint", "discovery.ec2.sts_endpoint"][..],
        ),
        (gce::rig(&api), &["cloud.gce.root_url", "cloud.gce.host", "cloud.gce.token_url"]),
        (azure::rig(&api), &["cloud.azure.endpoint", "cloud.azure.metadata_endpoint"]),
        (with_secret, &["cloud.azure.authority_host"]),
    ] {
        keys.iter().for_each(|key| rig.clone().set(key, "").assert_refused(&format!("`{key}` must be set")));
    }
    Rig { mocks: Vec::new(), ..ec2::rig(&api) }.round().assert(&[], &["out of bounds"]);
    assert!(api.calls().is_empty());
}

#[test]
#[cfg(feature = "tls")]
fn an_https_endpoint_must_have_a_certificate_that_is_trusted() {
    use std::sync::Arc;

    use rustls::{ServerConfig, ServerConnection, StreamOwned};

    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = made.signing_key.serialize_der().try_into().unwrap();
    #[allow(deprecated, reason = "it takes ring, the only provider that is built")]
    let config = ServerConfig::builder().with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key);
    let config = Arc::new(config.unwrap());
    let secure = move |stream| StreamOwned::new(ServerConnection::new(Arc::clone(&config)).unwrap(), stream);
    let api = HttpMock::behind(secure, |_| page(&[2], ""));
    let rig = ec2::rig(&api).set("discovery.ec2.endpoint", &api.address.to_string());
    rig.round().assert(&[], &["certificate"]);

    let ca = tempfile::NamedTempFile::new().unwrap();
    let rig = rig.set("discovery.cloud.ca_file", ca.path().to_str().unwrap());
    rig.assert_refused("holds no certificate");
    std::fs::write(&ca, made.cert.pem()).unwrap();
    rig.round().assert(TWO, &[]);
}

struct Recorder(Mutex<String>);

impl log::Log for Recorder {
    /// That crate dumps raw HTTP at the level `trace`, so the binaries silence it.
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.level() < log::Level::Trace || !metadata.target().starts_with("ureq_proto")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            let line = format!("{}\n", record.args());
            self.0.lock().unwrap().push_str(&line);
        }
    }

    fn flush(&self) {}
}

/// Every secret in these tests begins with `hush`.
#[test]
fn no_secret_reaches_a_problem_or_the_log_even_if_a_service_repeats_it() {
    static LOG: Recorder = Recorder(Mutex::new(String::new()));
    log::set_logger(&LOG).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    let folder = tempfile::tempdir().unwrap();
    let mut problems = String::new();
    for answer in [
        error(403, "AuthFailure"),
        reply(400, json!({ "error": "hush-token", "error_description": "hush&secret" })),
        reply(200, json!("hush-token")),
    ] {
        let (echo, metadata) = (HttpMock::scripted(vec![answer]), ec2::metadata(ec2::FAR_OFF));
        let keyless = ec2::keyless().at("discovery.ec2.endpoint", &echo);
        for rig in [
            ec2::rig(&echo).set("discovery.ec2.session_token", "hush-token"),
            keyless.clone().at("discovery.ec2.metadata_endpoint", &metadata),
            ec2::with_web_identity(keyless, &folder, &echo),
            gce::rig(&echo),
            gce::rig(&echo).file("GOOGLE_APPLICATION_CREDENTIALS", &folder, r#"{"type": "hush-key"}"#),
            azure::rig(&echo),
            azure::with_secret(azure::rig(&echo), &echo),
        ] {
            let outcome = rig.round();
            outcome.assert(&[], &[""]);
            problems += &format!("{}\n", outcome.problems[0]);
        }
    }
    let log = LOG.0.lock().unwrap().clone();
    assert!(log.contains("no seed address from azure"));
    assert_eq!(problems.lines().chain(log.lines()).find(|line| line.contains("hush")), None);
}
