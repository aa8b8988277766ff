//! What callers and members ask of the cluster, and the answers.

use super::{PlacementAnswer, PlacementRequest};
use crate::state::encoding::{Encode, record, union};
use crate::state::{
    Credential, Entry, LeaseId, NodeId, Peer, Profile, Reason, Refusal, Revision, Stamp, Term, Text, Token, Uuid,
    Value, Verdict, limits,
};
use std::collections::BTreeMap;
use std::time::Duration;

union! {
    /// What a connection may do: its certificate's role, or `Node` without TLS. Each includes those before it.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub enum Access {
        /// Read, watch, and be a member.
        Read = 1,
        /// Write keys, take locks, send events and run tasks.
        Write = 2,
        /// Change settings, indices and voters, and take backups.
        Admin = 3,
        /// Vote and publish.
        Node = 4,
    }

    pub enum Condition {
        /// The key was last put at this revision. Revision 0 means that it is absent.
        Revision { key: Text, revision: Revision } = 1,
        /// The key holds this value.
        Value { key: Text, value: Value } = 2,
        /// The lock is held under this fence.
        Fence { lock: Text, fence: Revision } = 3,
    }

    pub enum Write {
        /// With a lease, the key is deleted when that ends. Without, it is taken off any lease that it was on.
        Put { key: Text, value: Value, lease: Option<LeaseId> } = 1,
        Delete(key: Text) = 2,
        DeletePrefix(prefix: Text) = 3,
    }

    /// A request's business. Each ends in a `Verdict` unless it names another outcome.
    pub enum Operation {
        /// Reads a key, and ends in `Entry`. A local read takes the server's own state, which may be stale.
        Get { key: Text, local: bool } = 1,
        Transact(transaction: Transaction) = 2,
        /// Deletes as many keys as one transaction may. The verdict says whether more are left.
        DeletePrefix(prefix: Text) = 3,
        /// A `JoinRequest`, as a router forwards it. The verdict's revision is the member's order and its lease's id.
        Join(join: Box<Join>) = 4,
        /// Ends a lease, releases all that hangs on it, and removes its member.
        Leave(credential: Credential) = 5,
        /// Takes a lease without joining. The verdict's revision is the lease's id.
        TakeLease { length: Duration, secret: Token } = 6,
        /// Renews a lease, and ends in `Renewed`. The report replaces the member's last one.
        Renew { credential: Credential, report: Option<Report> } = 7,
        /// Stops the renewal of someone else's lease, which then runs out.
        Revoke(lease: LeaseId) = 8,
        /// Changes the sender's own member. It needs a `sender`.
        Describe { set: BTreeMap<Text, Text>, remove: Vec<Text>, ready: Option<bool> } = 9,
        /// Sends a custom event.
        Send { topic: Text, payload: Value } = 10,
        /// Joins a lock's queue; or, unless `wait`, takes the lock only if it is free. Repeating it changes nothing.
        Claim { credential: Credential, lock: Text, token: u64, value: Value, wait: bool } = 11,
        /// Gives up a claim, whether it holds or waits. Repeating it changes nothing.
        Release { credential: Credential, lock: Text, token: u64 } = 12,
        /// Ends in `Status`, with or without a master.
        Status = 13,
        /// Ends in `Reports`.
        Reports = 14,
        /// Ends in `Tasks`.
        PendingTasks = 15,
        /// Changes cluster settings, all or none.
        Configure(changes: Vec<SettingChange>) = 16,
        /// Keeps servers from voting, by name or id.
        Exclude(nodes: Vec<Text>) = 17,
        ClearExclusions = 18,
        Placement(request: Box<PlacementRequest>) = 19,
    }

    pub enum Outcome {
        Verdict(verdict: Verdict) = 1,
        /// The server lost the master after passing the request on. It may or may not be applied.
        Unknown = 2,
        /// What a key held at `revision`.
        Entry { revision: Revision, entry: Option<Entry> } = 3,
        /// The lease runs for its whole length from when the request was sent.
        Renewed(length: Duration) = 4,
        Status(status: Box<Status>) = 5,
        /// Each member's last report.
        Reports(reports: BTreeMap<NodeId, Report>) = 6,
        /// What waits in the master's queue.
        Tasks(tasks: Vec<PendingTask>) = 7,
        Placement(answer: Box<PlacementAnswer>) = 8,
    }

    /// How soon the master takes a task. Higher priorities go first.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub enum Priority {
        /// Removals.
        Immediate = 1,
        /// Joins.
        Urgent = 2,
        /// Ahead of writes.
        High = 3,
        /// Writes.
        Normal = 4,
        /// Behind writes.
        Low = 5,
    }
}

