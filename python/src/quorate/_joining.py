"""Being a member: the join, and the next one after an expiry (spec/members.md)."""

import asyncio
import os
import platform
import secrets
import sys
from collections.abc import Callable, Mapping

from . import _wire as wire
from ._clock import check_seconds
from ._errors import Refused, is_passing, refused
from ._frames import MESSAGE, PROTOCOL, checked
from ._leases import Holding, Leases, micros
from ._link import Link
from ._loop import wait_for
from ._requests import Numbering
from ._roster import Event, Expired, Resumed, Suspended
from ._router import Router

_REPEAT, _RETRY = 2.0, 0.05


def application(name: str, attributes: Mapping[str, str], ready: bool, lease: float) -> wire.Join:
    check_seconds("lease", lease)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if os.name == "posix" else 0
    host = wire.Host(platform.node(), sys.platform, platform.machine(), os.cpu_count() or 0, memory, [], os.getpid())
    roles = wire.Roles(master=False, voting_only=False, data=False)
    profile = wire.Profile(secrets.randbits(64), 0, name, roles, dict(attributes), ready, host, PROTOCOL)
    join = wire.Join(profile, micros(lease), secrets.randbits(64))
    checked(MESSAGE, wire.JoinRequest(join))
    return join


class Membership:
    holding: Holding
    """The latest lease. It is there once the first join is done."""

    def __init__(self, router: Router, leases: Leases, join: wire.Join, tell: Callable[[Event], None]) -> None:
        self.join = join
        self._router = router
        self._leases = leases
        self._tell = tell
        self._lease = 0
        self._report: wire.Report | None = None
        self._suspended = False
        self._refusal: Refused | None = None
        self._joined = asyncio.Event()
        self._due = asyncio.Event()
        leases.requests.is_member = True
        router.handlers[wire.JoinReceipt] = self._receipt
        router.handlers[wire.NodeAdded] = self._added
        router.on_ready.append(self._due.set)

    async def run(self) -> None:
        """Joins whenever there is no lease. Ends only by raising a refusal."""
        while not self._refusal:
            self._due.clear()
            if self._joined.is_set():
                await self._due.wait()
                continue
            if link := self._router.usable():
                link.send(wire.JoinRequest(self.join))
                self._router.expect_answer()
            await wait_for(self._due, _REPEAT)
        raise self._refusal

    def is_joining(self) -> bool:
        return not self._joined.is_set()

    async def current(self) -> Holding:
        while not self._joined.is_set():
            await self._joined.wait()
        return self.holding

    async def describe(self, change: wire.Describe, timeout: float) -> None:
        await self._leases.requests.call(change, timeout)
        profile = self.join.profile
        kept = {name: value for name, value in profile.attributes.items() if name not in change.remove}
        profile.attributes = kept | change.set
        if change.ready is not None:
            profile.ready = change.ready

    async def report(self, report: wire.Report, timeout: float) -> None:
        """Once it is accepted, every renewal carries it, so a new master or lease has it too."""
        holding = self.holding
        holding.report = None
        try:
            await self._leases.requests.call(wire.Renew(holding.credential, report), timeout)
            self._report = report
        finally:
            self.holding.report = self._report

    def _receipt(self, link: Link, receipt: wire.JoinReceipt) -> None:
        if receipt.refusal and self.is_joining():
            if is_passing(receipt.refusal.reason):
                self._leases.loop.aio.call_later(_RETRY, self._due.set)
            else:
                self._refusal = refused(receipt.refusal)
                self._due.set()

    def _added(self, link: Link, added: wire.NodeAdded) -> None:
        if added.lease <= self._lease:
            return
        if self._lease:
            self.holding.end()
        self._lease = added.lease
        self.holding = self._leases.hold(wire.Credential(added.lease, self.join.secret), self.join.lease / 1e6)
        self.holding.report = self._report
        self.holding.listeners[self] = self._lease_changed
        self._leases.requests.numbering = Numbering(self.holding.credential, self.holding.end)
        self._leases.requests.pump()
        self._joined.set()

    def _lease_changed(self) -> None:
        if self.holding.ended.done():
            self._suspended = False
            self._leases.requests.numbering = None
            self._joined.clear()
            self._due.set()
            self._tell(Expired())
        elif self.holding.lapsed != self._suspended:
            self._suspended = self.holding.lapsed
            self._tell(Suspended() if self._suspended else Resumed())
