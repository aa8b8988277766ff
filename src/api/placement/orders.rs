//! Turns the routing table into orders for one server. It compares what the state wants with what the application has
//! been told, so a reader that falls behind skips what has been overtaken.

use super::super::cluster::Cluster;
use super::super::pending::lock;
use super::super::server::Server;
use super::super::state::State;
use super::super::subscription::Subscription;
use super::dataless::HOLDS_DATA;
use super::primary::{Office, term_in_office};
use super::{CopyId, LocalCopy, Mandate, Primary, Recovery, Shard, ShardCopy, ShardId, Source, Start};
use super::{answer, refused};
use crate::placement::limits;
use crate::protocol::Notice;
use crate::state::routing::RoutingChange;
use crate::state::{Change, Reason, Topic};
use crate::wire::PlacementRequest;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// What the application is to do with a copy. For each copy they come in this order, with `Promote` and `Demote` in
/// turns, any number of times.
#[derive(Debug)]
pub enum Order {
    /// Get the copy ready, and answer. It then serves as a replica.
    Start(Start),
    /// Act as the shard's primary for as long as the guard is held.
    Promote(Primary),
    /// This guard is lost, because the primary is to move or the lease has lapsed. Drop it and its clones.
    Demote(Primary),
    /// The copy is no longer assigned here. Close it, but keep its data, which may be the last that is in sync.
    Stop(LocalCopy),
    /// Delete all that this server has of the copy's shard: its index is gone, or all copies have started elsewhere.
    Delete(CopyId),
}

impl Server {
    /// The orders for this server's shard copies. Read them for as long as the server runs; there is only one such
    /// stream. A server with the `data` role is assigned copies whether or not it reads its orders.
    ///
    /// It gives this server the attribute `quorate.holds_data`, by which
    /// [servers that hold none](Self::start_copies_without_data) know to take no copies.
    pub fn shards(&self) -> Subscription<Order> {
        self.shards_with([])
    }

    /// The same, for an application that has these copies on disk. Those that are no longer needed get
    /// [`Order::Delete`], and in-sync ones can become primary even if they were moved here from another server.
    pub fn shards_with(&self, stored: impl IntoIterator<Item = CopyId>) -> Subscription<Order> {
        // The call goes on until the server has joined, and the attribute outlasts an expiry.
        drop(self.cluster().with_timeout(Duration::MAX).set_attribute(HOLDS_DATA, "true"));
        self.orders(stored)
    }

    pub(super) fn orders(&self, stored: impl IntoIterator<Item = CopyId>) -> Subscription<Order> {
        let (cluster, handle) = (self.cluster().clone(), &self.cluster().handle);
        if handle.duties.hosts_shards.swap(true, Ordering::Relaxed) {
            return refused(handle, Reason::Exists.because("this server's orders have been asked for already"));
        }
        // A server may look for its cluster for any length of time.
        let wish = cluster.with_timeout(Duration::MAX).wish(vec![Topic::Routing]);
        let mut host =
            Host { cluster, reported: Some(Vec::from_iter(stored)), stored: BTreeMap::new(), open: BTreeMap::new() };
        let orders = Subscription::new(handle, Some(wish), move |notice, out| {
            host.hear(notice, out);
            Ok(())
        });
        handle.shared.listen(&handle.shared.membership_listeners, orders.inbox());
        orders
    }
}

struct Host {
    cluster: Cluster,
    /// What the application had on disk at first, until there is a state to compare it with.
    reported: Option<Vec<CopyId>>,
    stored: BTreeMap<ShardId, CopyId>,
    open: BTreeMap<ShardId, Open>,
}

/// A copy that has had `Start`, and not yet `Stop`.
struct Open {
    copy: LocalCopy,
    /// The guard that has had `Promote`, and not yet `Demote`.
    primary: Option<Primary>,
    office: Weak<Office>,
    /// The last term that it has been asked to end.
    recalled: Option<u64>,
}

impl Host {
    fn hear(&mut self, notice: Notice, out: &mut VecDeque<Order>) {
        // A server applies a state before it tells subscribers, so this is at least as new as the notice.
        let state = self.cluster.state();
        if !state.is_recovered() {
            return;
        }
        let mut shards = BTreeSet::new();
        match notice {
            Notice::Update(_, update) if !update.reset => {
                for change in update.changes.iter() {
                    match change {
                        Change::Routing(RoutingChange::Shard(edit)) => _ = shards.insert(edit.id),
                        Change::Routing(RoutingChange::IndexRemoved { id, .. }) => {
                            let all = ShardId { index: *id, number: 0 }..=ShardId { index: *id, number: u32::MAX };
                            shards.extend(self.stored.range(all).map(|(shard, _)| *shard));
                        }
                        _ => {}
                    }
                }
            }
            notice => {
                if let Some(reported) = self.reported.take_if(|_| matches!(notice, Notice::Update(..))) {
                    self.take_stock(&state, reported);
                }
                let held = self.cluster.own_lease().into_iter().flat_map(|lease| state.routing().held_by(lease));
                shards.extend(held.map(|shard| shard.id).chain(self.stored.keys().copied()));
            }
        }
        if self.reported.is_none() {
            shards.into_iter().for_each(|shard| self.reconcile(&state, shard, out));
        }
    }

