//! All that passes between a machine and whoever drives it: the runtime, or the simulator.

use super::disk::Store;
use crate::state::{ClusterState, Credential, LeaseId, Peer, Refusal, Revision, Text, Time, Topic, Value};
use crate::wire::{Access, FrameLimit, Message, Operation, Outcome, Priority, Report, Transaction, Update};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// A protocol machine. In each turn its driver hands it inputs and commands, calls `flush`, and carries out the effects.
pub trait Machine: Send {
    fn handle(&mut self, now: Time, input: Input);

    fn command(&mut self, now: Time, command: Command);

    /// Ends a turn: fires the timers that are due, and sends what has been gathered into batches.
    fn flush(&mut self, now: Time);

    /// When `flush` must be called next, if nothing else happens. It is valid after a `flush`.
    fn deadline(&self) -> Time;

    /// Until then, input is likely enough that the driver does well to poll for it. It is valid after a `flush`.
    fn expects_input_by(&self) -> Time {
        Time::default()
    }

    /// What is to be done, in order. The driver empties it.
    fn effects(&mut self) -> &mut Vec<Effect>;
}

/// Names a connection within one machine, and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnId(pub u64);

impl ConnId {
    /// Between a server's session and its router.
    pub const LOCAL: Self = Self(0);
    /// Between a master's router and the master itself.
    pub(super) const SELF: Self = Self(1);

    /// The id that a driver gives to the `count`th connection that it accepts.
    pub fn accepted(count: u64) -> Self {
        Self(2 * count + 3)
    }

    pub(super) fn dialled(count: u64) -> Self {
        Self(2 * count + 2)
    }
}

#[derive(Debug)]
pub enum Input {
    /// Comes just before a connection's first message. The driver closes one that stays silent.
    Accepted {
        conn: ConnId,
        from: SocketAddr,
        access: Access,
    },
    Message(ConnId, Message),
    /// A connection has closed or a dial has failed. It does not follow the machine's own `Close`.
    Closed(ConnId, Text),
    /// Every store up to this number is durable.
    Stored(u64),
    Seeds(SeedNews),
}

/// Answers `Effect::FindSeeds`.
#[derive(Clone, Debug)]
pub enum SeedNews {
    Found(Vec<SocketAddr>),
    Problem { source: Text, why: Text },
    RoundOver,
}

pub enum Effect {
    /// Connects. Messages sent meanwhile wait.
    Dial(ConnId, SocketAddr),
    Send(ConnId, Message),
    /// The handshake is over, and larger frames may come.
    Trust(ConnId, FrameLimit),
    /// Sends what can be sent at once, and closes.
    Close(ConnId),
    Store(u64, Store),
    FindSeeds,
    /// Something that may be large, to be freed off the loop.
    Discard(Box<dyn Send>),
    Notify(Notice),
}

/// Chosen by the application's side, to match notices to commands. Never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

/// An application's own task: it sees the master's newest state, and says what to write.
pub type UpdateFn = Box<dyn FnOnce(&ClusterState) -> Result<Transaction, Refusal> + Send>;

pub enum Command {
    /// Ends in `Done`.
    Call {
        ticket: Ticket,
        operation: Operation,
        timeout: Duration,
    },
    /// Gives `Update`s, until a `Done` if it fails or was for the contents alone.
    Subscribe {
        ticket: Ticket,
        wish: Wish,
    },
    /// The application has consumed updates of this cost.
    Consumed {
        ticket: Ticket,
        cost: u64,
    },
    Unsubscribe(Ticket),
    /// Ends in `Granted` or, if it fails, in `Done`. Without a time-out it waits for ever.
    Lock {
        ticket: Ticket,
        name: Text,
        value: Value,
        wait: bool,
        timeout: Option<Duration>,
    },
    /// Gives up a lock or an attempt. `done` ends once the release has committed.
    Unlock {
        lock: Ticket,
        done: Option<(Ticket, Duration)>,
    },
    /// Takes a lease and keeps it renewed. Ends in `Leased` or, if it fails, in `Done`.
    TakeLease {
        ticket: Ticket,
        length: Duration,
        timeout: Duration,
    },
    /// Ends a lease, or the attempt at one, by the ticket of its `TakeLease`. `done` ends once that has committed.
    EndLease {
        taken: Ticket,
        done: Option<(Ticket, Duration)>,
    },
    /// Sends this with the next renewal, and to each new master. With a ticket, that is now, and ends in `Done`.
    Report {
        report: Report,
        done: Option<(Ticket, Duration)>,
    },
    /// Queues a function on this server, if it is the master. Ends in `Done`.
    Update {
        ticket: Ticket,
        update: UpdateFn,
        priority: Priority,
        timeout: Duration,
    },
    /// Hands over, leaves, and ends in `Stopped`.
    Stop,
}

/// What a subscription is for.
#[derive(Clone, Debug)]
pub struct Wish {
    pub topics: Vec<Topic>,
    pub after: Option<Revision>,
    /// Whether it ends after the contents.
    pub once: bool,
    /// Whether its updates are consumed as they are given. The session's own writes then wait for it.
    pub mirrored: bool,
    /// How long it may wait for its first update; and, if `once`, for each later one.
    pub timeout: Duration,
}

#[derive(Debug)]
pub enum Notice {
    Done(Ticket, Result<Outcome, Failure>),
    Update(Ticket, Update),
    /// The lock is held for as long as the lease stays valid without a break.
    Granted {
        ticket: Ticket,
        fence: Revision,
        lease: LeaseId,
    },
    Leased(Ticket, Credential),
    /// The cluster will not end this lease before `until`, on the session's clock.
    LeaseValid {
        lease: LeaseId,
        until: Time,
    },
    /// The lease may be over, and all that it held must be given up. Unless it has `ended`, it may be valid again later.
    LeaseLapsed {
        lease: LeaseId,
        ended: bool,
    },
    Membership(Membership),
    /// A caller has reached a server.
    Connected,
    /// A server's newest committed state; or for others, the parts of it that they follow.
    State(Arc<ClusterState>),
    Master(Option<Peer>),
    /// The machine is finished: as it was told, or for this reason.
    Stopped(Option<Refusal>),
}

/// What has become of the session's own membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    Joined(LeaseId),
    Suspended,
    Resumed,
    Expired,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// Not applied, and never will be.
    Refused(Refusal),
    /// Not applied, because no master took it in time.
    Unavailable(Text),
    /// It may have been applied, or may still be.
    Unknown(Text),
}
