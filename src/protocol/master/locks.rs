//! Locks: a queue of claims, whose first holds.

use super::batch::Batch;
use crate::state::{Change, Claim, Credential, LeaseId, Reason, Refusal, Revision, Text, Value, Verdict, limits};
use std::sync::Arc;

impl Batch<'_> {
    /// The verdict's revision is the claim's ticket.
    pub fn claim(
        &mut self,
        credential: Credential,
        lock: Text,
        token: u64,
        value: Value,
        wait: bool,
    ) -> Result<Verdict, Refusal> {
        let lease = self.state().lease_of(credential)?.id;
        if let Some(ticket) = self.ticket_of(lease, &lock, token) {
            return Ok(Verdict::committed(ticket));
        }
        let is_free = self.state().queue(&lock).next().is_none();
        if !is_free && !wait {
            return Err(Reason::LockHeld.because(format_args!("the lock {lock:?} is held")));
        }
        if self.state().holdings(lease).is_some_and(|held| held.claims.len() >= limits::CLAIMS_PER_LEASE) {
            let limit = limits::CLAIMS_PER_LEASE;
            return Err(
                Reason::TooLarge.because(format_args!("the limit is {limit} locks held or awaited on one lease"))
            );
        }
        let ticket = self.draft.revision();
        let claim = Claim { lock, ticket, lease, token, value, fence: is_free.then_some(ticket) };
        self.change(Change::Claim(Arc::new(claim)));
        self.committed()
    }

    pub fn release(&mut self, credential: Credential, lock: Text, token: u64) -> Result<Verdict, Refusal> {
        let lease = self.state().lease_of(credential)?.id;
        if let Some(ticket) = self.ticket_of(lease, &lock, token) {
            self.change(Change::ClaimRemoved { lock: lock.clone(), ticket, lease });
            self.grant_next(&lock);
        }
        self.committed()
    }

    pub fn release_all(&mut self, lease: LeaseId) {
        let claims = self.state().holdings(lease).map(|held| held.claims.clone()).unwrap_or_default();
        for ((lock, _), &ticket) in &claims {
            self.change(Change::ClaimRemoved { lock: lock.clone(), ticket, lease });
        }
        claims.keys().for_each(|(lock, _)| self.grant_next(lock));
    }

    /// A waiter whose lease ends in this batch is passed over when that removes its claim.
    fn grant_next(&mut self, lock: &Text) {
        let next = self.state().queue(lock).next();
        if let Some(next) = next.filter(|next| next.fence.is_none() && !self.ending.contains(&next.lease)) {
            let granted = Claim { fence: Some(self.draft.revision()), ..Claim::clone(next) };
            self.change(Change::Claim(Arc::new(granted)));
        }
    }

    fn ticket_of(&self, lease: LeaseId, lock: &Text, token: u64) -> Option<Revision> {
        self.state().holdings(lease)?.claims.get(&(lock.clone(), token)).copied()
    }
}
