//! The settings of the seed providers.

use std::{ops::RangeInclusive, path::PathBuf, time::Duration};

use super::{Value, choice, settings};

settings! {
    "Seed providers";

    /// Where else to look for servers, besides `discovery.seed_hosts`.
    DISCOVERY_SEED_PROVIDERS: Vec<ProviderName> = "discovery.seed_providers", also(&["discovery.zen.hosts_provider"]);
    /// The file that the `file` provider reads, one host a line. If unset, `unicast_hosts.txt` beside the config file.
    DISCOVERY_SEED_FILE: Option<PathBuf> = "discovery.seed_file";
    /// The port, or range of ports, of a seed that names none, such as a cloud's instance.
    DISCOVERY_SEED_PORT: RangeInclusive<u16> = "discovery.seed_port", default("4747");
    /// How many names are resolved at once.
    DISCOVERY_SEED_RESOLVER_MAX_CONCURRENT: usize = "discovery.seed_resolver.max_concurrent_resolvers", default("64"),
        within("1", "1024"), also(&["discovery.zen.ping.unicast.concurrent_connects"]);
    /// How long one round of look-ups may take.
    DISCOVERY_SEED_RESOLVER_TIMEOUT: Duration = "discovery.seed_resolver.timeout", default("5s"), within("1ms", "10m"),
        also(&["discovery.zen.ping.unicast.hosts.resolve_timeout"]);

    /// The names that the `dns` provider looks up: SRV records for `_service._tcp.domain`, otherwise A and AAAA.
    DISCOVERY_DNS_NAMES: Vec<String> = "discovery.dns.names";
    /// The DNS servers to ask for every seed's name, as `ip` or `ip:port`. If unset, the system's.
    DISCOVERY_DNS_SERVERS: Vec<String> = "discovery.dns.servers";

    /// A PEM file of the CAs to trust for the clouds' endpoints. If unset, the public ones that are built in.
    DISCOVERY_CLOUD_CA_FILE: Option<PathBuf> = "discovery.cloud.ca_file";

    /// Which address of an instance to dial: `private_ip`, `public_ip`, `private_dns`, `public_dns` or `tag:NAME`.
    DISCOVERY_EC2_HOST_TYPE: Ec2HostType = "discovery.ec2.host_type", default("private_ip");
    /// Only instances whose tag has one of these values.
    DISCOVERY_EC2_TAG: Vec<String> = "discovery.ec2.tag.*";
    /// Only instances in these zones.
    DISCOVERY_EC2_AVAILABILITY_ZONES: Vec<String> = "discovery.ec2.availability_zones";
    /// Only instances in these security groups, by name or id.
    DISCOVERY_EC2_GROUPS: Vec<String> = "discovery.ec2.groups";
    /// Whether one of the groups is enough, or all are needed.
    DISCOVERY_EC2_ANY_GROUP: bool = "discovery.ec2.any_group", default("true");
    /// How long a list of instances is reused.
    DISCOVERY_EC2_NODE_CACHE_TIME: Duration = "discovery.ec2.node_cache_time", default("10s");
    /// The region. If unset, from the endpoint, the environment, the profile or the metadata service.
    DISCOVERY_EC2_REGION: Option<String> = "discovery.ec2.region";
    /// The EC2 API, as a host or URL. If unset, the region's.
    DISCOVERY_EC2_ENDPOINT: Option<String> = "discovery.ec2.endpoint";
    /// The scheme for an endpoint that names none.
    DISCOVERY_EC2_PROTOCOL: Scheme = "discovery.ec2.protocol", default("https");
    /// The URL of the instance metadata service. If unset, the usual one.
    DISCOVERY_EC2_METADATA_ENDPOINT: Option<String> = "discovery.ec2.metadata_endpoint";
    /// The URL of the token service, for a role taken by web identity. If unset, the usual one.
    DISCOVERY_EC2_STS_ENDPOINT: Option<String> = "discovery.ec2.sts_endpoint";
    /// The HTTP proxy for the EC2 API. If unset, from the environment.
    DISCOVERY_EC2_PROXY_HOST: Option<String> = "discovery.ec2.proxy.host";
    /// The proxy's port.
    DISCOVERY_EC2_PROXY_PORT: u16 = "discovery.ec2.proxy.port", default("80"), within("1", "65535");
    /// The user name for the proxy.
    DISCOVERY_EC2_PROXY_USERNAME: Option<String> = "discovery.ec2.proxy.username", secret();
    /// The password for the proxy.
    DISCOVERY_EC2_PROXY_PASSWORD: Option<String> = "discovery.ec2.proxy.password", secret();
    /// How long one call may take.
    DISCOVERY_EC2_READ_TIMEOUT: Duration = "discovery.ec2.read_timeout", default("50s"), within("1ms", "10m");
    /// The access key id. If unset, credentials come from the environment or the instance role.
    DISCOVERY_EC2_ACCESS_KEY: Option<String> = "discovery.ec2.access_key", secret();
    /// The secret that goes with the access key.
    DISCOVERY_EC2_SECRET_KEY: Option<String> = "discovery.ec2.secret_key", secret();
    /// The token that goes with temporary keys.
    DISCOVERY_EC2_SESSION_TOKEN: Option<String> = "discovery.ec2.session_token", secret();

    /// The project. If unset, from the environment or the metadata service.
    CLOUD_GCE_PROJECT_ID: Option<String> = "cloud.gce.project_id";
    /// The zones to list. If unset, from the metadata service.
    CLOUD_GCE_ZONE: Vec<String> = "cloud.gce.zone";
    /// Only instances that have all of these network tags.
    DISCOVERY_GCE_TAGS: Vec<String> = "discovery.gce.tags";
    /// How long a list of instances is reused.
    CLOUD_GCE_REFRESH_INTERVAL: Duration = "cloud.gce.refresh_interval", default("10s");
    /// The URL of the Compute Engine API. If unset, the usual one.
    CLOUD_GCE_ROOT_URL: Option<String> = "cloud.gce.root_url";
    /// The URL at which a key file is exchanged for a token. If unset, the usual one.
    CLOUD_GCE_TOKEN_URL: Option<String> = "cloud.gce.token_url";
    /// Whether a call that was throttled is tried twice more before the provider backs off.
    CLOUD_GCE_RETRY: bool = "cloud.gce.retry", default("true");
    /// The URL of the metadata service. If unset, the usual one.
    CLOUD_GCE_HOST: Option<String> = "cloud.gce.host";

    /// The subscription. If unset, from the environment.
    CLOUD_AZURE_SUBSCRIPTION_ID: Option<String> = "cloud.azure.subscription_id",
        also(&["cloud.azure.management.subscription.id"]);
    /// The tenant of the service principal.
    CLOUD_AZURE_TENANT_ID: Option<String> = "cloud.azure.tenant_id";
    /// The service principal, or the managed identity to use.
    CLOUD_AZURE_CLIENT_ID: Option<String> = "cloud.azure.client_id";
    /// The secret of the service principal. If unset, a managed identity is used.
    CLOUD_AZURE_CLIENT_SECRET: Option<String> = "cloud.azure.client_secret", secret();
    /// The URL of Resource Manager. If unset, the public cloud's.
    CLOUD_AZURE_ENDPOINT: Option<String> = "cloud.azure.endpoint";
    /// The URL of the sign-in service. If unset, the usual one.
    CLOUD_AZURE_AUTHORITY_HOST: Option<String> = "cloud.azure.authority_host";
    /// The URL of the instance metadata service. If unset, the usual one.
    CLOUD_AZURE_METADATA_ENDPOINT: Option<String> = "cloud.azure.metadata_endpoint";
    /// Only network interfaces whose tag has one of these values.
    DISCOVERY_AZURE_TAG: Vec<String> = "discovery.azure.tag.*";
    /// Only network interfaces in this resource group.
    DISCOVERY_AZURE_RESOURCE_GROUP: Option<String> = "discovery.azure.resource_group";
    /// Only the machines of this scale set, in that resource group.
    DISCOVERY_AZURE_VM_SCALE_SET: Option<String> = "discovery.azure.vm_scale_set";
    /// How long a list of network interfaces is reused.
    DISCOVERY_AZURE_REFRESH_INTERVAL: Duration = "discovery.azure.refresh_interval", default("10s");
}

