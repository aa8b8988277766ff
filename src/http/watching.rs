//! `/_watch`.

use super::call::Call;
use super::problem::{Answer, Problem};
use super::sse::{self, Cursor};
use crate::WatchEvent;
use futures_util::{StreamExt, stream};
use std::future::ready;

pub async fn watch(call: Call) -> Answer {
    call.takes_only(&["prefix", "from"])?;
    let (prefix, cursor) = (call.prefix()?.unwrap_or(&call.name), Cursor::of(&call)?);
    let permit = call.app.bounds.stream()?;
    let mut changes = match cursor.filter(|cursor| *cursor != Cursor::LOADING) {
        Some(cursor) => call.cluster.watch_after(prefix, cursor.whole()),
        None => call.cluster.watch(prefix),
    };
    // Until the first one, a failure can still be a status.
    let first = changes.recv().await.ok_or_else(Problem::stopping)??;
    let start = (cursor == Some(Cursor::LOADING)).then_some(WatchEvent::Resync).into_iter().chain([first]);
    let changes = stream::iter(start).chain(StreamExt::filter_map(changes, |change| ready(change.ok())));
    let events = changes.flat_map(move |change| {
        let objects = change.to_json();
        let numbered: Vec<_> = match change {
            WatchEvent::Transaction { revision, .. } => {
                Cursor::number(revision, objects).filter(|(place, _)| Some(*place) > cursor).collect()
            }
            WatchEvent::Synced(revision) => Cursor::number(revision, objects).collect(),
            WatchEvent::Present(_) | WatchEvent::Resync => {
                objects.into_iter().map(|it| (Cursor::LOADING, it)).collect()
            }
        };
        stream::iter(numbered).map(|(place, object)| place.event(object.to_string()))
    });
    sse::respond(&call, permit, events)
}
