//! Every message.

use super::{Access, Join, Outcome, Report, Request};
use crate::state::encoding::{record, union};
use crate::state::{
    Change, Credential, Diff, LeaseId, Member, NodeId, Peer, Position, Refusal, Revision, Stamp, Term, Text, Topic,
    Uuid, Versions,
};
use bytes::Bytes;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

union! {
    /// The body of a frame. Tags below 32 concern callers and clients; the rest pass only between servers.
    pub enum Message {
        /// The first message from whoever dialled.
        HandshakeRequest(request: Box<Greeting>) = 1,
        HandshakeResponse(response: Box<Welcome>) = 2,
        /// Sent in place of `HandshakeResponse`, or later to say why the connection is about to close.
        Refused(refusal: Refusal) = 3,
        JoinRequest(join: Box<Join>) = 4,
        /// Without a refusal, the join is under way. One with a refusal may still follow, and ends the attempt.
        JoinReceipt { refusal: Option<Refusal> } = 5,
        /// The joiner is committed as a member.
        NodeAdded { order: Revision, lease: LeaseId } = 6,
        /// The joiner is committed as active, and everyone reports it as joined.
        NodeAddFinished { revision: Revision } = 7,
        Request(request: Request) = 8,
        /// Answers a `Request` or a `Forward`. Answers come in any order.
        Response { id: u64, outcome: Outcome } = 9,
        Subscribe(subscription: Subscription) = 10,
        Update(update: Update) = 11,
        /// Gives back the `cost` of updates that have been consumed.
        Credit { id: u64, cost: u64 } = 12,
        Unsubscribe { id: u64 } = 13,
        /// The server has ended a subscription, or never started it.
        SubscriptionRefused { id: u64, refusal: Refusal } = 14,
        /// Every live subscription on this connection has had all its changes up to this state.
        Progress(state: Stamp) = 15,
        Ping = 16,
        Pong = 17,
        /// The server has found or lost its master.
        MasterNotice { term: Term, master: Option<Box<Peer>> } = 18,
        /// The server is stopping. It still answers for a moment; send new requests to another.
        GoAway = 19,

        /// Says where a server without a master stands, and asks the same. It doubles as the pre-vote.
        Probe(standing: Box<Standing>) = 32,
        ProbeAnswer(standing: Box<Standing>) = 33,
        VoteRequest { term: Term } = 34,
        /// Sent only once the term is on disk.
        Vote { term: Term, accepted: Position } = 35,
        /// The master's first message on its data connection.
        Lead { term: Term } = 36,
        /// Answers `Lead`, once the term is on disk.
        Follow {
            /// The follower's current term. If it is higher than the master's, it does not follow.
            term: Term,
            /// Whether it entered this term for this master, which counts as a vote.
            voted: bool,
            accepted: Position,
            /// The state to fall back to if `accepted` was abandoned.
            base: Position,
            /// Which cluster those states belong to.
            cluster: Uuid,
        } = 37,
        /// On the control connection. Also confirms the master for reads and renewals.
        Heartbeat { term: Term, round: u64, committed: Position, round_trip: Duration } = 38,
        HeartbeatAck {
            /// The follower's current term.
            term: Term,
            round: u64,
            /// Whether its disk has work.
            storing: bool,
        } = 39,
        /// A state of the master's term, as the chain of diffs that the follower lacks.
        Publish { diffs: Vec<Diff>, committed: Position } = 40,
        /// Sent only once that state is on disk.
        Accepted(position: Position) = 41,
        Commit(position: Position) = 42,
        /// Part of a state of the master's term. An empty chunk ends it.
        SnapshotChunk {
            state: Stamp,
            /// Counts from 0.
            index: u64,
            /// `Change`s, one after another, with no count.
            body: Bytes,
        } = 43,
        SnapshotAck { index: u64 } = 44,
        /// The master gives up, and has applied no request that it has not answered. A successor stands at once, and
        /// the others wait for it.
        Handover { successor: Option<NodeId> } = 45,
        /// Asks the master to confirm itself, for all the reads and renewals that wait on one router.
        Confirm {
            id: u64,
            renewals: Vec<Renewal>,
            /// Leases whose holders' connections to this router have closed.
            lost: Vec<LeaseId>,
            /// How many reads wait for it, if any. It only helps the master to time its rounds.
            reads: Option<u32>,
        } = 46,
        Confirmed {
            id: u64,
            /// A read may be answered from any state from this revision on.
            revision: Revision,
            /// One for each renewal, in order.
            outcomes: Vec<Outcome>,
        } = 47,
        /// A request that a router passes on, with the access of whoever made it.
        Forward { access: Access, request: Request } = 48,
        /// Lets a joining server judge the cluster.
        ValidateJoin { cluster_uuid: Uuid, protocol: u32, servers: Vec<Arc<Member>> } = 49,
        ValidateJoinAnswer { refusal: Option<Refusal> } = 50,
        /// A follower's callers or watchers wait for its state, so for this long the master holds nothing back from it.
        Hurry(length: Duration) = 51,
    }

