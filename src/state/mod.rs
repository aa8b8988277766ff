//! The cluster state, the changes that make up a diff, and the one function that applies them.

mod change;
mod cluster;
mod draft;
pub mod encoding;
mod ids;
mod lease;
pub mod limits;
mod member;
pub mod routing;
pub mod settings;
mod table;
mod time;
mod topic;
mod value;
mod verdict;

pub use change::{Change, CustomEvent, Diff, encode_chunk};
pub use cluster::{ClusterState, Mismatch, unknown_lease};
pub use draft::{Draft, Publication};
pub use encoding::{Text, Token};
pub use ids::{Identity, LeaseId, NodeId, Position, Revision, Stamp, Term, Uuid, Version};
pub use lease::{Claim, Credential, Holdings, Lease};
pub use member::{Absentee, Host, Member, Peer, Profile, Roles, Versions, Voters};
pub use table::Table;
pub use time::Time;
pub use topic::{Contents, Topic};
pub use value::{Entry, Value};
pub use verdict::{Printable, Reason, Refusal, Verdict};
