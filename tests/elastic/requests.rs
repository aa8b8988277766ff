//! What all paths have in common.

use crate::rig::{JSON, Rig, exchange};
use quorate::certs::{self, Role};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::json;
use std::path::Path;
use std::sync::Arc;

#[test]
fn paths_and_methods() {
    let rig = Rig::start(1);
    let http = rig.http(0);
    for path in ["/_cluster/nonsense", "/a/b/c/d", "/_nodes/stats", "/%ff"] {
        let body = http.ask(&format!("GET {path}")).with_status(400);
        assert!(body["error"].is_string() && body.get("status").is_none(), "{body}");
    }
    let wrong = http.ask("POST /_cluster/settings");
    assert_eq!((&wrong.with_status(405)["status"], wrong.header("allow")), (&json!(405), "GET,PUT"));
    let options = http.ask("OPTIONS /logs");
    assert_eq!((options.status, options.header("allow")), (200, "HEAD,GET,DELETE,PUT"));
    http.json("/_cluster/state/version/");

    let (head, get) = (http.raw("HEAD /", "X-Opaque-Id: abc\r\n", ""), http.ask("GET /"));
    assert_eq!((head.status, head.body.as_str(), head.header("x-opaque-id")), (200, "", "abc"));
    assert_eq!(head.header("content-length"), get.body.len().to_string());
    assert!(get.body.starts_with("{\n  \"name\" : \"n0\",\n"), "{get:?}");
    let version = &get.ok()["version"];
    assert!(version["distribution"] == "quorate" && version["number"] == env!("CARGO_PKG_VERSION"), "{version}");
}

#[test]
fn bad_parameters_are_refused_before_anything_changes() {
    let rig = Rig::start(1);
    let http = rig.http(0);
    http.ask("GET /_cluster/health?levl=shards").refuses("[levl] (did you mean [level]?)");
    http.ask("GET /_cluster/health?timeout=2h").refuses("at most 1h");
    http.ask("GET /_cluster/health?local=yes").refuses("true or false");
    http.ask("GET /_cat/nodes?format=yaml").refuses("json");
    http.ask(&format!("GET /{}", "*,".repeat(65))).refuses("at most 64");
    http.ask("GET /_cluster/state?master_timeout=1s&cluster_manager_timeout=1s").fails(400, "parse_exception");
    for query in ["timeout=5", "nonsense", "pretty=1", "wait_for_active_shards=3", "wait_for_active_shards=-1"] {
        http.ask(&format!("PUT /logs?{query}")).refuses("");
    }
    assert_eq!(http.json("/_all?master_timeout=0"), json!({}));
}

#[test]
fn bodies_must_be_json() {
    let rig = Rig::start(1);
    let (http, put) = (rig.http(0), "PUT /_cluster/settings");
    let good = r#"{"persistent":{"cluster.metadata.a":"b"}}"#;
    for header in ["", "Content-Type: application/x-www-form-urlencoded\r\n"] {
        assert_eq!(http.raw(put, header, good).with_status(406)["status"], 406);
    }
    for (body, kind) in [
        ("", "parse_exception"),
        (r#"{"persistent":"#, "json_e_o_f_exception"),
        (r#"{"persistent" 1}"#, "json_parse_exception"),
        (r#"{"persistent":{},"persistent":{}}"#, "json_parse_exception"),
        (&format!("{good}{good}"), "json_parse_exception"),
        (&"[".repeat(100_000), "json_parse_exception"),
        (r#"{"persistent":{"cluster.metadata.a":1,"cluster":{"metadata.a":2}}}"#, "settings_exception"),
        (r#"{"persistent":{"cluster.metadata.a":1},"transiet":{}}"#, "action_request_validation_exception"),
        ("[]", "action_request_validation_exception"),
    ] {
        http.raw(put, JSON, body).fails(400, kind);
    }
    assert_eq!(http.json("/_cluster/settings"), json!({ "persistent": {}, "transient": {} }));
    http.raw(put, "Content-Type: Application/JSON; charset=UTF-8\r\n", &format!("\u{feff} {good}\r\n")).ok();
}

#[test]
fn pretty_and_filter_path() {
    let rig = Rig::start(1);
    let http = rig.http(0);
    http.create("logs", 1, 0);
    let pretty = http.ask("GET /_cluster/state?pretty&filter_path=blocks,**.unassigned,routing_nodes.nodes.*.shard");
    let expected = r#"{
  "blocks" : { },
  "routing_nodes" : {
    "unassigned" : [ ],
    "nodes" : {
      "ID" : [
        {
          "shard" : 0
        }
      ]
    }
  }
}
"#;
    assert_eq!(pretty.body, expected.replace("ID", &rig.id(0)));
    assert_eq!(http.json("/_cat/shards?format=json&filter_path=index"), json!([{ "index": "logs" }]));
    let whole = http.ask("GET /nope?filter_path=status&pretty");
    assert!(whole.fails(404, "index_not_found_exception")["index"] == "nope" && whole.body.ends_with("404\n}\n"));
}

fn tls(folder: &Path) -> rustls::ClientConnection {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(folder.join("ca.pem")).unwrap()).unwrap();
    let chain = vec![CertificateDer::from_pem_file(folder.join("cert.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(folder.join("key.pem")).unwrap();
    #[allow(deprecated, reason = "it is the provider that the server has")]
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let config = Arc::new(config.with_client_auth_cert(chain, key).unwrap());
    rustls::ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap()
}

#[test]
fn only_an_admin_changes_anything() {
    let folder = tempfile::tempdir().unwrap();
    let (ca, node) = (folder.path().join("ca"), folder.path().join("node"));
    certs::init_ca(&ca).unwrap();
    certs::issue_node("n0", &[], &ca, &node).unwrap();
    let rig = Rig::idle(1, move |config| config.certs(&node));
    for role in [Role::Read, Role::Write, Role::Admin] {
        let own = folder.path().join(role.to_string());
        certs::issue_client("operator", role, &ca, &own).unwrap();
        let ask =
            |request, body| exchange(rustls::StreamOwned::new(tls(&own), rig.http(0).connect()), request, JSON, body);
        ask("GET /_cluster/state", "").ok();
        ask("POST /_cluster/allocation/explain", "").refuses("no copy is unassigned");
        for (request, body) in [
            ("PUT /logs?wait_for_active_shards=0", ""),
            ("PUT /logs/_settings", r#"{"number_of_replicas":0}"#),
            ("PUT /_settings", r#"{"number_of_replicas":2}"#),
            ("DELETE /logs", ""),
            ("PUT /_cluster/settings", r#"{"transient":{"cluster.metadata.a":"b"}}"#),
            ("POST /_cluster/reroute", ""),
            ("POST /_cluster/voting_config_exclusions?node_names=ghost", ""),
            ("DELETE /_cluster/voting_config_exclusions", ""),
        ] {
            let (before, reply) = (rig.0.cluster(0).state().revision(), ask(request, body));
            if role == Role::Admin {
                assert_eq!(reply.status, 200, "{request}: {reply:?}");
            } else {
                reply.fails(403, "security_exception");
                assert_eq!(rig.0.cluster(0).state().revision(), before);
            }
        }
    }
}
