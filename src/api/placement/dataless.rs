//! Hosting copies that have no data, for those who use the cluster only to decide who owns what.

use super::super::error::{Error, Result};
use super::super::server::Server;
use super::super::state::State;
use super::{Order, Source, Start};

/// The attribute of a server whose application reads its orders.
pub(super) const HOLDS_DATA: &str = "quorate.holds_data";

impl Server {
    /// Starts every copy that this server is given at once, with no data, as `quorate-server` does. Call it in place
    /// of [`shards`](Self::shards).
    ///
    /// While another server's application holds data, this one fails new copies instead. They would count as in sync,
    /// and the real ones could then be deleted.
    pub fn start_copies_without_data(&self) -> Result<()> {
        let (orders, cluster, name) = (self.orders([]), self.cluster().clone(), self.name().escape_debug().to_string());
        let mut has_warned = false;
        let obey = move |order| {
            let Order::Start(start) = order else { return };
            let Some(why) = objection(&start, &cluster.state()) else { return start.started() };
            if !std::mem::replace(&mut has_warned, true) {
                log::warn!("[{name}] takes no shard copies: {why}");
            }
            start.failed(why);
        };
        let thread =
            std::thread::Builder::new().name("quorate-shards".into()).spawn(|| orders.flatten().for_each(obey));
        thread.map(drop).map_err(|error| Error::setup(format_args!("can't start the thread for shards: {error}")))
    }
}

fn objection(start: &Start, state: &State) -> Option<String> {
    let is_new = matches!(start.source(), Source::Empty | Source::Primary { .. });
    let other = state.servers().find(|server| is_new && server.attribute(HOLDS_DATA).is_some())?;
    Some(format!("this server holds no data, but {:?} does; take `data` out of this one's node.roles", other.name()))
}
