//! What each server holds and is busy with, in dense tables. All of it is derived from the state.

use super::policy::{IndexPolicy, Policy};
use crate::state::routing::{Holder, Index, IndexId, Shard, ShardCopy, ShardId};
use crate::state::{ClusterState, LeaseId, Member, NodeId, Text, Time};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;

/// A server's position in the ledger's tables.
pub(super) type Seat = usize;

/// A limit on one server's recoveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gate {
    Primaries,
    Incoming,
    Outgoing,
}

/// The gates that one recovery passes. A primary that starts by itself has the same one twice.
pub(super) type Gates = [(Seat, Gate); 2];

#[derive(Default)]
pub(super) struct Node {
    pub id: NodeId,
    /// Absent unless it is an active server with the `data` role.
    pub member: Option<Arc<Member>>,
    /// Whether it is reachable and ready.
    pub usable: bool,
    pub passes_filters: bool,
    /// For each awareness attribute, the number of its value.
    pub zones: Vec<Option<usize>>,
    /// A bit that it shares only with servers in the very same zones. Zero if the bits have run out.
    pub class: u64,
    pub primaries: u32,
    pub recoveries: [u32; 3],
    /// The shards that wait at each gate. The lowest goes first, which keeps a publication's changes close together.
    pub queues: [BinaryHeap<Reverse<(ShardId, Gates)>>; 3],
    /// How many moves to it have failed in a row, and until when it therefore gets none.
    pub failed_moves: u32,
    pub rests_until: Option<Time>,
}

pub(super) struct IndexLedger {
    pub index: Arc<Index>,
    pub policy: IndexPolicy,
    loads: Vec<u32>,
}

impl IndexLedger {
    pub fn load(&self, seat: Seat) -> u32 {
        self.loads.get(seat).copied().unwrap_or(0)
    }
}

/// A copy counts where it is going: at its target, at the server that it waits for, or where it is planned.
pub(super) struct Ledger {
    pub policy: Policy,
    pub nodes: Vec<Node>,
    pub loads: Vec<u32>,
    /// The seats that are usable.
    pub usable: Vec<Seat>,
    /// The values of each awareness attribute.
    pub zones: Vec<BTreeSet<Text>>,
    pub indices: BTreeMap<IndexId, IndexLedger>,
    /// Gates that have a queue, and may have room.
    pub opened: BTreeSet<(Seat, Gate)>,
    seats: BTreeMap<NodeId, Seat>,
}

/// What a refresh found.
#[derive(Default)]
pub(super) struct News {
    /// Any copy may now break a rule.
    pub rules: bool,
    /// A copy that had nowhere to go may have now.
    pub room: bool,
    /// A server can no longer take copies.
    pub loss: bool,
    /// The leases whose copies need another look.
    pub leases: Vec<LeaseId>,
}

impl Ledger {
    pub fn new(policy: Policy) -> Self {
        let (nodes, loads, usable, zones, indices, opened, seats) = Default::default();
        Self { policy, nodes, loads, usable, zones, indices, opened, seats }
    }

    /// Takes in the servers and the settings.
    pub fn refresh(&mut self, state: &ClusterState, policy: Policy) -> News {
        let mut news = News { rules: policy != self.policy, ..News::default() };
        self.policy = policy;
        let is_host = |member: &&Arc<Member>| member.active && member.profile.roles.data;
        let hosts = || state.servers.values().filter(is_host);

        let zones = Vec::from_iter(self.policy.awareness.iter().map(|(attribute, forced)| {
            let present = hosts().filter_map(|member| member.profile.attributes.get(attribute).cloned());
            present.chain(forced.iter().map(Text::from)).collect::<BTreeSet<_>>()
        }));
        news.rules |= zones.iter().zip(&self.zones).any(|(new, old)| new.len() > old.len());
        news.room |= zones != self.zones;
        self.zones = zones;

        for member in hosts() {
            let seat = self.seat(member.id());
            // Taken, as far as the next call of `seat` is concerned.
            self.nodes[seat].member.get_or_insert_with(|| member.clone());
        }
        let mut classes = BTreeMap::new();
        for node in &mut self.nodes {
            let member = state.servers.get(&node.id).filter(is_host);
            let usable = member.is_some_and(|member| member.reachable && member.profile.ready);
            let changed = node.member.as_ref().filter(|old| member.is_none_or(|new| !Arc::ptr_eq(old, new)));
            news.leases.extend(changed.map(|old| old.lease));
            news.room |= usable && (!node.usable || changed.is_some());
            news.loss |= node.usable && !usable;
            node.usable = usable;
            node.member = member.cloned();
            node.passes_filters = member.is_some_and(|member| self.policy.filters.against(&member.profile).is_none());
            let zone = |((attribute, _), values): (&(Text, _), &BTreeSet<Text>)| {
                let value = member?.profile.attributes.get(attribute)?;
                values.iter().position(|known| known == value)
            };
            node.zones = self.policy.awareness.iter().zip(&self.zones).map(zone).collect();
            let unused = 1u64.checked_shl(classes.len() as u32).unwrap_or(0);
            node.class = *classes.entry(node.zones.clone()).or_insert(unused);
        }
        self.usable = (0..self.nodes.len()).filter(|&seat| self.nodes[seat].usable).collect();
        news
    }

