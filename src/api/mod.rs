//! What users hold.

mod admin;
#[cfg(feature = "tls")]
pub mod certs;
mod client;
mod cluster;
pub mod config;
mod error;
mod events;
mod handle;
mod host;
#[cfg(feature = "json")]
pub(crate) mod json;
mod keys;
mod lease;
mod lock;
mod manual_lease;
mod member;
mod pending;
mod placement;
mod random;
pub mod recovery;
pub(crate) mod server;
mod state;
mod subscription;
pub mod testing;
mod transaction;
mod watch;

#[cfg(feature = "http")]
pub(crate) use crate::placement::matches_pattern;

/// The public API, as the crate's root offers it.
pub mod exports {
    pub use super::admin::{PendingTask, SettingsChange, Status};
    #[cfg(feature = "tls")]
    pub use super::certs;
    pub use super::client::{Client, ClientOptions};
    pub use super::cluster::Cluster;
    pub use super::config::{self, Config, ConfigError};
    pub use super::error::{Error, ErrorKind, Result};
    pub use super::events::Event;
    pub use super::keys::{Committed, KeyValue, Page};
    pub use super::lease::Lease;
    pub use super::lock::{Guard, LockHolder, LockOptions};
    pub use super::manual_lease::ManualLease;
    pub use super::member::{Member, MemberStatus};
    pub use super::pending::Pending;
    pub use super::placement::routing;
    pub use super::recovery;
    pub use super::server::{JoinRequest, Server, ServerBuilder};
    pub use super::state::{ServerState, State, Voter};
    pub use super::subscription::Subscription;
    pub use super::testing;
    pub use super::transaction::Transaction;
    pub use super::watch::{KeyChange, Mirror, WatchEvent};
    pub use crate::seeds::SeedProvider;
    pub use crate::state::{Host, LeaseId, NodeId, Revision, Text, Value};
    pub use crate::wire::Priority;
}
