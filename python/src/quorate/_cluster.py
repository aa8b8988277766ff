"""The handles that applications use."""

import builtins
import os
import platform
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from . import _wire as wire
from ._clock import check_seconds
from ._errors import LockHeld, OutcomeUnknown, QuorateError
from ._joining import Membership, application
from ._keys import CopyFeed, Listing, Mirror, WatchEvent, WatchFeed
from ._leases import Lease
from ._locks import Guard, LeaderFeed
from ._loop import Call, method
from ._roster import Event, EventFeed
from ._router import parse_addresses
from ._session import Session
from ._streams import QueueFeed, Stream
from ._subscriptions import Feed

T = TypeVar("T")
_DEFAULT_SERVERS = [f"127.0.0.1:{port}" for port in range(4747, 4752)]


def _bytes(value: bytes | str) -> bytes:
    return value.encode() if isinstance(value, str) else value


class Cluster:
    """A connection to a cluster, for any number of threads. `timeout` is in seconds, and defaults to the handle's."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @method
    def get(self, key: str, *, local: bool = False, timeout: float | None = None) -> Future[wire.Entry | None]:
        """Reads a key. A `local` read takes the server's own state, which needs no master and may be stale."""
        return self._ask(wire.Get(key, local), timeout, lambda found: found.entry)

    @method
    def put(
        self,
        key: str,
        value: bytes | str,
        *,
        if_revision: int | None = None,
        lease: int | None = None,
        timeout: float | None = None,
    ) -> Future[int]:
        """Sets a key, and gives the revision. `if_revision` makes it a compare-and-set, where 0 means absent."""
        write = wire.Put(key, _bytes(value), lease)
        return self._ask(_one(write, if_revision), timeout, lambda committed: committed.revision)

    @method
    def delete(self, key: str, *, if_revision: int | None = None, timeout: float | None = None) -> Future[bool]:
        """Deletes a key, and says whether it existed."""
        return self._ask(_one(wire.Delete(key), if_revision), timeout, lambda committed: committed.deleted > 0)

    @method
    def transact(
        self, conditions: Iterable[wire.Condition], writes: Iterable[wire.Write], *, timeout: float | None = None
    ) -> Future[wire.Committed]:
        """Makes the writes at one revision if every condition holds, and otherwise raises `ConditionFailed`."""
        transaction = wire.Transaction([*conditions], [*writes])
        return self._ask(wire.Transact(transaction), timeout, lambda committed: committed)

    @method
    def delete_prefix(self, prefix: str, *, timeout: float | None = None) -> Future[int]:
        """Deletes any number of keys, in as many transactions as it takes, and counts them."""

        async def delete() -> int:
            deleted, more = 0, True
            while more:
                try:
                    part = await self._session.requests.call(wire.DeleteSome(prefix), self._limit(timeout))
                except QuorateError as error:
                    if deleted:
                        raise OutcomeUnknown(f"{deleted} keys were deleted, and then: {error}") from error
                    raise
                deleted, more = deleted + part.deleted, part.more
            return deleted

        return self._session.loop.submit(delete)

    @method
    def list(self, prefix: str, *, timeout: float | None = None) -> Future[Listing]:
        """The keys that start with the prefix, in order and at one revision. `timeout` is for each page."""
        feed = CopyFeed(prefix, once=True)
        return self._subscribe(feed, timeout, lambda _: feed.keys)

    @method
    def watch(
        self, prefix: str, *, after: int | None = None, timeout: float | None = None
    ) -> Future[Stream[WatchEvent]]:
        """The contents, `Synced`, then every change. `after` starts with the changes since that revision."""
        return self._stream(WatchFeed(wire.KeysTopic(prefix), after=after), timeout)

    @method
    def mirror(self, prefix: str, *, timeout: float | None = None) -> Future[Mirror]:
        """A local copy of a prefix. It has each of this handle's writes by the time that the write returns."""
        feed = CopyFeed(prefix, once=False)
        return self._subscribe(feed, timeout, partial(Mirror, self._session.loop, feed))

    @method
    def take_lease(self, length: float = 5.0, *, timeout: float | None = None) -> Future[Lease]:
        """A lease of this many seconds, apart from any membership."""
        check_seconds("length", length)
        session = self._session

        async def take() -> Lease:
            async with session.within(self._limit(timeout)):
                return Lease(session.loop, await session.leases.take(length), session.timeout)

        return session.loop.submit(take)

    @method
    def revoke(self, lease: int, *, timeout: float | None = None) -> Future[None]:
        """Stops the renewal of anyone's lease, which then runs out. It needs the admin role."""
        return self._ask(wire.Revoke(lease), timeout, lambda _: None)

    @method
    def lock(self, name: str, value: bytes | str = b"", *, timeout: float | None = None) -> Future[Guard]:
        """Waits for a lock: for ever, or until `timeout` raises `LockHeld`. Cancelling leaves the queue."""
        return self._session.loop.submit(lambda: self._acquire(name, _bytes(value), True, timeout))

    @method
    def try_lock(self, name: str, *, timeout: float | None = None) -> Future[Guard | None]:
        """Takes a lock only if it is free."""

        async def attempt() -> Guard | None:
            try:
                return await self._acquire(name, b"", False, self._limit(timeout))
            except LockHeld:
                return None

        return self._session.loop.submit(attempt)

    @method
    def elect(self, name: str, value: bytes | str, *, timeout: float | None = None) -> Future[Guard]:
        """Waits to become the leader. An election is a lock whose holder shows a value to `observe`."""
        return self.lock.future(name, value, timeout=timeout)

    @method
    def observe(self, name: str, *, timeout: float | None = None) -> Future[Stream[wire.Claim | None]]:
        """The leader of an election, or None: now, and after each change."""
        return self._stream(LeaderFeed(wire.LockTopic(name)), timeout)

    @method
    def send(self, topic: str, payload: bytes | str, *, timeout: float | None = None) -> Future[int]:
        """Sends a custom event to every stream of `events`, and gives its revision."""
        return self._ask(wire.Send(topic, _bytes(payload)), timeout, lambda committed: committed.revision)

    @method
    def events(self, *, timeout: float | None = None) -> Future[Stream[Event]]:
        """`Joined` for each present member, and then membership and custom events in the cluster's one order."""
        feed = EventFeed()
        self._session.loop.post(lambda: self._session.listeners.add(feed))
        return self._stream(feed, timeout)

    @method
    def status(self, *, timeout: float | None = None) -> Future[wire.Status]:
        """The cluster as this handle's server sees it, with or without a master."""
        return self._ask(wire.GetStatus(), timeout, lambda answer: answer.status)

    @method
    def reports(self, *, timeout: float | None = None) -> Future[dict[int, dict[str, float]]]:
        """Each member's last gauges, by its id."""
        return self._ask(wire.GetReports(), timeout, lambda got: {n: r.gauges for n, r in got.reports.items()})

    @method
    def close(self) -> Future[None]:
        """Gives up every lock and lease, leaves the cluster, and ends open calls and streams."""
        return self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _limit(self, timeout: float | None) -> float:
        return self._session.timeout if timeout is None else check_seconds("timeout", timeout)

    def _ask(self, operation: wire.Operation, timeout: float | None, result: Callable[[Any], T]) -> Future[T]:
        return self._session.requests.submit(operation, self._limit(timeout), result)

    def _subscribe(self, feed: Feed, timeout: float | None, result: Callable[[Callable[[], None]], T]) -> Future[T]:
        subscriptions, limit = self._session.subscriptions, self._limit(timeout)

        async def subscribe() -> T:
            await subscriptions.open(feed, limit)
            return result(partial(subscriptions.remove, feed))

        return self._session.loop.submit(subscribe)

    def _stream(self, feed: QueueFeed[T], timeout: float | None) -> Future[Stream[T]]:
        return self._subscribe(feed, timeout, lambda unsubscribe: Stream(self._session.loop, feed, unsubscribe))

    async def _acquire(self, name: str, value: bytes, wait: bool, patience: float | None) -> Guard:
        async with self._session.within(None):
            return await self._session.locks.acquire(name, value, wait, patience, self._session.timeout)


