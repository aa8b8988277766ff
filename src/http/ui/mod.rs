//! The status page. The server filters and pages every table, so the page's work does not grow with the cluster.

mod grid;
mod overview;
mod timeline;

pub use overview::Loads;
pub use timeline::{Timeline, record_moves};

use super::App;
use axum::Router;
use axum::http::header;
use axum::routing::{MethodRouter, get};
use std::sync::Arc;

/// Even if a name did become markup, it could run and load nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn routes() -> Router<Arc<App>> {
    let page = file("text/html; charset=utf-8", include_str!("page.html"));
    Router::new()
        .route("/_ui", page.clone())
        .route("/_ui/", page)
        .route("/_ui/page.css", file("text/css; charset=utf-8", include_str!("page.css")))
        .route("/_ui/page.js", file("text/javascript; charset=utf-8", include_str!("page.js")))
        .route("/_ui/overview", get(overview::overview))
}

fn file(content_type: &'static str, text: &'static str) -> MethodRouter<Arc<App>> {
    get(async move || {
        let (policy, cache) = ((header::CONTENT_SECURITY_POLICY, POLICY), (header::CACHE_CONTROL, "no-cache"));
        ([(header::CONTENT_TYPE, content_type), policy, cache], text)
    })
}
