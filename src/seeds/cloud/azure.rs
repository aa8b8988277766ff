//! The `azure` provider: network interfaces, from Resource Manager.

use std::collections::BTreeMap;

use serde::Deserialize;
use ureq::http::Request;

use super::{
    Cloud, Failure, Page, Sources, bracketed, cached,
    http::{API_TIMEOUT, Http, Route, form, origin, segment, with_body},
    oauth::{Bearer, Grant},
};
use crate::{
    seeds::{SeedError, host::Ports, rounds::Lister},
    state::settings::{
        CLOUD_AZURE_AUTHORITY_HOST, CLOUD_AZURE_CLIENT_ID, CLOUD_AZURE_CLIENT_SECRET, CLOUD_AZURE_ENDPOINT,
        CLOUD_AZURE_METADATA_ENDPOINT, CLOUD_AZURE_SUBSCRIPTION_ID, CLOUD_AZURE_TENANT_ID,
        DISCOVERY_AZURE_REFRESH_INTERVAL, DISCOVERY_AZURE_RESOURCE_GROUP, DISCOVERY_AZURE_TAG,
        DISCOVERY_AZURE_VM_SCALE_SET,
    },
};

pub(in crate::seeds) fn azure(sources: Sources, ports: &Ports) -> Result<Lister, SeedError> {
    let endpoint = sources.endpoint(&CLOUD_AZURE_ENDPOINT, &[], "https")?;
    let endpoint = endpoint.unwrap_or_else(|| "https://management.azure.com".into());
    let tags = sources.settings.members(&DISCOVERY_AZURE_TAG).map(|(name, values)| (name.to_owned(), values));
    let tags: Vec<_> = tags.filter(|(_, values)| !values.is_empty()).collect();
    let azure = Azure {
        http: Http::new(sources, API_TIMEOUT, None)?,
        first_page: format!("{endpoint}{}", list_path(sources, !tags.is_empty())?),
        identity: Identity::find(sources)?,
        bearer: Bearer::default(),
        endpoint,
        tags,
    };
    Ok(cached("azure".into(), azure, sources.settings.get(&DISCOVERY_AZURE_REFRESH_INTERVAL), ports))
}

fn list_path(sources: Sources, has_tags: bool) -> Result<String, SeedError> {
    const INTERFACES: &str = "providers/Microsoft.Network/networkInterfaces?api-version=2023-09-01";
    let subscription = sources.text(&CLOUD_AZURE_SUBSCRIPTION_ID, &["AZURE_SUBSCRIPTION_ID", "ARM_SUBSCRIPTION_ID"]);
    let subscription = subscription.ok_or_else(|| {
        let remedy = "is needed by the `azure` provider: set it, or the variable AZURE_SUBSCRIPTION_ID";
        SeedError::setting(CLOUD_AZURE_SUBSCRIPTION_ID.name(), remedy)
    })?;
    let no_group = |remedy| Err(SeedError::setting(DISCOVERY_AZURE_RESOURCE_GROUP.name(), remedy));
    let named = |setting| sources.text(setting, &[]).as_deref().map(segment);
    let rest = match (named(&DISCOVERY_AZURE_RESOURCE_GROUP), named(&DISCOVERY_AZURE_VM_SCALE_SET)) {
        (Some(group), Some(set)) => format!(
            "resourceGroups/{group}/providers/Microsoft.Compute/virtualMachineScaleSets/{set}\
             /networkInterfaces?api-version=2018-10-01"
        ),
        (Some(group), None) => format!("resourceGroups/{group}/{INTERFACES}"),
        (None, Some(_)) => return no_group("is needed with `discovery.azure.vm_scale_set`: name the set's group"),
        (None, None) if has_tags => INTERFACES.into(),
        (None, None) => return no_group("or a `discovery.azure.tag.NAME` is needed, or every machine would be a seed"),
    };
    Ok(format!("/subscriptions/{}/{rest}", segment(&subscription)))
}

enum Identity {
    Application { token_url: String, client: String, proof: Proof },
    Managed { metadata: String, client: Option<String> },
}

enum Proof {
    Secret(String),
    /// Workload identity. Kubernetes replaces the file before the token in it expires.
    TokenFile(String),
}

