//! The cluster state, and the one function that changes it.

use super::encoding::{Malformed, Text, Token};
use super::routing::Routing;
use super::table::{Row, Table, Weight};
use super::*;
use imbl::{OrdMap, OrdSet};
use std::sync::Arc;

/// The agreed state. A clone is cheap and shares all that is not changed afterwards.
///
/// Read the fields freely; change them only through [`ClusterState::apply`].
#[derive(Clone, Debug, Default)]
pub struct ClusterState {
    pub stamp: Stamp,
    pub identity: Arc<Identity>,
    pub protocol: u32,
    pub master: Option<NodeId>,
    pub voters: Arc<Voters>,
    pub exclusions: Table<Text, bool>,
    pub servers: Table<NodeId, Arc<Member>>,
    pub clients: Table<NodeId, Arc<Member>>,
    pub absentees: Table<NodeId, Arc<Absentee>>,
    /// By (transient, key).
    pub settings: Table<(bool, Text), Text>,
    pub leases: Table<LeaseId, Arc<Lease>>,
    pub keys: Table<Text, Entry>,
    /// By lock and ticket, so the holder comes first.
    pub claims: Table<(Text, Revision), Arc<Claim>>,
    /// How members' numbered requests ended.
    pub verdicts: Table<(LeaseId, u64), Verdict>,
    /// For each lease, the number below which its requests are forgotten.
    pub forgotten: Table<LeaseId, u64>,
    pub routing: Routing,
    holdings: OrdMap<LeaseId, Holdings>,
    marked: OrdSet<LeaseId>,
}

impl Row<Text> for bool {}
impl Row<NodeId> for Arc<Member> {}
impl Row<NodeId> for Arc<Absentee> {}
impl Row<(bool, Text)> for Text {}
impl Row<LeaseId> for Arc<Lease> {}
impl Row<(Text, Revision)> for Arc<Claim> {}
impl Row<(LeaseId, u64)> for Verdict {}
impl Row<LeaseId> for u64 {}

