//! Leases that their holder renews by hand, through any server.

use super::cluster::{Cluster, committed};
use super::error::{Error, ErrorKind, Result};
use super::pending::{Pending, Slot, outcome};
use super::random::random_token;
use crate::protocol::{Command, Notice, Ticket};
use crate::runtime::{Address, Recipient, Wakeups};
use crate::state::{ClusterState, Credential, LeaseId, Revision, Text, Token, Topic, Value};
use crate::wire::{Operation, Outcome};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// A lease that nothing renews unless its holder does. It is for acting on behalf of another program, as the HTTP API
/// does; otherwise [`Lease`](crate::Lease) and [`Cluster::lock`] are easier.
///
/// Whoever has its [`token`](Self::token) can [resume](Cluster::resume_lease) it on any handle. Dropping it does nothing.
/// It lasts for its length from when the last successful call to take or renew it was *made*.
#[derive(Clone)]
pub struct ManualLease {
    cluster: Cluster,
    credential: Credential,
}

impl Cluster {
    /// Takes a lease of this length, from 1 s to 1 h, that is not renewed by itself.
    pub fn manual_lease(&self, length: Duration) -> Pending<ManualLease> {
        let (cluster, secret) = match random_token() {
            Ok(secret) => (self.clone(), secret),
            Err(error) => return Pending::from_steps(async { Err(error) }),
        };
        self.write(Operation::TakeLease { length, secret }, move |committed| ManualLease {
            cluster,
            credential: Credential { lease: LeaseId(committed.revision.0), secret },
        })
    }

    /// The lease of a [`ManualLease::token`]. It does not ask whether that still exists.
    pub fn resume_lease(&self, token: &str) -> Result<ManualLease> {
        let parse = || {
            let (id, secret) = token.trim().split_once('-').filter(|(_, secret)| secret.len() == 16)?;
            Some(Credential { lease: LeaseId(id.parse().ok()?), secret: Token(u64::from_str_radix(secret, 16).ok()?) })
        };
        let wrong = "not a lease's token: give all of it, which is the id, a dash and 16 hexadecimal digits";
        let credential = parse().ok_or_else(|| Error::new(ErrorKind::Invalid, wrong))?;
        Ok(ManualLease { cluster: self.clone(), credential })
    }
}

impl ManualLease {
    /// What to give to [`Cluster::put_leased`].
    pub fn id(&self) -> LeaseId {
        self.credential.lease
    }

    /// Its id and its secret, as text that is safe in a URL.
    pub fn token(&self) -> String {
        format!("{}-{}", self.credential.lease.0, self.credential.secret)
    }

    /// Renews it, and gives its length. It fails with [`UnknownLease`](ErrorKind::UnknownLease) once it has ended.
    pub fn renew(&self) -> Pending<Duration> {
        self.cluster.call(Operation::Renew { credential: self.credential, report: None }, |outcome| match outcome {
            Outcome::Renewed(length) => Some(length),
            _ => None,
        })
    }

    /// Ends it now, deletes its keys and releases its locks. Repeating that changes nothing.
    pub fn end(&self) -> Pending<()> {
        self.cluster.write(Operation::Leave(self.credential), drop)
    }

    /// Takes a lock, with a value for [`Cluster::observe`], and gives its fence. It fails with
    /// [`LockHeld`](ErrorKind::LockHeld) if the lock has not come within `wait`, which may be zero.
    ///
    /// Locks are not re-entrant. The call moves on only while it is waited for. If it fails or is dropped, it leaves
    /// nothing behind for as long as this handle runs.
    pub fn lock(&self, name: impl AsRef<str>, value: impl AsRef<[u8]>, wait: Duration) -> Pending<Revision> {
        let (lease, name, value) = (self.clone(), Text::from(name.as_ref()), Value::from(value.as_ref()));
        Pending::from_steps(async move {
            // Asking without waiting first means that a free lock is given however short the wait is.
            let attempt = Attempt::new(&lease, &name)?;
            match lease.claim(&attempt, &value, false).await {
                Ok(fence) => return Ok(attempt.settle(fence)),
                Err(error) if error.kind() == ErrorKind::Unknown => return Err(error),
                Err(error) if error.kind() != ErrorKind::LockHeld || wait.is_zero() => {
                    return Err(attempt.settle(error));
                }
                Err(_) => lease.claim(&attempt, &value, true).await?,
            };
            let token = attempt.token;
            let decided = lease.cluster.with_timeout(wait).wait_until(vec![Topic::Lease(lease.id())], move |state| {
                let claim = state.claims.values().find(|claim| claim.token == token);
                claim.map_or(Some(None), |claim| claim.fence.map(Some))
            });
            if let Ok(Some(Some(fence))) = decided.await {
                return Ok(attempt.settle(fence));
            }
            // If the lease has ended or the cluster is out of reach, this says so.
            lease.cluster.write(attempt.release(), drop).await?;
            Err(attempt.settle(Error::new(ErrorKind::LockHeld, format_args!("the lock {name:?} was not free in time"))))
        })
    }

