//! Changes to members and their leases.

use super::super::options::JoinCheck;
use super::batch::Batch;
use super::leases::Due;
use crate::placement;
use crate::state::{
    Absentee, Change, Credential, Lease, LeaseId, Member, NodeId, Profile, Reason, Refusal, Roles, Text, Token,
    Verdict, unknown_lease,
};
use crate::wire::{Join, check_profile};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// About how many leases, keys and claims are settled in one batch.
const MAX_SETTLED: usize = 4096;

impl Batch<'_> {
    /// The verdict's revision is the member's order, and its lease's id.
    pub fn add_member(&mut self, Join { profile, lease: length, secret }: Join) -> Result<Verdict, Refusal> {
        let (id, known) = (profile.id, self.state().member(profile.id));
        if let Some(member) = known
            && let Ok(lease) = self.state().lease_of(Credential { lease: member.lease, secret })
        {
            if lease.revoked {
                return Err(Reason::Busy.because("this member's lease was revoked, and has yet to run out"));
            }
            return Ok(Verdict::committed(member.order));
        }
        let is_taken = match known {
            Some(member) => !(member.profile.is_server() && profile.is_server()),
            None => !profile.is_server() && self.state().voters.contains(id),
        };
        if is_taken {
            return Err(Reason::DuplicateId.because(format_args!("another member has the id {id}; draw a new one")));
        }
        self.validate(&profile)?;

        if profile.is_server() {
            // The master has reached the joiner at this address, so no one else is there. Their leases run on.
            let stale = |old: &&Arc<Member>| old.id() == id || old.profile.address == profile.address;
            for old in self.state().servers.values().filter(stale).cloned().collect::<Vec<_>>() {
                self.remove_member(&old, false);
            }
            if self.state().absentees.get(&id).is_some() {
                self.change(Change::Absent { id, absentee: None });
            }
        }
        let lease = self.add_lease(length, secret, Some(id));
        let active = !profile.is_server() || id == self.context.me();
        let order = self.draft.revision();
        self.change(Change::Member(Arc::new(Member { profile, order, lease, active, reachable: true })));
        self.committed()
    }

    fn validate(&self, joiner: &Profile) -> Result<(), Refusal> {
        let (state, options) = (self.state(), &self.context.options);
        if joiner.is_server() {
            if !joiner.protocol.contains(state.protocol) {
                return Err(Reason::WrongVersion.because(format_args!(
                    "the cluster has moved to protocol version {}, and this server speaks {}; run a build that has it",
                    state.protocol, joiner.protocol
                )));
            }
            placement::admits(state, joiner)?;
        } else if joiner.roles != Roles::default() {
            return Err(Reason::Invalid.because("a client can't have a server's roles"));
        }
        if options.validators.is_empty() {
            return Ok(());
        }
        let servers: Vec<_> = state.servers.values().cloned().collect();
        options.validate(&JoinCheck { joiner, servers: &servers, on_master: true })
    }

    pub fn finish_join(&mut self, id: NodeId) -> Result<Verdict, Refusal> {
        let member = self.state().servers.get(&id).ok_or_else(|| Reason::Busy.because("removed while joining"))?;
        if !member.active {
            self.change(Change::Member(Arc::new(Member { active: true, ..Member::clone(member) })));
        }
        self.committed()
    }

    /// The cluster moves up once all its servers can. An absent voter may still run the older build.
    pub fn raise_protocol(&mut self) {
        let state = self.state();
        if state.protocol >= self.context.options.protocol.newest {
            return;
        }
        let newest = state.servers.values().map(|member| member.profile.protocol.newest).min();
        if let Some(version) = newest.filter(|&version| version > state.protocol && state.absentees.is_empty()) {
            self.change(Change::Protocol(version));
            self.draft.end_transaction();
        }
    }

    pub fn describe(
        &mut self,
        sender: Option<LeaseId>,
        set: &BTreeMap<Text, Text>,
        remove: &[Text],
        ready: Option<bool>,
    ) -> Result<Verdict, Refusal> {
        let member = sender.and_then(|lease| self.state().member_of(lease));
        let old = member.ok_or_else(|| Reason::Invalid.because("only a member has attributes; join first"))?;
        let mut new = Member::clone(old);
        new.profile.describe(set, remove, ready);
        check_profile(&new.profile)?;
        if new != **old {
            self.change(Change::Member(Arc::new(new)));
        }
        self.committed()
    }

    pub fn add_lease(&mut self, length: Duration, secret: Token, member: Option<NodeId>) -> LeaseId {
        let lease = Lease { id: LeaseId(self.draft.revision().0), secret, length, revoked: false, member, mark: None };
        let id = lease.id;
        self.leases.add(&lease, self.context.now);
        self.change(Change::Lease(Arc::new(lease)));
        id
    }

    pub fn leave(&mut self, credential: Credential) -> Result<Verdict, Refusal> {
        if self.state().lease_of(credential).is_ok() {
            self.end_lease(credential.lease, true);
        }
        self.committed()
    }

    /// Only the holder knows when it has let go, so for anyone else a lease can only be left to run out.
    pub fn revoke(&mut self, id: LeaseId) -> Result<Verdict, Refusal> {
        let lease = self.state().leases.get(&id).ok_or_else(|| unknown_lease(id))?;
        if !lease.revoked {
            self.set_mark(Lease { revoked: true, ..Lease::clone(lease) }, true);
        }
        self.committed()
    }

    /// Marks, unmarks and ends the leases that are due.
    pub fn settle_leases(&mut self) {
        let (mut due, mut work) = (Vec::new(), 0);
        while work < MAX_SETTLED
            && let Some((id, step)) = self.leases.pop_due(self.context.now)
        {
            let held = self.state().holdings(id).filter(|_| step == Due::End);
            work += 1 + held.map_or(0, |held| held.keys.len() + held.key_bytes / 256 + held.claims.len());
            due.push((id, step));
        }
        self.ending = due.iter().filter(|(_, step)| *step == Due::End).map(|(id, _)| *id).collect();
        for (id, step) in due {
            let Some(lease) = self.state().leases.get(&id) else { continue };
            match step {
                Due::Mark | Due::Unmark => self.set_mark(Lease::clone(lease), step == Due::Mark),
                Due::End => self.end_lease(id, false),
            }
            self.draft.end_transaction();
        }
    }

    fn set_mark(&mut self, lease: Lease, marked: bool) {
        let (id, marked) = (lease.id, marked || lease.revoked);
        let mark = marked.then(|| lease.mark.unwrap_or(self.draft.revision()));
        self.leases.set_marked(id, marked);
        self.change(Change::Lease(Arc::new(Lease { mark, ..lease })));
        if let Some(member) = self.state().member_of(id).filter(|member| member.reachable == marked) {
            self.change(Change::Member(Arc::new(Member { reachable: !marked, ..Member::clone(member) })));
        }
    }

    fn end_lease(&mut self, id: LeaseId, on_purpose: bool) {
        let keys = self.state().holdings(id).into_iter().flat_map(|held| held.keys.iter().cloned());
        self.delete(keys.collect());
        self.release_all(id);
        self.placer.lease_ending(&mut self.draft, id, &self.ending, self.context.now);
        if let Some(member) = self.state().member_of(id).cloned() {
            self.remove_member(&member, on_purpose);
        }
        self.leases.remove(id);
        self.change(Change::LeaseEnded(id));
    }

    fn remove_member(&mut self, member: &Member, expected: bool) {
        let id = member.id();
        self.change(Change::MemberRemoved { id, server: member.profile.is_server() });
        if let Some(peer) = member.profile.peer().filter(|_| self.state().voters.contains(id)) {
            self.change(Change::Absent { id, absentee: Some(Arc::new(Absentee { peer, expected })) });
        }
    }
}
