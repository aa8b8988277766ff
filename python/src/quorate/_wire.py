"""The layouts that concern callers and clients (spec/layouts.md).

Variants share one namespace here, so some have other names than in the spec. Durations are in microseconds.
"""

from dataclasses import dataclass
from enum import IntEnum

from ._codec import Token, variant


class Reason(IntEnum):
    """Why something was refused."""

    NO_MASTER = 1
    BUSY = 2
    CONDITION_FAILED = 3
    TOO_LARGE = 4
    INVALID = 5
    UNKNOWN_LEASE = 6
    FUTURE_REVISION = 7
    LOCK_HELD = 8
    FORBIDDEN = 9
    BLOCKED = 10
    WRONG_CLUSTER = 11
    WRONG_VERSION = 12
    DUPLICATE_ID = 13
    REJECTED = 14
    NOT_FOUND = 15
    EXISTS = 16
    SENDER_EXPIRED = 17


@dataclass(slots=True)
class Versions:
    oldest: int
    newest: int


@dataclass(slots=True)
class Uuid:
    high: Token
    low: Token


@dataclass(slots=True)
class Roles:
    master: bool
    voting_only: bool
    data: bool


@dataclass(slots=True)
class Peer:
    """A server."""

    id: Token
    incarnation: Token
    name: str
    roles: Roles
    address: str


@dataclass(slots=True)
class Position:
    term: int
    version: int


@dataclass(slots=True)
class Stamp:
    position: Position
    revision: int
    hash: Token


@dataclass(slots=True)
class Credential:
    lease: int
    secret: Token


@dataclass(slots=True)
class Report:
    gauges: dict[str, float]


@dataclass(slots=True)
class Entry:
    """A key's value, the revision of its last put, and the lease whose end deletes it."""

    value: bytes
    revision: int
    lease: int | None = None


@dataclass(slots=True)
class Refusal:
    reason: Reason
    detail: str
    condition: int | None = None
    found: int | None = None


@dataclass(slots=True)
class Host:
    """The machine that a member runs on."""

    name: str
    os: str
    arch: str
    cpus: int
    memory: int
    addresses: list[str]
    pid: int


@dataclass(slots=True)
class Profile:
    """What a member says about itself. Only a server has an `address`."""

    id: Token
    incarnation: Token
    name: str
    roles: Roles
    attributes: dict[str, str]
    ready: bool
    host: Host
    protocol: Versions
    address: str | None = None
    http_address: str | None = None
    data_versions: Versions | None = None


@dataclass(slots=True)
class Member:
    """A server or client. `order` is the revision at which it joined."""

    profile: Profile
    order: int
    lease: int
    active: bool
    reachable: bool


@dataclass(slots=True)
class Status:
    """The cluster as one server sees it. `reason` says why it has no master."""

    server: Peer
    cluster_name: str
    term: int
    state: Stamp
    figures: dict[str, int]
    cluster_uuid: Uuid | None = None
    master: Peer | None = None
    reason: str | None = None


@dataclass(slots=True)
class Identity:
    name: str
    uuid: Uuid
    predecessors: list[Uuid]


@dataclass(slots=True)
class Claim:
    """A place in the queue for a lock. The holder's has a `fence`."""

    lock: str
    ticket: int
    lease: int
    token: int
    value: bytes
    fence: int | None = None


@dataclass(slots=True)
class CustomEvent:
    """What someone sent. `sender` is a member's name, or empty for a caller."""

    topic: str
    payload: bytes
    sender: str


@dataclass(slots=True)
class Voters:
    committed: list[Token]
    accepted: list[Token]


@dataclass(slots=True)
class Absentee:
    peer: Peer
    expected: bool


@variant(1)
class IfRevision:
    """The key was last put at this revision. 0 means that it is absent."""

    key: str
    revision: int


@variant(2)
class IfValue:
    """The key holds this value."""

    key: str
    value: bytes


@variant(3)
class IfFence:
    """The lock is held under this fence."""

    lock: str
    fence: int


Condition = IfRevision | IfValue | IfFence


@variant(1)
class Put:
    """Sets a key. With a lease's id, the key is deleted when that ends."""

    key: str
    value: bytes
    lease: int | None = None


@variant(2)
class Delete:
    """Deletes a key, if it exists."""

    key: str


@variant(3)
class DeletePrefix:
    """Deletes every key that starts with the prefix."""

    prefix: str


Write = Put | Delete | DeletePrefix


@dataclass(slots=True)
class Transaction:
    conditions: list[Condition]
    writes: list[Write]


@variant(1)
class Get:
    key: str
    local: bool


@variant(2)
class Transact:
    transaction: Transaction


@variant(3)
class DeleteSome:
    prefix: str


@variant(5)
class Leave:
    credential: Credential


@variant(6)
class TakeLease:
    length: int
    secret: Token


@variant(7)
class Renew:
    credential: Credential
    report: Report | None = None


@variant(8)
class Revoke:
    lease: int


@variant(9)
class Describe:
    set: dict[str, str]
    remove: list[str]
    ready: bool | None = None


@variant(10)
class Send:
    topic: str
    payload: bytes


@variant(11)
class MakeClaim:
    credential: Credential
    lock: str
    token: int
    value: bytes
    wait: bool


@variant(12)
class Release:
    credential: Credential
    lock: str
    token: int


@variant(13)
class GetStatus:
    pass


@variant(14)
class GetReports:
    pass


