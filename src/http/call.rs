//! One request to our own API, taken apart.

use super::App;
use super::bounds::LONGEST_WAIT;
use super::problem::{Answer, Problem};
use crate::certs::Role;
use crate::{Cluster, LeaseId, Revision};
use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, OptionalFromRequestParts, Path, Request};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::Response;
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;

/// The parameters that every call takes.
const COMMON: [&str; 2] = ["timeout", "pretty"];

/// Reading needs the role `read`, and any other method `write`.
pub struct Call {
    pub app: Arc<App>,
    /// With the call's time-out.
    pub cluster: Cluster,
    /// The rest of the path, decoded: a key, a prefix, a lock, a lease or a topic.
    pub name: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    role: Role,
    parameters: Vec<(String, String)>,
    is_pretty: bool,
}

impl FromRequest<Arc<App>> for Call {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Problem> {
        let (mut head, body) = request.into_parts();
        let name = <Path<String> as OptionalFromRequestParts<_>>::from_request_parts(&mut head, app).await;
        let name = name.map_err(|_| Problem::invalid("the path must be UTF-8 once its %-escapes are decoded"))?;
        let mut call = Self {
            app: app.clone(),
            cluster: app.cluster.clone(),
            name: name.map(|Path(name)| name).unwrap_or_default(),
            body: axum::body::to_bytes(body, usize::MAX).await.map_err(Problem::internal)?,
            role: head.extensions.get().copied().unwrap_or(Role::Read),
            parameters: form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes()).into_owned().collect(),
            headers: head.headers,
            is_pretty: false,
        };
        call.require(if head.method.is_safe() { Role::Read } else { Role::Write })?;
        call.is_pretty = call.flag("pretty")?;
        if let Some(timeout) = call.wait("timeout")? {
            call.cluster = call.cluster.with_timeout(timeout);
        }
        Ok(call)
    }
}

impl Call {
    pub fn require(&self, needed: Role) -> Result<(), Problem> {
        let why = || format!("this needs a certificate with the role `{needed}`, not `{}`", self.role);
        if self.role >= needed { Ok(()) } else { Err(Problem::forbidden(why())) }
    }

    /// Refuses any other parameter, since a misspelt condition must not become a write without one.
    pub fn takes(&self, known: &[&str]) -> Result<(), Problem> {
        for (index, (name, _)) in self.parameters.iter().enumerate() {
            if !known.contains(&name.as_str()) && !COMMON.contains(&name.as_str()) {
                let known = [known, &COMMON].concat().join(", ");
                return Err(Problem::invalid(format_args!("unknown parameter {name:?}; this call takes {known}")));
            }
            if self.parameters[..index].iter().any(|(earlier, _)| earlier == name) {
                return Err(Problem::invalid(format_args!("`{name}` is given twice; give it once")));
            }
        }
        Ok(())
    }

    /// The same for a call that has no use for a body.
    pub fn takes_only(&self, known: &[&str]) -> Result<(), Problem> {
        match self.body.trim_ascii() {
            b"" | b"{}" => self.takes(known),
            _ => Err(Problem::invalid("this call takes no body; its parameters go in the URL, as in ?name=value")),
        }
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub fn parse<T>(&self, name: &str, form: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, Problem> {
        let wrong = |text| Problem::invalid(format_args!("`{name}` must be {form}, not {text:?}"));
        self.text(name).map(|text| parse(text.trim()).ok_or_else(|| wrong(text))).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<bool, Problem> {
        Ok(self.parse(name, "true, false or empty", as_flag)?.unwrap_or(false))
    }

    pub fn revision(&self, name: &str) -> Result<Option<Revision>, Problem> {
        self.parse(name, "a revision, which is a whole number", |text| text.parse().ok().map(Revision))
    }

    /// A lease by its id or its token.
    pub fn lease_id(&self, text: &str) -> Result<LeaseId, Problem> {
        text.trim().parse().map(LeaseId).or_else(|_| Ok(self.cluster.resume_lease(text)?.id()))
    }

    pub fn wait(&self, name: &str) -> Result<Option<Duration>, Problem> {
        let parse = |text: &str| humantime::parse_duration(text).ok().filter(|wait| *wait <= LONGEST_WAIT);
        self.parse(name, "a time with its unit, such as 500ms or 30s, of at most 5m", parse)
    }

    /// The prefix, if there is one: `/PREFIX?prefix`, or `?prefix=PREFIX` with no more path.
    pub fn prefix(&self) -> Result<Option<&str>, Problem> {
        match self.text("prefix") {
            Some(prefix) if self.name.is_empty() && as_flag(prefix).is_none() => Ok(Some(prefix)),
            _ => Ok(self.flag("prefix")?.then_some(&self.name)),
        }
    }

    /// Ends once a master has confirmed that this server's state holds every acknowledged write.
    pub async fn catch_up(&self) -> Result<(), Problem> {
        Ok(self.cluster.get("-").await.map(drop)?)
    }

    /// For JSON whose cost follows the size of the state: it is made on another thread.
    pub async fn render(self, make: impl FnOnce(&Self) -> Result<Value, Problem> + Send + 'static) -> Answer {
        tokio::task::spawn_blocking(move || self.json(make(&self)?)).await.map_err(Problem::internal)?
    }

    pub fn json(&self, value: Value) -> Answer {
        let text = if self.is_pretty { serde_json::to_vec_pretty(&value) } else { serde_json::to_vec(&value) };
        let mut text = text.map_err(Problem::internal)?;
        text.push(b'\n');
        Ok(typed("application/json", text))
    }
}

pub fn typed(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn as_flag(text: &str) -> Option<bool> {
    if text.is_empty() { Some(true) } else { text.to_ascii_lowercase().parse().ok() }
}
