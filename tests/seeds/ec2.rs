//! The `ec2` provider, against a hand-written mock.

use std::time::{Duration, SystemTime};

use crate::{
    http_mock::{HttpMock, Reply, reply},
    rig::{Rig, round},
};

pub fn keyless() -> Rig {
    let others = ["discovery.ec2.metadata_endpoint", "discovery.ec2.sts_endpoint"];
    Rig::of("ec2").nothing_at(&others).set("discovery.ec2.region", "eu-west-1")
}

pub fn rig(api: &HttpMock) -> Rig {
    let rig = keyless().at("discovery.ec2.endpoint", api);
    rig.set("discovery.ec2.access_key", "GIVEN").set("discovery.ec2.secret_key", "hush-key")
}

/// Instance `n` is at 127.0.0.n, and in the groups `g` and `gN`.
pub fn page(instances: &[u8], next: &str) -> Reply {
    let instance = |n| {
        format!(
            "<item><instanceId>i-{n}</instanceId><dnsName/><privateIpAddress>127.0.0.{n}</privateIpAddress>
             <ipAddress>127.0.1.{n}</ipAddress><privateDnsName>n{n}.test</privateDnsName>
             <groupSet><item><groupId>sg-0</groupId><groupName>g</groupName></item>
               <item><groupId>sg-{n}</groupId><groupName>g{n}</groupName></item></groupSet>
             <networkInterfaceSet><item><privateIpAddress>127.9.9.9</privateIpAddress></item></networkInterfaceSet>
             <tagSet><item><key>Name</key><value/></item>
               <item><key>Seed</key><value>127.0.2.{n}:1</value></item></tagSet>
             </item>"
        )
    };
    let instances: String = instances.iter().map(instance).collect();
    let body = format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
        <DescribeInstancesResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/"><requestId>q</requestId>
        <reservationSet><item><groupSet/><instancesSet>{instances}</instancesSet></item></reservationSet>
        <nextToken>{next}</nextToken></DescribeInstancesResponse>"#
    );
    reply(200, body)
}

pub fn error(status: u16, code: &str) -> Reply {
    let error = format!("<Error><Code>{code}</Code><Message>you sent hush-token</Message></Error>");
    reply(status, format!("<Response><Errors>{error}</Errors></Response>"))
}

/// Runs a round, and checks who signed the call.
#[track_caller]
fn assert_signed(rig: Rig, key: &str, region: &str, token: &str) {
    let api = HttpMock::scripted(vec![page(&[2], "")]);
    rig.at("discovery.ec2.endpoint", &api).round().assert(&["127.0.0.2:4747"], &[]);
    let call = &api.calls()[0];
    let authorization = call.header("authorization");
    assert!(authorization.starts_with(&format!("AWS4-HMAC-SHA256 Credential={key}/")), "{call:?}");
    assert!(authorization.contains(&format!("/{region}/ec2/aws4_request")), "{call:?}");
    assert_eq!(call.header("x-amz-security-token"), token);
}

fn role_keys(key: &str, expiry: &str) -> Reply {
    let keys = serde_json::json!({
        "Code": "Success", "AccessKeyId": key, "SecretAccessKey": "hush-key",
        "Token": "hush-token", "Expiration": expiry,
    });
    reply(200, keys)
}

pub const FAR_OFF: &str = "2999-01-01T00:00:00Z";

pub fn metadata(expiry: &str) -> HttpMock {
    let keys = role_keys("ROLE", expiry);
    HttpMock::start(move |call| match (call.method.as_str(), call.path.trim_start_matches("/latest/")) {
        ("PUT", "api/token") => reply(200, "hush-session"),
        _ if call.header("x-aws-ec2-metadata-token") != "hush-session" => reply(401, ""),
        (_, "meta-data/placement/region") => reply(200, "ap-south-1"),
        (_, "meta-data/iam/security-credentials/") => reply(200, "seeder"),
        (_, "meta-data/iam/security-credentials/seeder") => keys.clone(),
        _ => reply(404, ""),
    })
}

