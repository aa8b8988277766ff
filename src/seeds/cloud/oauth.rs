//! Bearer tokens, for Google and Azure.

use std::time::{Duration, Instant};

use serde::{Deserialize, de::DeserializeOwned};
use ureq::http::Request;

use super::{
    Failure,
    http::{Http, Route, form, post_form, with_body},
};

const RENEW_EARLY: Duration = Duration::from_secs(120);

#[derive(Deserialize)]
pub(super) struct Grant {
    access_token: String,
    /// Seconds. Azure's metadata service sends them as a string.
    #[serde(default)]
    expires_in: serde_json::Value,
}

impl Grant {
    pub fn by_form(http: &Http, url: &str, fields: &[(&str, &str)]) -> Result<Self, Failure> {
        http.json(Route::Api, &with_body(post_form(url), form(fields))?)
    }

    fn life(&self) -> Duration {
        let seconds = self.expires_in.as_u64().or_else(|| self.expires_in.as_str()?.parse().ok());
        Duration::from_secs(seconds.unwrap_or(0)).saturating_sub(RENEW_EARLY)
    }
}

/// Keeps a token until shortly before it expires.
#[derive(Default)]
pub(super) struct Bearer(Option<(Grant, Instant)>);

impl Bearer {
    pub fn get<T: DeserializeOwned>(
        &mut self,
        http: &Http,
        url: &str,
        sign_in: impl FnOnce() -> Result<Grant, Failure>,
    ) -> Result<T, Failure> {
        let held = match self.0.take().filter(|(grant, given)| given.elapsed() < grant.life()) {
            Some(held) => held,
            None => {
                let why = |failure: &Failure| format!("cannot get a token: {}", failure.why);
                (sign_in().map_err(|failure| Failure { why: why(&failure), status: None, ..failure })?, Instant::now())
            }
        };
        let authorization = format!("Bearer {}", self.0.insert(held).0.access_token);
        http.json(Route::Api, &with_body(Request::get(url).header("authorization", authorization), String::new())?)
    }
}
