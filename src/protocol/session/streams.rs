//! A session's subscriptions. Each keeps its cursor, and resumes from it on the next router.

use super::super::{ConnId, Failure, Notice, Ticket, Wish};
use super::Turn;
use super::routers::Routers;
use crate::state::{Revision, Stamp, Time, Verdict};
use crate::wire::{Message, Outcome, Subscription, Update};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// How much may be delivered and not yet consumed, for each subscription.
pub const WINDOW: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Owner {
    Application(Ticket),
    /// The session's own state. A member's writes wait for it.
    View {
        awaited: bool,
    },
    Claims,
}

#[derive(Default)]
pub struct Streams {
    streams: BTreeMap<u64, Stream>,
    opened: u64,
    by_ticket: BTreeMap<Ticket, u64>,
    unsent: BTreeSet<u64>,
    /// Those that must hold a write before it returns.
    awaited: BTreeSet<u64>,
    deadlines: BTreeSet<(Time, u64)>,
    /// Notices that wait for those, each with its revision, whether the router had applied that, and its deadline.
    held: VecDeque<((Revision, bool), Time, Notice)>,
}

struct Stream {
    owner: Owner,
    wish: Wish,
    /// Absent until the contents are whole.
    cursor: Option<Revision>,
    conn: Option<ConnId>,
    has_started: bool,
    is_live: bool,
    unconsumed: u64,
    deadline: Time,
}

impl Streams {
    pub fn open(&mut self, now: Time, owner: Owner, wish: Wish) -> u64 {
        self.opened += 1;
        let (id, deadline) = (self.opened, now + wish.timeout);
        if let Owner::Application(ticket) = owner {
            self.by_ticket.insert(ticket, id);
        }
        if matches!((owner, wish.mirrored), (Owner::Application(_), true) | (Owner::View { awaited: true }, _)) {
            self.awaited.insert(id);
        }
        let stream = Stream {
            owner,
            cursor: wish.after,
            wish,
            conn: None,
            has_started: false,
            is_live: false,
            unconsumed: 0,
            deadline,
        };
        self.streams.insert(id, stream);
        self.unsent.insert(id);
        self.set_deadline(id, deadline);
        id
    }

    pub fn unsubscribe(&mut self, turn: &mut Turn, ticket: Ticket) {
        if let Some(&id) = self.by_ticket.get(&ticket) {
            self.close(turn, id);
        }
    }

    pub fn close(&mut self, turn: &mut Turn, id: u64) {
        if let Some(conn) = self.remove(id).and_then(|stream| stream.conn) {
            turn.send(conn, Message::Unsubscribe { id });
        }
    }

    pub fn fail(&mut self, turn: &mut Turn, id: u64, failure: Failure) {
        if let Some(Owner::Application(ticket)) = self.streams.get(&id).map(|stream| stream.owner) {
            turn.notify(Notice::Done(ticket, Err(failure)));
        }
        self.close(turn, id);
    }

    fn remove(&mut self, id: u64) -> Option<Stream> {
        self.set_deadline(id, Time::NEVER);
        let stream = self.streams.remove(&id)?;
        self.unsent.remove(&id);
        self.awaited.remove(&id);
        if let Owner::Application(ticket) = stream.owner {
            self.by_ticket.remove(&ticket);
        }
        Some(stream)
    }

    fn set_deadline(&mut self, id: u64, deadline: Time) {
        if let Some(stream) = self.streams.get_mut(&id) {
            self.deadlines.remove(&(std::mem::replace(&mut stream.deadline, deadline), id));
            self.deadlines.extend((deadline < Time::NEVER).then_some((deadline, id)));
        }
    }

    /// Gives the update back if it is for the session itself.
    pub fn updated(&mut self, turn: &mut Turn, conn: ConnId, update: Update) -> Option<(Owner, Update)> {
        let (id, reached) = (update.id, update.reached);
        let stream = self.streams.get_mut(&id).filter(|stream| stream.conn == Some(conn))?;
        (stream.cursor, stream.is_live, stream.has_started) = (reached.map(|stamp| stamp.revision), update.live, true);
        stream.unconsumed = stream.unconsumed.saturating_add(update.cost);
        if stream.wish.mirrored && stream.unconsumed >= WINDOW / 4 {
            turn.send(conn, Message::Credit { id, cost: std::mem::take(&mut stream.unconsumed) });
        }
        let (owner, once, deadline) = (stream.owner, stream.wish.once, stream.next_deadline(turn.now));
        self.set_deadline(id, deadline);
        let Owner::Application(ticket) = owner else { return Some((owner, update)) };
        turn.notify(Notice::Update(ticket, update));
        if let Some(stamp) = reached.filter(|_| once) {
            turn.notify(Notice::Done(ticket, Ok(Outcome::Verdict(Verdict::committed(stamp.revision)))));
            self.remove(id);
        }
        None
    }

