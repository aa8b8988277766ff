//! The HTTP API, the status page and the metrics. [`ServerBuilder::http`] turns them on.

mod bounds;
mod call;
mod connections;
mod elastic;
mod keys;
mod leases;
mod origin;
mod problem;

use crate::api::server::Front;
use crate::{Cluster, Config, ServerBuilder};
use axum::Router;
use axum::routing::{get, post};
use bounds::Bounds;
use problem::Problem;
use std::sync::Arc;
use tokio::sync::watch;

/// They render large answers, so that those hold up no other request.
const BLOCKING_THREADS: usize = 2;

impl ServerBuilder {
    /// Serves the HTTP API, the status page and the metrics on `http.port`, unless `http.enabled` is false. They run on
    /// a thread of their own, and stop with the server.
    ///
    /// ```
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let folder = tempfile::tempdir()?;
    /// # let config = quorate::Config::new().set("discovery.type", "single-node")?.transport_port(0).data_dir(folder.path());
    /// let server = quorate::Server::builder(config.http_port(0)).http().start()?;
    /// println!("http://{}/_ui", server.http_address().expect("it is on"));
    /// # Ok(()) }
    /// ```
    pub fn http(self) -> Self {
        Self { front: Some(serve), ..self }
    }
}

/// What all requests share.
struct App {
    cluster: Cluster,
    bounds: Bounds,
    /// Turns true when the server begins to stop.
    closing: watch::Sender<bool>,
}

impl App {
    /// Ends when the server begins to stop.
    fn closed(&self) -> impl Future<Output = ()> + use<> {
        let mut closing = self.closing.subscribe();
        async move { drop(closing.wait_for(|closing| *closing).await) }
    }
}

fn serve(front: Front) -> std::io::Result<()> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().max_blocking_threads(BLOCKING_THREADS).thread_name("quorate-render").build()?;
    let app =
        Arc::new(App { cluster: front.cluster.clone(), bounds: Bounds::new(), closing: watch::Sender::new(false) });
    let routes = routes(app.clone(), &front.config);
    let served = runtime.block_on(connections::serve(front, app, routes));
    runtime.shutdown_background();
    served
}

fn routes(app: Arc<App>, config: &Config) -> Router {
    let elastic = elastic::router(app.cluster.clone(), config);
    let keys = get(keys::get).put(keys::put).delete(keys::delete);
    let lock = get(leases::holder).post(leases::lock).put(leases::lock).delete(leases::unlock);
    Router::new()
        .route("/_kv", keys.clone())
        .route("/_kv/", keys.clone())
        .route("/_kv/{*name}", keys)
        .route("/_txn", post(keys::transact))
        .route("/_leases", post(leases::take))
        .route("/_leases/{name}", post(leases::renew).put(leases::renew).delete(leases::end))
        .route("/_leases/{name}/_revoke", post(leases::revoke))
        .route("/_locks", get(leases::locks))
        .route("/_locks/{*name}", lock)
        .method_not_allowed_fallback(async || Problem::wrong_method())
        .fallback_service(elastic)
        .with_state(app)
}
