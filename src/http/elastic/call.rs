//! One request under way: its body, its waits for the cluster, and the making of its answer.

use super::super::bounds::Bounds;
use super::fault::{Fault, Result};
use super::output;
use super::params::Params;
use super::tree::Filter;
use crate::api::json::SettingsJson;
use crate::{Cluster, Config, State};
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::Request;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::Response;
use serde::Serialize;
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep_until};

pub const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_FILTER_PATHS: usize = 64;
/// Work on more shards or members than this leaves the thread that serves all of HTTP.
const FEW: usize = 256;
/// A known master gets this long to answer, however soon the search for one was to end.
const ROUND_TRIP: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// What all requests share.
pub struct Api {
    pub cluster: Cluster,
    /// What the server was given.
    pub given: SettingsJson,
    /// The same, over the defaults.
    pub effective: SettingsJson,
    /// One large answer is built at a time, so that they never take more than one core.
    builder: Arc<Semaphore>,
    /// Requests that wait get a quarter of the connections, so that others can still come.
    waits: Arc<Semaphore>,
}

impl Api {
    pub fn new(cluster: Cluster, config: &Config) -> Self {
        let (given, mut effective) = (SettingsJson::of_config(config), SettingsJson::defaults());
        effective.extend(&given.0);
        let [builder, waits] = [1, Bounds::new().connections / 4].map(|size| Arc::new(Semaphore::new(size)));
        Self { cluster, given, effective, builder, waits }
    }

    /// Known before there is a state.
    pub fn cluster_name(&self) -> &str {
        &self.effective.0["cluster.name"]
    }
}

pub struct Call {
    pub api: Arc<Api>,
    pub params: Params,
    pub flat_settings: bool,
    pub human: bool,
    pub local: bool,
    /// Whether a table is to be JSON too.
    pub wants_json: bool,
    /// When `timeout` ends.
    pub deadline: Instant,
    master_deadline: Instant,
    pretty: bool,
    filter: Filter,
    body: Bytes,
}

impl Call {
    pub async fn new(api: Arc<Api>, params: Params, request: Request) -> Result<Self> {
        let ((head, body), now) = (request.into_parts(), Instant::now());
        let master_timeout = match (params.text("master_timeout"), params.text("cluster_manager_timeout")) {
            (Some(_), Some(_)) => {
                return Err(Fault::bad(
                    "parse_exception",
                    "give [master_timeout] or [cluster_manager_timeout], not both",
                ));
            }
            (Some(_), None) => "master_timeout",
            (None, None) if head.uri.path().starts_with("/_cluster/health") => "timeout",
            (None, _) => "cluster_manager_timeout",
        };
        let paths = params.list("filter_path")?;
        if paths.len() > MAX_FILTER_PATHS {
            return Err(Fault::argument(format_args!("[filter_path] may have at most {MAX_FILTER_PATHS} paths")));
        }
        let format = params.choice("format", &[("json", true), ("text", false), ("txt", false)])?;
        Ok(Self {
            flat_settings: params.flag("flat_settings")?,
            human: params.flag("human")?,
            local: params.flag("local")?,
            wants_json: format.unwrap_or_else(|| is_json(&head.headers, header::ACCEPT)),
            deadline: now + params.wait("timeout")?,
            master_deadline: now + params.wait(master_timeout)?,
            pretty: params.flag_or("pretty", head.uri.path() == "/")?,
            filter: Filter::new(&paths),
            body: read_body(&head.headers, body).await?,
            api,
            params,
        })
    }

    /// The body, unless it is blank. `malformed` is the error's type, where it is not the parser's own.
    pub fn body(&self, malformed: Option<&str>) -> Result<Option<Value>> {
        let json = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        let tree = (!json.trim_ascii().is_empty()).then(|| Filter::default().read(json));
        tree.transpose().map_err(|error| {
            let own = if error.is_eof() { "json_e_o_f_exception" } else { "json_parse_exception" };
            Fault::bad(malformed.unwrap_or(own), format_args!("the body is not valid JSON: {error}"))
        })
    }

    pub fn required_body(&self, malformed: Option<&str>) -> Result<Value> {
        self.body(malformed)?.ok_or_else(|| Fault::bad("parse_exception", "this request needs a JSON body"))
    }

