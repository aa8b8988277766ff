//! Membership events and custom events, in one order.

use super::cluster::Cluster;
use super::member::Member;
use super::pending::Pending;
use super::subscription::Subscription;
use crate::protocol::{Membership, Notice};
use crate::state::{self, Change, ClusterState, Revision, Topic, Value};
use crate::wire::{Operation, Update};
use std::collections::VecDeque;
use std::sync::Arc;

/// Something that happened in the cluster, or to this member. All listeners see the cluster's events in one order.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Event {
    /// A member has joined, or was there when the listening began.
    Joined(Member),
    /// A member has changed its attributes or its ready flag.
    Updated(Member),
    /// A member has fallen silent.
    Unreachable(Member),
    /// It is back.
    Reachable(Member),
    /// A member has left, its lease has ended, or it has restarted.
    Left(Member),
    /// A master has begun its term.
    Master {
        /// Its id.
        id: state::NodeId,
        /// Its name.
        name: String,
    },
    /// What someone gave to [`Cluster::send`].
    Custom {
        /// The topic.
        topic: String,
        /// The payload.
        payload: Value,
        /// The sender's name, unless it is not a member.
        sender: Option<String>,
        /// The revision that it was given.
        revision: Revision,
    },
    /// The events so far add up to the members as they were at this revision.
    Synced(Revision),
    /// The listener fell behind the history that the servers keep, and has missed custom events. The events up to the
    /// next `Synced` bring its members up to date.
    Resync,
    /// This member's lease has lapsed, so it may have been removed. All that it held is lost.
    Suspended,
    /// It is still a member after all.
    Resumed,
    /// It has been removed, and joins again under a new lease.
    Expired,
}

impl Cluster {
    /// [`Event::Joined`] for each present member, oldest first; the master; [`Event::Synced`]; then every event.
    pub fn events(&self) -> Subscription<Event> {
        self.tell_events(Teller::default())
    }

    /// Like [`events`](Self::events), with [`Event::Synced`] also after each transaction's events. Every listener sees
    /// the same revisions there, so they can serve as positions in the stream.
    pub fn events_with_revisions(&self) -> Subscription<Event> {
        self.tell_events(Teller { marks_revisions: true, ..Teller::default() })
    }

    fn tell_events(&self, mut teller: Teller) -> Subscription<Event> {
        let wish = self.wish(vec![Topic::Servers, Topic::Clients, Topic::Events]);
        let events = Subscription::new(&self.handle, Some(wish), move |notice, out| {
            match notice {
                Notice::Update(_, update) => teller.tell(&update, out),
                Notice::Membership(Membership::Suspended) => out.push_back(Event::Suspended),
                Notice::Membership(Membership::Resumed) => out.push_back(Event::Resumed),
                Notice::Membership(Membership::Expired) => out.push_back(Event::Expired),
                _ => {}
            }
            Ok(())
        });
        self.handle.shared.listen(&self.handle.shared.membership_listeners, events.inbox());
        events
    }

    /// Sends up to 1 MiB to everyone who listens to [`events`](Self::events). It ends when the cluster has acknowledged
    /// the event, and from then on no listener can miss it unawares.
    pub fn send(&self, topic: impl AsRef<str>, payload: impl AsRef<[u8]>) -> Pending<Revision> {
        let operation = Operation::Send { topic: topic.as_ref().into(), payload: payload.as_ref().into() };
        self.write(operation, |committed| committed.revision)
    }
}

/// Turns changes into events.
#[derive(Default)]
struct Teller {
    /// What the events so far add up to.
    told: ClusterState,
    /// Contents that are still arriving.
    loading: Option<ClusterState>,
    has_synced: bool,
    marks_revisions: bool,
}

impl Teller {
    fn tell(&mut self, update: &Update, out: &mut VecDeque<Event>) {
        if update.reset {
            self.loading = Some(ClusterState::default());
        }
        let Some(loading) = &mut self.loading else {
            for transaction in update.changes.chunk_by(|_, next| !matches!(next, Change::Begin(_))) {
                let before = out.len();
                transaction.iter().for_each(|change| self.tell_change(change, out));
                out.extend((self.marks_revisions && out.len() > before).then(|| Event::Synced(self.told.revision())));
            }
            return;
        };
        update.changes.iter().for_each(|change| loading.apply(change));
        if let Some((reached, new)) = update.reached.and_then(|reached| Some((reached, self.loading.take()?))) {
            out.extend(std::mem::replace(&mut self.has_synced, true).then_some(Event::Resync));
            let old = std::mem::replace(&mut self.told, new);
            for gone in by_order(&old).into_iter().filter(|member| self.told.member(member.id()).is_none()) {
                compare(Some(gone), None, out);
            }
            by_order(&self.told).into_iter().for_each(|member| compare(old.member(member.id()), Some(member), out));
            out.extend(self.master().filter(|_| old.master != self.told.master));
            out.push_back(Event::Synced(reached.revision));
        }
    }

    fn tell_change(&mut self, change: &Change, out: &mut VecDeque<Event>) {
        match change {
            Change::Member(member) => compare(self.told.member(member.id()), Some(member), out),
            Change::MemberRemoved { id, .. } => compare(self.told.member(*id), None, out),
            Change::Event(event) => out.push_back(Event::Custom {
                topic: event.topic.to_string(),
                payload: event.payload.clone(),
                sender: Some(event.sender.to_string()).filter(|name| !name.is_empty()),
                revision: self.told.revision(),
            }),
            _ => {}
        }
        self.told.apply(change);
        if matches!(change, Change::Master(_)) {
            out.extend(self.master());
        }
    }

    fn master(&self) -> Option<Event> {
        let id = self.told.master?;
        Some(Event::Master { id, name: self.told.peer(id).map_or_else(|| id.to_string(), |peer| peer.name.into()) })
    }
}

fn by_order(state: &ClusterState) -> Vec<&Arc<state::Member>> {
    let mut members: Vec<_> = state.servers.values().chain(state.clients.values()).collect();
    members.sort_by_key(|member| member.order);
    members
}

/// A server that is still joining is not reported at all.
fn compare(old: Option<&Arc<state::Member>>, new: Option<&Arc<state::Member>>, out: &mut VecDeque<Event>) {
    let (mut old, new) = (old.filter(|member| member.active), new.filter(|member| member.active));
    let gone = old.take_if(|old| new.is_none_or(|new| new.order != old.order));
    out.extend(gone.map(|gone| Event::Left(Member(gone.clone()))));
    let Some(new) = new else { return };
    let member = || Member(new.clone());
    match old {
        None => out.push_back(Event::Joined(member())),
        Some(old) => out.extend((old.profile != new.profile).then(|| Event::Updated(member()))),
    }
    if new.reachable != old.is_none_or(|old| old.reachable) {
        out.push_back(if new.reachable { Event::Reachable(member()) } else { Event::Unreachable(member()) });
    }
}