record! {
    pub struct Request {
        /// Comes back in the `Response`. Unique among the sender's open requests on this connection.
        pub id: u64,
        /// How long it may wait to be taken up. A server may refuse it sooner.
        pub timeout: Duration,
        pub operation: Operation,
        /// Makes a write apply at most once, however often it is sent.
        pub sender: Option<Box<Sender>>,
    }

    #[derive(Copy)]
    pub struct Sender {
        pub credential: Credential,
        /// The same for every attempt at one write, and never used for another under this lease.
        pub number: u64,
        /// The lowest number that the sender still waits for. All below it are forgotten, and never applied.
        pub lowest_open: u64,
        /// Whether an earlier attempt may still be on its way.
        pub retry: bool,
    }

    /// Writes that happen in order and all at once, if every condition holds.
    #[derive(Default)]
    pub struct Transaction {
        pub conditions: Vec<Condition>,
        pub writes: Vec<Write>,
    }

    pub struct Join {
        pub profile: Profile,
        /// The length of its lease.
        pub lease: Duration,
        /// The lease's secret. A join with the id and secret of a member gives that membership again.
        pub secret: Token,
    }

    pub struct SettingChange {
        /// Whether it lasts only until all servers have been down at once.
        pub transient: bool,
        /// To reset, it may end in `*`.
        pub key: Text,
        /// Absent to reset.
        pub value: Option<Text>,
    }

    /// A member's load, and its application's own figures. Reports stay in the master's memory.
    #[derive(Default)]
    pub struct Report {
        /// The figures, by name. Quorate's own are `cpu_percent`, `memory_bytes` and `load_1m`, and on a server also
        /// `disk_total_bytes` and `disk_free_bytes`.
        pub gauges: BTreeMap<Text, f64>,
    }

    /// The cluster as one server sees it.
    pub struct Status {
        pub server: Peer,
        pub cluster_name: Text,
        pub term: Term,
        /// The state that it shows. All zero until a master has confirmed one.
        pub state: Stamp,
        /// Counters and gauges of its own work, by name.
        pub figures: BTreeMap<Text, u64>,
        pub cluster_uuid: Option<Uuid>,
        pub master: Option<Peer>,
        /// Why there is no master, or why this server is not a member.
        pub reason: Option<Text>,
    }

    pub struct PendingTask {
        /// Counts the tasks of this term.
        pub order: u64,
        pub priority: Priority,
        /// What kind of task it is.
        pub source: Text,
        pub waited: Duration,
    }
}

impl From<Refusal> for Outcome {
    fn from(refusal: Refusal) -> Self {
        Self::Verdict(Verdict::Refused(refusal))
    }
}

impl Access {
    /// Refuses `what` unless this access includes `needed`.
    pub fn check(self, needed: Self, what: &str) -> Result<(), Refusal> {
        if self >= needed {
            return Ok(());
        }
        let [has, needs] = [self, needed].map(|access| access.variant().to_lowercase());
        Err(Reason::Forbidden.because(format_args!("{what} needs a certificate with the role `{needs}`, not `{has}`")))
    }
}

impl Operation {
    /// The least access that may ask for this.
    pub fn needs(&self) -> Access {
        match self {
            Self::Get { .. } | Self::Status | Self::Reports | Self::PendingTasks => Access::Read,
            Self::Join(_) | Self::Leave(_) | Self::Renew { .. } | Self::Describe { .. } => Access::Read,
            Self::Transact(_) | Self::DeletePrefix(_) | Self::Send { .. } => Access::Write,
            Self::TakeLease { .. } | Self::Claim { .. } | Self::Release { .. } => Access::Write,
            Self::Revoke(_) | Self::Configure(_) | Self::Exclude(_) | Self::ClearExclusions => Access::Admin,
            Self::Placement(request) => request.needs(),
        }
    }

    /// Whether sending it twice does no harm, even without a `Sender`.
    pub fn is_repeatable(&self) -> bool {
        match self {
            Self::Get { .. } | Self::Status | Self::Reports | Self::PendingTasks | Self::Renew { .. } => true,
            Self::Join(_) | Self::Leave(_) | Self::TakeLease { .. } | Self::Revoke(_) => true,
            // A claim's token may be used again, so a late twin could act on the next use.
            Self::Claim { token, .. } | Self::Release { token, .. } => *token != 0,
            Self::Transact(_) | Self::DeletePrefix(_) | Self::Send { .. } | Self::Describe { .. } => false,
            Self::Configure(_) | Self::Exclude(_) | Self::ClearExclusions => false,
            Self::Placement(request) => request.is_repeatable(),
        }
    }

