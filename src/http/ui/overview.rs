//! `/_ui/overview`: all that the page shows, in one answer.

use super::super::call::Call;
use super::super::problem::{Answer, Problem};
use super::grid::grid;
use crate::{Cluster, Member, MemberStatus, NodeId, ServerState, State, Status};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::Mutex;

const ROWS: usize = 20;
/// How much of a value is shown.
const PREVIEW_BYTES: usize = 160;
/// Members report no more often.
const LOADS_KEPT: Duration = Duration::from_secs(3);
const LOADS_PATIENCE: Duration = Duration::from_millis(500);

type Reports = Arc<BTreeMap<NodeId, BTreeMap<String, f64>>>;

/// The members' load figures, so that any number of open pages cost the master one question.
#[derive(Default)]
pub struct Loads(Mutex<Option<(Instant, Reports)>>);

impl Loads {
    async fn get(&self, cluster: &Cluster) -> Reports {
        let mut kept = self.0.lock().await;
        if let Some((_, reports)) = kept.as_ref().filter(|(taken, _)| taken.elapsed() < LOADS_KEPT) {
            return reports.clone();
        }
        let reports = Arc::new(cluster.with_timeout(LOADS_PATIENCE).reports().await.unwrap_or_default());
        *kept = Some((Instant::now(), reports.clone()));
        reports
    }
}

/// What the page asks of one table: `NAME` filters it, and `NAME_page` counts from 0.
pub struct View<'a> {
    filter: &'a str,
    page: usize,
    size: usize,
}

impl<'a> View<'a> {
    pub fn of(call: &'a Call, name: &str, size: usize) -> Result<Self, Problem> {
        let page = call.parse(&format!("{name}_page"), "a page's number", |text| text.parse::<u32>().ok())?;
        Ok(Self { filter: call.text(name).unwrap_or(""), page: page.unwrap_or(0) as usize, size })
    }

    pub fn matches(&self, text: &str) -> bool {
        self.filter.is_empty() || text.to_lowercase().contains(&self.filter.trim().to_lowercase())
    }

    /// The rows of the page that was asked for.
    pub fn cut<'r, T>(&self, rows: &'r [T]) -> &'r [T] {
        rows.chunks(self.size).nth(self.page).unwrap_or_default()
    }

    pub fn table<T>(&self, rows: &[T], render: impl FnMut(&T) -> Value) -> Value {
        let (first, shown) = (self.page * self.size, self.cut(rows).iter().map(render).collect::<Value>());
        json!({ "rows": shown, "first": first, "total": rows.len(), "more": first + self.size < rows.len() })
    }
}

pub async fn overview(call: Call) -> Answer {
    let status = call.cluster.status().await?;
    let loads = if status.master.is_some() { call.app.loads.get(&call.cluster).await } else { Reports::default() };
    // With `cluster.no_master_block: all`, the keys are not to be shown either.
    let may_read = status.master.is_some() || call.cluster.with_timeout(LOADS_PATIENCE).get_local("-").await.is_ok();
    call.render(move |call| {
        let state = ServerState(call.cluster.state());
        Ok(json!({
            "summary": summary(&status, &state),
            "members": members(&View::of(call, "members", ROWS)?, &state, &loads),
            "grid": grid(call, &state)?,
            "tasks": tasks(&View::of(call, "tasks", ROWS)?, &state),
            "locks": locks(&View::of(call, "locks", ROWS)?, &state),
            "keys": keys(&View::of(call, "keys", ROWS)?, may_read.then_some(&state)),
            "timeline": call.app.timeline.to_json(),
        }))
    })
    .await
}

fn summary(status: &Status, state: &State) -> Value {
    let (health, servers) = (state.routing().health(), state.servers().count());
    let voters = state.voters().map(|it| json!({ "name": it.name, "active": it.status == Some(MemberStatus::Active) }));
    json!({
        "cluster": status.cluster_name, "node": status.name, "master": status.master, "reason": status.reason,
        "term": status.term, "revision": status.revision.0, "state_bytes": status.figures.get("state_bytes"),
        "colour": health.colour().to_string(), "failures_tolerated": state.failures_tolerated(),
        "voters": voters.collect::<Value>(), "servers": servers, "clients": state.members().count() - servers,
        "unreachable": state.members().filter(|member| member.status() == MemberStatus::Unreachable).count(),
        "copies": health.copies(), "active": health.active, "relocating": health.relocating,
        "initializing": health.initializing, "unassigned": health.unassigned,
    })
}

fn members(view: &View, state: &State, loads: &Reports) -> Value {
    let voters: BTreeSet<_> = state.voters().map(|voter| voter.id).collect();
    let matches = |member: &Member| {
        [member.name(), member.status().as_str()].into_iter().any(|text| view.matches(text))
            || member.attributes().any(|(name, value)| view.matches(&format!("{name}={value}")))
    };
    let mut members: Vec<_> = state.members().filter(matches).collect();
    let rank = |member: &Member| (!member.is_server(), member.status() == MemberStatus::Active);
    members.sort_by(|a, b| (rank(a), a.name()).cmp(&(rank(b), b.name())));
    view.table(&members, |member| {
        let mut row = member.to_json();
        row["master"] = (state.master_id() == Some(member.id())).into();
        row["voter"] = voters.contains(&member.id()).into();
        row["load"] = json!(loads.get(&member.id()));
        row
    })
}

fn tasks(view: &View, state: &State) -> Value {
    let tasks = state.routing().tasks().filter(|task| view.matches(&task.name) || view.matches(&task.kind));
    view.table(&Vec::from_iter(tasks), |task| {
        let (owner, fence) = task.owner.as_ref().map(|owner| (name_of(state, owner.node), owner.fence.0)).unzip();
        json!({ "name": *task.name, "kind": *task.kind, "owner": owner, "fence": fence })
    })
}

fn locks(view: &View, state: &State) -> Value {
    let locks = Vec::from_iter(state.locks().filter(|(name, ..)| view.matches(name)));
    view.table(&locks, |(name, holder, waiting)| {
        let member = state.members().find(|member| member.lease() == holder.lease);
        let owner = member.map_or_else(|| format!("lease {}", holder.lease.0), |member| member.name().into());
        let (fence, value) = (holder.fence.0, preview(&holder.value));
        json!({ "name": name, "owner": owner, "fence": fence, "waiting": waiting, "value": value })
    })
}

/// The filter is a prefix here, and there is no total, since either would take a walk over all keys.
fn keys(view: &View, state: Option<&ServerState>) -> Value {
    let first = view.page * view.size;
    let mut keys = state.into_iter().flat_map(|state| state.list(view.filter)).skip(first);
    let rows = keys.by_ref().take(view.size).map(|entry| {
        let (value, bytes, lease) = (preview(&entry.value), entry.value.len(), entry.lease.map(|lease| lease.0));
        json!({ "key": entry.key, "value": value, "bytes": bytes, "revision": entry.revision.0, "lease": lease })
    });
    json!({ "rows": rows.collect::<Value>(), "first": first, "more": keys.next().is_some() })
}

fn preview(value: &[u8]) -> String {
    let rest = if value.len() > PREVIEW_BYTES { "…" } else { "" };
    format!("{}{rest}", String::from_utf8_lossy(&value[..value.len().min(PREVIEW_BYTES)]))
}

pub fn name_of(state: &State, id: NodeId) -> String {
    state.member(id).map_or_else(|| id.to_string(), |member| member.name().into())
}
