//! The `azure` provider.

use serde_json::{Value, json};

use crate::{
    http_mock::{Call, HttpMock, Reply, reply},
    rig::{Rig, round},
};

fn tokens(life: &str) -> HttpMock {
    HttpMock::scripted(vec![reply(200, json!({ "access_token": "hush-token", "expires_in": life }))])
}

pub fn rig(api: &HttpMock) -> Rig {
    let rig = Rig::of("azure").at("cloud.azure.endpoint", api).at("cloud.azure.metadata_endpoint", &tokens("3599"));
    let rig = rig.nothing_at(&["cloud.azure.authority_host"]).set("cloud.azure.subscription_id", "sub");
    rig.set("discovery.azure.tag.role", "seed,both")
}

pub fn with_secret(rig: Rig, authority: &HttpMock) -> Rig {
    let rig = rig.at("cloud.azure.authority_host", authority).set("cloud.azure.client_secret", "hush&secret");
    rig.variable("AZURE_TENANT_ID", "tenant").variable("AZURE_CLIENT_ID", "client")
}

fn interface(address: &str, tags: Value) -> Value {
    let configurations = json!([{ "properties": { "privateIPAddress": address } }, {}]);
    json!({ "tags": tags, "properties": { "ipConfigurations": configurations } })
}

fn page_linking_to(link: &str) -> Reply {
    reply(200, json!({ "value": [interface("127.0.0.2", json!({ "role": "seed" }))], "nextLink": link }))
}

fn first_call(change: impl FnOnce(Rig) -> Rig) -> Call {
    let api = HttpMock::scripted(vec![page_linking_to("")]);
    change(rig(&api)).round().assert(&["127.0.0.2:4747"], &[]);
    api.calls().remove(0)
}

#[test]
fn every_page_is_read_and_filtered_by_tag() {
    let api = HttpMock::start(|call| match call.field("$skiptoken") {
        "" => page_linking_to(&format!("http://{}{}?$skiptoken=2", call.header("host"), call.path)),
        _ => {
            let others = [interface("127.0.0.3", json!({ "role": "Seed" })), interface("127.0.0.4", Value::Null)];
            let value = json!([interface("::1", json!({ "Role": "both" })), others[0], others[1], {}]);
            reply(200, json!({ "value": value, "nextLink": null }))
        }
    });
    rig(&api).round().assert(&["127.0.0.2:4747", "[::1]:4747"], &[]);
    for call in api.calls() {
        assert_eq!(call.path, "/subscriptions/sub/providers/Microsoft.Network/networkInterfaces");
        assert_eq!(call.header("authorization"), "Bearer hush-token");
    }
}

#[test]
fn a_resource_group_or_a_scale_set_narrows_the_list() {
    let in_group = |rig: Rig| rig.set("discovery.azure.resource_group", "a b");
    let providers = "/subscriptions/sub/resourceGroups/a%20b/providers";
    assert_eq!(first_call(in_group).path, format!("{providers}/Microsoft.Network/networkInterfaces"));
    let call = first_call(|rig| in_group(rig).set("discovery.azure.vm_scale_set", "set"));
    assert_eq!(call.path, format!("{providers}/Microsoft.Compute/virtualMachineScaleSets/set/networkInterfaces"));
    assert_eq!(call.field("api-version"), "2018-10-01");
}

#[test]
fn the_token_follows_no_link_or_redirect_to_another_host() {
    let other = HttpMock::scripted(vec![page_linking_to("")]);
    let redirect = reply(302, "").header("location", &other.url());
    for (answer, problem) in [(page_linking_to(&other.url()), "leads away"), (redirect, "302")] {
        let mut rig = rig(&HttpMock::scripted(vec![answer]));
        rig.mocks.push(other.address);
        rig.round().assert(&[], &[problem]);
    }
    assert!(other.calls().is_empty());
}

#[test]
fn it_signs_in_with_a_secret_a_token_file_or_a_managed_identity() {
    let (service, folder) = (tokens("3599"), tempfile::tempdir().unwrap());
    let api = first_call(|rig| with_secret(rig, &service));
    first_call(|rig| {
        let rig = with_secret(rig, &service).set("cloud.azure.client_secret", "");
        rig.file("AZURE_FEDERATED_TOKEN_FILE", &folder, "hush-jwt\n")
    });
    first_call(|rig| rig.at("cloud.azure.metadata_endpoint", &service).set("cloud.azure.client_id", "chosen"));
    let [secret, file, managed] = &service.calls()[..] else { panic!("{:?}", service.calls()) };
    assert_eq!((secret.method.as_str(), secret.path.as_str()), ("POST", "/tenant/oauth2/v2.0/token"));
    assert_eq!([secret.field("client_id"), secret.field("client_secret")], ["client", "hush&secret"]);
    assert_eq!(secret.field("scope"), format!("http://{}/.default", api.header("host")));
    assert_eq!([file.field("client_assertion"), file.field("client_secret")], ["hush-jwt", ""]);
    assert_eq!(managed.path, "/metadata/identity/oauth2/token");
    assert_eq!([managed.header("metadata"), managed.field("client_id")], ["true", "chosen"]);
}

#[test]
fn a_token_is_kept_until_it_is_about_to_expire() {
    for (life, fetches) in [("3599", 1), ("60", 2)] {
        let (api, service) = (HttpMock::scripted(vec![page_linking_to("")]), tokens(life));
        let rig = rig(&api).at("cloud.azure.metadata_endpoint", &service);
        let lookup = rig.set("discovery.azure.refresh_interval", "0s").start();
        (0..2).for_each(|_| round(&lookup).assert(&["127.0.0.2:4747"], &[]));
        assert_eq!(service.calls().len(), fetches);
    }
}

#[test]
fn impossible_settings_are_refused_at_the_start() {
    let rig = rig(&tokens("1"));
    for (key, value, words) in [
        ("cloud.azure.subscription_id", "", "`cloud.azure.subscription_id` is needed"),
        ("discovery.azure.tag.role", "", "every machine would be a seed"),
        ("discovery.azure.vm_scale_set", "set", "`discovery.azure.resource_group` is needed"),
        ("cloud.azure.client_secret", "hush", "`cloud.azure.tenant_id` is needed"),
    ] {
        rig.clone().set(key, value).assert_refused(words);
    }
}
