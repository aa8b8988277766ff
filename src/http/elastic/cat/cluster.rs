//! The tables about the cluster as a whole.

use super::super::call::Call;
use super::super::fault::Result;
use super::super::health::{Health, longest_wait};
use super::super::{cluster, nodes};
use super::table::{self, Cell, Column, left, right};
use crate::{Member, PendingTask};
use axum::response::Response;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

struct Moment {
    epoch: u64,
    cluster: String,
    health: Health,
    queue: Vec<PendingTask>,
}

#[rustfmt::skip]
fn health_columns() -> Vec<Column<Moment>> {
    vec![
        left("epoch", "t,time", "Unix time, in seconds", |row| Cell::Number(row.epoch)),
        left("timestamp", "ts,hms,hhmmss", "time of day, in UTC", |row| {
            Cell::Text(format!("{:02}:{:02}:{:02}", row.epoch / 3600 % 24, row.epoch / 60 % 60, row.epoch % 60))
        }),
        left("cluster", "cl", "the cluster's name", |row| Cell::text(&row.cluster)),
        left("status", "st", "green, yellow or red", |row| Cell::text(row.health.colour)),
        right("node.total", "nt,nodeTotal", "members", |row| Cell::count(row.health.nodes)),
        right("node.data", "nd,nodeData", "servers with the data role", |row| Cell::count(row.health.data_nodes)),
        right("discovered_cluster_manager", "dcm,dm,discovered_master", "whether there is a master", |row| {
            Cell::text(row.health.has_master)
        }),
        right("shards", "t,sh,shards.total,shardsTotal", "active copies", |row| Cell::count(row.health.shards.active)),
        right("pri", "p,shards.primary,shardsPrimary", "active primaries", |row| {
            Cell::count(row.health.shards.active_primaries)
        }),
        right("relo", "r,shards.relocating,shardsRelocating", "copies that are moving", |row| {
            Cell::count(row.health.shards.relocating)
        }),
        right("init", "i,shards.initializing,shardsInitializing", "copies that are starting", |row| {
            Cell::count(row.health.shards.initializing)
        }),
        right("unassign", "u,shards.unassigned,shardsUnassigned", "copies without a server", |row| {
            Cell::count(row.health.shards.unassigned)
        }),
        right("pending_tasks", "pt,pendingTasks", "tasks in the master's queue", |row| Cell::count(row.queue.len())),
        right("max_task_wait_time", "mtwt,maxTaskWaitTime", "how long the oldest has waited", |row| {
            longest_wait(&row.queue).map_or(Cell::text("-"), Cell::Time)
        }),
        right("active_shards_percent", "asp,activeShardsPercent", "share of the copies that are active", |row| {
            Cell::Text(format!("{:.1}%", row.health.active_percent()))
        }),
    ]
}

pub async fn health(call: Arc<Call>) -> Result<Response> {
    let source = async {
        let (state, queue) = (call.state().await?, cluster::queue(&call).await?);
        let (epoch, cluster) = (UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), call.api.cluster_name().into());
        let health = Health::new(&state, state.routing().health());
        Ok((1, move |_: &Call| Ok(vec![Moment { epoch, cluster, health, queue }])))
    };
    table::answer(&call, health_columns(), source).await
}

pub async fn master(call: Arc<Call>) -> Result<Response> {
    fn or_dash(master: &Option<Member>, fact: fn(&Member) -> String) -> Cell {
        Cell::Text(master.as_ref().map_or("-".into(), fact))
    }
    let columns = vec![
        left("id", "", "the master's id", |master| or_dash(master, |it| it.id().to_string())),
        left("host", "h", "the host that it publishes", |master| or_dash(master, nodes::ip)),
        left("ip", "", "its IP address", |master| or_dash(master, nodes::ip)),
        left("node", "n", "its name", |master| or_dash(master, |it| it.name().into())),
    ];
    let source = async { call.state().await.map(|state| (1, move |_: &Call| Ok(vec![state.master()]))) };
    table::answer(&call, columns, source).await
}

pub async fn pending_tasks(call: Arc<Call>) -> Result<Response> {
    let columns: Vec<Column<PendingTask>> = vec![
        right("insertOrder", "o", "its number in this term", |task| Cell::Number(task.order)),
        right("timeInQueue", "t", "how long it has waited", |task| Cell::Time(task.waited)),
        left("priority", "p", "how soon it is taken", |task| Cell::Text(cluster::priority(task))),
        left("source", "s", "what kind of task it is", |task| Cell::text(&task.source)),
    ];
    let source = async { cluster::queue(&call).await.map(|queue| (queue.len(), move |_: &Call| Ok(queue))) };
    table::answer(&call, columns, source).await
}