    /// A handle for one call to the master, once there is one.
    pub async fn master(&self) -> Result<Cluster> {
        if self.wait_for(self.master_deadline, |state| state.master_id().is_some()).await? {
            let left = self.master_deadline.saturating_duration_since(Instant::now());
            return Ok(self.api.cluster.with_timeout(left.max(ROUND_TRIP)));
        }
        Err(Fault::no_master(self.api.cluster.status().await?.reason.as_deref().unwrap_or("there is no master")))
    }

    /// A state with every change that was acknowledged before the request; or with `local`, the last one known.
    pub async fn state(&self) -> Result<State> {
        if !self.local {
            // A server answers a read from its own state, once that has caught up with the master's. Any key will do.
            self.master().await?.get("_").await?;
        }
        Ok(self.api.cluster.state())
    }

    /// The same for reading indices, which `cluster.no_master_block` can forbid.
    pub async fn unblocked_state(&self) -> Result<State> {
        let (state, key) = (self.state().await?, "cluster.no_master_block");
        let blocks_all = state.setting(key).unwrap_or(&self.api.effective.0[key]) == "all";
        let why = match state.master_id() {
            _ if !state.is_recovered() => "no master has confirmed this server's state yet",
            None if blocks_all && self.local => "there is no master, and `cluster.no_master_block` is `all`",
            _ => return Ok(state),
        };
        Err(Fault::blocked(StatusCode::SERVICE_UNAVAILABLE, why))
    }

    /// Whether the test held before the deadline.
    pub async fn wait_for(&self, deadline: Instant, test: impl Fn(&State) -> bool) -> Result<bool> {
        let mut state = self.api.cluster.state();
        while !test(&state) {
            let Some(next) = self.state_after(&state, deadline).await? else { return Ok(false) };
            state = next;
        }
        Ok(true)
    }

    /// Looks now and then, which takes no lock. A subscription would cost the cluster's loop something for each waiter.
    pub async fn state_after(&self, old: &State, deadline: Instant) -> Result<Option<State>> {
        let mut pause = Duration::from_millis(2);
        while Instant::now() < deadline {
            let _place = self.api.waits.try_acquire().map_err(|_| {
                let why = "a quarter of this server's HTTP connections are waiting already; try again later";
                Fault::new(StatusCode::TOO_MANY_REQUESTS, "rejected_execution_exception", why)
            })?;
            sleep_until(deadline.min(Instant::now() + pause)).await;
            let new = self.api.cluster.state();
            if (new.version(), new.master_id()) != (old.version(), old.master_id()) {
                return Ok(Some(new));
            }
            pause = LONGEST_PAUSE.min(2 * pause);
        }
        Ok(None)
    }

    /// Runs work whose cost grows with `size`, a number of shards or members.
    pub async fn work<T: Send + 'static>(
        self: &Arc<Self>,
        size: usize,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if size <= FEW {
            return work(self);
        }
        let (call, turn) = (self.clone(), self.api.builder.clone().acquire_owned().await);
        // The turn goes along, since the work runs to its end even if the caller hangs up.
        let done = tokio::task::spawn_blocking(move || (work(&call), turn).0);
        done.await.map_err(Fault::internal)?
    }

    pub fn json(&self, value: &impl Serialize) -> Result<Response> {
        if self.filter.is_empty() {
            return Ok(output::respond(output::JSON, output::encode(value, self.pretty)));
        }
        let kept = self.filter.read(&output::encode(value, false)).map_err(Fault::internal)?;
        Ok(output::respond(output::JSON, output::encode(&kept, self.pretty)))
    }
}

fn is_json(headers: &HeaderMap, name: HeaderName) -> bool {
    let value = headers.get(name).and_then(|value| value.to_str().ok()?.split([';', ',']).next());
    value.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json"))
}

async fn read_body(headers: &HeaderMap, body: Body) -> Result<Bytes> {
    let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(|error| {
        let why = format!("can't read the body, which may have at most {MAX_BODY_BYTES} bytes: {error}");
        Fault::new(StatusCode::PAYLOAD_TOO_LARGE, "content_too_long_exception", why)
    })?;
    if body.is_empty() || is_json(headers, header::CONTENT_TYPE) {
        return Ok(body);
    }
    let given = String::from_utf8_lossy(headers.get(header::CONTENT_TYPE).map_or(&[], |value| value.as_bytes()));
    let why = format!("a body needs the Content-Type application/json, not [{given}]");
    Err(Fault::plain(StatusCode::NOT_ACCEPTABLE, why))
}
