"""Finding a server to talk to, and moving when it fails (spec/connections.md)."""

import asyncio
import contextlib
import random
import ssl
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from . import _wire as wire
from ._codec import Malformed
from ._errors import QuorateError, Refused, TlsError, is_passing
from ._frames import PROTOCOL
from ._link import Address, Link
from ._loop import Loop, wait_for
from ._tls import load_certs

_TICK = 0.04
_PING_WHEN_OWED, _PING_WHEN_IDLE = 0.08, 2.0
_PATIENCE = 0.2
_HEAD_START = 0.1
_LONGEST_PAUSE = 0.25


def _cause(error: Exception) -> str:
    return "connection refused" if isinstance(error, ConnectionRefusedError) else str(error) or "no answer"


def parse_addresses(servers: str | Iterable[str]) -> list[Address]:
    addresses = []
    texts = servers.split(",") if isinstance(servers, str) else list(servers)
    if not all(isinstance(text, str) for text in texts):
        raise TypeError(f'give each server as one string, "host:port", not as {servers!r}')
    for text in filter(None, map(str.strip, texts)):
        try:
            parts = urlsplit(f"//{text}")
            if not parts.hostname or parts.netloc != text or "@" in text:
                raise ValueError
            parts.hostname.encode("idna")
            addresses.append((parts.hostname, 4747 if parts.port is None else parts.port))
        except ValueError:
            raise ValueError(f"{text!r} is not a server's address; write host, host:port or [ipv6]:port") from None
    if not addresses:
        raise ValueError("no server was named; give at least one host:port")
    return addresses


