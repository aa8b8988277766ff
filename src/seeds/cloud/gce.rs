//! The `gce` provider: instances, from the Compute Engine API.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::{
    Cloud, Failure, Page, Sources, bracketed, cached,
    google::Google,
    http::{form, segment},
    oauth::Bearer,
};
use crate::{
    seeds::{SeedError, host::Ports, rounds::Lister},
    state::settings::{
        CLOUD_GCE_PROJECT_ID, CLOUD_GCE_REFRESH_INTERVAL, CLOUD_GCE_ROOT_URL, CLOUD_GCE_ZONE, DISCOVERY_GCE_TAGS,
    },
};

const PORT_KEY: &str = "quorate_port";
const AT_REST: [&str; 3] = ["STOPPED", "SUSPENDED", "TERMINATED"];

/// One for each zone, so that a zone that is down neither hides nor delays the others.
pub(in crate::seeds) fn gce(sources: Sources, ports: &Ports) -> Result<Vec<Lister>, SeedError> {
    let google = Google::new(sources)?;
    let root = sources.endpoint(&CLOUD_GCE_ROOT_URL, &[], "https")?;
    let mut zones: BTreeSet<_> = sources.settings.get(&CLOUD_GCE_ZONE).into_iter().map(Some).collect();
    if zones.is_empty() {
        zones.insert(None);
    }
    let lister = |zone: Option<String>| {
        let name = zone.as_ref().map_or("gce".into(), |zone| format!("gce {zone}"));
        let gce = Gce {
            google: google.clone(),
            root: root.clone().unwrap_or_else(|| "https://compute.googleapis.com".into()),
            project: sources.text(&CLOUD_GCE_PROJECT_ID, &["GOOGLE_CLOUD_PROJECT"]),
            zone,
            tags: sources.settings.get(&DISCOVERY_GCE_TAGS),
            bearer: Bearer::default(),
        };
        cached(name, gce, sources.settings.get(&CLOUD_GCE_REFRESH_INTERVAL), ports)
    };
    Ok(zones.into_iter().map(lister).collect())
}

struct Gce {
    google: Google,
    root: String,
    project: Option<String>,
    zone: Option<String>,
    tags: Vec<String>,
    bearer: Bearer,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    #[serde(default)]
    items: Vec<Instance>,
    next_page_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Instance {
    status: String,
    tags: Items<String>,
    metadata: Items<Pair>,
    network_interfaces: Vec<Interface>,
}

#[derive(Default, Deserialize)]
struct Items<T> {
    #[serde(default)]
    items: Vec<T>,
}

#[derive(Default, Deserialize)]
struct Pair {
    key: String,
    value: Option<String>,
}

#[derive(Deserialize)]
struct Interface {
    #[serde(rename = "networkIP")]
    ipv4: Option<String>,
    #[serde(rename = "ipv6Address")]
    ipv6: Option<String>,
}

impl Instance {
    fn host(&self) -> Option<String> {
        let address = self.network_interfaces.iter().find_map(|it| it.ipv4.as_deref().or(it.ipv6.as_deref()))?;
        let port = self.metadata.items.iter().find(|pair| pair.key == PORT_KEY).and_then(|pair| pair.value.as_ref());
        Some(bracketed(address) + &port.map(|port| format!(":{port}")).unwrap_or_default())
    }
}

/// The value, which the metadata server is asked for once if it was not given.
fn known(
    value: &mut Option<String>,
    setting: &str,
    ask: impl FnOnce() -> Result<String, Failure>,
) -> Result<String, Failure> {
    let unknown = |failure: Failure| format!("`{setting}` is not set, and {}", failure.why);
    let found = value.take().map_or_else(ask, Ok).map_err(unknown)?;
    Ok(segment(value.insert(found)))
}

impl Cloud for Gce {
    fn page(&mut self, token: Option<&str>) -> Result<Page, Failure> {
        let google = &self.google;
        let project = known(&mut self.project, CLOUD_GCE_PROJECT_ID.name(), || google.metadata("project/project-id"))?;
        let zone = known(&mut self.zone, CLOUD_GCE_ZONE.name(), || {
            match google.metadata("project/attributes/google-compute-default-zone") {
                Err(Failure { status: Some(404), .. }) => google.metadata("instance/zone"),
                default_zone => default_zone,
            }
        })?;
        let mut query = vec![("maxResults", "500")];
        query.extend(token.map(|token| ("pageToken", token)));
        let url = format!("{}/compute/v1/projects/{project}/zones/{zone}/instances?{}", self.root, form(&query));
        let listing = self.bearer.get(&google.http, &url, || google.sign_in());
        let Listing { items, next_page_token } =
            listing.map_err(|failure| failure.if_denied("the account needs `compute.instances.list`"))?;
        let is_wanted = |instance: &&Instance| {
            !AT_REST.contains(&instance.status.as_str())
                && self.tags.iter().all(|tag| instance.tags.items.contains(tag))
        };
        Ok((items.iter().filter(is_wanted).filter_map(Instance::host).collect(), next_page_token))
    }

    fn forget_credentials(&mut self) {
        self.bearer = Bearer::default();
    }
}
