//! The rules and the guarantees, written out again without the placer's help.

use quorate::state::routing::*;
use quorate::state::*;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub fn shards(state: &ClusterState) -> impl Iterator<Item = &Arc<Shard>> {
    state.routing.indices().flat_map(|index| state.routing.shards(index.id))
}

/// Where the copies are, or are going.
pub type Layout = BTreeMap<ShardId, Vec<NodeId>>;

pub fn layout(state: &ClusterState) -> Layout {
    let place = |copy: &ShardCopy| copy.target().or(copy.holder()).map(|holder| holder.node);
    shards(state).map(|shard| (shard.id, shard.copies.iter().filter_map(place).collect())).collect()
}

fn setting<'a>(state: &'a ClusterState, key: &str) -> Option<&'a str> {
    let value = state.settings.get(&(false, format!("cluster.routing.allocation.{key}").into()));
    value.map(Text::as_str).filter(|value| !value.is_empty())
}

/// The rule that a shard's copy on `node` breaks in this layout.
pub fn broken_rule(state: &ClusterState, layout: &Layout, shard: ShardId, node: NodeId) -> Option<&'static str> {
    let index = state.routing.index_by_id(shard.index).unwrap();
    let own = |key: &str| index.settings.get(&*format!("index.routing.allocation.{key}")).map(Text::as_str);
    let attribute = |node, name: &str| state.servers.get(&node)?.profile.attributes.get(name).cloned();
    let lists = |list: &str| list.split(',').any(|name| state.servers.get(&node).unwrap().profile.name == name);
    let exceeds = |limit: Option<&str>, only: Option<IndexId>| {
        let counted =
            layout.iter().filter(|(id, nodes)| only.is_none_or(|only| only == id.index) && nodes.contains(&node));
        limit.and_then(|limit| limit.parse().ok()).is_some_and(|limit: usize| counted.count() > limit)
    };
    let is_lopsided = |name: &str| {
        let values = BTreeSet::from_iter(state.servers.iter().filter_map(|(id, _)| attribute(*id, name)));
        let alike = layout[&shard].iter().filter(|other| attribute(**other, name) == attribute(node, name)).count();
        attribute(node, name).is_none() || alike > (index.replicas() as usize + 1).div_ceil(values.len())
    };
    let rules = [
        ("same_shard", layout[&shard].iter().filter(|other| **other == node).count() > 1),
        ("filter", setting(state, "exclude._name").is_some_and(lists)),
        ("filter", own("include._name").is_some_and(|list| !list.is_empty() && !lists(list))),
        ("filter", own("require.zone").is_some_and(|zone| attribute(node, "zone").as_deref() != Some(zone))),
        ("shards_limit", exceeds(setting(state, "total_shards_per_node"), None)),
        ("shards_limit", exceeds(own("total_shards_per_node"), Some(index.id))),
        ("awareness", setting(state, "awareness.attributes").is_some_and(|names| names.split(',').any(is_lopsided))),
    ];
    rules.into_iter().find_map(|(rule, broken)| broken.then_some(rule))
}

/// Follows a publication as another server would, and checks each of its transactions.
pub fn check_publication(before: &ClusterState, publication: &Publication) {
    let changes = before.clone().apply_diff(&publication.diff).expect("the diff gives the published state");
    let mut state = before.clone();
    for transaction in changes.chunk_by(|_, next| !matches!(next, Change::Begin(_))) {
        let earlier = state.clone();
        transaction.iter().for_each(|change| state.apply(change));
        for change in transaction {
            if let Change::Routing(change @ RoutingChange::Shard(edit)) = change
                && let (Some(old), Some(new)) = (earlier.routing.shard(edit.id), state.routing.shard(edit.id))
            {
                check_shard(&state, old, new);
                check_assignments(&earlier, &state, old, new);
                check_audience(transaction, change, old, new);
            }
        }
    }
}

pub fn check_shard(state: &ClusterState, old: &Shard, new: &Shard) {
    let nodes = BTreeSet::from_iter(new.holders().map(|holder| holder.node));
    assert_eq!(nodes.len(), new.holders().count(), "two copies share a server: {new:?}");
    assert!(new.active().all(|holder| new.in_sync.contains_key(&holder.allocation)), "a stale copy serves: {new:?}");
    assert!(old.in_sync.is_empty() || !new.in_sync.is_empty(), "the last in-sync copy is forgotten: {old:?}");
    assert!(new.term >= old.term);
    if let Some(primary) = new.primary().filter(|primary| old.primary() != Some(primary)) {
        assert!(new.term > old.term, "a new primary has an old term: {new:?}");
        let was_in_sync = old.in_sync.is_empty() || old.in_sync.contains_key(&primary.allocation);
        let is_forced =
            matches!(old.copies[0], ShardCopy::Initializing { recovery, .. } if recovery != Recovery::Existing);
        assert!(was_in_sync || is_forced, "a stale copy is promoted: {old:?} to {new:?}");
    }
    assert!(new.holders().all(|holder| state.leases.get(&holder.lease).is_some()), "a copy outlives its lease");
}

fn check_assignments(earlier: &ClusterState, state: &ClusterState, old: &Shard, new: &Shard) {
    for (position, copy) in new.copies.iter().enumerate() {
        let Some(holder) = copy.holders().find(|holder| !old.holders().any(|known| known == *holder)) else { continue };
        let member = state.member_of(holder.lease).expect("a copy goes to a present member");
        assert!(member.reachable);
        match copy {
            ShardCopy::Initializing { recovery: Recovery::Existing, .. } => {
                assert_eq!(old.in_sync.get(&holder.allocation), Some(&holder.node));
            }
            _ => assert_eq!(broken_rule(state, &layout(state), new.id, holder.node), None, "{new:?}"),
        }
        // Moves that only work together may exceed a throttle, if nothing else is recovering.
        let (before, after) = (earlier.routing.health(), state.routing.health());
        if before.initializing + before.relocating == 0 && after.relocating > 0 {
            continue;
        }
        let (mut primaries, mut incoming, mut outgoing) = (0, 0, 0);
        for shard in shards(state) {
            for (position, copy) in shard.copies.iter().enumerate() {
                match copy {
                    ShardCopy::Initializing { holder: to, .. } if position == 0 => {
                        primaries += u32::from(to.node == holder.node)
                    }
                    ShardCopy::Initializing { holder: to, .. } | ShardCopy::Relocating { target: to, .. } => {
                        incoming += u32::from(to.node == holder.node);
                        outgoing += u32::from(shard.primary().map(|one| one.node) == new.primary().map(|one| one.node));
                    }
                    _ => {}
                }
            }
        }
        match position == 0 && copy.target().is_none() {
            true => assert!(primaries <= 4, "{primaries} primaries start at once"),
            false => assert!(incoming <= 2 && outgoing <= 2, "{incoming} in and {outgoing} out at once"),
        }
    }
}

/// Whoever gains or loses a copy must be among those that hear of it.
fn check_audience(transaction: &[Change], change: &RoutingChange, old: &Shard, new: &Shard) {
    let holds = |shard: &Shard, holder: &Holder| shard.holders().any(|known| known == holder);
    for holder in old.holders().chain(new.holders()).filter(|holder| holds(old, holder) != holds(new, holder)) {
        assert!(transaction.iter().any(|change| Topic::Lease(holder.lease).has(change)), "{change:?}");
    }
}