    pub fn consumed(&mut self, turn: &mut Turn, ticket: Ticket, cost: u64) {
        let Some((&id, stream)) = self.by_ticket.get(&ticket).and_then(|id| Some((id, self.streams.get_mut(id)?)))
        else {
            return;
        };
        stream.unconsumed = stream.unconsumed.saturating_sub(cost);
        match stream.conn {
            Some(conn) => turn.send(conn, Message::Credit { id, cost }),
            None => drop(self.unsent.insert(id)),
        }
        let deadline = stream.next_deadline(turn.now);
        self.set_deadline(id, deadline);
    }

    pub fn progress(&mut self, state: Stamp) {
        for stream in self.streams.values_mut().filter(|stream| stream.is_live) {
            stream.cursor = stream.cursor.max(Some(state.revision));
        }
    }

    pub fn connection_lost(&mut self, conn: ConnId) {
        if self.streams.values().any(|stream| stream.conn == Some(conn)) {
            self.resubscribe(None);
        }
    }

    /// Those that are already on `router` went right behind its handshake.
    pub fn resubscribe(&mut self, router: Option<ConnId>) {
        for (&id, stream) in self.streams.iter_mut().filter(|(_, it)| it.conn.is_none() || it.conn != router) {
            (stream.conn, stream.is_live) = (None, false);
            self.unsent.insert(id);
        }
    }

    /// If the router has applied `revision`, a live stream has had it. Any other must get there first.
    pub fn notify_when_followed(
        &mut self,
        turn: &mut Turn,
        (revision, is_applied): (Revision, bool),
        deadline: Time,
        notice: Notice,
    ) {
        if self.has_followed(revision, is_applied) {
            turn.notify(notice);
        } else {
            self.held.push_back(((revision, is_applied), deadline, notice));
        }
    }

    fn has_followed(&self, revision: Revision, trust_live: bool) -> bool {
        let mut awaited = self.awaited.iter().filter_map(|id| self.streams.get(id));
        awaited.all(|stream| (trust_live && stream.is_live) || stream.cursor >= Some(revision))
    }

    pub fn flush(&mut self, turn: &mut Turn, routers: &mut Routers) {
        while let Some(&(_, id)) = self.deadlines.first().filter(|(deadline, _)| *deadline <= turn.now) {
            self.fail(turn, id, Failure::Unavailable(routers.diagnosis().into()));
        }
        // A client's router may have changed since, so only cursors count now. A ping makes it report progress.
        let is_same_router = routers.active() == Some(ConnId::LOCAL);
        for (write @ (revision, is_applied), deadline, notice) in std::mem::take(&mut self.held) {
            match notice {
                _ if self.has_followed(revision, is_applied && is_same_router) => turn.notify(notice),
                Notice::Done(ticket, _) if turn.now >= deadline => {
                    let why = "the write committed, but the state that this handle follows has not caught up with it";
                    turn.notify(Notice::Done(ticket, Err(Failure::Unknown(why.into()))));
                }
                _ => self.held.push_back((write, deadline, notice)),
            }
        }
        let Some(conn) = routers.active().or(routers.first_dial()) else { return };
        for id in std::mem::take(&mut self.unsent) {
            // A reader that has not caught up is subscribed again once it has, or each move would add a window.
            let Some(stream) = self.streams.get_mut(&id).filter(|it| it.conn.is_none() && it.unconsumed < WINDOW)
            else {
                continue;
            };
            // Contents must never be older than what was seen before, nor an application's than when it asked.
            let is_new_to_application = matches!(stream.owner, Owner::Application(_)) && !stream.has_started;
            let fresh = is_new_to_application || (stream.has_started && stream.cursor.is_none());
            let (topics, once, after) = (stream.wish.topics.clone(), stream.wish.once, stream.cursor);
            turn.send(conn, Message::Subscribe(Subscription { id, topics, window: WINDOW, fresh, once, after }));
            stream.conn = Some(conn);
            routers.expect_answer(turn.now);
        }
    }

    pub fn has_application(&self) -> bool {
        !self.by_ticket.is_empty()
    }

    pub fn is_waiting(&self) -> bool {
        !self.held.is_empty() || !self.deadlines.is_empty()
    }

    pub fn deadline(&self) -> Time {
        let held = self.held.iter().map(|(_, deadline, _)| *deadline);
        held.chain(self.deadlines.first().map(|(deadline, _)| *deadline)).min().unwrap_or(Time::NEVER)
    }
}

impl Stream {
    /// Only a listing can time out once it has started, and only while its reader is not the one who lags.
    fn next_deadline(&self, now: Time) -> Time {
        if self.wish.once && self.unconsumed < WINDOW { now + self.wish.timeout } else { Time::NEVER }
    }
}
