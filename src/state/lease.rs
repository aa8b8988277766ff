//! Leases, and what hangs on them.

use super::encoding::{Text, Token, record};
use super::{LeaseId, NodeId, Revision, Value};
use imbl::{OrdMap, OrdSet};
use std::time::Duration;

record! {
    pub struct Lease {
        pub id: LeaseId,
        /// Known only to the holder and the servers.
        pub secret: Token,
        pub length: Duration,
        /// Whether an operator has stopped its renewal.
        pub revoked: bool,
        /// The member that it was made for.
        pub member: Option<NodeId>,
        /// The revision at which it was marked as silent. A marked lease is not renewed.
        pub mark: Option<Revision>,
    }

    /// Proves that the sender holds a lease.
    #[derive(Copy, Eq)]
    pub struct Credential {
        pub lease: LeaseId,
        pub secret: Token,
    }

    /// A place in the queue for a lock.
    pub struct Claim {
        pub lock: Text,
        /// The revision at which it was made. The lowest ticket holds the lock.
        pub ticket: Revision,
        pub lease: LeaseId,
        /// Chosen by the claimant, to tell its claims apart.
        pub token: u64,
        /// What a candidate in an election shows to observers.
        pub value: Value,
        /// The revision at which it got the lock. Absent while it waits.
        pub fence: Option<Revision>,
    }
}

/// The keys and claims on one lease. Derived from them, so that ending a lease costs only what it holds.
#[derive(Clone, Debug, Default)]
pub struct Holdings {
    pub keys: OrdSet<Text>,
    pub key_bytes: usize,
    /// Tickets, by lock and token.
    pub claims: OrdMap<(Text, u64), Revision>,
}

impl Holdings {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.claims.is_empty()
    }
}
