//! The cluster-management part of Elasticsearch's and OpenSearch's HTTP API.

use crate::{Cluster, Config};
use axum::Router;
use axum::routing::get;

/// The routes, with the answer to unknown paths and methods. `config` is what the server started with.
pub fn router(cluster: Cluster, _config: &Config) -> Router {
    Router::new().route("/_cluster/state", get(async move || cluster.state().to_json().to_string()))
}