def _one(write: wire.Put | wire.Delete, if_revision: int | None) -> wire.Transact:
    conditions: list[wire.Condition] = [] if if_revision is None else [wire.IfRevision(write.key, if_revision)]
    return wire.Transact(wire.Transaction(conditions, [write]))


class Client(Cluster):
    """A member of the cluster. Its writes are repeated across failovers, and applied exactly once."""

    def __init__(self, session: Session, membership: Membership) -> None:
        super().__init__(session)
        self._membership = membership
        self.id = membership.join.profile.id

    @property
    def lease(self) -> int:
        """The id of the membership's lease, for `put(..., lease=)`. There is a new one after `Expired`."""
        return self._membership.holding.credential.lease

    def is_valid(self) -> bool:
        """Whether the membership is sure to be alive at this moment. It reads the clock, not the network."""
        return self._membership.holding.is_valid()

    def members(self, where: Mapping[str, str] | None = None) -> builtins.list[wire.Member]:
        """The members that have these attributes, oldest first. It reads a local view."""
        wanted = (where or {}).items()
        members = self._session.view.roster.members.copy().values()
        return sorted((m for m in members if wanted <= m.profile.attributes.items()), key=lambda m: m.order)

    @method
    def describe(
        self,
        attributes: Mapping[str, str | None] | None = None,
        *,
        ready: bool | None = None,
        timeout: float | None = None,
    ) -> Future[None]:
        """Changes some attributes, where None removes one, or the ready flag."""
        items = (attributes or {}).items()
        change = wire.Describe({k: v for k, v in items if v is not None}, [k for k, v in items if v is None], ready)
        return self._session.loop.submit(lambda: self._membership.describe(change, self._limit(timeout)))

    @method
    def report(self, gauges: Mapping[str, float], *, timeout: float | None = None) -> Future[None]:
        """Replaces this member's gauges, and waits until the master has them."""
        report = wire.Report(dict(gauges))
        return self._session.loop.submit(lambda: self._membership.report(report, self._limit(timeout)))