    pub fn set_index(&mut self, index: &Arc<Index>) {
        let loads = self.indices.remove(&index.id).map(|old| old.loads).unwrap_or_default();
        self.indices.insert(index.id, IndexLedger { index: index.clone(), policy: IndexPolicy::read(index), loads });
    }

    pub fn seat_of(&self, node: NodeId) -> Option<Seat> {
        self.seats.get(&node).copied()
    }

    /// The seat of a holder whose server is reachable, and has not restarted since.
    pub fn live_seat(&self, holder: &Holder) -> Option<Seat> {
        let is_live = |member: &Arc<Member>| member.reachable && member.lease == holder.lease;
        self.seat_of(holder.node).filter(|&seat| self.nodes[seat].member.as_ref().is_some_and(is_live))
    }

    /// Where a copy counts, plans aside.
    pub fn spot(&self, copy: &ShardCopy) -> Option<Seat> {
        self.seat_of(counted_at(copy)?)
    }

    /// Adds a shard's copies to the counts, or with -1 takes them out.
    pub fn count(&mut self, shard: &Shard, sign: i32) {
        for (position, copy) in shard.copies.iter().enumerate() {
            let Some(node) = counted_at(copy) else { continue };
            let seat = self.seat(node);
            self.count_copy(shard.id.index, position, seat, sign);
            match copy {
                ShardCopy::Initializing { .. } if position == 0 => self.count_recovery(seat, Gate::Primaries, sign),
                ShardCopy::Initializing { .. } | ShardCopy::Relocating { .. } => {
                    self.count_recovery(seat, Gate::Incoming, sign);
                    if let Some(primary) = shard.primary() {
                        let source = self.seat(primary.node);
                        self.count_recovery(source, Gate::Outgoing, sign);
                    }
                }
                _ => {}
            }
        }
    }

    pub fn count_copy(&mut self, index: IndexId, position: usize, seat: Seat, sign: i32) {
        add(&mut self.loads[seat], sign);
        if position == 0 {
            add(&mut self.nodes[seat].primaries, sign);
        }
        if let Some(IndexLedger { loads, .. }) = self.indices.get_mut(&index) {
            loads.resize(loads.len().max(seat + 1), 0);
            add(&mut loads[seat], sign);
        }
    }

    /// How many more recoveries may pass a gate.
    pub fn room(&self, (seat, gate): (Seat, Gate)) -> u32 {
        self.policy.recoveries[gate as usize].saturating_sub(self.nodes[seat].recoveries[gate as usize])
    }

    pub fn closed(&self, gates: Gates) -> Option<(Seat, Gate)> {
        gates.into_iter().find(|gate| self.room(*gate) == 0)
    }

    /// The next shard at a gate, if that has room.
    pub fn dequeue(&mut self, (seat, gate): (Seat, Gate)) -> Option<(ShardId, Gates)> {
        let has_room = self.room((seat, gate)) > 0;
        has_room.then(|| self.nodes[seat].queues[gate as usize].pop()).flatten().map(|Reverse(next)| next)
    }

    pub fn enqueue(&mut self, (seat, gate): (Seat, Gate), shard: ShardId, gates: Gates) {
        self.nodes[seat].queues[gate as usize].push(Reverse((shard, gates)));
    }

    fn count_recovery(&mut self, seat: Seat, gate: Gate, sign: i32) {
        let node = &mut self.nodes[seat];
        add(&mut node.recoveries[gate as usize], sign);
        if sign < 0 && !node.queues[gate as usize].is_empty() {
            self.opened.insert((seat, gate));
        }
    }

    /// Seats are used again, so servers that come and go don't make the tables grow.
    fn seat(&mut self, id: NodeId) -> Seat {
        if let Some(seat) = self.seat_of(id) {
            return seat;
        }
        let is_free = |(node, load): (&Node, &u32)| node.member.is_none() && *load == 0 && node.recoveries == [0; 3];
        let seat = self.nodes.iter().zip(&self.loads).position(is_free).unwrap_or(self.nodes.len());
        if let Some(old) = self.nodes.get(seat) {
            self.seats.remove(&old.id);
        } else {
            self.nodes.push(Node::default());
            self.loads.push(0);
        }
        self.nodes[seat] = Node { id, ..Node::default() };
        self.seats.insert(id, seat);
        seat
    }
}

fn counted_at(copy: &ShardCopy) -> Option<NodeId> {
    match copy {
        ShardCopy::Unassigned(vacancy) => vacancy.node.filter(|_| vacancy.delayed),
        _ => copy.target().or(copy.holder()).map(|holder| holder.node),
    }
}

fn add(count: &mut u32, sign: i32) {
    *count = count.checked_add_signed(sign).expect("only what was counted is taken out");
}
