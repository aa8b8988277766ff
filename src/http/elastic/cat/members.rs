//! The tables with a row for each member, or for each of its attributes.

use super::super::call::Call;
use super::super::fault::Result;
use super::super::nodes::{Disk, Gauges, Reports, VERSION, has_role, ip, roles};
use super::super::select;
use super::table::{self, Cell, Column, left, right};
use crate::{Member, State};
use axum::response::Response;
use std::sync::Arc;
use std::time::Duration;

struct Node {
    member: Member,
    id: String,
    gauges: Gauges,
    mark: &'static str,
}

impl Node {
    fn gauge(&self, name: &str, cell: fn(u64) -> Cell) -> Cell {
        Cell::maybe(self.gauges.whole(name), cell)
    }

    fn load(&self, name: &str) -> Cell {
        Cell::maybe(self.gauges.get(name), Cell::Decimal)
    }

    fn share(&self, name: &str, whole: Option<f64>) -> Cell {
        let both = self.gauges.get(name).zip(whole.filter(|whole| *whole > 0.0));
        Cell::maybe(both, |(part, whole)| Cell::Number((100.0 * part / whole).round() as u64))
    }

    fn disk(&self, cell: fn(Disk) -> Cell) -> Cell {
        Cell::maybe(self.gauges.disk(), cell)
    }
}

fn short_id(member: &Member) -> String {
    member.id().to_string()[..4].into()
}

fn port(member: &Member) -> Cell {
    Cell::maybe(member.address(), |address| Cell::Number(address.port().into()))
}

fn or_dash(text: String) -> Cell {
    Cell::Text(if text.is_empty() { "-".into() } else { text })
}

#[rustfmt::skip]
fn node_columns() -> Vec<Column<Node>> {
    let (left, right) = (left::<Node>, right::<Node>);
    vec![
        left("id", "id,nodeId", "its id, cut short unless full_id", |row| Cell::text(&row.id)).extra(),
        left("pid", "p", "its process id", |row| Cell::Number(row.member.host().pid.into())).extra(),
        left("ip", "i", "its IP address", |row| Cell::Text(ip(&row.member))),
        left("port", "po", "its port for servers and clients", |row| port(&row.member)).extra(),
        left("http_address", "http", "where its HTTP API listens", |row| {
            row.member.http_address().map_or(Cell::text("-"), Cell::text)
        }).extra(),
        left("version", "v", "the answering server's version", |_| Cell::text(VERSION)).extra(),
        right("disk.total", "dt,diskTotal", "its data disk's size", |row| row.disk(|it| Cell::Bytes(it.total))).extra(),
        right("disk.used", "du,diskUsed", "what is used", |row| row.disk(|it| Cell::Bytes(it.used))).extra(),
        right("disk.avail", "d,da,disk,diskAvail", "what is free", |row| row.disk(|it| Cell::Bytes(it.free))).extra(),
        right("disk.used_percent", "dup,diskUsedPercent", "the share that is used", |row| {
            row.disk(|it| Cell::Decimal(it.used_percent()))
        }).extra(),
        right("heap.current", "hc,heapCurrent", "the process's resident memory", |row| {
            row.gauge("memory_bytes", Cell::Bytes)
        }).extra(),
        right("heap.percent", "hp,heapPercent", "resident memory, as a share of what it may use", |row| {
            row.share("memory_bytes", Some(row.member.host().memory as f64))
        }),
        right("heap.max", "hm,heapMax", "the memory that the process may use", |row| {
            Cell::Bytes(row.member.host().memory)
        }).extra(),
        right("ram.current", "rc,ramCurrent", "the machine's memory in use", |row| {
            row.gauge("host_memory_used_bytes", Cell::Bytes)
        }).extra(),
        right("ram.percent", "rp,ramPercent", "the share of the machine's memory in use", |row| {
            row.share("host_memory_used_bytes", row.gauges.get("host_memory_bytes"))
        }),
        right("ram.max", "rm,ramMax", "all its memory", |row| row.gauge("host_memory_bytes", Cell::Bytes)).extra(),
        right("file_desc.current", "fdc,fileDescriptorCurrent", "open files", |row| {
            row.gauge("process_open_files", Cell::Number)
        }).extra(),
        right("file_desc.percent", "fdp,fileDescriptorPercent", "open files, as a share of the limit", |row| {
            row.share("process_open_files", row.gauges.get("process_open_files_limit"))
        }).extra(),
        right("file_desc.max", "fdm,fileDescriptorMax", "the limit on open files", |row| {
            row.gauge("process_open_files_limit", Cell::Number)
        }).extra(),
        right("cpu", "cpu", "the share of its CPUs that the process uses", |row| {
            row.share("cpu_percent", Some(100.0 * f64::from(row.member.host().cpus)))
        }),
        right("load_1m", "l", "the machine's load over 1 minute", |row| row.load("load_1m")),
        right("load_5m", "l", "over 5 minutes", |row| row.load("host_load_5m")),
        right("load_15m", "l", "over 15 minutes", |row| row.load("host_load_15m")),
        right("uptime", "u", "how long the process has run", |row| {
            row.gauge("process_uptime_seconds", |seconds| Cell::Time(Duration::from_secs(seconds)))
        }).extra(),
        left("node.role", "r,role,nodeRole", "d: data, m: may be master, v: only votes, -: none", |row| {
            or_dash(row.member.roles().map(|role| &role[..1]).collect())
        }),
        left("node.roles", "rs,all roles", "its roles in full", |row| or_dash(roles(&row.member).join(","))),
        left("cluster_manager", "cm,m,master", "*: the master, x: there is none", |row| Cell::text(row.mark)),
        left("name", "n", "its name", |row| Cell::text(row.member.name())),
        left("status", "st", "joining, active or unreachable", |row| Cell::text(row.member.status().as_str())).extra(),
    ]
}