#[test]
fn every_page_is_read_with_the_filters_even_past_an_empty_one() {
    let api = HttpMock::scripted(vec![page(&[2, 3], "a+b/=&amp;"), page(&[], "two"), page(&[4], "")]);
    let rig = rig(&api).set("discovery.ec2.availability_zones", "a,b").set("discovery.ec2.tag.Role", "seed & co");
    rig.round().assert(&["127.0.0.2:4747", "127.0.0.3:4747", "127.0.0.4:4747"], &[]);
    let calls = api.calls();
    assert_eq!(calls.iter().map(|call| call.field("NextToken")).collect::<Vec<_>>(), ["", "a+b/=&", "two"]);
    for call in calls {
        let filter = |n| ["Name", "Value.1", "Value.2"].map(|part| call.field(&format!("Filter.{n}.{part}")));
        assert_eq!(filter(1), ["instance-state-name", "running", "pending"]);
        assert_eq!(filter(2), ["availability-zone", "a", "b"]);
        assert_eq!(filter(3), ["tag:Role", "seed & co", ""]);
    }
}

#[test]
fn groups_and_the_host_type_choose_the_addresses() {
    let api = HttpMock::scripted(vec![page(&[2, 3, 4], "")]);
    let any = rig(&api).set("discovery.ec2.groups", "g2,sg-3");
    any.round().assert(&["127.0.0.2:4747", "127.0.0.3:4747"], &[]);
    let all = any.set("discovery.ec2.groups", "g,sg-3").set("discovery.ec2.any_group", "false");
    let by = |host_type| all.clone().set("discovery.ec2.host_type", host_type).round();
    by("private_ip").assert(&["127.0.0.3:4747"], &[]);
    by("PUBLIC_IP").assert(&["127.0.1.3:4747"], &[]);
    by("tag:Seed").assert(&["127.0.2.3:1"], &[]);
    by("private_dns").assert(&[], &["ec2: n3.test: cannot resolve"]);
    by("public_dns").assert(&[], &["lists no hosts"]);
}

#[test]
fn credentials_come_from_settings_variables_a_profile_or_the_instance_role() {
    let (folder, metadata) = (tempfile::tempdir().unwrap(), metadata(FAR_OFF));
    let rig = keyless().at("discovery.ec2.metadata_endpoint", &metadata).set("discovery.ec2.region", "");
    assert_signed(rig.clone(), "ROLE", "ap-south-1", "hush-token");
    let profile = "[default]\naws_access_key_id = PROFILE\naws_secret_access_key = hush-key\nregion = us-east-2\n";
    let rig = rig.file("AWS_SHARED_CREDENTIALS_FILE", &folder, profile);
    assert_signed(rig.clone(), "PROFILE", "us-east-2", "");
    let rig = rig.variable("AWS_ACCESS_KEY_ID", "VARIABLE").variable("AWS_SECRET_ACCESS_KEY", "hush-key");
    let rig = rig.variable("AWS_REGION", "us-west-1");
    assert_signed(rig.clone(), "VARIABLE", "us-west-1", "");
    let rig = rig.set("discovery.ec2.access_key", "GIVEN").set("discovery.ec2.secret_key", "hush-key");
    let rig = rig.set("discovery.ec2.session_token", "hush-given").set("discovery.ec2.region", "eu-west-3");
    assert_signed(rig, "GIVEN", "eu-west-3", "hush-given");
}

pub fn with_web_identity(rig: Rig, folder: &tempfile::TempDir, sts: &HttpMock) -> Rig {
    let rig = rig.at("discovery.ec2.sts_endpoint", sts).file("AWS_WEB_IDENTITY_TOKEN_FILE", folder, "hush-jwt");
    rig.variable("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/seeder")
}

fn token_service() -> HttpMock {
    HttpMock::start(|call| {
        let action = call.field("Action");
        let keys = format!(
            "<{action}Response><{action}Result><Credentials><AccessKeyId>ASSUMEDACCESSKEYID</AccessKeyId>
             <SecretAccessKey>hush-key</SecretAccessKey><SessionToken>hush-token</SessionToken>
             <Expiration>{FAR_OFF}</Expiration></Credentials></{action}Result></{action}Response>"
        );
        reply(200, keys)
    })
}

