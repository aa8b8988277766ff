//! Amazon's credentials, region and request signatures, through reqsign.

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
};

use bytes::Bytes;
use pollster::block_on;
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider, ECSCredentialProvider,
    IMDSv2CredentialProvider, IMDSv2RegionProvider, RequestSigner, SharedConfig,
};
use reqsign_core::{
    Context, Error, FileRead, HttpSend, ProvideCredentialDyn, SignRequest, SigningCredential, StaticEnv,
    crypto::CryptoProvider, hash::hex_sha256,
};
use ring::{digest, hmac};
use ureq::http::{Request, Response};

use super::{
    Failure, Sources,
    http::{Http, Route, host_of, post_form, refusal, with_body},
};
use crate::{
    seeds::SeedError,
    state::settings::{
        DISCOVERY_EC2_ACCESS_KEY, DISCOVERY_EC2_METADATA_ENDPOINT, DISCOVERY_EC2_SECRET_KEY,
        DISCOVERY_EC2_SESSION_TOKEN, DISCOVERY_EC2_STS_ENDPOINT, Settings,
    },
};

const METADATA_VARIABLE: &str = "AWS_EC2_METADATA_SERVICE_ENDPOINT";

pub(super) struct Aws {
    context: Context,
    sts: Option<String>,
    sender: Arc<Sender>,
    given: Option<Credential>,
    /// From the environment, a profile or a role.
    pub found: Option<Credential>,
}

impl Aws {
    pub fn new(sources: Sources, http: Http) -> Result<Self, SeedError> {
        let mut envs = sources.surroundings.variables();
        let metadata = sources.endpoint(&DISCOVERY_EC2_METADATA_ENDPOINT, &[METADATA_VARIABLE], "http")?;
        envs.extend(metadata.map(|url| (METADATA_VARIABLE.to_owned(), url)));
        let sts =
            sources.endpoint(&DISCOVERY_EC2_STS_ENDPOINT, &["AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL"], "https")?;
        let home_dir = envs.get("HOME").or(envs.get("USERPROFILE")).map(PathBuf::from);
        let sender = Arc::new(Sender { http, last_failure: Mutex::default() });
        let context = Context::new().with_env(StaticEnv { home_dir, envs }).with_http_send(Arc::clone(&sender));
        let context = context.with_file_read(Files).with_crypto(Ring);
        Ok(Self { context, sts, sender, given: given_keys(sources.settings)?, found: None })
    }

    pub fn region(&self) -> Result<String, Failure> {
        let region = block_on(SharedConfig::new().with_imds(IMDSv2RegionProvider::new()).resolve_region(&self.context));
        self.explain(region, "the region is not known: set `discovery.ec2.region` or AWS_REGION")
    }

    pub fn signed_form(&mut self, url: &str, region: &str, form: String) -> Result<Request<Vec<u8>>, Failure> {
        let credential = self.credential()?;
        let unsigned = |error: Error| format!("cannot sign the request: {error}");
        // Without this header the body would go unsigned, which EC2 does not allow.
        let hash = hex_sha256(&Ring, form.as_bytes()).map_err(unsigned)?;
        let (mut head, body) = with_body(post_form(url).header("x-amz-content-sha256", hash), form)?.into_parts();
        let signer = RequestSigner::new("ec2", region);
        block_on(signer.sign_request(&self.context, &mut head, Some(&credential), None)).map_err(unsigned)?;
        Ok(Request::from_parts(head, body))
    }

    fn credential(&mut self) -> Result<Credential, Failure> {
        if let Some(credential) = self.given.iter().chain(&self.found).find(|credential| credential.is_valid()) {
            return Ok(credential.clone());
        }
        let remedy = "no credentials: attach a role, or set `discovery.ec2.access_key` and `discovery.ec2.secret_key`";
        let credential = self.explain(block_on(self.search()), remedy)?;
        Ok(self.found.insert(credential).clone())
    }

