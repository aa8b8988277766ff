//! The tables of indices and of shard copies.

use super::super::call::Call;
use super::super::fault::Result;
use super::super::health::COLOURS;
use super::super::nodes::ip;
use super::super::select::{self, Indices};
use super::table::{self, Cell, Column, left, right};
use crate::State;
use crate::api::json::SettingsJson;
use crate::routing::{Colour, Index, Shard, ShardCopy};
use axum::response::Response;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

/// OpenSearch's columns about a copy's documents. They are empty here, and keep a script's later columns in place.
const DOCUMENT_COLUMNS: &str = "completion.size fielddata.memory_size fielddata.evictions query_cache.memory_size \
    query_cache.evictions flush.total flush.total_time get.current get.time get.total get.exists_time get.exists_total \
    get.missing_time get.missing_total indexing.delete_current indexing.delete_time indexing.delete_total \
    indexing.index_current indexing.index_time indexing.index_total indexing.index_failed merges.current \
    merges.current_docs merges.current_size merges.total merges.total_docs merges.total_size merges.total_time \
    merges.warmer.total_invocations merges.warmer.total_time merges.warmer.ongoing_count \
    merges.warmer.total_bytes_received merges.warmer.total_bytes_sent merges.warmer.total_receive_time \
    merges.warmer.total_failure_count merges.warmer.total_send_time refresh.total refresh.time refresh.external_total \
    refresh.external_time refresh.listeners search.fetch_current search.fetch_time search.fetch_total \
    search.open_contexts search.query_current search.query_time search.query_total search.query_failed \
    search.concurrent_query_current search.concurrent_query_time search.concurrent_query_total \
    search.concurrent_avg_slice_count search.startree_query_current search.startree_query_time \
    search.startree_query_failed search.startree_query_total search.scroll_current search.scroll_time \
    search.scroll_total search.point_in_time_current search.point_in_time_time search.point_in_time_total \
    search.search_idle_reactivate_count_total segments.count segments.memory segments.index_writer_memory \
    segments.version_map_memory segments.fixed_bitset_memory seq_no.max seq_no.local_checkpoint \
    seq_no.global_checkpoint warmer.current warmer.total warmer.total_time path.data path.state docs.deleted";
const NO_DOCUMENTS: &str = "zero: the application holds the data";

/// The indices that the request means.
async fn chosen(call: &Call) -> Result<(State, Vec<Arc<Index>>)> {
    let (wanted, state) = (Indices::new(&call.params, false)?, call.unblocked_state().await?);
    wanted.find(&state).map(|indices| (state, indices))
}

#[rustfmt::skip]
fn index_columns() -> Vec<Column<(Arc<Index>, Colour)>> {
    let (left, right) = (left::<(Arc<Index>, Colour)>, right::<(Arc<Index>, Colour)>);
    vec![
        left("health", "h", "green, yellow or red", |(_, colour)| Cell::text(colour)),
        left("status", "s", "always open", |_| Cell::text("open")),
        left("index", "i,idx", "the index's name", |(index, _)| Cell::text(&index.name)),
        left("uuid", "id,uuid", "its UUID", |(index, _)| Cell::Text(select::index_uuid(index))),
        right("pri", "p,shards.primary,shardsPrimary", "its shards", |(index, _)| Cell::Number(index.shards.into())),
        right("rep", "r,shards.replica,shardsReplica", "replicas each", |(it, _)| Cell::Number(it.replicas().into())),
        right("docs.count", "dc,docsCount", NO_DOCUMENTS, |_| Cell::Number(0)),
        right("docs.deleted", "dd,docsDeleted", NO_DOCUMENTS, |_| Cell::Number(0)),
        left("creation.date", "cd", "its creation, in Unix milliseconds", |(it, _)| Cell::Number(it.created)).extra(),
        left("creation.date.string", "cds", "the same as a date, in UTC", |(index, _)| {
            Cell::text(&SettingsJson::of_index(index, true).0["index.creation_date_string"])
        }).extra(),
        right("store.size", "ss,storeSize", NO_DOCUMENTS, |_| Cell::Bytes(0)),
        right("pri.store.size", "", NO_DOCUMENTS, |_| Cell::Bytes(0)),
    ]
}

