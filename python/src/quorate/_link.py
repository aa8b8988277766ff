"""One connection to a server, from the dial to the close."""

import asyncio
import ssl
import time
from collections.abc import Callable
from typing import cast

from . import _tls as tls
from . import _wire as wire
from ._codec import Malformed
from ._errors import TlsError, refused
from ._frames import HELLO, Deframer, frame

Address = tuple[str, int]


class Link(asyncio.Protocol):
    _transport: asyncio.Transport
    welcome: wire.Welcome

    def __init__(self, address: Address, greeting: wire.Greeting) -> None:
        self.address = address
        self.greeting = greeting
        self.closed = False
        self.leaving = False
        self.silent = False
        self.master: wire.Peer | None = None
        self.masterless_since = self.heard = time.monotonic()
        self.round_trip = 0.0
        self.on_message: Callable[[Link, wire.Message], None] = lambda link, message: None
        self.on_close: Callable[[Link], None] = lambda link: None
        self._loop = asyncio.get_running_loop()
        self._deframer = Deframer()
        self._outgoing = [HELLO, frame(wire.HandshakeRequest(greeting))]
        self._settled = asyncio.Event()
        self._error: Exception | None = None

    async def open(self, context: ssl.SSLContext | None) -> None:
        """Dials, and waits for the welcome."""
        try:
            async with asyncio.timeout(5):
                await self._loop.create_connection(lambda: self, *self.address, ssl=context)
                await self._settled.wait()
            if self._error:
                raise self._error
        except BaseException as error:
            self.close()
            if isinstance(error, ssl.SSLError):
                raise tls.explain(error) from None
            if context and isinstance(error, ConnectionResetError):
                # A server without TLS says too little for OpenSSL to tell it from one that is stopping.
                raise ConnectionError("it hung up on TLS, so check that it has `security.certs`") from None
            raise

    def send(self, message: wire.Message) -> None:
        """All that is sent in one turn of the loop goes in one write."""
        if not self._outgoing:
            self._loop.call_soon(self._flush)
        self._outgoing.append(frame(message))

    def close(self, error: Exception | None = None) -> None:
        if not self.closed:
            self.closed = True
            self._error = error or ConnectionError("it closed the connection")
            self._settled.set()
            if hasattr(self, "_transport"):
                self._transport.abort()
            self.on_close(self)

    def _flush(self) -> None:
        if not self.closed:
            self._transport.write(b"".join(self._outgoing))
        self._outgoing.clear()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.heard = time.monotonic()
        try:
            if transport.get_extra_info("ssl_object"):
                tls.check_server(transport.get_extra_info("peercert"))
        except TlsError as error:
            self.close(error)
        self._flush()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(exc)

    def data_received(self, data: bytes) -> None:
        now = time.monotonic()
        if not self._settled.is_set():
            self.round_trip = now - self.heard
        self.heard = now
        try:
            for message in self._deframer.feed(data):
                if self.closed:
                    return
                self._receive(message)
        except (Malformed, TlsError) as error:
            self.close(error)

    def _receive(self, message: wire.Message) -> None:
        if type(message) is wire.Refused:
            self.close(refused(message.refusal))
        elif not self._settled.is_set():
            if type(message) is not wire.HandshakeResponse:
                raise Malformed("its first message is no welcome")
            self.welcome = message.response
            self.master = self.welcome.master
            self._settled.set()
        else:
            if type(message) is wire.MasterNotice:
                if self.master:
                    self.masterless_since = self.heard
                self.master = message.master
            elif type(message) is wire.GoAway:
                self.leaving = True
            self.on_message(self, message)
