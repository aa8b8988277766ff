//! Which request goes to which handler, with what parameters and role.

use super::call::Call;
use super::fault::Result;
use super::{cat, cluster, explain, health, indices, nodes, reroute, settings, voting};
use crate::certs::Role;
use axum::http::Method;
use axum::response::Response;
use percent_encoding::percent_decode_str;
use std::pin::Pin;
use std::sync::Arc;

type Handler = fn(Arc<Call>) -> Pin<Box<dyn Future<Output = Result<Response>> + Send>>;

pub struct Route {
    pub methods: &'static str,
    /// A part that starts with `:` stands for a parameter.
    paths: &'static [&'static str],
    pub needs: Role,
    /// Groups of names, parted by spaces.
    pub params: &'static [&'static str],
    pub handler: Handler,
}

const MASTER: &str = "cluster_manager_timeout master_timeout";
const READ: &str = "local cluster_manager_timeout master_timeout";
const WRITE: &str = "timeout cluster_manager_timeout master_timeout";
const INDICES: &str = "index ignore_unavailable allow_no_indices expand_wildcards ignore_throttled";
const SETTINGS: &str = "flat_settings include_defaults";
const CAT: &str = "v h s help bytes time size ts pri local cluster_manager_timeout master_timeout";
const HEALTH: &str = "timeout level wait_for_status wait_for_nodes wait_for_active_shards wait_for_events \
    wait_for_no_relocating_shards wait_for_no_initializing_shards";

macro_rules! routes {
    ($($methods:literal [$($path:literal),+] $needs:ident [$($params:expr),*] => $handler:expr;)+) => {
        &[$(Route {
            methods: $methods,
            paths: &[$($path),+],
            needs: Role::$needs,
            params: &[$($params),*],
            handler: |call| Box::pin($handler(call)),
        }),+]
    };
}

/// The first path that fits wins, so those that start with an index come last.
static ROUTES: &[Route] = routes! {
    "GET,HEAD" ["/"] Read [] => nodes::root;
    "GET" ["/_nodes", "/_nodes/:node_id", "/_nodes/:node_id/:metric", "/_nodes/:node_id/info/:metric"] Read
        ["node_id metric flat_settings timeout"] => nodes::info;

    "GET" ["/_cluster/state", "/_cluster/state/:metric", "/_cluster/state/:metric/:index"] Read
        [READ, INDICES, "metric flat_settings wait_for_metadata_version wait_for_timeout"] => cluster::state;
    "GET" ["/_cluster/health", "/_cluster/health/:index"] Read [READ, INDICES, HEALTH] => health::get;
    "GET" ["/_cluster/pending_tasks"] Read [READ] => cluster::pending_tasks;
    "GET" ["/_cluster/settings"] Read [READ, SETTINGS, "timeout"] => settings::get;
    "PUT" ["/_cluster/settings"] Admin [WRITE, "flat_settings"] => settings::put;
    "POST" ["/_cluster/reroute"] Admin [WRITE, "dry_run explain retry_failed metric flat_settings"] => reroute::post;
    "GET,POST" ["/_cluster/allocation/explain"] Read
        [MASTER, "include_yes_decisions include_disk_info"] => explain::get;
    "DELETE" ["/_cluster/voting_config_exclusions"] Admin [WRITE, "wait_for_removal"] => voting::clear;
    "POST" ["/_cluster/voting_config_exclusions", "/_cluster/voting_config_exclusions/:node_name"] Admin
        [WRITE, "node_ids node_names"] => voting::exclude;

    "GET" ["/_cat"] Read [CAT] => cat::list;
    "GET" ["/_cat/allocation", "/_cat/allocation/:node_id"] Read [CAT, "node_id"] => cat::allocation;
    "GET" ["/_cat/cluster_manager", "/_cat/master"] Read [CAT] => cat::master;
    "GET" ["/_cat/health"] Read [CAT] => cat::health;
    "GET" ["/_cat/indices", "/_cat/indices/:index"] Read
        [CAT, INDICES, "health include_unloaded_segments"] => cat::indices;
    "GET" ["/_cat/nodeattrs"] Read [CAT] => cat::nodeattrs;
    "GET" ["/_cat/nodes"] Read [CAT, "full_id"] => cat::nodes;
    "GET" ["/_cat/pending_tasks"] Read [CAT] => cat::pending_tasks;
    "GET" ["/_cat/shards", "/_cat/shards/:index"] Read [CAT, INDICES] => cat::shards;

    "GET" ["/_settings", "/_settings/:name", "/:index/_settings", "/:index/_settings/:name"] Read
        [READ, INDICES, SETTINGS, "name"] => indices::get_settings;
    "PUT" ["/_settings", "/:index/_settings"] Admin
        [WRITE, INDICES, "flat_settings preserve_existing"] => indices::put_settings;
    "HEAD,GET" ["/:index"] Read [READ, INDICES, SETTINGS] => indices::get;
    "DELETE" ["/:index"] Admin [WRITE, INDICES] => indices::delete;
    "PUT" ["/:index"] Admin [WRITE, "wait_for_active_shards"] => indices::create;
};

impl Route {
    pub fn takes(&self, method: &Method) -> bool {
        self.methods.split(',').any(|own| method == own || (own == "GET" && method == Method::HEAD))
    }
}

type Captured = Vec<(String, String)>;

/// The routes that have this path, and the parameters in it.
pub fn find(path: &str) -> Option<(Vec<&'static Route>, Captured)> {
    let given = Vec::from_iter(parts(path).map(|part| percent_decode_str(part).decode_utf8().ok()));
    let given: Vec<_> = given.into_iter().collect::<Option<_>>()?;
    let fits = |pattern: &&str| {
        parts(pattern).count() == given.len()
            && parts(pattern)
                .zip(&given)
                .all(|(part, given)| if part.starts_with(':') { !given.is_empty() } else { part == given })
    };
    let pattern = patterns().find(fits)?;
    let named =
        parts(pattern).zip(given).filter_map(|(part, given)| Some((part.strip_prefix(':')?.into(), given.into())));
    Some((ROUTES.iter().filter(|route| route.paths.contains(&pattern)).collect(), named.collect()))
}

pub fn patterns() -> impl Iterator<Item = &'static str> {
    ROUTES.iter().flat_map(|route| route.paths).copied()
}

/// Only a last slash is dropped, and an empty part fits nothing: `DELETE /$UNSET/` must not delete every index.
fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.strip_prefix('/').unwrap_or(path).split_terminator('/')
}
