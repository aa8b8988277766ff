"""Requests, their retries, and writes that apply exactly once (spec/requests.md)."""

import asyncio
import itertools
import math
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from . import _wire as wire
from ._clock import lease_clock
from ._codec import codec_of
from ._errors import Closed, OutcomeUnknown, QuorateError, Unavailable, is_passing, refused
from ._frames import checked
from ._link import Link
from ._loop import Loop
from ._router import Router
from ._subscriptions import Subscriptions

_OPERATION = codec_of(wire.Operation)
_UNREPEATABLE = (wire.Transact, wire.DeleteSome, wire.Send, wire.Describe)
_WRITES = (*_UNREPEATABLE, wire.Leave, wire.Revoke, wire.Release)
_MAX_OPEN = 4096
_MAX_OPEN_BYTES = 2 << 20  # Also the most that a renewal can find ahead of it.
_NUMBER_WINDOW = 65_536
_RETRY_PAUSE = 0.02
_GRAIN = 0.01  # Calls whose deadlines are this close share a timer.
# Renewals wait behind nothing, and local reads not behind what needs a master.
_LEASES, _LOCAL, _OTHERS = range(3)


class Numbering:
    """Counts the writes under one lease."""

    def __init__(self, credential: wire.Credential, on_expiry: Callable[[], None]) -> None:
        self.credential = credential
        self.on_expiry = on_expiry
        self.next = self.lowest_open = 0
        self._ended: set[int] = set()

    def end(self, number: int) -> None:
        self._ended.add(number)
        while self.lowest_open in self._ended:
            self._ended.remove(self.lowest_open)
            self.lowest_open += 1


class Pending:
    """One call, over all its attempts. It is encoded on the caller's thread, so bad input is raised there."""

    future: Future[Any] | asyncio.Future[Any]
    numbering: Numbering | None = None
    number = 0
    link: Link | None = None
    """Where an attempt is open."""
    id = 0
    sent = 0.0
    in_doubt = False
    ended = False
    group: set["Pending"]
    committed: wire.Committed | None = None

    def __init__(self, operation: wire.Operation, timeout: float, result: Callable[[Any], object]) -> None:
        self.body = checked(_OPERATION, operation)
        self.deadline = time.monotonic() + timeout
        self.result = result
        self.is_write = isinstance(operation, _WRITES)
        self.is_repeatable = not isinstance(operation, _UNREPEATABLE)
        self.lane = _LEASES if isinstance(operation, (wire.Renew, wire.Leave)) else _OTHERS
        if type(operation) is wire.GetStatus or (type(operation) is wire.Get and operation.local):
            self.lane = _LOCAL


