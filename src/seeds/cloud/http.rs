//! Endpoints, and calls to them.

use std::{sync::Arc, thread, time::Duration};

use serde::de::DeserializeOwned;
use ureq::{
    Agent, Proxy,
    http::{Request, Response, Uri, request::Builder},
    tls::{PemItem, RootCerts, TlsConfig, parse_pem},
};

use super::{Failure, jittered};
use crate::{
    seeds::{SeedError, Surroundings},
    state::settings::{DISCOVERY_CLOUD_CA_FILE, Setting, Settings},
};

pub(super) const API_TIMEOUT: Duration = Duration::from_secs(50);
const API_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const METADATA_TIMEOUT: Duration = Duration::from_secs(10);
/// The service is on the machine's own link, or not there at all.
const METADATA_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const LARGEST_BODY: u64 = 64 << 20;
/// A throttled page is tried again in place, or a long list might never be read to its end.
const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(800)];
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(2);
const THROTTLING_CODES: [&str; 6] = [
    "RequestLimitExceeded",
    "RequestThrottled",
    "Throttling",
    "EC2ThrottledException",
    "rateLimitExceeded",
    "userRateLimitExceeded",
];

/// The settings, then the environment.
#[derive(Clone, Copy)]
pub(in crate::seeds) struct Sources<'a> {
    pub settings: &'a Settings,
    pub surroundings: &'a Surroundings,
}

impl Sources<'_> {
    pub(super) fn text(self, setting: &Setting<Option<String>>, variables: &[&str]) -> Option<String> {
        self.settings.get(setting).or_else(|| variables.iter().find_map(|name| self.surroundings.variable(name)))
    }

    /// A URL without its final slash, or None if the cloud's real endpoint is to be used.
    pub(super) fn endpoint(
        self,
        setting: &Setting<Option<String>>,
        variables: &[&str],
        scheme: &str,
    ) -> Result<Option<String>, SeedError> {
        let refuse = |remedy| SeedError::setting(setting.name(), remedy);
        let Some(text) = self.text(setting, variables) else {
            return if self.surroundings.is_confined() { Err(refuse("must be set".to_owned())) } else { Ok(None) };
        };
        let url = if text.contains("://") { text } else { format!("{scheme}://{text}") };
        if origin(&url).is_none() || url.contains(['@', '?', '#']) {
            let or_variable: String = variables.iter().map(|name| format!("or {name} ")).collect();
            return Err(refuse(format!("{or_variable}is not an endpoint: give a URL such as https://host:8443")));
        }
        Ok(Some(url.trim_end_matches('/').to_owned()))
    }
}

/// Whether it is HTTPS, the host and the port.
pub(super) fn origin(url: &str) -> Option<(bool, String, u16)> {
    let uri: Uri = url.parse().ok()?;
    let (secure, usual_port) = match uri.scheme_str()? {
        "https" => (true, 443),
        "http" => (false, 80),
        _ => return None,
    };
    let host = uri.host().filter(|host| !host.is_empty())?;
    let port = if uri.authority()?.as_str().ends_with(host) { usual_port } else { uri.port_u16()? };
    Some((secure, host.to_ascii_lowercase(), port))
}