choice! {
    /// A built-in seed provider.
    ProviderName {
        /// `discovery.seed_hosts`, which is always read.
        Settings = "settings",
        /// A file of hosts.
        File = "file",
        /// A, AAAA and SRV records.
        Dns = "dns",
        /// Amazon EC2 instances.
        Ec2 = "ec2",
        /// Google Compute Engine instances.
        Gce = "gce",
        /// Azure network interfaces.
        Azure = "azure",
    }
}

choice! {
    /// How an endpoint is spoken to.
    Scheme {
        /// With TLS.
        Https = "https",
        /// In the clear.
        Http = "http",
    }
}

/// Which of an EC2 instance's addresses to dial.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ec2HostType {
    /// Its private IPv4 address, or its IPv6 address if it has no other.
    PrivateIp,
    /// Its public IPv4 address.
    PublicIp,
    /// Its private name.
    PrivateDns,
    /// Its public name.
    PublicDns,
    /// The value of this tag.
    Tag(String),
}

impl Value for Ec2HostType {
    fn kind() -> String {
        "text".into()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let word = text.replace('-', "_").to_ascii_lowercase();
        let found = match text.split_once(':').map(|(_, tag)| tag.trim()) {
            Some(tag) => (word.starts_with("tag:") && !tag.is_empty()).then(|| Self::Tag(tag.into())),
            None => [Self::PrivateIp, Self::PublicIp, Self::PrivateDns, Self::PublicDns]
                .into_iter()
                .find(|kind| kind.render() == word),
        };
        found.ok_or_else(|| "choose from private_ip, public_ip, private_dns, public_dns, tag:NAME".into())
    }

    fn render(&self) -> String {
        match self {
            Self::PrivateIp => "private_ip".into(),
            Self::PublicIp => "public_ip".into(),
            Self::PrivateDns => "private_dns".into(),
            Self::PublicDns => "public_dns".into(),
            Self::Tag(tag) => format!("tag:{tag}"),
        }
    }
}