    /// How much a server wants to be master. Of two with the same accepted state, the keener one stands.
    #[derive(Copy, Eq, PartialOrd, Ord)]
    pub enum Candidacy {
        /// It can't stand: it lacks the role or a state.
        Unable = 1,
        /// It stands only if no one else does: it is `voting_only`, excluded, or not a voter.
        Reserve = 2,
        Keen = 3,
    }
}

record! {
    pub struct Greeting {
        pub protocol: Versions,
        /// If given, a cluster with another name refuses.
        pub cluster_name: Option<Text>,
        /// If given, a cluster with another UUID refuses.
        pub cluster_uuid: Option<Uuid>,
        /// Who dials, if it is a server.
        pub server: Option<Peer>,
        /// How long that server has run. Of two with one id, the younger stops.
        pub uptime: Option<Duration>,
    }

    pub struct Welcome {
        /// The newest protocol version that both speak.
        pub protocol: u32,
        pub cluster_name: Text,
        pub server: Peer,
        pub term: Term,
        /// Absent until the server has seen it committed.
        pub cluster_uuid: Option<Uuid>,
        pub master: Option<Peer>,
    }

    pub struct Subscription {
        /// Unique among the sender's subscriptions on this connection.
        pub id: u64,
        /// At most 16. Their changes come as one stream, in the order of their commits.
        pub topics: Vec<Topic>,
        /// How much `cost` may be unreturned before the server pauses. The server caps it at 4 MiB.
        pub window: u64,
        /// Whether to start from a state that holds every write acknowledged so far, rather than the server's own.
        pub fresh: bool,
        /// Whether to end after the contents.
        pub once: bool,
        /// Resumes after this revision, without the contents, if the server's history reaches that far.
        pub after: Option<Revision>,
    }

    pub struct Update {
        pub id: u64,
        /// Whether this starts the contents. Forget all that came before.
        pub reset: bool,
        /// Part of the contents, or else whole transactions, each with its `Begin`.
        pub changes: Vec<Change>,
        /// What it takes from the window.
        pub cost: u64,
        /// Whether the subscription has caught up, so that further changes come as they are committed.
        pub live: bool,
        /// The state reached. Absent while the contents are incomplete; the first one after them means "synced".
        pub reached: Option<Stamp>,
    }

    pub struct Standing {
        pub term: Term,
        pub accepted: Position,
        /// False while a vote from it could not come soon, because its disk is behind.
        pub ready: bool,
        /// Whether it has known a master since it started. If no one has, transient settings are dropped.
        pub warm: bool,
        pub candidacy: Candidacy,
        /// Its `cluster.initial_master_nodes`, sorted.
        pub initial_nodes: Vec<Text>,
        /// Other servers worth probing.
        pub peers: Vec<SocketAddr>,
        /// The master that it hears, which may be itself. With one, it refuses the pre-vote.
        pub master: Option<Peer>,
    }

    pub struct Renewal {
        pub credential: Credential,
        pub report: Option<Report>,
    }
}

impl Message {
    /// About how much memory it holds on to while it waits to be sent to a caller.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Update(update) => update.cost as usize,
                Self::Response { outcome: Outcome::Entry { entry, .. }, .. } => {
                    entry.as_ref().map_or(0, |it| it.value().len())
                }
                Self::Response { outcome: Outcome::Verdict(_) | Outcome::Renewed(_), .. } => 0,
                Self::Response { .. } => 256 << 10,
                _ => 0,
            }
    }

    /// The least access that may send this. Every message on every connection is checked against it.
    pub fn needs(&self) -> Access {
        match self {
            Self::HandshakeRequest(greeting) if greeting.server.is_some() => Access::Node,
            Self::JoinRequest(join) if join.profile.is_server() => Access::Node,
            Self::Subscribe(subscription) if subscription.topics.contains(&Topic::Everything) => Access::Admin,
            Self::Request(request) => request.operation.needs(),
            Self::HandshakeRequest(_) | Self::JoinRequest(_) | Self::Ping => Access::Read,
            Self::Subscribe(_) | Self::Credit { .. } | Self::Unsubscribe { .. } => Access::Read,
            _ => Access::Node,
        }
    }
}
