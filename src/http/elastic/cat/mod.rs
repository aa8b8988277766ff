//! `/_cat`: each table is its columns and its rows.

mod cluster;
mod members;
mod placement;
mod table;

pub use cluster::{health, master, pending_tasks};
pub use members::{allocation, nodeattrs, nodes};
pub use placement::{indices, shards};

use super::call::Call;
use super::fault::Result;
use super::{output, routes};
use axum::response::Response;
use std::sync::Arc;

pub async fn list(_: Arc<Call>) -> Result<Response> {
    let paths = routes::patterns().filter(|path| path.starts_with("/_cat/")).map(|path| match path.split_once(':') {
        Some((start, name)) => format!("{start}{{{name}}}\n"),
        None => format!("{path}\n"),
    });
    Ok(output::respond(output::TEXT, format!("=^.^=\n{}", String::from_iter(paths))))
}
