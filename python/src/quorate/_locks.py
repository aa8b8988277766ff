"""Locks and elections (spec/locks.md)."""

import asyncio
import contextlib
import itertools
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Self

from . import _wire as wire
from ._errors import LockHeld, OutcomeUnknown, QuorateError, Unavailable, UnknownLease
from ._leases import Holding
from ._loop import Loop, method, signal
from ._requests import Requests
from ._streams import QueueFeed
from ._subscriptions import Feed, Subscriptions


@dataclass(eq=False)
class Attempt:
    lock: str
    token: int
    fence: int = 0
    queued: bool = False
    abandoned: bool = False
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    lost: Future[None] = field(default_factory=signal)
    releasing: asyncio.Task[None] | None = None

    def lose(self) -> None:
        if not self.lost.done():
            self.lost.set_result(None)


class Claims(Feed):
    """The claims that hang on one lease."""

    def __init__(self, loop: Loop, requests: Requests, holding: Holding) -> None:
        super().__init__(wire.LeaseTopic(holding.credential.lease))
        self.loop = loop
        self.holding = holding
        self._requests = requests
        self._tokens = itertools.count(1)
        self._attempts: dict[int, Attempt] = {}

    def begin(self, lock: str) -> Attempt:
        attempt = Attempt(lock, next(self._tokens))
        self._attempts[attempt.token] = attempt
        return attempt

    async def win(self, attempt: Attempt, value: bytes, wait: bool) -> bool:
        """False if the lease ends first."""
        holding = self.holding
        try:
            await self._requests.call(wire.MakeClaim(holding.credential, attempt.lock, attempt.token, value, wait))
        except UnknownLease:
            holding.end()
        attempt.queued = True
        if not await holding.until(lambda: attempt.fence and holding.is_valid(), attempt.changed):
            return False
        holding.listeners[attempt] = lambda: None if holding.is_valid() else attempt.lose()
        return True

    def release(self, attempt: Attempt) -> asyncio.Task[None]:
        if not attempt.releasing:
            attempt.releasing = self.loop.spawn(self._release(attempt.lock, attempt.token))
            del self._attempts[attempt.token]
            self.holding.listeners.pop(attempt, None)
            attempt.lose()
        return attempt.releasing

    async def _release(self, lock: str, token: int) -> None:
        # A refusal means that there is no such claim, and a close that the lease is given up.
        with contextlib.suppress(QuorateError):
            await self._requests.call(wire.Release(self.holding.credential, lock, token))

    def apply(self, update: wire.Update, consumed: Callable[[], None]) -> None:
        consumed()
        for change in update.changes:
            if type(change) is wire.LeaseEnded:
                self.holding.end()
            elif type(change) is wire.ClaimSet:
                claim = change.claim
                if not (attempt := self._attempts.get(claim.token)):
                    # A claim that was in doubt has overtaken its release.
                    self.loop.spawn(self._release(claim.lock, claim.token))
                elif claim.fence:
                    attempt.fence = claim.fence
                    attempt.changed.set()


class Guard:
    """A lock that has been won. It is released by `release`, at the end of a `with`, or when it is dropped."""

    def __init__(self, claims: Claims, attempt: Attempt, timeout: float) -> None:
        self.fence = attempt.fence
        """Greater than that of any earlier holder."""
        self.condition = wire.IfFence(attempt.lock, attempt.fence)
        """Makes a transaction apply only while this guard has the lock."""
        self.lost = attempt.lost
        """A future that completes once the application must stop acting as the holder."""
        self._claims = claims
        self._attempt = attempt
        self._timeout = timeout
        weakref.finalize(self, claims.loop.post, lambda: claims.release(attempt)).atexit = False

    def is_held(self) -> bool:
        """Whether no one else can have the lock at this moment. It reads the clock, not the network."""
        return not self._attempt.abandoned and not self.lost.done() and self._claims.holding.is_valid()

    @method
    def release(self) -> Future[None]:
        """Lets go. If this times out, the release goes on in the background."""
        self._attempt.abandoned = True

        async def confirm() -> None:
            done, _ = await asyncio.wait([self._claims.release(self._attempt)], timeout=self._timeout)
            if not done:
                raise OutcomeUnknown("the release is not confirmed yet, and goes on in the background")

        return self._claims.loop.submit(confirm)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(Unavailable, OutcomeUnknown):
            self.release()


class Locks:
    def __init__(
        self, loop: Loop, requests: Requests, subscriptions: Subscriptions, lease: Callable[[], Awaitable[Holding]]
    ) -> None:
        self._loop = loop
        self._requests = requests
        self._subscriptions = subscriptions
        self._lease = lease
        self._claims: Claims | None = None
        self._starting = asyncio.Lock()

    async def acquire(self, lock: str, value: bytes, wait: bool, patience: float | None, timeout: float) -> Guard:
        """Raises `TimeoutError` if `patience` runs out before the claim is in the queue."""
        attempt = None
        try:
            async with asyncio.timeout(patience):
                while True:
                    claims = await self._current()
                    attempt = claims.begin(lock)
                    try:
                        if await claims.win(attempt, value, wait):
                            return Guard(claims, attempt, timeout)
                    except BaseException:
                        claims.release(attempt)
                        raise
        except TimeoutError:
            if wait and attempt and attempt.queued and not attempt.fence:
                raise LockHeld(wire.Refusal(wire.Reason.LOCK_HELD, f"the lock {lock!r} is still held")) from None
            raise

    async def _current(self) -> Claims:
        async with self._starting:
            if not self._claims or self._claims.holding.ended.done():
                claims = self._claims = Claims(self._loop, self._requests, await self._lease())
                self._subscriptions.add(claims)
                claims.holding.ended.add_done_callback(lambda _: self._subscriptions.remove(claims))
            return self._claims


class LeaderFeed(QueueFeed[wire.Claim | None]):
    """Gives the holder of a lock, or None, at first and whenever that changes."""

    _leader: wire.Claim | None = None
    _shown: wire.Claim | None = None

    def apply(self, update: wire.Update, consumed: Callable[[], None]) -> None:
        if update.reset:
            self._leader = None
        leaders = []
        for change in update.changes:
            match change:
                case wire.Begin():
                    leaders.append(self._leader)
                case wire.ClaimSet(claim):
                    self._leader = claim
                case wire.ClaimRemoved(_, ticket) if self._leader and self._leader.ticket == ticket:
                    self._leader = None
        news = []
        for leader in [*leaders, self._leader] if update.reached else []:
            if leader != self._shown or not self.ready.is_set():
                news.append(leader)
                self._shown = leader
                self.ready.set()
        self.push(news, consumed)