pub async fn indices(call: Arc<Call>) -> Result<Response> {
    let wanted = call.params.choice("health", &COLOURS)?;
    let source = async {
        let (state, indices) = chosen(&call).await?;
        Ok((select::shard_count(&indices), move |_: &Call| {
            let rows = indices.iter().map(|index| (index.clone(), state.routing().index_health(index.id).colour()));
            Ok(rows.filter(|(_, colour)| wanted.is_none_or(|wanted| wanted == *colour)).collect())
        }))
    };
    table::answer(&call, index_columns(), source).await
}

struct Row {
    state: State,
    index: Arc<Index>,
    shard: Arc<Shard>,
    position: usize,
}

impl Row {
    fn copy(&self) -> &ShardCopy {
        &self.shard.copies[self.position]
    }

    fn node(&self) -> Option<String> {
        let name: String = self.state.member(self.copy().holder()?.node)?.name().into();
        Some(match self.copy().target().and_then(|target| self.state.member(target.node)) {
            Some(target) => format!("{name} -> {} {} {}", ip(&target), target.id(), target.name()),
            None => name,
        })
    }

    fn unassigned(&self, field: &str) -> Cell {
        let info = self.copy().vacancy().map(|vacancy| vacancy.to_json());
        Cell::maybe(info.as_ref().and_then(|info| info[field].as_str()), Cell::text)
    }
}

#[rustfmt::skip]
fn shard_columns() -> Vec<Column<Row>> {
    let (left, right) = (left::<Row>, right::<Row>);
    let empty = |name| right(name, "", "empty: Quorate holds no documents", |_| Cell::Empty).extra();
    let mut columns = vec![
        left("index", "i,idx", "the index's name", |row| Cell::text(&row.index.name)),
        left("shard", "s,sh", "the shard's number", |row| Cell::Number(row.shard.id.number.into())),
        left("prirep", "p,pr,primaryOrReplica", "p: primary, r: replica", |row| {
            Cell::text(if row.position == 0 { "p" } else { "r" })
        }),
        left("state", "st", "UNASSIGNED, INITIALIZING, STARTED or RELOCATING", |row| Cell::text(row.copy().state())),
        right("docs", "d,dc", NO_DOCUMENTS, |row| Cell::maybe(row.copy().active(), |_| Cell::Number(0))),
        right("store", "sto", NO_DOCUMENTS, |row| Cell::maybe(row.copy().active(), |_| Cell::Bytes(0))),
        left("ip", "", "its server's IP address", |row| {
            Cell::maybe(row.copy().holder().and_then(|it| row.state.member(it.node)), |it| Cell::Text(ip(&it)))
        }),
        left("id", "", "its server's id", |row| Cell::maybe(row.copy().holder(), |it| Cell::text(it.node))).extra(),
        left("node", "n", "its server's name, and where it is moving", |row| Cell::maybe(row.node(), Cell::Text)),
        empty("sync_id"),
        left("unassigned.reason", "ur", "what left it without a server", |row| row.unassigned("reason")).extra(),
        left("unassigned.at", "ua", "when that was, in UTC", |row| row.unassigned("at")).extra(),
        right("unassigned.for", "uf", "how long ago that was", |row| {
            let since = |millis| UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(Duration::from_millis(millis));
            Cell::maybe(row.copy().vacancy(), |vacancy| Cell::Time(since(vacancy.at)))
        }).extra(),
        left("unassigned.details", "ud", "more about it", |row| row.unassigned("details")).extra(),
        left("recoverysource.type", "rs", "where it gets its data", |row| {
            Cell::maybe(row.shard.recovery_source(row.position), |source| Cell::Text(source.to_lowercase()))
        }).extra(),
    ];
    columns.extend(DOCUMENT_COLUMNS.split(' ').map(empty));
    columns
}

fn copies(state: &State, indices: &[Arc<Index>]) -> Vec<Row> {
    let shards = indices.iter().flat_map(|index| state.routing().shards(index.id).map(move |shard| (index, shard)));
    let rows = shards.flat_map(|(index, shard)| {
        let row = move |position| Row { state: state.clone(), index: index.clone(), shard: shard.clone(), position };
        (0..shard.copies.len()).map(row)
    });
    rows.collect()
}

pub async fn shards(call: Arc<Call>) -> Result<Response> {
    let source = async {
        let (state, indices) = chosen(&call).await?;
        Ok((select::shard_count(&indices), move |_: &Call| Ok(copies(&state, &indices))))
    };
    table::answer(&call, shard_columns(), source).await
}