pub(super) fn form<K: AsRef<str>, V: AsRef<str>>(pairs: &[(K, V)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// Text as one segment of a path.
pub(super) fn segment(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub(super) fn post_form(url: &str) -> Builder {
    Request::post(url).header("content-type", "application/x-www-form-urlencoded")
}

pub(super) fn with_body(builder: Builder, body: String) -> Result<Request<Vec<u8>>, Failure> {
    builder.body(body.into_bytes()).map_err(|error| format!("cannot make the request: {error}").into())
}

#[derive(Clone, Copy)]
pub(super) enum Route {
    Api,
    /// Never through a proxy.
    Metadata,
}

#[derive(Clone)]
pub(super) struct Http {
    api: Agent,
    metadata: Agent,
    surroundings: Surroundings,
    pub retries: bool,
}

impl Http {
    pub fn new(sources: Sources, timeout: Duration, proxy: Option<Proxy>) -> Result<Self, SeedError> {
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .root_certs(roots(sources.settings)?)
            .build();
        let agent = |proxy, connect, whole| {
            // A redirect would take a request, and its credentials, to a host that nobody chose.
            let config = Agent::config_builder().max_redirects(0).http_status_as_error(false).max_idle_connections(0);
            let config = config.tls_config(tls.clone()).user_agent(concat!("quorate/", env!("CARGO_PKG_VERSION")));
            config.proxy(proxy).timeout_connect(Some(connect)).timeout_global(Some(whole)).build().new_agent()
        };
        let surroundings = sources.surroundings.clone();
        let proxy = proxy.or_else(|| Proxy::try_from_env().filter(|_| !surroundings.is_confined()));
        Ok(Self {
            api: agent(proxy, API_CONNECT_TIMEOUT, timeout),
            metadata: agent(None, METADATA_CONNECT_TIMEOUT, METADATA_TIMEOUT),
            surroundings,
            retries: true,
        })
    }

    /// One attempt. Any status is an answer.
    pub fn send(&self, route: Route, request: Request<Vec<u8>>) -> Result<Response<Vec<u8>>, Failure> {
        let agent = match route {
            Route::Api => &self.api,
            Route::Metadata => &self.metadata,
        };
        let host = host_of(&request);
        let proxy = agent.config().proxy().map(|proxy| format!("{}:{}", proxy.host(), proxy.port()));
        if let Some(barred) = proxy.iter().chain([&host]).find(|it| !self.surroundings.may_call(it)) {
            return Err(format!("{barred} is out of bounds").into());
        }
        let exchange = || -> Result<_, ureq::Error> {
            let response =
                if request.method() == "GET" { agent.run(request.map(drop))? } else { agent.run(request)? };
            let (head, body) = response.into_parts();
            Ok(Response::from_parts(head, body.into_with_config().limit(LARGEST_BODY).read_to_vec()?))
        };
        exchange().map_err(|error| format!("no answer from {host}: {error}").into())
    }

    /// The body of a successful answer.
    pub fn call(&self, route: Route, request: &Request<Vec<u8>>) -> Result<Vec<u8>, Failure> {
        let mut pauses = RETRY_PAUSES.into_iter().filter(|_| self.retries);
        loop {
            let response = self.send(route, request.clone())?;
            if response.status().is_success() {
                return Ok(response.into_body());
            }
            let failure = refusal(&host_of(request), &response);
            let is_passing = matches!(failure.status, Some(408 | 429 | 500..));
            match pauses.next().map(|pause| jittered(pause).max(failure.retry_after.unwrap_or_default())) {
                Some(pause) if is_passing && pause <= LONGEST_RETRY_PAUSE => thread::sleep(pause),
                _ => return Err(failure),
            }
        }
    }

    pub fn json<T: DeserializeOwned>(&self, route: Route, request: &Request<Vec<u8>>) -> Result<T, Failure> {
        // The parser's own message would quote the body, which may be a token.
        serde_json::from_slice(&self.call(route, request)?).map_err(|error| {
            let place = format!("line {}, column {}", error.line(), error.column());
            format!("{} did not answer with the JSON expected ({place}): check the endpoint", host_of(request)).into()
        })
    }
}

pub(super) fn host_of<B>(request: &Request<B>) -> String {
    let authority = request.uri().authority().map(|authority| authority.as_str()).unwrap_or_default();
    authority.rsplit('@').next().unwrap_or_default().to_owned()
}

/// Explains an answer that is not a success. Throttling gets the status 429, however the cloud spells it.
pub(super) fn refusal(host: &str, response: &Response<Vec<u8>>) -> Failure {
    let (status, code) = (response.status().as_u16(), error_code(response.body()));
    let throttled = status == 429 || code.as_deref().is_some_and(|code| THROTTLING_CODES.contains(&code));
    let code = code.map(|code| format!(" {code}")).unwrap_or_default();
    let note = if throttled { " (throttled; backing off)" } else { "" };
    let retry_after = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
    Failure {
        why: format!("{host} answered HTTP {status}{code}{note}"),
        status: Some(if throttled { 429 } else { status }),
        retry_after: retry_after.map(Duration::from_secs),
    }
}

/// The code in Amazon's XML, or in the JSON of Google, Azure or OAuth.
fn error_code(body: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(body);
    let json: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
    let in_json = ["/error/errors/0/reason", "/error/code", "/error/status", "/error"];
    let code = in_json.iter().find_map(|path| json.pointer(path)?.as_str());
    let code = code.or_else(|| Some(text.split_once("<Code>")?.1.split_once("</Code>")?.0))?;
    let is_word = code.len() <= 64 && code.chars().all(|c| c.is_ascii_alphabetic() || "._".contains(c));
    is_word.then(|| code.to_owned())
}

fn roots(settings: &Settings) -> Result<RootCerts, SeedError> {
    let Some(path) = settings.get(&DISCOVERY_CLOUD_CA_FILE) else { return Ok(RootCerts::WebPki) };
    let refuse = |why: String| {
        let remedy = format!("names {}, which {why}: give a PEM file of CA certificates", path.display());
        SeedError::setting(DISCOVERY_CLOUD_CA_FILE.name(), remedy)
    };
    let pem = std::fs::read(&path).map_err(|error| refuse(format!("cannot be read ({error})")))?;
    let certificate = |item| if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None };
    let certificates: Vec<_> = parse_pem(&pem).filter_map(certificate).collect();
    if certificates.is_empty() { Err(refuse("holds no certificate".into())) } else { Ok(certificates.into()) }
}