class Requests:
    def __init__(self, loop: Loop, router: Router, subscriptions: Subscriptions) -> None:
        self.is_member = False
        self.numbering: Numbering | None = None
        self.open_bytes = 0
        self._loop = loop
        self._router = router
        self._subscriptions = subscriptions
        self._ids = itertools.count(1)
        self._calls: dict[float, set[Pending]] = {math.inf: set()}
        """All that have not ended, by deadline."""
        self._open: dict[int, Pending] = {}
        self._queues: list[deque[Pending]] = [deque(), deque(), deque()]
        self._link: Link | None = None
        router.handlers[wire.Response] = self._answered
        router.on_attach.append(self._moved)
        router.on_ready.append(self.pump)
        router.on_close.append(self._lost)

    def submit(self, operation: wire.Operation, timeout: float, result: Callable[[Any], object]) -> Future[Any]:
        """For any thread. `result` picks the future's value from the outcome."""
        call = Pending(operation, timeout, result)
        future = call.future = Future()
        if not self._loop.post(lambda: self._start(call) if future.set_running_or_notify_cancel() else None):
            future.set_exception(Closed(self._loop.why_closed))
        return future

    async def call(self, operation: wire.Operation, timeout: float = math.inf) -> Any:
        return (await self.timed_call(operation, timeout))[0]

    async def timed_call(self, operation: wire.Operation, timeout: float) -> tuple[Any, float]:
        """Also gives the lease clock's reading from before the attempt that was answered."""
        call = Pending(operation, timeout, lambda outcome: outcome)
        future = call.future = self._loop.aio.create_future()
        self._start(call)
        try:
            return await future, call.sent
        finally:
            self._end(call)

    def close(self) -> None:
        for call in [call for group in self._calls.values() for call in group]:
            self._give_up(call, Closed(self._loop.why_closed))

    def _start(self, call: Pending) -> None:
        due = call.deadline if call.deadline == math.inf else math.ceil(call.deadline / _GRAIN) * _GRAIN
        if due not in self._calls:
            self._calls[due] = set()
            self._loop.aio.call_at(due, self._timed_out, due)
        call.group = self._calls[due]
        call.group.add(call)
        self._queues[call.lane].append(call)
        self.pump()

    def _retry(self, call: Pending) -> None:
        self._queues[call.lane].appendleft(call)
        self.pump()

    def pump(self) -> None:
        """Sends whatever can go now."""
        for lane, queue in enumerate(self._queues):
            while queue:
                call = queue[0]
                if not call.ended:
                    link = self._router.usable(needs_master=lane != _LOCAL)
                    full = lane != _LEASES and (len(self._open) >= _MAX_OPEN or self.open_bytes >= _MAX_OPEN_BYTES)
                    if not link or full or not self._number(call):
                        break
                    self._send(link, call)
                queue.popleft()

    def _number(self, call: Pending) -> bool:
        """False if a member's write must wait for a lease, or for room in its window."""
        if self.is_member and not call.is_repeatable and not call.numbering:
            numbering = self.numbering
            if not numbering or numbering.next - numbering.lowest_open >= _NUMBER_WINDOW:
                return False
            call.numbering, call.number = numbering, numbering.next
            numbering.next += 1
        return True

    def _send(self, link: Link, call: Pending) -> None:
        sender = None
        if numbering := call.numbering:
            sender = wire.Sender(numbering.credential, call.number, numbering.lowest_open, call.in_doubt)
        call.link, call.id, call.sent = link, next(self._ids), lease_clock()
        self._open[call.id] = call
        self.open_bytes += len(call.body)
        left = min(max(call.deadline - time.monotonic(), 0), 60)
        link.send(wire.Ask(wire.Request(call.id, int(left * 0.9e6), call.body, sender)))
        self._router.expect_answer()

    def _close_attempt(self, call: Pending) -> None:
        if call.link:
            call.link = None
            del self._open[call.id]
            self.open_bytes -= len(call.body)

    def _answered(self, link: Link, response: wire.Response) -> None:
        call = self._open.get(response.id)
        if not call:
            return
        self._close_attempt(call)
        outcome = response.outcome.verdict if type(response.outcome) is wire.Verdict else response.outcome
        if type(outcome) is wire.Declined:
            self._declined(call, outcome.refusal)
        elif type(outcome) is wire.Unknown:
            self._doubt(call, "the server lost its master")
        elif type(outcome) is wire.Committed and not call.is_repeatable:
            call.committed = outcome
            self._subscriptions.when_shown(link, outcome.revision, partial(self._end, call, outcome))
        else:
            self._end(call, outcome)
        self.pump()

    def _declined(self, call: Pending, refusal: wire.Refusal) -> None:
        if is_passing(refusal.reason):
            self._loop.aio.call_later(_RETRY_PAUSE, self._retry, call)
        elif refusal.reason is wire.Reason.SENDER_EXPIRED and (numbering := call.numbering):
            numbering.on_expiry()
            if call.in_doubt:
                self._end(call, OutcomeUnknown("the membership expired before the write was confirmed"))
            else:
                call.numbering = None
                self._queues[call.lane].append(call)
        else:
            self._end(call, refused(refusal))

    def _doubt(self, call: Pending, why: str) -> None:
        self._close_attempt(call)
        call.in_doubt = True
        if call.is_repeatable or call.numbering:
            self._retry(call)
        else:
            self._end(call, OutcomeUnknown(f"{why} before the write was confirmed"))

    def _lost(self, link: Link) -> None:
        for call in [call for call in self._open.values() if call.link is link]:
            self._doubt(call, "the connection was lost")

    def _moved(self) -> None:
        old, self._link = self._link, self._router.link
        if old and any(call.link is old and not (call.is_repeatable or call.numbering) for call in self._open.values()):
            self._loop.aio.call_later(1 if old.silent else 5, old.close)  # Only it can still tell their outcomes.
            for call in [call for call in self._open.values() if call.link is old and call.is_repeatable]:
                self._doubt(call, "the server fell silent")
        elif old:
            old.close()
        self.pump()

    def _timed_out(self, due: float) -> None:
        for call in list(self._calls.pop(due)):
            self._give_up(call, Unavailable(f"timed out: {self._router.diagnosis()}"))
        self.pump()

    def _give_up(self, call: Pending, error: Unavailable) -> None:
        if call.committed:
            self._end(call, call.committed)
        elif call.is_write and (call.link or call.in_doubt):
            self._end(call, OutcomeUnknown(f"the write was sent but not confirmed; {error}"))
        else:
            self._end(call, error)

    def _end(self, call: Pending, outcome: object = None) -> None:
        if call.ended:
            return
        call.ended = True
        call.group.remove(call)
        self._close_attempt(call)
        if call.numbering:
            call.numbering.end(call.number)
        if call.future.done():
            return
        if isinstance(outcome, QuorateError):
            call.future.set_exception(outcome)
        else:
            call.future.set_result(call.result(outcome))