/// A diff or snapshot that does not give the state that it claims to.
#[derive(Debug, thiserror::Error)]
pub enum Mismatch {
    #[error("a diff on {base} does not follow {found}")]
    Base { base: Position, found: Position },
    #[error("the state at {position} has the hash {found} here and {expected} on the master that made it")]
    Hash { position: Position, expected: Token, found: Token },
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

impl ClusterState {
    /// Makes one change. Any change applies to any state, so a partial copy of the state can follow along too.
    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::Begin(revision) => self.stamp.revision = *revision,
            Change::Put { key, entry } => self.set_key(key, Some(entry)),
            Change::Delete { key } => self.set_key(key, None),
            Change::Member(member) => {
                self.members_mut(member.profile.is_server()).insert(member.id(), member.clone());
            }
            Change::MemberRemoved { id, server } => drop(self.members_mut(*server).remove(id)),
            Change::Master(id) => self.master = Some(*id),
            Change::Voters(voters) => self.voters = voters.clone(),
            Change::Absent { id, absentee } => drop(self.absentees.set(*id, absentee.clone())),
            Change::Exclusion { node, excluded } => drop(self.exclusions.set(node.clone(), excluded.then_some(true))),
            Change::Identity(identity) => self.identity = identity.clone(),
            Change::Protocol(version) => self.protocol = *version,
            Change::Setting { transient, key, value } => {
                self.settings.set((*transient, key.clone()), value.clone());
            }
            Change::Lease(lease) => {
                self.leases.insert(lease.id, lease.clone());
                match lease.mark {
                    Some(_) => self.marked.insert(lease.id),
                    None => self.marked.remove(&lease.id),
                };
            }
            Change::LeaseEnded(id) => {
                self.leases.remove(id);
                self.marked.remove(id);
                self.forgotten.remove(id);
                self.drop_verdicts((*id, 0)..=(*id, u64::MAX));
            }
            Change::Claim(claim) => self.set_claim((claim.lock.clone(), claim.ticket), Some(claim)),
            Change::ClaimRemoved { lock, ticket, .. } => self.set_claim((lock.clone(), *ticket), None),
            Change::Event(_) => {}
            Change::Remember { lease, number, verdict } => {
                self.verdicts.insert((*lease, *number), verdict.clone());
            }
            Change::Forget { lease, below } => {
                self.forgotten.insert(*lease, *below);
                self.drop_verdicts((*lease, 0)..(*lease, *below));
            }
            Change::Routing(change) => self.routing.apply(change),
        }
    }

    /// Applies a whole diff, checks the result's hash, and returns the changes. After an error, discard the state.
    pub fn apply_diff(&mut self, diff: &Diff) -> Result<Vec<Change>, Mismatch> {
        if diff.base != self.position() {
            return Err(Mismatch::Base { base: diff.base, found: self.position() });
        }
        let changes = diff.changes()?;
        changes.iter().for_each(|change| self.apply(change));
        self.verify(diff.result)?;
        Ok(changes)
    }

    /// Takes the stamp of the diff or snapshot whose changes were just applied, if the contents match it.
    pub fn verify(&mut self, stamp: Stamp) -> Result<(), Mismatch> {
        // No cluster counts this far, and whoever built on such a state could overflow.
        if stamp.position.version.0.max(stamp.revision.0) > u64::MAX / 2 {
            return Err(Malformed::new("a version or revision is 2^63 or more").into());
        }
        self.stamp.revision = stamp.revision;
        self.seal(stamp.position);
        if self.stamp.hash == stamp.hash {
            return Ok(());
        }
        Err(Mismatch::Hash { position: stamp.position, expected: stamp.hash, found: self.stamp.hash })
    }

    /// Stamps the state with its position and its hash.
    pub fn seal(&mut self, position: Position) {
        let head = ((self.stamp.revision, self.protocol), (self.master, (self.voters.clone(), self.identity.clone())));
        self.stamp.position = position;
        self.stamp.hash = Token((Weight::of(&head) + self.weight()).digest);
    }

    /// About how large a snapshot is.
    pub fn size(&self) -> u64 {
        self.weight().bytes
    }

    fn weight(&self) -> Weight {
        let members = self.servers.weight() + self.clients.weight() + self.absentees.weight();
        let leases = self.leases.weight() + self.claims.weight() + self.verdicts.weight() + self.forgotten.weight();
        let rest = self.exclusions.weight() + self.settings.weight() + self.keys.weight() + self.routing.weight();
        members + leases + rest
    }

    pub fn position(&self) -> Position {
        self.stamp.position
    }

    pub fn revision(&self) -> Revision {
        self.stamp.revision
    }

    pub fn member(&self, id: NodeId) -> Option<&Arc<Member>> {
        self.servers.get(&id).or_else(|| self.clients.get(&id))
    }

    /// The member that lives on this lease. A restarted server's old lease has none.
    pub fn member_of(&self, lease: LeaseId) -> Option<&Arc<Member>> {
        self.member(self.leases.get(&lease)?.member?).filter(|member| member.lease == lease)
    }

    /// How to reach a server, whether it is a member or an absent voter.
    pub fn peer(&self, id: NodeId) -> Option<Peer> {
        let member = self.servers.get(&id).and_then(|member| member.profile.peer());
        member.or_else(|| Some(self.absentees.get(&id)?.peer.clone()))
    }

    pub fn is_excluded(&self, id: NodeId, name: &str) -> bool {
        let listed = |node: &str| self.exclusions.get(node).is_some();
        !self.exclusions.is_empty() && (listed(name) || listed(&id.to_string()))
    }

    /// The lease that the credential proves.
    pub fn lease_of(&self, credential: Credential) -> Result<&Arc<Lease>, Refusal> {
        let lease = self.leases.get(&credential.lease).filter(|lease| lease.secret == credential.secret);
        lease.ok_or_else(|| unknown_lease(credential.lease))
    }

    /// Whether owners from before a restore may still be at work, so that nothing may be given to anyone yet.
    pub fn is_quarantined(&self) -> bool {
        self.leases.get(&LeaseId::QUARANTINE).is_some()
    }

    pub fn marked_leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.marked.iter().filter_map(|id| self.leases.get(id))
    }

    pub fn holdings(&self, lease: LeaseId) -> Option<&Holdings> {
        self.holdings.get(&lease)
    }

    pub fn keys_under<'a>(&'a self, prefix: &Text) -> impl Iterator<Item = (&'a Text, &'a Entry)> + use<'a> {
        let prefix = prefix.clone();
        self.keys.range(prefix.clone()..).take_while(move |(key, _)| key.starts_with(prefix.as_str()))
    }

    /// A lock's claims, first come first.
    pub fn queue<'a>(&'a self, lock: &Text) -> impl Iterator<Item = &'a Arc<Claim>> + use<'a> {
        self.claims.range((lock.clone(), Revision(0))..=(lock.clone(), Revision(u64::MAX))).map(|(_, claim)| claim)
    }

    /// The claim that holds a lock.
    pub fn holder(&self, lock: &Text) -> Option<&Arc<Claim>> {
        self.queue(lock).next().filter(|claim| claim.fence.is_some())
    }

    fn members_mut(&mut self, servers: bool) -> &mut Table<NodeId, Arc<Member>> {
        if servers { &mut self.servers } else { &mut self.clients }
    }

    fn set_key(&mut self, key: &Text, entry: Option<&Entry>) {
        let old_lease = self.keys.set(key.clone(), entry.cloned()).and_then(|old| old.lease());
        let new_lease = entry.and_then(|entry| entry.lease());
        if old_lease != new_lease {
            self.edit_holdings(old_lease, |holdings| {
                holdings.keys.remove(key);
                holdings.key_bytes -= key.len();
            });
            self.edit_holdings(new_lease, |holdings| {
                holdings.keys.insert(key.clone());
                holdings.key_bytes += key.len();
            });
        }
    }

    fn set_claim(&mut self, place: (Text, Revision), claim: Option<&Arc<Claim>>) {
        if let Some(old) = self.claims.set(place, claim.cloned()) {
            self.edit_holdings(Some(old.lease), |holdings| {
                holdings.claims.remove(&(old.lock.clone(), old.token));
            });
        }
        if let Some(new) = claim {
            self.edit_holdings(Some(new.lease), |holdings| {
                holdings.claims.insert((new.lock.clone(), new.token), new.ticket);
            });
        }
    }

    fn edit_holdings(&mut self, lease: Option<LeaseId>, edit: impl FnOnce(&mut Holdings)) {
        let Some(lease) = lease else { return };
        let holdings = self.holdings.entry(lease).or_default();
        edit(holdings);
        if holdings.is_empty() {
            self.holdings.remove(&lease);
        }
    }

    fn drop_verdicts(&mut self, range: impl std::ops::RangeBounds<(LeaseId, u64)>) {
        let places: Vec<_> = self.verdicts.range(range).map(|(place, _)| *place).collect();
        for place in &places {
            self.verdicts.remove(place);
        }
    }
}

pub fn unknown_lease(id: LeaseId) -> Refusal {
    Reason::UnknownLease.because(format_args!("lease {id} has ended or never existed; take a new one"))
}
