//! The one error type.

use super::config::ConfigError;
use crate::protocol::Failure;
use crate::state::{Printable, Reason, Refusal, Revision};
use std::fmt;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Match on [`kind`](Self::kind); the text gives the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

/// What went wrong. After any kind but [`Unknown`](Self::Unknown), a write was not applied and never will be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The write may have been applied, or may still be. Read to find out, or repeat it under a condition.
    Unknown,
    /// No master took the call in time.
    Unavailable,
    /// A condition did not hold.
    ConditionFailed {
        /// Which one, counted from 0.
        index: usize,
        /// The key's revision or the lock's fence that was found instead. Zero means absent.
        found: Revision,
    },
    /// Someone else holds the lock.
    LockHeld,
    /// The lease has ended, or never was.
    UnknownLease,
    /// The revision has not happened yet.
    FutureRevision,
    /// The input is past a stated limit.
    TooLarge,
    /// The input makes no sense.
    Invalid,
    /// The thing named does not exist.
    NotFound,
    /// The thing named exists already.
    Exists,
    /// The certificate's role does not allow it.
    Forbidden,
    /// A block, such as read-only, is in force.
    Blocked,
    /// The application's join validator or update function said no.
    Rejected,
    /// The cluster has another name, UUID or protocol version, or another process has this node's id.
    Incompatible,
    /// An update function was given to a server that is not the master.
    NotMaster,
    /// A setting, certificate, port or data directory can't be used.
    Setup,
    /// A backup is cut short, damaged, or of a newer format.
    Damaged,
    /// The server or client has stopped, as it was told to or after a fault.
    Closed,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub(crate) fn setup(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Setup, message)
    }

    pub(crate) fn closed() -> Self {
        Self::new(ErrorKind::Closed, "the server or client behind this handle has stopped")
    }

    /// A server answered with something that the request can't have.
    pub(crate) fn unexpected() -> Self {
        Self::new(ErrorKind::Unknown, "the server's answer does not fit the request")
    }

    pub(crate) fn refused(refusal: Refusal) -> Self {
        let kind = match refusal.reason {
            Reason::NoMaster | Reason::Busy => ErrorKind::Unavailable,
            Reason::ConditionFailed => ErrorKind::ConditionFailed {
                index: refusal.condition.unwrap_or(0) as usize,
                found: refusal.found.unwrap_or_default(),
            },
            Reason::TooLarge => ErrorKind::TooLarge,
            Reason::Invalid => ErrorKind::Invalid,
            Reason::UnknownLease | Reason::SenderExpired => ErrorKind::UnknownLease,
            Reason::FutureRevision => ErrorKind::FutureRevision,
            Reason::LockHeld => ErrorKind::LockHeld,
            Reason::Forbidden => ErrorKind::Forbidden,
            Reason::Blocked => ErrorKind::Blocked,
            Reason::WrongCluster | Reason::WrongVersion | Reason::DuplicateId => ErrorKind::Incompatible,
            Reason::Rejected => ErrorKind::Rejected,
            Reason::NotFound => ErrorKind::NotFound,
            Reason::Exists => ErrorKind::Exists,
        };
        Self::new(kind, refusal)
    }

    pub(crate) fn failed(failure: Failure) -> Self {
        match failure {
            // The session retries on this, so it ends only a call that must run on this very server.
            Failure::Refused(refusal) if refusal.reason == Reason::NoMaster => Self::new(ErrorKind::NotMaster, refusal),
            Failure::Refused(refusal) => Self::refused(refusal),
            Failure::Unavailable(why) => {
                Self::new(ErrorKind::Unavailable, format_args!("the cluster is unavailable: {}", Printable(&why)))
            }
            Failure::Unknown(why) => {
                Self::new(ErrorKind::Unknown, format_args!("the outcome is unknown: {}", Printable(&why)))
            }
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl From<ConfigError> for Error {
    fn from(error: ConfigError) -> Self {
        Self::setup(error)
    }
}