pub async fn nodes(call: Arc<Call>) -> Result<Response> {
    let full_id = call.params.flag("full_id")?;
    let source = async {
        let (state, mut reports) = (call.state().await?, Reports::fetch(&call).await?);
        let master = state.master_id();
        let row = move |member: Member| Node {
            id: if full_id { member.id().to_string() } else { short_id(&member) },
            gauges: reports.take(&member),
            mark: master.map_or("x", |master| if master == member.id() { "*" } else { "-" }),
            member,
        };
        Ok((state.members().count(), move |_: &Call| Ok(state.members().map(row).collect())))
    };
    table::answer(&call, node_columns(), source).await
}

pub async fn nodeattrs(call: Arc<Call>) -> Result<Response> {
    let left = left::<(Member, String, String)>;
    let columns = vec![
        left("node", "name", "the member's name", |(member, ..)| Cell::text(member.name())),
        left("id", "id,nodeId", "its id, cut short", |(member, ..)| Cell::Text(short_id(member))).extra(),
        left("pid", "p", "its process id", |(member, ..)| Cell::Number(member.host().pid.into())).extra(),
        left("host", "h", "the host that it publishes", |(member, ..)| Cell::Text(ip(member))),
        left("ip", "i", "its IP address", |(member, ..)| Cell::Text(ip(member))),
        left("port", "po", "its port for servers and clients", |(member, ..)| port(member)).extra(),
        left("attr", "attr.name", "the attribute's name", |(_, name, _)| Cell::text(name)),
        left("value", "attr.value", "the attribute's value", |(.., value)| Cell::text(value)),
    ];
    let rows =
        |it: Member| Vec::from_iter(it.attributes().map(|(name, value)| (it.clone(), name.into(), value.into())));
    let source = async {
        let state = call.state().await?;
        Ok((state.members().count(), move |_: &Call| Ok(state.members().flat_map(rows).collect())))
    };
    table::answer(&call, columns, source).await
}

/// A server's copies; or without a server, the unassigned ones.
struct Load {
    server: Option<Member>,
    copies: usize,
    disk: Option<Disk>,
}

#[rustfmt::skip]
fn allocation_columns() -> Vec<Column<Load>> {
    vec![
        right("shards", "s", "the copies on the server", |row| Cell::count(row.copies)),
        right("disk.indices", "di,diskIndices", "zero: the application holds the data", |row| {
            Cell::maybe(row.server.as_ref(), |_| Cell::Bytes(0))
        }),
        right("disk.used", "du,diskUsed", "how much of its data's disk is used", |row| {
            Cell::maybe(row.disk, |disk| Cell::Bytes(disk.used))
        }),
        right("disk.avail", "da,diskAvail", "how much is free", |row| Cell::maybe(row.disk, |it| Cell::Bytes(it.free))),
        right("disk.total", "dt,diskTotal", "the disk's size", |row| Cell::maybe(row.disk, |it| Cell::Bytes(it.total))),
        right("disk.percent", "dp,diskPercent", "the share that is used", |row| {
            Cell::maybe(row.disk, |disk| Cell::Number(disk.used_percent() as u64))
        }),
        left("host", "h", "the host that it publishes", |row| Cell::maybe(row.server.as_ref().map(ip), Cell::Text)),
        left("ip", "", "its IP address", |row| Cell::maybe(row.server.as_ref().map(ip), Cell::Text)),
        left("node", "n", "its name", |row| Cell::text(row.server.as_ref().map_or("UNASSIGNED", Member::name))),
    ]
}

fn loads(call: &Call, state: &State, mut reports: Reports) -> Result<Vec<Load>> {
    let filters = call.params.list("node_id")?;
    let mut servers = select::members(state, &filters, call.api.cluster.id());
    servers.retain(|member| if filters.is_empty() { has_role(member, "data") } else { member.is_server() });
    let load = |server: Member| Load {
        copies: state.routing().held_by(server.lease()).count(),
        disk: reports.take(&server).disk(),
        server: Some(server),
    };
    let mut rows = Vec::from_iter(servers.into_iter().map(load));
    let copies = state.routing().health().unassigned;
    rows.extend((copies > 0).then_some(Load { server: None, copies, disk: None }));
    Ok(rows)
}

pub async fn allocation(call: Arc<Call>) -> Result<Response> {
    let source = async {
        let (state, reports) = (call.state().await?, Reports::fetch(&call).await?);
        let size = state.members().count() + state.routing().health().copies();
        Ok((size, move |call: &Call| loads(call, &state, reports)))
    };
    table::answer(&call, allocation_columns(), source).await
}