    /// Releases a lock and ends this lease's waits for it. It gives false if there was nothing to give up.
    pub fn unlock(&self, name: impl AsRef<str>) -> Pending<bool> {
        let (Self { cluster, credential }, lock) = (self.clone(), Text::from(name.as_ref()));
        let name = lock.clone();
        let tokens = move |state: &ClusterState| Some(Vec::from_iter(state.queue(&name).map(|claim| claim.token)));
        let tokens = cluster.wait_until(vec![Topic::Lease(self.id())], tokens);
        Pending::from_steps(async move {
            let late = || Error::new(ErrorKind::Unavailable, "the cluster is unavailable: no master answered in time");
            let tokens = tokens.await?.ok_or_else(late)?;
            // The waits go first, so that none is given the lock on the way.
            for &token in tokens.iter().rev() {
                cluster.write(Operation::Release { credential, lock: lock.clone(), token }, drop).await?;
            }
            Ok(!tokens.is_empty())
        })
    }

    /// Gives the claim's revision, which is its fence if it did not have to wait.
    fn claim(&self, attempt: &Arc<Attempt>, value: &Value, wait: bool) -> Pending<Revision> {
        let Attempt { credential, token, .. } = **attempt;
        let operation = Operation::Claim { credential, lock: attempt.lock.clone(), token, value: value.clone(), wait };
        let (ticket, slot) = (self.cluster.handle.ticket(), Arc::new(Slot::default()));
        let recipient = Arc::new(OpenClaim { slot: slot.clone(), _attempt: attempt.clone() });
        let command = Command::Call { ticket, operation, timeout: self.cluster.timeout };
        self.cluster.handle.address.command(command, Some((ticket, recipient)));
        Pending::new(slot, |reply| Ok(committed(outcome(reply)?).ok_or_else(Error::unexpected)?.revision))
    }
}

impl std::fmt::Debug for ManualLease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "ManualLease {}", self.id())
    }
}

/// Gives up its claim when dropped, unless it has been settled.
struct Attempt {
    credential: Credential,
    lock: Text,
    /// Its own, so that a release that a partition has delayed can't take away what a later attempt has won.
    token: u64,
    is_settled: AtomicBool,
    address: Address,
    cleanup: Ticket,
}

impl Attempt {
    fn new(ManualLease { cluster, credential }: &ManualLease, lock: &Text) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            credential: *credential,
            lock: lock.clone(),
            token: random_token()?.0,
            is_settled: AtomicBool::new(false),
            address: cluster.handle.address.clone(),
            cleanup: cluster.handle.ticket(),
        }))
    }

    fn settle<T>(&self, result: T) -> T {
        self.is_settled.store(true, Ordering::Relaxed);
        result
    }

    fn release(&self) -> Operation {
        Operation::Release { credential: self.credential, lock: self.lock.clone(), token: self.token }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        if !*self.is_settled.get_mut() {
            let release = Command::Call { ticket: self.cleanup, operation: self.release(), timeout: Duration::MAX };
            self.address.command(release, None);
        }
    }
}

/// Keeps the attempt until its claim has been answered, or the release could overtake the claim.
struct OpenClaim {
    slot: Arc<Slot>,
    _attempt: Arc<Attempt>,
}

impl Recipient for OpenClaim {
    fn hear(&self, notice: Notice, wakeups: Option<&Arc<Wakeups>>) {
        self.slot.hear(notice, wakeups);
    }

    fn abandon(&self, was_started: bool) {
        self.slot.abandon(was_started);
    }
}
