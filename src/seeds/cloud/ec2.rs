//! The `ec2` provider: instances, from `DescribeInstances`.

use serde::Deserialize;
use ureq::{Proxy, ProxyProtocol};

use super::{
    Cloud, Failure, Page, Sources,
    aws::Aws,
    bracketed, cached,
    http::{Http, Route, form, host_of, origin},
};
use crate::{
    seeds::{SeedError, host::Ports, rounds::Lister},
    state::settings::{
        DISCOVERY_EC2_ANY_GROUP, DISCOVERY_EC2_AVAILABILITY_ZONES, DISCOVERY_EC2_ENDPOINT, DISCOVERY_EC2_GROUPS,
        DISCOVERY_EC2_HOST_TYPE, DISCOVERY_EC2_NODE_CACHE_TIME, DISCOVERY_EC2_PROTOCOL, DISCOVERY_EC2_PROXY_HOST,
        DISCOVERY_EC2_PROXY_PASSWORD, DISCOVERY_EC2_PROXY_PORT, DISCOVERY_EC2_PROXY_USERNAME,
        DISCOVERY_EC2_READ_TIMEOUT, DISCOVERY_EC2_REGION, DISCOVERY_EC2_TAG, Ec2HostType, Settings, Value,
    },
};

/// The regions, by how their names begin, that are not under `amazonaws.com`.
const OTHER_DOMAINS: [(&str, &str); 2] = [("cn-", "amazonaws.com.cn"), ("eusc-", "amazonaws.eu")];

pub(in crate::seeds) fn ec2(sources: Sources, ports: &Ports) -> Result<Lister, SeedError> {
    let settings = sources.settings;
    let http = Http::new(sources, settings.get(&DISCOVERY_EC2_READ_TIMEOUT), proxy(settings)?)?;
    let scheme = settings.get(&DISCOVERY_EC2_PROTOCOL).render();
    let endpoint = sources.endpoint(&DISCOVERY_EC2_ENDPOINT, &["AWS_ENDPOINT_URL_EC2", "AWS_ENDPOINT_URL"], &scheme)?;
    let region = settings.get(&DISCOVERY_EC2_REGION).map(|region| region.to_ascii_lowercase());
    if region.as_deref().is_some_and(|region| !is_region(region)) {
        return Err(SeedError::setting(DISCOVERY_EC2_REGION.name(), "is not a region: give one such as eu-west-1"));
    }
    let ec2 = Ec2 {
        aws: Aws::new(sources, http.clone())?,
        region: region.or_else(|| region_in(endpoint.as_deref()?)),
        query: query(settings),
        host_type: settings.get(&DISCOVERY_EC2_HOST_TYPE),
        groups: settings.get(&DISCOVERY_EC2_GROUPS),
        any_group: settings.get(&DISCOVERY_EC2_ANY_GROUP),
        http,
        endpoint,
    };
    Ok(cached("ec2".into(), ec2, settings.get(&DISCOVERY_EC2_NODE_CACHE_TIME), ports))
}

fn is_region(text: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        && text.rsplit_once('-').is_some_and(|(_, number)| number.parse::<u8>().is_ok())
}

/// A request must be signed for the region that serves it, which an endpoint such as `ec2.eu-west-1.amazonaws.com`
/// names.
fn region_in(endpoint: &str) -> Option<String> {
    let (_, host, _) = origin(endpoint)?;
    let mut labels = host.split('.').skip_while(|label| !["ec2", "ec2-fips"].contains(label));
    labels.nth(1).filter(|label| is_region(label)).map(str::to_owned)
}

fn regional_endpoint(region: &str) -> String {
    let domain = OTHER_DOMAINS.iter().find(|(start, _)| region.starts_with(start));
    format!("https://ec2.{region}.{}", domain.map_or("amazonaws.com", |(_, domain)| domain))
}

fn proxy(settings: &Settings) -> Result<Option<Proxy>, SeedError> {
    let Some(host) = settings.get(&DISCOVERY_EC2_PROXY_HOST) else { return Ok(None) };
    let mut proxy = Proxy::builder(ProxyProtocol::Http).host(&host).port(settings.get(&DISCOVERY_EC2_PROXY_PORT));
    if let Some(user) = settings.get(&DISCOVERY_EC2_PROXY_USERNAME) {
        proxy = proxy.username(&user).password(&settings.get(&DISCOVERY_EC2_PROXY_PASSWORD).unwrap_or_default());
    }
    let remedy = "is not a host: give a name or an address, without a scheme or a port";
    proxy.build().map(Some).map_err(|_| SeedError::setting(DISCOVERY_EC2_PROXY_HOST.name(), remedy))
}

