//! How a request ended. The state remembers this for members' writes, so that a retry gets the first result.

use super::Revision;
use super::encoding::{Text, record, union};
use std::fmt;

union! {
    /// Why something was refused. Only `NoMaster` and `Busy` are worth a retry.
    #[derive(Copy, Eq)]
    pub enum Reason {
        /// The server knows no master, or the master lost its place before it took the request.
        NoMaster = 1,
        /// A queue is full, or the work waited past its time-out.
        Busy = 2,
        /// A condition of a transaction did not hold.
        ConditionFailed = 3,
        /// The request is past a stated limit.
        TooLarge = 4,
        /// The request makes no sense.
        Invalid = 5,
        /// The lease has ended or never was, or the secret is wrong.
        UnknownLease = 6,
        /// The revision has not happened yet.
        FutureRevision = 7,
        /// Someone else holds the lock, and the claimant would not wait.
        LockHeld = 8,
        /// The sender's role does not allow it.
        Forbidden = 9,
        /// A block, such as read-only, is in force.
        Blocked = 10,
        /// The cluster has another name or UUID.
        WrongCluster = 11,
        /// The two sides share no protocol version.
        WrongVersion = 12,
        /// Another process has this node id.
        DuplicateId = 13,
        /// The application's validator or update function said no.
        Rejected = 14,
        /// The thing named does not exist.
        NotFound = 15,
        /// The thing named exists already.
        Exists = 16,
        /// The `Sender`'s own lease has ended, or has forgotten this number. An earlier attempt may have been applied.
        SenderExpired = 17,
    }

    pub enum Verdict {
        /// The write is on the disks of a quorum.
        Committed {
            /// Its revision; or the latest one, if it changed nothing.
            revision: Revision,
            /// How many keys it deleted.
            deleted: u64,
            /// Whether a `DeletePrefix` stopped at the limit, with keys left.
            more: bool,
        } = 1,
        /// It was not applied, and this attempt never will be.
        Refused(refusal: Refusal) = 2,
    }
}

record! {
    #[derive(Eq)]
    pub struct Refusal {
        pub reason: Reason,
        /// The cause and the remedy, for people.
        pub detail: Text,
        /// With `ConditionFailed`: which condition, counted from 0.
        pub condition: Option<u32>,
        /// With `ConditionFailed`: the revision or fence that was found instead.
        pub found: Option<Revision>,
    }
}

impl Reason {
    pub fn because(self, detail: impl fmt::Display) -> Refusal {
        Refusal { reason: self, detail: smol_str::format_smolstr!("{detail}"), condition: None, found: None }
    }

    pub fn is_passing(self) -> bool {
        matches!(self, Self::NoMaster | Self::Busy)
    }
}

impl Verdict {
    pub fn committed(revision: Revision) -> Self {
        Self::Committed { revision, deleted: 0, more: false }
    }
}

impl From<Result<Verdict, Refusal>> for Verdict {
    fn from(result: Result<Verdict, Refusal>) -> Self {
        result.unwrap_or_else(Self::Refused)
    }
}

impl fmt::Display for Refusal {
    /// The detail may come from a peer, so it must not be able to steer a terminal or forge a log line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.detail).fmt(f)
    }
}

/// Text with its control characters escaped.
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| if c.is_control() { c.escape_default().fmt(f) } else { write!(f, "{c}") })
    }
}