    /// reqsign's own chain would pass over a role that fails, and log the answer that it could not read.
    async fn search(&self) -> reqsign_core::Result<Option<Credential>> {
        let instance = IMDSv2CredentialProvider::new().with_imdsv1_fallback();
        let mut web_identity = AssumeRoleWithWebIdentityCredentialProvider::new();
        if let Some(sts) = &self.sts {
            web_identity = web_identity.with_sts_endpoint(sts);
        }
        let local = DefaultCredentialProvider::builder().no_process().no_sso();
        let profile = SharedConfig::new().load(&self.context).await?;
        let local = match (profile.get("role_arn"), &self.sts) {
            (None, _) => local.no_web_identity().no_ecs().no_imds(),
            // The role may start from any of the other sources.
            (Some(_), None) => local.imds(instance.clone()),
            // reqsign would call Amazon's own token service all the same.
            (Some(_), Some(_)) => {
                return Err(Error::config_invalid("a profile with `role_arn` cannot use `discovery.ec2.sts_endpoint`"));
            }
        };
        let sources: [&dyn ProvideCredentialDyn<Credential = Credential>; 4] =
            [&local.build(), &web_identity, &ECSCredentialProvider::new(), &instance];
        for source in sources {
            if let Some(credential) = source.provide_credential_dyn(&self.context).await? {
                return Ok(Some(credential));
            }
        }
        Ok(None)
    }

    /// reqsign's errors don't say who answered what, so the sender remembers that.
    fn explain<T>(&self, outcome: reqsign_core::Result<Option<T>>, remedy: &str) -> Result<T, Failure> {
        let last_failure = self.sender.last_failure.lock().unwrap_or_else(PoisonError::into_inner).take();
        let cause = last_failure.or_else(|| outcome.as_ref().err().map(Error::to_string));
        let cause = cause.map(|cause| format!(" ({cause})")).unwrap_or_default();
        outcome.ok().flatten().ok_or_else(|| format!("{remedy}{cause}").into())
    }
}

fn given_keys(settings: &Settings) -> Result<Option<Credential>, SeedError> {
    let session_token = settings.get(&DISCOVERY_EC2_SESSION_TOKEN);
    let missing =
        |key| Err(SeedError::setting(key, "is missing: give both the access key and the secret key, or none"));
    match (settings.get(&DISCOVERY_EC2_ACCESS_KEY), settings.get(&DISCOVERY_EC2_SECRET_KEY)) {
        (Some(access_key_id), Some(secret_access_key)) => {
            Ok(Some(Credential { access_key_id, secret_access_key, session_token, expires_in: None }))
        }
        (None, None) if session_token.is_none() => Ok(None),
        (None, _) => missing(DISCOVERY_EC2_ACCESS_KEY.name()),
        (_, None) => missing(DISCOVERY_EC2_SECRET_KEY.name()),
    }
}

struct Sender {
    http: Http,
    last_failure: Mutex<Option<String>>,
}

impl fmt::Debug for Sender {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Sender")
    }
}

impl HttpSend for Sender {
    async fn http_send(&self, request: Request<Bytes>) -> reqsign_core::Result<Response<Bytes>> {
        // The services on the machine's own link, for instances and for containers, speak plain HTTP.
        let route = if request.uri().scheme_str() == Some("https") { Route::Api } else { Route::Metadata };
        let remember = |failure: Failure| {
            *self.last_failure.lock().unwrap_or_else(PoisonError::into_inner) = Some(failure.why.clone());
            failure.why
        };
        let host = host_of(&request);
        let mut response =
            self.http.send(route, request.map(Vec::from)).map_err(remember).map_err(Error::unexpected)?;
        if response.status() != 200 {
            // reqsign quotes the body of a refusal, which may repeat a token.
            *response.body_mut() = remember(refusal(&host, &response)).into_bytes();
        }
        Ok(response.map(Bytes::from))
    }
}

#[derive(Debug)]
struct Files;

impl FileRead for Files {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        std::fs::read(path).map_err(|error| Error::unexpected(format!("cannot read {path}")).with_source(error))
    }
}

#[derive(Debug)]
struct Ring;

fn array<const N: usize>(bytes: impl AsRef<[u8]>) -> reqsign_core::Result<[u8; N]> {
    bytes.as_ref().try_into().map_err(|_| Error::unexpected("a digest has the wrong length"))
}

impl CryptoProvider for Ring {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        array(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        array(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        array(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}