/// The profile names no source and no region, so that it could not lead to a call even without the refusal.
#[test]
fn a_profiles_role_is_refused_rather_than_taken_at_another_token_service_than_the_one_set() {
    let (folder, api) = (tempfile::tempdir().unwrap(), HttpMock::scripted(vec![page(&[2], "")]));
    let profile = "[default]\nrole_arn = arn:aws:iam::123456789012:role/other";
    let rig = keyless().at("discovery.ec2.endpoint", &api).file("AWS_CONFIG_FILE", &folder, profile);
    rig.round().assert(&[], &["cannot use `discovery.ec2.sts_endpoint`"]);
}

#[test]
fn a_pod_or_a_container_uses_its_own_role() {
    let (folder, sts) = (tempfile::tempdir().unwrap(), token_service());
    assert_signed(with_web_identity(keyless(), &folder, &sts), "ASSUMEDACCESSKEYID", "eu-west-1", "hush-token");
    assert_eq!(sts.calls()[0].field("WebIdentityToken"), "hush-jwt");

    let agent = HttpMock::scripted(vec![role_keys("TASK", FAR_OFF)]);
    let mut rig = keyless().variable("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent.url());
    rig.mocks.push(agent.address);
    assert_signed(rig, "TASK", "eu-west-1", "hush-token");
}

#[test]
fn a_roles_keys_are_kept_until_they_are_about_to_expire() {
    let soon = humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(110)).to_string();
    for (expiry, fetches) in [(FAR_OFF, 1), (&soon, 2)] {
        let (api, metadata) = (HttpMock::scripted(vec![page(&[2], "")]), metadata(expiry));
        let rig = keyless().at("discovery.ec2.endpoint", &api).at("discovery.ec2.metadata_endpoint", &metadata);
        let lookup = rig.set("discovery.ec2.node_cache_time", "0s").start();
        (0..2).for_each(|_| round(&lookup).assert(&["127.0.0.2:4747"], &[]));
        assert_eq!(metadata.calls().iter().filter(|call| call.path.ends_with("/seeder")).count(), fetches);
    }
}

#[test]
fn what_is_missing_is_named() {
    let api = HttpMock::scripted(vec![error(403, "UnauthorizedOperation")]);
    rig(&api).round().assert(&[], &["403 UnauthorizedOperation; check the credentials"]);
    let rig = keyless().at("discovery.ec2.endpoint", &api);
    rig.round().assert(&[], &["no credentials: attach a role"]);
    rig.clone().set("discovery.ec2.region", "").round().assert(&[], &["set `discovery.ec2.region`"]);
    rig.clone().set("discovery.ec2.region", "eu-west-1a").assert_refused("is not a region");
    rig.clone().set("discovery.ec2.access_key", "A").assert_refused("`discovery.ec2.secret_key` is missing");
    rig.set("discovery.ec2.session_token", "T").assert_refused("`discovery.ec2.access_key` is missing");
}

#[test]
fn the_api_is_called_through_the_proxy_but_the_metadata_service_is_not() {
    let (api, metadata) = (HttpMock::scripted(vec![reply(500, "")]), metadata(FAR_OFF));
    let proxy = HttpMock::scripted(vec![page(&[2], "")]);
    let mut rig = keyless().at("discovery.ec2.endpoint", &api).at("discovery.ec2.metadata_endpoint", &metadata);
    rig.mocks.push(proxy.address);
    let rig = rig.set("discovery.ec2.proxy.host", "127.0.0.1");
    let rig = rig.set("discovery.ec2.proxy.port", &proxy.address.port().to_string());
    let rig = rig.set("discovery.ec2.proxy.username", "me").set("discovery.ec2.proxy.password", "p@ss");
    rig.round().assert(&["127.0.0.2:4747"], &[]);
    let [call] = &proxy.calls()[..] else { panic!("{:?}", proxy.calls()) };
    assert_eq!((&call.path, call.header("proxy-authorization")), (&(api.url() + "/"), "Basic bWU6cEBzcw=="));
}
