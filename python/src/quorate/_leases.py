"""Holding a lease by the clock rule (spec/members.md)."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable
from concurrent.futures import Future
from typing import Self

from . import _wire as wire
from ._clock import lease_clock
from ._errors import OutcomeUnknown, Refused, Unavailable, UnknownLease
from ._loop import Loop, method, signal, wait_for
from ._requests import Requests
from ._router import Router

_TRUSTED = 0.9
_GLANCE = 1.0  # Timers stand still while the machine sleeps, so none is set for longer.


def micros(seconds: float) -> int:
    return round(seconds * 1e6)


class Holding:
    """Renews one lease until it ends. Its listeners are told when it becomes valid, lapses or ends."""

    def __init__(self, leases: "Leases", credential: wire.Credential, length: float) -> None:
        self.credential = credential
        self.report: wire.Report | None = None
        self.lapsed = False
        self.ended = signal()
        self.listeners: dict[object, Callable[[], object]] = {}
        self.due = asyncio.Event()
        self._leases = leases
        self._length = length
        self._valid_until = 0.0
        self._lapses_at = lease_clock() + _TRUSTED * length
        self._tasks = [leases.loop.spawn(self._keep()), leases.loop.spawn(self._watch_clock())]

    def is_valid(self) -> bool:
        """For any thread."""
        return lease_clock() < self._valid_until

    async def until(self, condition: Callable[[], object], changed: asyncio.Event | None = None) -> bool:
        """Waits for the condition, which is tested when the lease changes. False if the lease ends first."""
        changed = changed or asyncio.Event()
        self.listeners[changed] = changed.set
        try:
            while not self.ended.done() and not condition():
                changed.clear()
                await changed.wait()
        finally:
            del self.listeners[changed]
        return not self.ended.done()

    def end(self) -> None:
        if not self.ended.done():
            self._valid_until = 0.0
            self._leases.held.discard(self)
            for task in self._tasks:
                task.cancel()
            self.ended.set_result(None)
            self._tell()

    async def leave(self, timeout: float) -> None:
        self.end()
        await self._leases.requests.call(wire.Leave(self.credential), timeout)

    def _tell(self) -> None:
        for listener in list(self.listeners.values()):
            listener()

    def _check_clock(self) -> None:
        if not self.lapsed and lease_clock() >= self._lapses_at:
            self.lapsed = True
            self._tell()

    async def _watch_clock(self) -> None:
        while True:
            self._check_clock()
            await asyncio.sleep(min(self._length / 20 if self.lapsed else self._lapses_at - lease_clock(), _GLANCE))

    async def _keep(self) -> None:
        while True:
            self.due.clear()
            report = self.report
            try:
                renew = wire.Renew(self.credential, report)
                renewed, sent = await self._leases.requests.timed_call(renew, max(self._length / 3, 1))
            except UnknownLease:
                return self.end()
            except Refused:
                if report is None:
                    return self.end()
                if self.report is report:
                    self.report = None
                continue
            except Unavailable:
                continue
            self._length = renewed.length / 1e6
            self._extend(sent + _TRUSTED * self._length)
            while not self.due.is_set() and (left := sent + self._length / 3 - lease_clock()) > 0:
                await wait_for(self.due, min(left, _GLANCE))

    def _extend(self, until: float) -> None:
        self._check_clock()  # A lapse is reported even if this thread slept through it.
        was_valid = self.is_valid() and not self.lapsed
        self._valid_until = self._lapses_at = max(self._valid_until, until)
        if not was_valid and self.is_valid():
            self.lapsed = False
            self._tell()


class Leases:
    """All the leases of a handle."""

    def __init__(self, loop: Loop, router: Router, requests: Requests) -> None:
        self.loop = loop
        self.requests = requests
        self.held: set[Holding] = set()
        router.on_ready.append(self._renew_all)

    def hold(self, credential: wire.Credential, length: float) -> Holding:
        holding = Holding(self, credential, length)
        self.held.add(holding)
        return holding

    async def take(self, length: float) -> Holding:
        """Takes a lease, and waits until it is valid."""
        while True:
            secret = secrets.randbits(64)
            committed = await self.requests.call(wire.TakeLease(micros(length), secret))
            holding = self.hold(wire.Credential(committed.revision, secret), length)
            try:
                if await holding.until(holding.is_valid):
                    return holding
            except asyncio.CancelledError:
                holding.end()
                raise

    def _renew_all(self) -> None:
        for holding in self.held:
            holding.due.set()


class Lease:
    """A lease that renews itself until it is released, or its handle is closed."""

    def __init__(self, loop: Loop, holding: Holding, timeout: float) -> None:
        self.id = holding.credential.lease
        """For `put(..., lease=)`."""
        self.ended = holding.ended
        """A future that completes once the lease is known to have ended."""
        self._loop = loop
        self._holding = holding
        self._timeout = timeout

    def is_valid(self) -> bool:
        """Whether the lease is sure to be alive at this moment. It reads the clock, not the network."""
        return self._holding.is_valid()

    @method
    def release(self) -> Future[None]:
        """Ends the lease and deletes its keys. If this fails, the lease runs out by itself."""
        return self._loop.submit(lambda: self._holding.leave(self._timeout))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with contextlib.suppress(Unavailable, OutcomeUnknown):
            self.release()
