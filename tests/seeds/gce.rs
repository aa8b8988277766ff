//! The `gce` provider.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use serde_json::{Value, json};

use crate::{
    http_mock::{Call, HttpMock, Reply, reply},
    rig::{Rig, round, round_that_finds},
};

/// Made for these tests. It opens nothing.
const KEY: &[u8] = include_bytes!("throwaway-rsa.der");

fn token(number: u32) -> Reply {
    reply(200, json!({ "access_token": format!("hush-{number}"), "expires_in": 3599 }))
}

pub fn rig(api: &HttpMock) -> Rig {
    let mut tokens = 1..;
    let metadata = HttpMock::start(move |call| match call.path.trim_start_matches("/computeMetadata/v1/") {
        _ if call.header("metadata-flavor") != "Google" => reply(403, ""),
        "instance/service-accounts/default/token" => token(tokens.next().unwrap()),
        "project/project-id" => reply(200, "own-project"),
        "instance/zone" => reply(200, "projects/1/zones/own-zone"),
        _ => reply(404, ""),
    });
    Rig::of("gce").at("cloud.gce.root_url", api).at("cloud.gce.host", &metadata).nothing_at(&["cloud.gce.token_url"])
}

fn instance(n: u8, status: &str, tags: &[&str]) -> Value {
    let interfaces = json!([{ "networkIP": format!("127.0.0.{n}") }]);
    json!({ "status": status, "tags": { "items": tags }, "networkInterfaces": interfaces })
}

fn one_instance() -> Reply {
    reply(200, json!({ "items": [instance(2, "RUNNING", &[])] }))
}

#[test]
fn every_page_is_read_and_filtered_with_one_token() {
    let both = ["seed", "prod"];
    let first = [instance(2, "RUNNING", &both), instance(3, "TERMINATED", &both), instance(4, "RUNNING", &["seed"])];
    let with_port = json!({
        "status": "STAGING", "tags": { "items": both }, "networkInterfaces": [{ "ipv6Address": "::1" }],
        "metadata": { "items": [{ "key": "empty" }, { "key": "quorate_port", "value": "9300" }] },
    });
    let api = HttpMock::scripted(vec![
        reply(200, json!({ "items": first, "nextPageToken": "a+b" })),
        reply(200, json!({ "nextPageToken": "c" })),
        reply(200, json!({ "items": [with_port, { "tags": { "fingerprint": "x" } }] })),
    ]);
    rig(&api).set("discovery.gce.tags", "seed,prod").round().assert(&["127.0.0.2:4747", "[::1]:9300"], &[]);
    let calls = api.calls();
    assert_eq!(calls.iter().map(|call| call.field("pageToken")).collect::<Vec<_>>(), ["", "a+b", "c"]);
    for call in calls {
        assert_eq!(call.path, "/compute/v1/projects/own-project/zones/own-zone/instances");
        assert_eq!(call.header("authorization"), "Bearer hush-1");
    }
}

#[test]
fn a_zone_that_fails_does_not_hide_the_others() {
    let api = HttpMock::start(|call| match call.path.as_str() {
        "/compute/v1/projects/given/zones/up/instances" => one_instance(),
        _ => reply(403, json!({ "error": { "code": 403, "errors": [{ "reason": "forbidden" }] } })),
    });
    let outcome = rig(&api).set("cloud.gce.project_id", "given").set("cloud.gce.zone", "down,up").round();
    outcome.assert(&["127.0.0.2:4747"], &["403 forbidden; the account needs `compute.instances.list`"]);
    assert!(outcome.problems[0].starts_with("gce down: "));
}

#[test]
fn a_403_for_the_rate_limit_is_throttling() {
    let throttled = reply(403, json!({ "error": { "code": 403, "errors": [{ "reason": "rateLimitExceeded" }] } }));
    let api = || HttpMock::scripted(vec![throttled.clone(), one_instance()]);
    rig(&api()).round().assert(&["127.0.0.2:4747"], &[]);
    rig(&api()).set("cloud.gce.retry", "false").round().assert(&[], &["throttled"]);
}

#[test]
fn a_token_that_is_refused_is_replaced() {
    let is_stale = |call: &Call| call.header("authorization") == "Bearer hush-1";
    let api = HttpMock::start(move |call| if is_stale(call) { reply(401, "") } else { one_instance() });
    let lookup = rig(&api).start();
    round(&lookup).assert(&[], &["401"]);
    round_that_finds(&lookup).assert(&["127.0.0.2:4747"], &[]);
}

/// What the token service is sent, given this key file.
fn sign_in_with(key_file: &Value) -> Call {
    let (api, tokens) = (HttpMock::scripted(vec![one_instance()]), HttpMock::scripted(vec![token(77)]));
    let folder = tempfile::tempdir().unwrap();
    let rig = rig(&api).at("cloud.gce.token_url", &tokens);
    rig.file("GOOGLE_APPLICATION_CREDENTIALS", &folder, &key_file.to_string()).round().assert(&["127.0.0.2:4747"], &[]);
    assert_eq!(api.calls()[0].header("authorization"), "Bearer hush-77");
    tokens.calls().remove(0)
}

#[test]
fn a_key_file_is_exchanged_for_a_token() {
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n", BASE64_STANDARD.encode(KEY));
    let call = sign_in_with(&json!({ "type": "service_account", "client_email": "me@test", "private_key": pem }));
    assert_eq!(call.field("grant_type"), "urn:ietf:params:oauth:grant-type:jwt-bearer");
    let decode = |part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap();
    let (signed, signature) = call.field("assertion").rsplit_once('.').unwrap();
    let public = RsaKeyPair::from_pkcs8(KEY).unwrap().public().as_ref().to_vec();
    UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, public).verify(signed.as_bytes(), &decode(signature)).unwrap();
    let claims: Value = serde_json::from_slice(&decode(signed.split_once('.').unwrap().1)).unwrap();
    assert_eq!([&claims["iss"], &claims["aud"]], ["me@test", "https://oauth2.googleapis.com/token"]);

    let user = json!({ "type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r" });
    let call = sign_in_with(&user);
    assert_eq!(["grant_type", "client_secret", "refresh_token"].map(|it| call.field(it)), ["refresh_token", "s", "r"]);
}