impl Identity {
    fn find(sources: Sources) -> Result<Self, SeedError> {
        let client = sources.text(&CLOUD_AZURE_CLIENT_ID, &["AZURE_CLIENT_ID", "ARM_CLIENT_ID"]);
        let secret = sources.text(&CLOUD_AZURE_CLIENT_SECRET, &["AZURE_CLIENT_SECRET", "ARM_CLIENT_SECRET"]);
        let token_file = sources.surroundings.variable("AZURE_FEDERATED_TOKEN_FILE");
        let Some(proof) = secret.map(Proof::Secret).or(token_file.map(Proof::TokenFile)) else {
            let variables = ["AZURE_POD_IDENTITY_AUTHORITY_HOST"];
            let metadata = sources.endpoint(&CLOUD_AZURE_METADATA_ENDPOINT, &variables, "http")?;
            return Ok(Self::Managed { metadata: metadata.unwrap_or_else(|| "http://169.254.169.254".into()), client });
        };
        let missing = |key, variable| {
            SeedError::setting(key, format!("is needed with a client secret or token file: set it, or {variable}"))
        };
        let tenant = sources.text(&CLOUD_AZURE_TENANT_ID, &["AZURE_TENANT_ID", "ARM_TENANT_ID"]);
        let tenant = tenant.ok_or_else(|| missing(CLOUD_AZURE_TENANT_ID.name(), "AZURE_TENANT_ID"))?;
        let client = client.ok_or_else(|| missing(CLOUD_AZURE_CLIENT_ID.name(), "AZURE_CLIENT_ID"))?;
        let authority = sources.endpoint(&CLOUD_AZURE_AUTHORITY_HOST, &["AZURE_AUTHORITY_HOST"], "https")?;
        let authority = authority.as_deref().unwrap_or("https://login.microsoftonline.com");
        let token_url = format!("{authority}/{}/oauth2/v2.0/token", segment(&tenant));
        Ok(Self::Application { token_url, client, proof })
    }

    fn sign_in(&self, http: &Http, audience: &str) -> Result<Grant, Failure> {
        match self {
            Self::Managed { metadata, client } => {
                let resource = format!("{audience}/");
                let mut query = vec![("api-version", "2018-02-01"), ("resource", &resource)];
                query.extend(client.as_deref().map(|client| ("client_id", client)));
                let request = Request::get(format!("{metadata}/metadata/identity/oauth2/token?{}", form(&query)));
                http.json(Route::Metadata, &with_body(request.header("metadata", "true"), String::new())?)
            }
            Self::Application { token_url, client, proof } => {
                let scope = format!("{audience}/.default");
                let assertion;
                let mut fields = vec![("grant_type", "client_credentials"), ("client_id", client), ("scope", &scope)];
                match proof {
                    Proof::Secret(secret) => fields.push(("client_secret", secret)),
                    Proof::TokenFile(path) => {
                        assertion =
                            std::fs::read_to_string(path).map_err(|error| format!("cannot read {path}: {error}"))?;
                        fields.extend([
                            ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
                            ("client_assertion", assertion.trim()),
                        ]);
                    }
                }
                Grant::by_form(http, token_url, &fields)
            }
        }
    }
}

struct Azure {
    http: Http,
    endpoint: String,
    first_page: String,
    tags: Vec<(String, Vec<String>)>,
    identity: Identity,
    bearer: Bearer,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    value: Vec<Interface>,
    next_link: Option<String>,
}

#[derive(Deserialize)]
struct Interface {
    tags: Option<BTreeMap<String, String>>,
    #[serde(default)]
    properties: serde_json::Value,
}

impl Interface {
    /// Azure ignores letter case in a tag's name, but not in its value.
    fn has(&self, (name, values): &(String, Vec<String>)) -> bool {
        self.tags.iter().flatten().any(|(key, value)| key.eq_ignore_ascii_case(name) && values.contains(value))
    }

    fn addresses(&self) -> impl Iterator<Item = String> {
        let configurations = self.properties["ipConfigurations"].as_array().into_iter().flatten();
        configurations.filter_map(|it| it["properties"]["privateIPAddress"].as_str()).map(bracketed)
    }
}

impl Cloud for Azure {
    fn page(&mut self, link: Option<&str>) -> Result<Page, Failure> {
        let url = link.unwrap_or(&self.first_page);
        // The token goes with the request.
        if origin(url) != origin(&self.endpoint) {
            return Err(format!("the link to the next page leads away from {}", self.endpoint).into());
        }
        let listing = self.bearer.get(&self.http, url, || self.identity.sign_in(&self.http, &self.endpoint));
        let Listing { value, next_link } =
            listing.map_err(|failure| failure.if_denied("the identity needs to read network interfaces"))?;
        let wanted = value.iter().filter(|interface| self.tags.iter().all(|tag| interface.has(tag)));
        Ok((wanted.flat_map(Interface::addresses).collect(), next_link))
    }

    fn forget_credentials(&mut self) {
        self.bearer = Bearer::default();
    }
}
