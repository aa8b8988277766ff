"""Puts the parts of one handle together, starts them and stops them."""

import asyncio
import contextlib
import weakref
from collections.abc import AsyncIterator
from concurrent.futures import Future
from pathlib import Path

from . import _wire as wire
from ._clock import check_seconds
from ._errors import QuorateError, Refused, Unavailable
from ._joining import Membership
from ._leases import Holding, Leases
from ._link import Address
from ._locks import Locks
from ._loop import Loop, wait_for
from ._requests import Requests
from ._roster import Event, EventFeed, RosterFeed
from ._router import Router
from ._subscriptions import Subscriptions
from ._tls import load_certs


class Session:
    def __init__(
        self,
        seeds: list[Address],
        certs: Path | None,
        cluster_name: str | None,
        timeout: float,
        lease: float,
        join: wire.Join | None,
    ) -> None:
        check_seconds("timeout", timeout)
        check_seconds("lease", lease)
        context = load_certs(certs) if certs else None
        self.timeout = timeout
        self.loop = Loop()
        self.router = Router(self.loop, seeds, certs, context, cluster_name)
        self.subscriptions = Subscriptions(self.router)
        self.requests = Requests(self.loop, self.router, self.subscriptions)
        self.leases = Leases(self.loop, self.router, self.requests)
        self.locks = Locks(self.loop, self.requests, self.subscriptions, self._lease_for_locks)
        self.membership = Membership(self.router, self.leases, join, self._tell) if join else None
        self.view = RosterFeed(self.router, wire.ServersTopic(), *([wire.ClientsTopic()] if join else []))
        self.listeners: weakref.WeakSet[EventFeed] = weakref.WeakSet()
        self.router.owed = self._owed
        self._lease = lease
        self._routing: asyncio.Task[None] | None = None
        self._error: Refused | None = None
        self._closing = False
        self.loop.start()

    @contextlib.asynccontextmanager
    async def within(self, timeout: float | None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(timeout):
                yield
        except TimeoutError:
            raise Unavailable(f"timed out: {self.router.diagnosis()}") from None

    async def start(self) -> None:
        try:
            self._routing = self.loop.spawn(self.router.run())
            async with self.within(self.timeout):
                await self.router.attached.wait()
                if self.router.rejection:
                    raise self.router.rejection
                if self.membership:
                    await self._join(self.membership)
            if self.membership:
                await self.subscriptions.open(self.view, self.timeout)
            else:
                self.subscriptions.add(self.view)
                if self.router.usable():  # Learn of the other servers before this one can fail.
                    await wait_for(self.view.ready, self.timeout)
        except BaseException:
            self.close()
            if self._error:
                raise self._error from None
            raise

    async def _join(self, membership: Membership) -> None:
        self.loop.spawn(self._stay(membership))
        while not await (holding := await membership.current()).until(holding.is_valid):
            pass

    async def _stay(self, membership: Membership) -> None:
        try:
            await membership.run()
        except Refused as error:
            self._error = error
            self.loop.why_closed = f"the cluster refused this member: {error}"
            self.close()

    def close(self) -> Future[None]:
        """For any thread."""
        self.loop.post(lambda: self.loop.spawn(self._shut()))
        return self.loop.stopped

    async def _shut(self) -> None:
        if self._closing:
            return
        self._closing = True
        try:
            self.loop.seal()
            self.subscriptions.close(self._error)
            self.requests.close()
            others = asyncio.all_tasks() - {asyncio.current_task(), self._routing}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            await asyncio.gather(*(self._leave(holding) for holding in list(self.leases.held)))
        finally:
            self.router.close()
            self.loop.aio.stop()

    async def _leave(self, holding: Holding) -> None:
        with contextlib.suppress(QuorateError):  # It then runs out by itself.
            await holding.leave(min(self.timeout, self._lease))

    async def _lease_for_locks(self) -> Holding:
        return await (self.membership.current() if self.membership else self.leases.take(self._lease))

    def _owed(self) -> int:
        joining = self.membership is not None and self.membership.is_joining()
        return self.requests.open_bytes + (joining or self.subscriptions.is_waiting())

    def _tell(self, event: Event) -> None:
        for feed in self.listeners:
            if not feed.ended:
                feed.push([event])
