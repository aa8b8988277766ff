//! Holds the server to its OpenAPI document. The rig passes every answer of every test through here.

use crate::rig::{Reply, servers, web};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::LazyLock;

static DOCUMENT: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../../src/http/openapi.json")).unwrap());

fn resolve(value: &Value) -> &Value {
    value["$ref"].as_str().map_or(value, |reference| DOCUMENT.pointer(&reference[1..]).expect(reference))
}

fn operations() -> impl Iterator<Item = (String, &'static str, &'static Value)> {
    DOCUMENT["paths"].as_object().unwrap().iter().flat_map(|(template, methods)| {
        methods.as_object().unwrap().iter().map(|(method, it)| (method.to_uppercase(), template.as_str(), it))
    })
}

fn operation(line: &str) -> Option<&'static Value> {
    let (method, path) = line.split('?').next()?.split_once(' ')?;
    let fits = |template: &str| match template.split_once('{') {
        Some((start, rest)) => path.starts_with(start) && path.ends_with(rest.split_once('}').unwrap().1),
        None => path == template,
    };
    operations().find(|(its_method, template, _)| its_method == method && fits(template)).map(|(.., it)| it)
}

pub fn has_timeout(line: &str) -> bool {
    operation(line).is_some_and(|operation| operation.get("parameters").is_some())
}

/// Knows just the keywords that the document uses, and refuses any other.
fn check(schema: &Value, value: &Value) -> Result<(), String> {
    let schema = resolve(schema);
    let is = |kind: &Value| match kind.as_str().unwrap() {
        "object" => value.is_object(),
        "array" => value.is_array(),
        "string" => value.is_string(),
        "integer" => value.is_u64(),
        "boolean" => value.is_boolean(),
        _ => value.is_null(),
    };
    let list = |rule: &Value| rule.as_array().cloned().unwrap_or_else(|| vec![rule.clone()]);
    for (keyword, rule) in schema.as_object().ok_or_else(|| format!("{value} is not described"))? {
        let holds = match keyword.as_str() {
            "type" => list(rule).iter().any(is),
            "enum" => list(rule).contains(value),
            "required" => list(rule).iter().all(|name| value.get(name.as_str().unwrap()).is_some()),
            "items" => list(value).iter().try_for_each(|item| check(rule, item)).map(|()| true)?,
            "additionalProperties" => {
                let mut fields = value.as_object().into_iter().flatten();
                fields.try_for_each(|(name, field)| check(schema["properties"].get(name).unwrap_or(rule), field))?;
                true
            }
            other => ["properties", "description"].contains(&other),
        };
        if !holds {
            return Err(format!("{value} breaks `{keyword}`: {rule}"));
        }
    }
    Ok(())
}

pub fn check_reply(line: &str, reply: &Reply) {
    let Some(operation) = operation(line) else { return };
    let content_type = reply.headers["content-type"].to_str().unwrap().split(';').next().unwrap();
    let described = resolve(&operation["responses"][reply.status.to_string()])["content"].get(content_type);
    let described =
        described.unwrap_or_else(|| panic!("{line}: {} with {content_type}: {}", reply.status, reply.text()));
    if let Some(schema) = described.get("schema") {
        check(schema, &reply.json()).unwrap_or_else(|why| panic!("{line}: {why}"));
    }
}

pub fn check_event(line: &str, event: &Value) {
    check(&operation(line).unwrap()["responses"]["200"]["content"]["text/event-stream"]["schema"], event).unwrap();
}

#[test]
fn the_check_can_fail() {
    let lease = json!({ "$ref": "#/components/schemas/Lease" });
    assert_eq!(check(&lease, &json!({ "lease": "a", "id": 1, "ttl_ms": 2 })), Ok(()));
    for wrong in [
        json!({ "lease": "a", "id": 1 }),
        json!({ "lease": "a", "id": "1", "ttl_ms": 2 }),
        json!({ "lease": "a", "id": 1, "ttl_ms": 2, "more": 3 }),
    ] {
        assert!(check(&lease, &wrong).is_err(), "{wrong}");
    }
}

#[test]
fn the_server_takes_just_the_methods_and_parameters_described() {
    let local = servers(1);
    let web = web(&local, 0);
    assert_eq!(web.call("GET /_openapi.json").ok(), *DOCUMENT);
    for (method, template, operation) in operations() {
        let path = template.replace(['{', '}'], "");
        if template != "/metrics" {
            let refusal = web.call(&format!("PATCH {path}"));
            let allowed = refusal.headers["allow"].to_str().unwrap().split(',').filter(|method| *method != "HEAD");
            let described = operations().filter(|(_, other, _)| *other == template).map(|(method, ..)| method);
            assert_eq!(BTreeSet::from_iter(allowed.map(String::from)), described.collect(), "{template}");
        }
        let Some(parameters) = operation["parameters"].as_array() else {
            assert_eq!(web.call(&format!("{method} {path}")).status, 200);
            continue;
        };
        let in_query = parameters.iter().map(resolve).filter(|parameter| parameter["in"] == "query");
        let mut described = BTreeSet::from_iter(in_query.map(|parameter| parameter["name"].as_str().unwrap()));
        // The refusal of an unknown parameter lists the known ones.
        let prefix = if template == "/_kv" { "&prefix=a" } else { "" };
        let refusal = web.call(&format!("{method} {path}?nonsense{prefix}")).refused(400, "unknown parameter");
        let taken = refusal["reason"].as_str().unwrap().split_once(" takes ").unwrap().1;
        described.extend((template == "/_watch/{prefix}").then_some("prefix"));
        assert_eq!(BTreeSet::from_iter(taken.split(", ")), described, "{method} {template}");
    }
}
