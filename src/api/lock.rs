//! Locks, and elections among an application's own processes.

use super::cluster::Cluster;
use super::error::Error;
use super::lease::Tenure;
use super::pending::{Pending, outcome};
use super::subscription::Subscription;
use crate::protocol::{Command, Mirror, Notice, Ticket};
use crate::state::{Claim, LeaseId, Revision, Text, Topic, Value};
use std::sync::Arc;
use std::time::Duration;

/// How to go about taking a lock.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct LockOptions {
    value: Value,
    no_wait: bool,
    timeout: Option<Duration>,
}

impl LockOptions {
    /// Waits for ever, and shows no value.
    pub fn new() -> Self {
        Self::default()
    }

    /// Up to 4 KiB that [`Cluster::observe`] shows while the lock is held.
    pub fn value(self, value: impl AsRef<[u8]>) -> Self {
        Self { value: value.as_ref().into(), ..self }
    }

    /// Fails with [`LockHeld`](crate::ErrorKind::LockHeld) if anyone holds the lock or waits for it.
    pub fn no_wait(self) -> Self {
        Self { no_wait: true, ..self }
    }

    /// Fails with [`LockHeld`](crate::ErrorKind::LockHeld) if the lock has not come in this time.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }
}

/// Who holds a lock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockHolder {
    /// What it gave to [`Cluster::elect`].
    pub value: Value,
    /// Its guard's fence.
    pub fence: Revision,
    /// The lease that the lock hangs on.
    pub lease: LeaseId,
}

impl LockHolder {
    pub(crate) fn of(claim: &Claim) -> Option<Self> {
        Some(Self { value: claim.value.clone(), fence: claim.fence?, lease: claim.lease })
    }
}

/// A held lock. Dropping it releases the lock.
///
/// The lock hangs on a lease. If that lapses, the guard is lost for good, and says so before anyone else can get the
/// lock. Stop the work then, and drop the guard. A process can freeze between checking and acting, so give the
/// [`fence`](Self::fence) to whatever the lock protects.
///
/// ```
/// # fn main() -> quorate::Result<()> {
/// # let local = quorate::testing::LocalCluster::start(1)?;
/// # let cluster = local.cluster(0);
/// let guard = cluster.lock("report").wait()?;
/// let fenced = quorate::Transaction::new().if_fence("report", guard.fence()).put("reports/last", "done");
/// cluster.transact(fenced.clone()).wait()?;
///
/// guard.release().wait()?;
/// assert!(cluster.transact(fenced).wait().is_err());
/// # Ok(()) }
/// ```
#[must_use = "dropping the guard releases the lock"]
pub struct Guard {
    attempt: Attempt,
    fence: Revision,
    tenure: Arc<Tenure>,
}

/// Gives up the claim when dropped, whether it holds, waits or is still on its way.
struct Attempt {
    cluster: Cluster,
    ticket: Option<Ticket>,
}

impl Drop for Attempt {
    fn drop(&mut self) {
        self.ticket.into_iter().for_each(|lock| self.cluster.handle.tell(Command::Unlock { lock, done: None }));
    }
}

impl Cluster {
    /// Waits for a lock, first come, first served. Locks are not re-entrant. Dropping the call leaves the queue.
    pub fn lock(&self, name: impl AsRef<str>) -> Pending<Guard> {
        self.lock_with(name, LockOptions::new())
    }

    /// Takes a lock only if it is free.
    pub fn try_lock(&self, name: impl AsRef<str>) -> Pending<Guard> {
        self.lock_with(name, LockOptions::new().no_wait())
    }

    /// Waits to become the leader: takes the lock of this name, with a value for others to [`observe`](Self::observe).
    pub fn elect(&self, name: impl AsRef<str>, value: impl AsRef<[u8]>) -> Pending<Guard> {
        self.lock_with(name, LockOptions::new().value(value))
    }

    /// Takes a lock as the options say.
    pub fn lock_with(
        &self,
        name: impl AsRef<str>,
        LockOptions { value, no_wait, timeout }: LockOptions,
    ) -> Pending<Guard> {
        let (ticket, name) = (self.handle.ticket(), name.as_ref().into());
        let timeout = timeout.or(no_wait.then_some(self.timeout));
        let attempt = Attempt { cluster: self.clone(), ticket: Some(ticket) };
        self.handle.ask(ticket, Command::Lock { ticket, name, value, wait: !no_wait, timeout }, move |reply| {
            let Some(Notice::Granted { fence, lease, .. }) = reply else { return Err(Error::unexpected()) };
            Ok(Guard { fence, tenure: attempt.cluster.handle.shared.tenure(lease), attempt })
        })
    }

    /// Who holds a lock now, and then each new holder. `None` means no one.
    pub fn observe(&self, name: impl AsRef<str>) -> Subscription<Option<LockHolder>> {
        let (name, mut mirror, mut last) = (Text::from(name.as_ref()), Mirror::default(), None);
        self.subscribe(self.wish(vec![Topic::Lock(name.clone())]), move |update, out| {
            mirror.apply_each(&update, |state| {
                let holder = state.holder(&name).and_then(|claim| LockHolder::of(claim));
                if last.replace(holder.clone()).as_ref() != Some(&holder) {
                    out.push_back(holder);
                }
            });
            Ok(())
        })
    }
}

impl Guard {
    /// The revision at which the lock was given. Every later holder has a higher one.
    pub fn fence(&self) -> Revision {
        self.fence
    }

    /// Whether no one else can have the lock just now. It reads a clock, and makes no round trip.
    pub fn is_held(&self) -> bool {
        !self.held_for().is_zero()
    }

    /// For how much longer that is sure to be so, even if no renewal gets through.
    pub fn held_for(&self) -> Duration {
        self.tenure.remaining()
    }

    /// Ends when the lock may have been lost.
    pub fn lost(&self) -> Pending<()> {
        self.tenure.lost.pending()
    }

    /// Releases the lock, and ends once that has committed.
    pub fn release(mut self) -> Pending<()> {
        let (lock, cluster) = (self.attempt.ticket.take().expect("only this takes it"), &self.attempt.cluster);
        let done = cluster.handle.ticket();
        cluster
            .handle
            .ask(done, Command::Unlock { lock, done: Some((done, cluster.timeout)) }, |reply| outcome(reply).map(drop))
    }
}

impl std::fmt::Debug for Guard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guard").field("fence", &self.fence).field("is_held", &self.is_held()).finish()
    }
}