    fn take_stock(&mut self, state: &State, reported: Vec<CopyId>) {
        let mut found = Vec::new();
        for copy in reported {
            let index = state.routing().index_by_id(copy.shard.index);
            if index.map_or(state.inner.identity.uuid.low, |index| index.uuid.low) != copy.origin {
                log::warn!(
                    "the stored copy {copy} is from another cluster, or from before a restore; it is left alone"
                );
                continue;
            }
            self.stored.insert(copy.shard, copy);
            let known_on = state.routing().shard(copy.shard).and_then(|shard| shard.in_sync.get(&copy.allocation));
            if known_on.is_some_and(|node| Some(*node) != self.cluster.id()) {
                found.push((copy.shard, copy.allocation));
            }
        }
        for part in found.chunks(limits::FOUND_COPIES) {
            answer(&self.cluster.handle, PlacementRequest::Found(part.to_vec()), None);
        }
    }

    fn reconcile(&mut self, state: &State, id: ShardId, out: &mut VecDeque<Order>) {
        let (shard, lease) = (state.routing().shard(id), self.cluster.own_lease());
        let assigned = shard.and_then(|shard| shard.find(|holder| Some(holder.lease) == lease));
        if let Some(open) = self.open.get_mut(&id) {
            let shard = shard.filter(|_| assigned.is_some_and(|(_, holder)| holder == open.copy.holder()));
            open.follow(&self.cluster, shard.map(Arc::as_ref), out);
            if shard.is_some() {
                return;
            }
            out.extend(self.open.remove(&id).map(|open| Order::Stop(open.copy)));
        }
        if let Some((shard, (position, holder))) = shard.zip(assigned) {
            let Some((index, source)) = state.routing().index_by_id(id.index).zip(source(state, shard, position))
            else {
                return;
            };
            let copy = LocalCopy::new(self.cluster.clone(), index.clone(), id, holder);
            self.stored.insert(id, copy.id());
            self.open.insert(id, Open { copy: copy.clone(), primary: None, office: Weak::new(), recalled: None });
            out.push_back(Order::Start(Start { copy, source, is_answered: false }));
        } else if let Some(&copy) = self.stored.get(&id) {
            let is_this =
                |(allocation, node): (_, &_)| allocation == &copy.allocation || Some(*node) == self.cluster.id();
            if shard.is_none_or(|shard| shard.is_settled() && !shard.in_sync.iter().any(is_this)) {
                self.stored.remove(&id);
                out.push_back(Order::Delete(copy));
            }
        }
    }
}

/// None while the primary's server is gone. The copy is then assigned anew when that primary's lease ends.
fn source(state: &State, shard: &Shard, position: usize) -> Option<Source> {
    Some(match shard.copies[position] {
        ShardCopy::Initializing { recovery: Recovery::Empty, .. } => Source::Empty,
        ShardCopy::Initializing { recovery: Recovery::Existing, .. } => Source::Disk,
        ShardCopy::Initializing { recovery: Recovery::Stale, .. } => Source::StaleDisk,
        _ => Source::Primary { server: state.host_of(shard.primary()?)?, term: shard.term },
    })
}

impl Open {
    /// Promotes and demotes. Without a shard, the assignment has ended.
    fn follow(&mut self, cluster: &Cluster, shard: Option<&Shard>, out: &mut VecDeque<Order>) {
        let own = self.copy.holder();
        let term = shard.and_then(|shard| term_in_office(shard, own));
        if let Some(lost) = self.primary.take_if(|held| Some(held.term) != term || held.mandate.remaining().is_zero()) {
            lost.mandate.recalled.raise(Ok(()), None);
            out.push_back(Order::Demote(lost));
        }
        let is_releasing = |shard: &&Shard| shard.primary() == Some(&own) && term.is_none();
        if let Some(shard) = shard.filter(is_releasing).filter(|shard| self.recalled != Some(shard.term)) {
            self.recalled = Some(shard.term);
            *lock(&self.office().recalled) = self.recalled;
        }
        let tenure = cluster.handle.shared.tenure(own.lease);
        if let Some(term) = term.filter(|_| self.primary.is_none() && !tenure.remaining().is_zero())
            && let Some(recalled) = self.copy.new_recall()
        {
            let primary = Primary { office: self.office(), term, mandate: Mandate { tenure, recalled } };
            out.push_back(Order::Promote(self.primary.insert(primary).clone()));
        }
    }

    fn office(&mut self) -> Arc<Office> {
        let new = || Arc::new(Office { copy: self.copy.clone(), recalled: Default::default() });
        let office = self.office.upgrade().unwrap_or_else(new);
        self.office = Arc::downgrade(&office);
        office
    }
}
