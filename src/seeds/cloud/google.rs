//! Google's application default credentials, and its metadata server.

use std::{
    path::PathBuf,
    time::{SystemTime, UNIX_EPOCH},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use ring::{rand::SystemRandom, rsa, signature::RSA_PKCS1_SHA256};
use rustls::pki_types::{PrivatePkcs8KeyDer, pem::PemObject};
use serde::Deserialize;
use serde_json::json;
use ureq::http::Request;

use super::{
    Failure, Sources,
    http::{API_TIMEOUT, Http, Route, with_body},
    oauth::Grant,
};
use crate::{
    seeds::SeedError,
    state::settings::{CLOUD_GCE_HOST, CLOUD_GCE_RETRY, CLOUD_GCE_TOKEN_URL},
};

const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/compute.readonly";

#[derive(Clone)]
pub(super) struct Google {
    pub http: Http,
    metadata: String,
    token_url: String,
    key_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum KeyFile {
    ServiceAccount { client_email: String, private_key: String, private_key_id: Option<String> },
    AuthorizedUser { client_id: String, client_secret: String, refresh_token: String },
}

impl Google {
    pub fn new(sources: Sources) -> Result<Self, SeedError> {
        let path = |variable| sources.surroundings.variable(variable).map(PathBuf::from);
        let gcloud = path("CLOUDSDK_CONFIG").or_else(|| Some(path("HOME")?.join(".config/gcloud")));
        let gcloud = gcloud.map(|folder| folder.join("application_default_credentials.json"));
        let metadata = sources.endpoint(&CLOUD_GCE_HOST, &["GCE_METADATA_HOST", "GCE_METADATA_ROOT"], "http")?;
        let mut http = Http::new(sources, API_TIMEOUT, None)?;
        http.retries = sources.settings.get(&CLOUD_GCE_RETRY);
        Ok(Self {
            http,
            metadata: metadata.unwrap_or_else(|| "http://metadata.google.internal".into()),
            token_url: sources.endpoint(&CLOUD_GCE_TOKEN_URL, &[], "https")?.unwrap_or_else(|| TOKEN_URL.into()),
            key_file: path("GOOGLE_APPLICATION_CREDENTIALS").or_else(|| gcloud.filter(|file| file.exists())),
        })
    }

    fn metadata_request(&self, path: &str) -> Result<Request<Vec<u8>>, Failure> {
        let request = Request::get(format!("{}/computeMetadata/v1/{path}", self.metadata));
        with_body(request.header("metadata-flavor", "Google"), String::new())
    }

    /// The last part of a value such as `projects/1/zones/europe-west1-b`.
    pub fn metadata(&self, path: &str) -> Result<String, Failure> {
        let body = self.http.call(Route::Metadata, &self.metadata_request(path)?)?;
        Ok(String::from_utf8_lossy(&body).trim().rsplit('/').next().unwrap_or_default().to_owned())
    }

    pub fn sign_in(&self) -> Result<Grant, Failure> {
        let Some(path) = &self.key_file else {
            return self.http.json(Route::Metadata, &self.metadata_request("instance/service-accounts/default/token")?);
        };
        let text = std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let unusable = || format!("{} is not the JSON key of a service account or a user", path.display());
        match serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|_| unusable())? {
            KeyFile::ServiceAccount { client_email, private_key, private_key_id } => {
                let assertion = assertion(&client_email, &private_key, private_key_id).ok_or_else(unusable)?;
                let fields = [("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", &assertion)];
                Grant::by_form(&self.http, &self.token_url, &fields)
            }
            KeyFile::AuthorizedUser { client_id, client_secret, refresh_token } => {
                let fields = [
                    ("grant_type", "refresh_token"),
                    ("client_id", &client_id),
                    ("client_secret", &client_secret),
                    ("refresh_token", &refresh_token),
                ];
                Grant::by_form(&self.http, &self.token_url, &fields)
            }
        }
    }
}

/// A signed JSON Web Token that asks for an hour's access. Its audience is fixed, wherever it is sent.
fn assertion(account: &str, pem: &str, key_id: Option<String>) -> Option<String> {
    let key = PrivatePkcs8KeyDer::from_pem_slice(pem.as_bytes()).ok()?;
    let key = rsa::KeyPair::from_pkcs8(key.secret_pkcs8_der()).ok()?;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).ok()?.as_secs();
    let mut header = json!({ "alg": "RS256", "typ": "JWT" });
    if let Some(id) = key_id {
        header["kid"] = id.into();
    }
    let claims = json!({ "iss": account, "aud": TOKEN_URL, "scope": SCOPE, "iat": now, "exp": now + 3600 });
    let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature).ok()?;
    Some(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
