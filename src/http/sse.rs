//! Server-sent events, and the ids by which a stream resumes on any server.

use super::bounds::Permit;
use super::call::Call;
use super::problem::{Answer, Problem};
use crate::Revision;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{Stream, StreamExt};
use std::convert::Infallible;
use std::fmt;

/// A place in a stream: `12` is after all of revision 12, and `12.3` after the first three of its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub revision: u64,
    pub seen: usize,
}

impl Cursor {
    /// Somewhere in the contents, from where a stream can only start again.
    pub const LOADING: Self = Self { revision: 0, seen: 0 };

    pub fn after(revision: Revision) -> Self {
        Self { revision: revision.0, seen: usize::MAX }
    }

    /// Each of a transaction's events, with the place after it.
    pub fn number<T>(revision: Revision, events: Vec<T>) -> impl Iterator<Item = (Self, T)> {
        let count = events.len();
        (1..=count)
            .map(move |seen| if seen < count { Self { revision: revision.0, seen } } else { Self::after(revision) })
            .zip(events)
    }

    /// The last revision that has been seen whole.
    pub fn whole(self) -> Revision {
        Revision(self.revision.saturating_sub((self.seen != usize::MAX).into()))
    }

    /// Where the client asks to resume. The header wins, since a browser sends it along with the first URL.
    pub fn of(call: &Call) -> Result<Option<Self>, Problem> {
        const FORM: &str = "a revision, or the id of an event";
        let from = call.parse("from", FORM, Self::parse)?;
        let Some(id) = call.headers.get("last-event-id").filter(|id| !id.is_empty()) else { return Ok(from) };
        let wrong = || Problem::invalid(format_args!("`Last-Event-ID` must be {FORM}, not {id:?}"));
        id.to_str().ok().and_then(Self::parse).map(Some).ok_or_else(wrong)
    }

    fn parse(text: &str) -> Option<Self> {
        match text.split_once('.') {
            Some((revision, seen)) => Some(Self { revision: revision.parse().ok()?, seen: seen.parse().ok()? }),
            None => text.parse().ok().map(Revision).map(Self::after),
        }
    }

    pub fn event(self, json: impl AsRef<str>) -> Event {
        Event::default().id(self.to_string()).data(json)
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.seen {
            usize::MAX => write!(f, "{}", self.revision),
            seen => write!(f, "{}.{seen}", self.revision),
        }
    }
}

/// The stream ends when the server begins to stop.
pub fn respond(call: &Call, permit: Permit, events: impl Stream<Item = Event> + Send + 'static) -> Answer {
    let events = events.take_until(call.app.closed()).map(move |event| {
        let _held = &permit;
        Ok::<_, Infallible>(event)
    });
    // The header keeps nginx from holding events back.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new())).into_response())
}