class Router:
    """Keeps `link` on a server that answers and, if any has one, has a master."""

    def __init__(
        self,
        loop: Loop,
        seeds: list[Address],
        certs: Path | None,
        context: ssl.SSLContext | None,
        cluster_name: str | None,
    ) -> None:
        self.link: Link | None = None
        self.servers: list[Address] = []
        self.greeting = wire.Greeting(PROTOCOL, cluster_name)
        self.handlers: dict[type, Callable[[Link, Any], object]] = dict.fromkeys(
            [wire.MasterNotice, wire.GoAway], self._changed
        )
        self.on_attach: list[Callable[[], object]] = []
        self.on_ready: list[Callable[[], object]] = []
        """Called for a new router or master, and when a silent router is heard again."""
        self.on_close: list[Callable[[Link], object]] = []
        self.owed: Callable[[], int] = lambda: 0
        """The bytes whose answers are owed."""
        self.attached = asyncio.Event()
        """Set by the first welcome, or by a `rejection`."""
        self.rejection: QuorateError | None = None
        self._loop = loop
        self._seeds = seeds
        self._certs = certs
        self._context = context
        self._links: set[Link] = set()
        self._failures: dict[Address, Exception] = {}
        self._pinged = self._owed_since = 0.0
        self._dozing = False
        self._alarm = asyncio.Event()

    def usable(self, needs_master: bool = True) -> Link | None:
        link = self.link
        if not link or link.closed or link.leaving or link.silent or (needs_master and not link.master):
            return None
        return link

    def expect_answer(self) -> None:
        if self._dozing:
            self._alarm.set()

    def diagnosis(self) -> str:
        if link := self.usable(needs_master=False):
            return f"{link.welcome.server.name} " + ("did not answer" if link.master else "knows no master")
        tried = [f"{host}:{port}: {_cause(error)}" for (host, port), error in self._failures.items()]
        return f"no server answered ({'; '.join(tried)})" if tried else "no server answered"

    def close(self) -> None:
        for link in list(self._links):
            link.close()

    async def run(self) -> None:
        while not self.rejection:
            if self.link:
                self._check_pulse(self.link)
            if not self.link or self._is_lost() or self._is_masterless():
                await self._search()
                continue
            heard = self.link.heard
            self._dozing = bool(self.link.master) and self._pinged < heard and not self.owed()
            self._alarm.clear()
            await wait_for(self._alarm, heard + _PING_WHEN_IDLE - time.monotonic() if self._dozing else _TICK)
            if self._dozing:
                self._dozing, self._owed_since = False, time.monotonic()

    def _check_pulse(self, link: Link) -> None:
        now = time.monotonic()
        if self._pinged >= link.heard:
            link.silent |= now - self._pinged > _PATIENCE + 4 * link.round_trip + self.owed() / 2048 / 1000
        elif now - link.heard >= _PING_WHEN_IDLE or (
            self.owed() and now - max(link.heard, self._owed_since) >= _PING_WHEN_OWED
        ):
            self._pinged = now
            link.send(wire.Ping())

    def _is_lost(self) -> bool:
        return not self.usable(needs_master=False)

    def _is_masterless(self) -> bool:
        link = self.link
        return link is not None and not link.master and time.monotonic() - link.masterless_since > _PATIENCE

    def _candidates(self) -> list[Address]:
        known = random.sample(self.servers, len(self.servers)) + random.sample(self._seeds, len(self._seeds))
        return sorted(dict.fromkeys(known), key=lambda address: self.link is not None and address == self.link.address)

    async def _search(self) -> None:
        """A frozen server takes a connection and says nothing, so each dial has only a head start on the next."""
        if self._certs and self.link:
            with contextlib.suppress(TlsError):  # A folder that is half renewed leaves the old certificates in use.
                self._context = load_certs(self._certs)
        dials: dict[Address, asyncio.Task[None]] = {}
        pause = 0.01
        try:
            while not self.rejection:
                for address in self._candidates():
                    if address not in dials or dials[address].done():
                        dials[address] = self._loop.spawn(self._dial(address))
                        await asyncio.wait([dials[address]], timeout=_HEAD_START)
                    if not (self._is_lost() or self._is_masterless()):
                        return
                if self.link:
                    self._check_pulse(self.link)
                elif all(dial.done() for dial in dials.values()):
                    self._give_up_if_rejected()
                self._alarm.clear()
                await wait_for(self._alarm, pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
                if not (self._is_lost() or self._is_masterless()):
                    return
        finally:
            for dial in dials.values():
                dial.cancel()

    def _give_up_if_rejected(self) -> None:
        for (host, port), error in self._failures.items():
            if isinstance(error, TlsError):
                self.rejection = TlsError(f"{host}:{port}: {error}")
            elif isinstance(error, Refused) and not is_passing(error.reason):
                self.rejection = error
        if self.rejection:
            self.attached.set()

    async def _dial(self, address: Address) -> None:
        link = Link(address, self.greeting)
        try:
            await link.open(self._context)
        except (OSError, Malformed, QuorateError) as error:
            self._failures[address] = error
            return
        self._failures.pop(address, None)
        if not link.leaving and self._is_ours(link) and (self._is_lost() or (link.master and self._is_masterless())):
            self._attach(link)
        else:
            link.close()

    def _is_ours(self, link: Link) -> bool:
        """A dial that began before the first welcome named no cluster."""
        return link.greeting == self.greeting

    def _attach(self, link: Link) -> None:
        uuid = link.welcome.cluster_uuid or self.greeting.cluster_uuid
        self.greeting = wire.Greeting(PROTOCOL, link.welcome.cluster_name, uuid)
        link.on_message, link.on_close = self._receive, self._closed
        self.link = link
        self._links.add(link)
        self._pinged = 0.0
        self._alarm.set()
        self.attached.set()
        for listener in self.on_attach + self.on_ready:
            listener()

    def _receive(self, link: Link, message: wire.Message) -> None:
        if (link is self.link or type(message) is wire.Response) and (handler := self.handlers.get(type(message))):
            handler(link, message)
        if link.silent and link is self.link:
            link.silent = False
            self._changed(link, message)

    def _changed(self, link: Link, message: wire.Message) -> None:
        self._alarm.set()
        if self.usable(needs_master=type(message) is wire.MasterNotice):
            for listener in self.on_ready:
                listener()

    def _closed(self, link: Link) -> None:
        self._links.discard(link)
        self._alarm.set()
        for listener in self.on_close:
            listener(link)