    /// Checks all that can be checked without the state, and returns about how many bytes the operation holds.
    pub fn check(&self) -> Result<usize, Refusal> {
        const OVERHEAD: usize = 128;
        let bytes = match self {
            Self::Get { key, .. } => check_key(key)?,
            Self::Transact(transaction) => transaction.check()?,
            Self::DeletePrefix(prefix) => at_most("a prefix", prefix.len(), limits::KEY_BYTES)?,
            Self::Send { topic, payload } => {
                check_name("a topic", topic)? + at_most("a payload", payload.len(), limits::VALUE_BYTES)?
            }
            Self::Claim { lock, value, .. } => {
                check_name("a lock's name", lock)? + at_most("a candidate's value", value.len(), limits::LABEL_BYTES)?
            }
            Self::Join(join) => join.check()?,
            Self::TakeLease { length, .. } => check_lease(*length).map(|()| 0)?,
            Self::Renew { report: Some(report), .. } => report.check(2 * Report::APPLICATION_BYTES)?,
            Self::Describe { .. } => at_most("a member's description", self.to_bytes().len(), limits::PROFILE_BYTES)?,
            other => at_most("a request", other.to_bytes().len(), limits::TRANSACTION_BYTES)?,
        };
        Ok(bytes + OVERHEAD)
    }
}

impl Transaction {
    pub fn check(&self) -> Result<usize, Refusal> {
        let count = self.conditions.len() + self.writes.len();
        if count > limits::TRANSACTION_OPERATIONS {
            let limit = limits::TRANSACTION_OPERATIONS;
            return Err(
                Reason::TooLarge.because(format_args!("a transaction has {count} operations; the limit is {limit}"))
            );
        }
        let pair = |key, value: &Value| Ok(check_key(key)? + at_most("a value", value.len(), limits::VALUE_BYTES)?);
        let mut bytes = 0;
        for condition in &self.conditions {
            bytes += match condition {
                Condition::Revision { key, .. } => check_key(key),
                Condition::Value { key, value } => pair(key, value),
                Condition::Fence { lock, .. } => check_name("a lock's name", lock),
            }?;
        }
        for write in &self.writes {
            bytes += match write {
                Write::Put { key, value, .. } => pair(key, value),
                Write::Delete(key) => check_key(key),
                Write::DeletePrefix(prefix) => at_most("a prefix", prefix.len(), limits::KEY_BYTES),
            }?;
        }
        Ok(at_most("a transaction", bytes, limits::TRANSACTION_BYTES)? + count * size_of::<Write>())
    }
}

impl Report {
    /// The application's share of a report. Quorate's own figures have as much again.
    pub const APPLICATION_BYTES: usize = 4 << 10;

    pub fn check(&self, limit: usize) -> Result<usize, Refusal> {
        self.gauges.keys().try_for_each(|name| check_name("a gauge's name", name).map(drop))?;
        at_most("a report", self.to_bytes().len(), limit)
    }
}

impl Join {
    pub fn check(&self) -> Result<usize, Refusal> {
        check_lease(self.lease)?;
        check_profile(&self.profile)
    }
}

pub fn check_profile(profile: &Profile) -> Result<usize, Refusal> {
    check_name("a member's name", &profile.name)?;
    for (name, value) in &profile.attributes {
        check_name("an attribute's name", name)?;
        at_most("an attribute's value", value.len(), limits::LABEL_BYTES)?;
    }
    at_most("a member's description", profile.to_bytes().len(), limits::PROFILE_BYTES)
}

fn check_lease(length: Duration) -> Result<(), Refusal> {
    let (shortest, longest) = (limits::SHORTEST_LEASE, limits::LONGEST_LEASE);
    if (shortest..=longest).contains(&length) {
        return Ok(());
    }
    Err(Reason::Invalid.because(format_args!("a lease must last from {shortest:?} to {longest:?}, not {length:?}")))
}

#[inline]
fn check_key(key: &Text) -> Result<usize, Refusal> {
    not_empty("a key", at_most("a key", key.len(), limits::KEY_BYTES)?)
}

pub fn check_name(what: &str, name: &str) -> Result<usize, Refusal> {
    not_empty(what, at_most(what, name.len(), limits::NAME_BYTES)?)
}

#[inline]
fn not_empty(what: &str, bytes: usize) -> Result<usize, Refusal> {
    if bytes > 0 { Ok(bytes) } else { Err(Reason::Invalid.because(format_args!("{what} can't be empty"))) }
}

#[inline]
pub fn at_most(what: &str, bytes: usize, limit: usize) -> Result<usize, Refusal> {
    if bytes <= limit { Ok(bytes) } else { Err(too_large(what, bytes, limit)) }
}

#[cold]
fn too_large(what: &str, bytes: usize, limit: usize) -> Refusal {
    let unit = [(1 << 20, "MiB"), (1 << 10, "KiB")].into_iter().find(|(unit, _)| limit.is_multiple_of(*unit));
    let short = unit.map(|(unit, name)| format!(" ({} {name})", limit / unit)).unwrap_or_default();
    Reason::TooLarge.because(format_args!("{what} has {bytes} bytes; the limit is {limit}{short}"))
}
