//! `/_events`. Telling a join from an update needs the members as they were, which a new subscription lacks. So each
//! server listens once, and keeps the recent events for listeners that resume.

use super::App;
use super::call::Call;
use super::problem::{Answer, Problem};
use super::sse::{self, Cursor};
use crate::{Event, Member, MemberStatus, Revision};
use axum::http::StatusCode;
use axum::response::sse::Event as Sent;
use futures_util::{StreamExt, stream};
use serde_json::json;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::LazyLock;
use std::time::Duration;
use tokio::sync::watch;

const KEPT_BYTES: usize = 16 << 20;
/// About what a member takes besides its fields' contents, in memory or as JSON.
const MEMBER_BYTES: usize = 512;
/// What a listener takes at a time, and so about what a slow one holds.
const STEP_BYTES: usize = 64 << 10;

pub type Journal = watch::Sender<Log>;
type Step = Box<dyn Iterator<Item = Sent> + Send>;

#[derive(Default)]
pub struct Log {
    members: imbl::OrdMap<(Revision, crate::NodeId), Member>,
    master: Option<Event>,
    /// What `members` and `master` stand for.
    revision: Revision,
    events: VecDeque<Kept>,
    bytes: usize,
    /// It has every event after this. Absent until the first contents have come.
    floor: Option<Cursor>,
}

struct Kept {
    place: Cursor,
    bytes: usize,
    json: LazyLock<String, Box<dyn FnOnce() -> String + Send>>,
}

impl Kept {
    /// Members come and go by the thousand, mostly with no one listening, so they are rendered only on demand.
    fn new(place: Cursor, event: Event) -> Self {
        let estimate = match &event {
            Event::Joined(member) | Event::Left(member) => Some(MEMBER_BYTES + member.encoded_size()),
            _ => None,
        };
        let json = LazyLock::new(Box::new(move || event.to_json().to_string()) as Box<dyn FnOnce() -> String + Send>);
        Self { place, bytes: estimate.unwrap_or_else(|| json.len()), json }
    }
}

/// Keeps the journal and the timeline.
pub async fn record(app: &App) -> Infallible {
    let (mut events, mut batch) = (app.cluster.with_timeout(Duration::MAX).events_with_revisions(), Vec::new());
    while let Some(Ok(event)) = events.recv().await {
        let Event::Synced(revision) = event else {
            batch.push(event);
            continue;
        };
        // These are about this server's own lease, and would differ from server to server.
        batch.retain(|event| !matches!(event, Event::Suspended | Event::Resumed | Event::Expired));
        let is_first = app.journal.borrow().floor.is_none();
        batch.iter().for_each(|event| app.timeline.note_event(event, is_first));
        app.journal.send_modify(|log| log.append(revision, std::mem::take(&mut batch)));
        tokio::task::consume_budget().await;
    }
    std::future::pending().await
}

impl Log {
    fn append(&mut self, revision: Revision, events: Vec<Event>) {
        events.iter().for_each(|event| self.apply(event));
        self.revision = revision;
        if self.floor.is_none() || events.contains(&Event::Resync) {
            (self.events, self.bytes, self.floor) = (VecDeque::new(), 0, Some(Cursor::after(revision)));
            return;
        }
        for (place, event) in Cursor::number(revision, events) {
            self.bytes += self.events.push_back_mut(Kept::new(place, event)).bytes;
        }
        while let Some(Kept { place, bytes, .. }) = self.events.pop_front_if(|_| self.bytes > KEPT_BYTES) {
            (self.bytes, self.floor) = (self.bytes - bytes, Some(place));
        }
    }

    fn apply(&mut self, event: &Event) {
        match event {
            Event::Joined(member) | Event::Updated(member) | Event::Unreachable(member) | Event::Reachable(member) => {
                self.members.insert((member.order(), member.id()), member.clone());
            }
            Event::Left(member) => drop(self.members.remove(&(member.order(), member.id()))),
            Event::Master { .. } => self.master = Some(event.clone()),
            _ => {}
        }
    }

    /// The present members, oldest first, and the master.
    fn contents(&self, is_resync: bool) -> Step {
        let members = self.members.clone().into_iter().flat_map(|(_, member)| {
            let silent = (member.status() == MemberStatus::Unreachable).then(|| Event::Unreachable(member.clone()));
            [Event::Joined(member)].into_iter().chain(silent)
        });
        let events = is_resync.then_some(Event::Resync).into_iter().chain(members).chain(self.master.clone());
        let events = events.map(|event| Cursor::LOADING.event(event.to_json().to_string()));
        Box::new(events.chain([synced(self.revision)]))
    }
}

fn synced(revision: Revision) -> Sent {
    Cursor::after(revision).event(Event::Synced(revision).to_json().to_string())
}

struct Listener {
    journal: watch::Receiver<Log>,
    cursor: Option<Cursor>,
    has_synced: bool,
}

impl Listener {
    async fn next(mut self) -> Option<(Step, Self)> {
        loop {
            match self.step() {
                Some(step) => return Some((step, self)),
                None => self.journal.changed().await.ok()?,
            }
        }
    }

    fn step(&mut self) -> Option<Step> {
        let log = self.journal.borrow_and_update();
        let (floor, end) = (log.floor?, Cursor::after(log.revision));
        let Some(cursor) = self.cursor.filter(|cursor| *cursor >= floor) else {
            self.has_synced = true;
            return Some(log.contents(self.cursor.replace(end).is_some()));
        };
        let (mut step, mut bytes) = (Vec::new(), 0);
        for Kept { place, json, .. } in log.events.range(log.events.partition_point(|kept| kept.place <= cursor)..) {
            step.push(place.event(json.as_str()));
            (self.cursor, bytes) = (Some(*place), bytes + json.len());
            if bytes >= STEP_BYTES {
                break;
            }
        }
        // A cursor from another server may be in the middle of a revision that has yet to be recorded here.
        if step.is_empty() && !self.has_synced && cursor == Cursor::after(cursor.whole()) {
            self.has_synced = true;
            step.push(synced(cursor.whole()));
        }
        (!step.is_empty()).then(|| Box::new(step.into_iter()) as Step)
    }
}

pub async fn listen(call: Call) -> Answer {
    call.takes_only(&["from"])?;
    let (cursor, permit) = (Cursor::of(&call)?, call.app.bounds.stream()?);
    call.catch_up().await?;
    let latest = call.cluster.state().revision();
    if let Some(cursor) = cursor.filter(|cursor| *cursor > Cursor::after(latest)) {
        let why = format!("revision {} has not happened yet; the latest is {}", cursor.revision, latest.0);
        return Err(Problem::new(StatusCode::BAD_REQUEST, "future_revision", why));
    }
    let listener = Listener { journal: call.app.journal.subscribe(), cursor, has_synced: false };
    sse::respond(&call, permit, stream::unfold(listener, Listener::next).flat_map(stream::iter))
}

pub async fn send(call: Call) -> Answer {
    call.takes(&[])?;
    let revision = call.cluster.send(&call.name, &call.body).await?;
    call.json(json!({ "revision": revision.0 }))
}