def _session(
    servers: str | Iterable[str] | None,
    certs: str | os.PathLike[str] | None,
    cluster_name: str | None,
    timeout: float,
    lease: float,
    join: wire.Join | None,
) -> Session:
    if servers is None:
        servers = os.environ.get("QUORATE_SERVERS") or _DEFAULT_SERVERS
    certs = certs or os.environ.get("QUORATE_CERTS")
    return Session(parse_addresses(servers), Path(certs) if certs else None, cluster_name, timeout, lease, join)


def _start(session: Session, handle: T) -> Future[T]:
    async def start() -> T:
        await session.start()
        return handle

    future = session.loop.submit(start)
    future.add_done_callback(lambda done: done.cancelled() and session.close())
    return future


@Call
def connect(
    servers: str | Iterable[str] | None = None,
    *,
    certs: str | os.PathLike[str] | None = None,
    cluster_name: str | None = None,
    timeout: float = 5.0,
    lease: float = 5.0,
) -> Future[Cluster]:
    """Connects without joining. `lease` is the length of the one that its locks hang on."""
    session = _session(servers, certs, cluster_name, timeout, lease, None)
    return _start(session, Cluster(session))


@Call
def join(
    servers: str | Iterable[str] | None = None,
    *,
    name: str | None = None,
    attributes: Mapping[str, str] | None = None,
    ready: bool = True,
    certs: str | os.PathLike[str] | None = None,
    cluster_name: str | None = None,
    timeout: float = 5.0,
    lease: float = 5.0,
) -> Future[Client]:
    """Joins as a member, which others see leave once it has been silent for `lease` seconds."""
    name = f"{platform.node()}-{os.getpid()}" if name is None else name
    session = _session(servers, certs, cluster_name, timeout, lease, application(name, attributes or {}, ready, lease))
    assert session.membership
    return _start(session, Client(session, session.membership))
