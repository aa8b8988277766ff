//! Leases, as their holders see them.

use super::cluster::Cluster;
use super::error::Error;
use super::pending::{Pending, Signal, outcome};
use crate::protocol::{Command, Notice, Ticket};
use crate::runtime::clock;
use crate::state::{LeaseId, Time};
use crate::wire::Operation;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// One unbroken stretch of a lease's validity. Once lost, it stays lost.
#[derive(Default)]
pub(crate) struct Tenure {
    until: AtomicU64,
    pub lost: Signal,
}

impl Tenure {
    pub fn lost_already() -> Arc<Self> {
        let tenure = Self::default();
        tenure.lose();
        Arc::new(tenure)
    }

    pub fn extend(&self, until: Time) {
        self.until.store(until.0, Ordering::Release);
    }

    pub fn lose(&self) {
        self.until.store(0, Ordering::Release);
        self.lost.raise(Ok(()), None);
    }

    /// Reads the clock itself, so it is right even if the whole process has just been paused.
    pub fn remaining(&self) -> Duration {
        Time(self.until.load(Ordering::Acquire)) - clock::now()
    }
}

/// A lease that is kept renewed, for keys that should go when this program does. Dropping it ends it.
#[must_use = "dropping the lease ends it"]
pub struct Lease {
    cluster: Cluster,
    id: LeaseId,
    /// Absent once it has been given up.
    taken: Option<Ticket>,
}

impl Cluster {
    /// Takes a lease of this length, from 1 s to 1 h, without joining.
    pub fn lease(&self, length: Duration) -> Pending<Lease> {
        let ticket = self.handle.ticket();
        // It exists from now, so that dropping the call ends the lease too.
        let mut lease = Lease { cluster: self.clone(), taken: Some(ticket), id: LeaseId(0) };
        self.handle.ask(ticket, Command::TakeLease { ticket, length, timeout: self.timeout }, move |reply| {
            let Some(Notice::Leased(_, credential)) = reply else { return Err(Error::unexpected()) };
            lease.id = credential.lease;
            Ok(lease)
        })
    }

    /// This member's own lease, for keys that should go when it leaves. It is absent for a caller, and between an expiry
    /// and the next join, which brings a new one.
    pub fn own_lease(&self) -> Option<LeaseId> {
        self.handle.shared.own_lease()
    }

    /// Stops the renewal of anyone's lease, which then runs out. Only its holder can end it sooner.
    pub fn revoke_lease(&self, lease: LeaseId) -> Pending<()> {
        self.write(Operation::Revoke(lease), drop)
    }
}

impl Lease {
    /// What to give to [`Cluster::put_leased`].
    pub fn id(&self) -> LeaseId {
        self.id
    }

    /// Whether the cluster is sure to still have it. After a lapse it may become valid again.
    pub fn is_valid(&self) -> bool {
        !self.cluster.handle.shared.tenure(self.id).remaining().is_zero()
    }

    /// Ends at the next lapse, before the cluster can act on it; or at once, if it is not valid now.
    pub fn lost(&self) -> Pending<()> {
        self.cluster.handle.shared.tenure(self.id).lost.pending()
    }

    /// Ends it now, and deletes its keys.
    pub fn end(mut self) -> Pending<()> {
        let (taken, done) = (self.taken.take().expect("only this and `drop` take it"), self.cluster.handle.ticket());
        let command = Command::EndLease { taken, done: Some((done, self.cluster.timeout)) };
        self.cluster.handle.ask(done, command, |reply| outcome(reply).map(drop))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.taken.into_iter().for_each(|taken| self.cluster.handle.tell(Command::EndLease { taken, done: None }));
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lease").field("id", &self.id).field("is_valid", &self.is_valid()).finish()
    }
}
