//! The first state of a new history.

use crate::placement;
use crate::state::settings::DISCOVERY_ZEN_MINIMUM_MASTER_NODES;
use crate::state::{
    Change, ClusterState, Draft, Identity, Lease, LeaseId, Member, NodeId, Position, Revision, Token, Uuid, Version,
    Voters,
};
use std::sync::Arc;
use std::time::Duration;

/// How many earlier clusters' clients may carry on.
const PREDECESSORS: usize = 16;

/// `since_epoch` is the wall clock. The lost history can't have used more revisions than it has microseconds, so
/// counting on from there keeps fences growing.
pub fn begin(
    old: &ClusterState,
    me: NodeId,
    uuid: Uuid,
    since_epoch: Duration,
    longest_lease: Duration,
) -> ClusterState {
    let floor = (since_epoch.as_micros() as u64).max(old.revision().0 + 1);
    let mut base = old.clone();
    base.apply(&Change::Begin(Revision(floor)));
    let mut draft = Draft::on(&base);

    let predecessors =
        [old.identity.uuid].into_iter().chain(old.identity.predecessors.clone()).take(PREDECESSORS).collect();
    draft.change(Change::Identity(Arc::new(Identity { name: old.identity.name.clone(), uuid, predecessors })));
    draft.change(Change::Voters(Arc::new(Voters { committed: [me].into(), accepted: [me].into() })));
    old.absentees.iter().for_each(|(&id, _)| draft.change(Change::Absent { id, absentee: None }));
    old.servers.iter().for_each(|(&id, _)| draft.change(Change::MemberRemoved { id, server: true }));
    old.exclusions.iter().for_each(|(node, _)| draft.change(Change::Exclusion { node: node.clone(), excluded: false }));
    for transient in [false, true] {
        draft.change(Change::Setting { transient, key: DISCOVERY_ZEN_MINIMUM_MASTER_NODES.name().into(), value: None });
    }

    // Who held what may have changed since, so nothing is anyone's, and nothing is given until all must have let go.
    for claim in old.claims.values() {
        draft.change(Change::ClaimRemoved { lock: claim.lock.clone(), ticket: claim.ticket, lease: claim.lease });
    }
    for client in old.clients.values() {
        draft.change(Change::Member(Arc::new(Member { reachable: false, ..Member::clone(client) })));
    }
    let length = old.leases.values().map(|lease| lease.length).fold(longest_lease, Duration::max);
    let quarantine = Lease {
        id: LeaseId::QUARANTINE,
        secret: Token(uuid.low.0 ^ floor),
        length,
        revoked: true,
        member: None,
        mark: None,
    };
    for lease in old.leases.values().map(|lease| Lease::clone(lease)).chain([quarantine]) {
        draft.change(Change::Lease(Arc::new(Lease { revoked: true, mark: Some(draft.revision()), ..lease })));
    }
    placement::raise_terms(&mut draft, floor);
    draft.finish(Position { version: Version(old.position().version.0 + 1), ..old.position() }).state
}
