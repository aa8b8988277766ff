//! The HTTP API, the status page and the metrics. [`ServerBuilder::http`] turns them on.

mod bounds;
mod call;
mod connections;
mod elastic;
mod events;
mod keys;
mod leases;
mod metrics;
mod origin;
mod problem;
mod sse;
mod ui;
mod watching;

use crate::api::server::Front;
use crate::{Cluster, Config, MemberStatus, ServerBuilder};
use axum::Router;
use axum::http::Method;
use axum::routing::{any, get, post, put};
use bounds::Bounds;
use call::Call;
use problem::{Answer, Problem};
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
    journal: events::Journal,
    traffic: metrics::Traffic,
    timeline: ui::Timeline,
    loads: ui::Loads,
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
    let app = Arc::new(App {
        cluster: front.cluster.clone(),
        bounds: Bounds::new(),
        journal: Default::default(),
        traffic: Default::default(),
        timeline: Default::default(),
        loads: Default::default(),
        closing: Default::default(),
    });
    let routes = routes(app.clone(), &front.config);
    let served = runtime.block_on(async {
        tokio::select! {
            served = connections::serve(front, app.clone(), routes) => served,
            never = events::record(&app) => match never {},
            never = ui::record_moves(&app) => match never {},
        }
    });
    runtime.shutdown_background();
    served
}

fn routes(app: Arc<App>, config: &Config) -> Router {
    let elastic = elastic::router(app.cluster.clone(), config);
    let keys = get(keys::get).delete(keys::delete);
    let lock = get(leases::holder).post(leases::lock).delete(leases::unlock);
    Router::new()
        .route("/_kv", keys.clone())
        .route("/_kv/", keys.clone().put(keys::put))
        .route("/_kv/{*name}", keys.put(keys::put))
        .route("/_txn", post(keys::transact))
        .route("/_leases", post(leases::take))
        // It may be a shell's variable that was never set.
        .route("/_leases/", any(async || Problem::invalid("the lease's token is missing; POST /_leases gives one")))
        .route("/_leases/{name}", put(leases::renew).delete(leases::end))
        .route("/_leases/{name}/_revoke", post(leases::revoke))
        .route("/_locks", get(leases::locks))
        .route("/_locks/{*name}", lock)
        .route("/_watch", get(watching::watch))
        .route("/_watch/", get(watching::watch))
        .route("/_watch/{*name}", get(watching::watch))
        .route("/_events", get(events::listen))
        .route("/_events/{*name}", post(events::send))
        .route("/_ready", get(ready))
        .route("/_openapi.json", get(async || call::typed("application/json", include_str!("openapi.json"))))
        .merge(ui::routes())
        .method_not_allowed_fallback(async |method: Method| Problem::wrong_method(&method))
        // The other methods are for an index of that name.
        .route("/metrics", get(metrics::scrape).head_service(elastic.clone()).fallback_service(elastic.clone()))
        .fallback_service(elastic)
        .with_state(app)
}

/// Answers at once, from what this server knows.
async fn ready(call: Call) -> Answer {
    call.takes_only(&[])?;
    let state = call.cluster.state();
    let me = call.cluster.id().and_then(|id| state.member(id));
    let is_active =
        me.is_some_and(|me| me.status() == MemberStatus::Active && Some(me.lease()) == call.cluster.own_lease());
    if let Some(master) = state.master().filter(|_| is_active) {
        return call.json(serde_json::json!({ "ready": true, "master": master.name() }));
    }
    let reason = call.cluster.status().await?.reason;
    Err(Problem::unavailable(reason.as_deref().unwrap_or("this server is not an active member yet")))
}