Operation = (
    Get
    | Transact
    | DeleteSome
    | Leave
    | TakeLease
    | Renew
    | Revoke
    | Describe
    | Send
    | MakeClaim
    | Release
    | GetStatus
    | GetReports
)


@dataclass(slots=True)
class Sender:
    credential: Credential
    number: int
    lowest_open: int
    retry: bool


@dataclass(slots=True)
class Request:
    id: int
    timeout: int
    operation: Operation | bytes
    sender: Sender | None = None


@variant(1)
class Committed:
    """A write's revision, and how many keys it deleted."""

    revision: int
    deleted: int
    more: bool


@variant(2)
class Declined:
    refusal: Refusal


@variant(1)
class Verdict:
    verdict: Committed | Declined


@variant(2)
class Unknown:
    pass


@variant(3)
class Found:
    revision: int
    entry: Entry | None = None


@variant(4)
class Renewed:
    length: int


@variant(5)
class StatusAnswer:
    status: Status


@variant(6)
class Reports:
    reports: dict[Token, Report]


Outcome = Verdict | Unknown | Found | Renewed | StatusAnswer | Reports


@variant(1)
class KeysTopic:
    prefix: str


@variant(2)
class ServersTopic:
    pass


@variant(3)
class ClientsTopic:
    pass


@variant(4)
class EventsTopic:
    pass


@variant(5)
class LeaseTopic:
    id: int


@variant(6)
class LockTopic:
    name: str


Topic = KeysTopic | ServersTopic | ClientsTopic | EventsTopic | LeaseTopic | LockTopic


@dataclass(slots=True)
class Subscription:
    id: int
    topics: list[Topic]
    window: int
    fresh: bool
    once: bool
    after: int | None = None


@variant(1)
class Begin:
    revision: int


@variant(2)
class KeySet:
    key: str
    entry: Entry


@variant(3)
class KeyRemoved:
    key: str


@variant(4)
class MemberSet:
    member: Member


@variant(5)
class MemberRemoved:
    id: Token
    server: bool


@variant(6)
class MasterSet:
    id: Token


@variant(7)
class VotersSet:
    voters: Voters


@variant(8)
class AbsentSet:
    id: Token
    absentee: Absentee | None = None


@variant(9)
class ExclusionSet:
    node: str
    excluded: bool


@variant(10)
class IdentitySet:
    identity: Identity


@variant(11)
class ProtocolSet:
    version: int


@variant(12)
class SettingSet:
    transient: bool
    key: str
    value: str | None = None


@variant(14)
class LeaseEnded:
    id: int


@variant(15)
class ClaimSet:
    claim: Claim


@variant(16)
class ClaimRemoved:
    lock: str
    ticket: int
    lease: int


@variant(17)
class EventSent:
    event: CustomEvent


@variant(20)
class Routing:
    """About shards and tasks, which this client never owns. Its fields are skipped."""


Change = (
    Begin
    | KeySet
    | KeyRemoved
    | MemberSet
    | MemberRemoved
    | MasterSet
    | VotersSet
    | AbsentSet
    | ExclusionSet
    | IdentitySet
    | ProtocolSet
    | SettingSet
    | LeaseEnded
    | ClaimSet
    | ClaimRemoved
    | EventSent
    | Routing
)


@dataclass(slots=True)
class Update:
    id: int
    reset: bool
    changes: list[Change]
    cost: int
    live: bool
    reached: Stamp | None = None


@dataclass(slots=True)
class Greeting:
    protocol: Versions
    cluster_name: str | None = None
    cluster_uuid: Uuid | None = None
    server: Peer | None = None
    uptime: int | None = None


@dataclass(slots=True)
class Welcome:
    protocol: int
    cluster_name: str
    server: Peer
    term: int
    cluster_uuid: Uuid | None = None
    master: Peer | None = None


@dataclass(slots=True)
class Join:
    profile: Profile
    lease: int
    secret: Token


@variant(1)
class HandshakeRequest:
    request: Greeting


@variant(2)
class HandshakeResponse:
    response: Welcome


@variant(3)
class Refused:
    refusal: Refusal


@variant(4)
class JoinRequest:
    join: Join


@variant(5)
class JoinReceipt:
    refusal: Refusal | None = None


@variant(6)
class NodeAdded:
    order: int
    lease: int


@variant(7)
class NodeAddFinished:
    revision: int


@variant(8)
class Ask:
    request: Request


@variant(9)
class Response:
    id: int
    outcome: Outcome


@variant(10)
class Subscribe:
    subscription: Subscription


@variant(11)
class Updated:
    update: Update


@variant(12)
class Credit:
    id: int
    cost: int


@variant(13)
class Unsubscribe:
    id: int


@variant(14)
class SubscriptionRefused:
    id: int
    refusal: Refusal


@variant(15)
class Progress:
    state: Stamp


@variant(16)
class Ping:
    pass


@variant(17)
class Pong:
    pass


@variant(18)
class MasterNotice:
    term: int
    master: Peer | None = None


@variant(19)
class GoAway:
    pass


Message = (
    HandshakeRequest
    | HandshakeResponse
    | Refused
    | JoinRequest
    | JoinReceipt
    | NodeAdded
    | NodeAddFinished
    | Ask
    | Response
    | Subscribe
    | Updated
    | Credit
    | Unsubscribe
    | SubscriptionRefused
    | Progress
    | Ping
    | Pong
    | MasterNotice
    | GoAway
)
