//! The cluster-management part of Elasticsearch's and OpenSearch's HTTP API.

mod call;
mod cat;
mod cluster;
mod explain;
mod fault;
mod health;
mod indices;
mod nodes;
mod output;
mod params;
mod reroute;
mod routes;
mod select;
mod settings;
mod tree;
mod units;
mod voting;

use crate::certs::Role;
use crate::{Cluster, Config};
use axum::Router;
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::Response;
use call::{Api, Call};
use fault::{Fault, Result};
use params::Params;
use std::sync::Arc;

const OPAQUE_ID: &str = "x-opaque-id";

/// The routes, with the answer to unknown paths and methods. `config` is what the server started with.
///
/// It is all one fallback, since a path's first part may be any index's name, and a trailing slash means nothing.
pub fn router(cluster: Cluster, config: &Config) -> Router {
    let api = Arc::new(Api::new(cluster, config));
    Router::new().fallback(move |request: Request| answer(api.clone(), request))
}

async fn answer(api: Arc<Api>, request: Request) -> Response {
    let (opaque_id, params) = (request.headers().get(OPAQUE_ID).cloned(), Params::of(request.uri()));
    let pretty = params.flag("pretty").unwrap_or(false);
    let mut response = dispatch(api, params, request).await.unwrap_or_else(|fault| fault.into_response(pretty));
    if let Some(id) = opaque_id {
        response.headers_mut().insert(OPAQUE_ID, id);
    }
    response
}

async fn dispatch(api: Arc<Api>, mut params: Params, request: Request) -> Result<Response> {
    let (method, path) = (request.method(), request.uri().path());
    let (choices, captured) = routes::find(path).ok_or_else(|| Fault::no_handler(method, path))?;
    let Some(route) = choices.iter().find(|route| route.takes(method)) else {
        let allowed = Vec::from_iter(choices.iter().map(|route| route.methods)).join(",");
        let wrong = format!("{path} does not take the method {method}; it takes {allowed}");
        let mut response = match *method {
            Method::OPTIONS => output::respond(output::TEXT, ""),
            _ => Fault::plain(StatusCode::METHOD_NOT_ALLOWED, wrong).into_response(params.flag("pretty")?),
        };
        response.headers_mut().extend(HeaderValue::try_from(allowed).map(|allowed| (header::ALLOW, allowed)));
        return Ok(response);
    };
    // The handle is the server's own and may do anything, so this is the only check.
    if request.extensions().get::<Role>().is_none_or(|role| *role < route.needs) {
        let why = format!("{method} {path} needs a certificate with the role {}", route.needs);
        return Err(Fault::new(StatusCode::FORBIDDEN, "security_exception", why));
    }
    params.check_known(path, route.params)?;
    params.extend(captured);
    (route.handler)(Arc::new(Call::new(api, params, request).await?)).await
}
