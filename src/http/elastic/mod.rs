//! The cluster-management part of Elasticsearch's and OpenSearch's HTTP API.

use crate::Cluster;
use axum::Router;
use axum::routing::get;

/// The routes, with the answer to unknown paths and methods.
pub fn router(cluster: Cluster) -> Router {
    Router::new().route("/_cluster/state", get(async move || cluster.state().to_json().to_string()))
}