fn query(settings: &Settings) -> String {
    let mut filters = vec![
        ("instance-state-name".to_owned(), vec!["running".to_owned(), "pending".to_owned()]),
        ("availability-zone".to_owned(), settings.get(&DISCOVERY_EC2_AVAILABILITY_ZONES)),
    ];
    filters.extend(settings.members(&DISCOVERY_EC2_TAG).map(|(key, values)| (format!("tag:{key}"), values)));
    let mut fields = Vec::new();
    for ((name, values), filter) in filters.into_iter().filter(|(_, values)| !values.is_empty()).zip(1..) {
        fields.push((format!("Filter.{filter}.Name"), name));
        fields.extend(values.into_iter().zip(1..).map(|(value, at)| (format!("Filter.{filter}.Value.{at}"), value)));
    }
    format!("Action=DescribeInstances&Version=2016-11-15&MaxResults=1000&{}", form(&fields))
}

struct Ec2 {
    http: Http,
    aws: Aws,
    endpoint: Option<String>,
    region: Option<String>,
    query: String,
    host_type: Ec2HostType,
    groups: Vec<String>,
    any_group: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    reservation_set: Set<Reservation>,
    next_token: Option<String>,
}

#[derive(Default, Deserialize)]
struct Set<T> {
    #[serde(default)]
    item: Vec<T>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reservation {
    instances_set: Set<Instance>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Instance {
    private_ip_address: String,
    ipv6_address: String,
    ip_address: String,
    private_dns_name: String,
    dns_name: String,
    group_set: Set<Group>,
    tag_set: Set<Tag>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Group {
    group_id: String,
    group_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tag {
    key: String,
    value: String,
}

impl Ec2 {
    fn host(&self, instance: &Instance) -> Option<String> {
        let is_in =
            |name: &String| instance.group_set.item.iter().any(|it| [&it.group_id, &it.group_name].contains(&name));
        let in_groups = self.groups.iter().all(is_in) || (self.any_group && self.groups.iter().any(is_in));
        let host = match &self.host_type {
            Ec2HostType::PrivateIp if instance.private_ip_address.is_empty() => &instance.ipv6_address,
            Ec2HostType::PrivateIp => &instance.private_ip_address,
            Ec2HostType::PublicIp => &instance.ip_address,
            Ec2HostType::PrivateDns => &instance.private_dns_name,
            Ec2HostType::PublicDns => &instance.dns_name,
            Ec2HostType::Tag(key) => &instance.tag_set.item.iter().find(|tag| tag.key == *key)?.value,
        };
        (in_groups && !host.is_empty()).then(|| bracketed(host))
    }
}

impl Cloud for Ec2 {
    fn page(&mut self, token: Option<&str>) -> Result<Page, Failure> {
        let region = self.region.take().map_or_else(|| self.aws.region(), Ok)?;
        let region = self.region.insert(region);
        let url = self.endpoint.clone().unwrap_or_else(|| regional_endpoint(region)) + "/";
        let next = token.map(|token| format!("&{}", form(&[("NextToken", token)]))).unwrap_or_default();
        let request = self.aws.signed_form(&url, region, format!("{}{next}", self.query))?;
        let remedy = "check the credentials and the clock, and allow `ec2:DescribeInstances`";
        let body = self.http.call(Route::Api, &request).map_err(|failure| failure.if_denied(remedy))?;
        let listing: Listing = quick_xml::de::from_reader(body.as_slice()).map_err(|_| {
            format!("{} did not answer with a list of instances: check the endpoint", host_of(&request))
        })?;
        let instances = listing.reservation_set.item.iter().flat_map(|reservation| &reservation.instances_set.item);
        Ok((instances.filter_map(|instance| self.host(instance)).collect(), listing.next_token))
    }

    fn forget_credentials(&mut self) {
        self.aws.found = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_and_its_endpoint_follow_from_each_other() {
        for (region, endpoint) in [
            ("eu-west-1", "https://ec2.eu-west-1.amazonaws.com"),
            ("us-gov-east-1", "https://ec2.us-gov-east-1.amazonaws.com"),
            ("cn-north-1", "https://ec2.cn-north-1.amazonaws.com.cn"),
        ] {
            assert_eq!(regional_endpoint(region), endpoint);
            assert_eq!(region_in(endpoint).as_deref(), Some(region));
        }
        assert_eq!(region_in("https://vpce-1.ec2.eu-west-3.vpce.amazonaws.com").as_deref(), Some("eu-west-3"));
        assert_eq!(region_in("https://ec2.amazonaws.com"), None);
    }
}
