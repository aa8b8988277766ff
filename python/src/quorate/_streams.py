"""Hands a subscription's items to the application, and earns credit as it takes them."""

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Generic, Self, TypeVar

from . import _wire as wire
from ._errors import Closed, QuorateError
from ._loop import Loop, forbid_blocking, signal
from ._subscriptions import Feed

T = TypeVar("T")


class QueueFeed(Feed, Generic[T]):
    """A feed whose items wait for another thread."""

    def __init__(self, *topics: wire.Topic, after: int | None = None) -> None:
        super().__init__(*topics, after=after)
        self.changed = threading.Condition()
        self.batches: deque[tuple[deque[T], Callable[[], None] | None]] = deque()
        self.arrival: Future[None] | None = None
        self.ended = False

    def push(self, items: Iterable[T], consumed: Callable[[], None] | None = None) -> None:
        if batch := deque(items):
            self.batches.append((batch, consumed))
            self._wake()
        elif consumed:
            consumed()

    def end(self, error: QuorateError | None) -> None:
        super().end(error)
        self.ended = True
        self._wake()

    def _wake(self) -> None:
        with self.changed:
            self.changed.notify_all()
            arrival, self.arrival = self.arrival, None
        if arrival:
            arrival.set_result(None)


class Stream(Generic[T]):
    """Items in order, for `for` and `async for`. It ends when it is closed or dropped, or its handle is closed."""

    def __init__(self, loop: Loop, feed: QueueFeed[T], unsubscribe: Callable[[], None]) -> None:
        self._loop = loop
        self._feed = feed
        self._unsubscribe = weakref.finalize(self, loop.post, unsubscribe)

    def get(self, timeout: float | None = None) -> T:
        """The next item. Raises `TimeoutError` if none comes in time, and `Closed` after the last."""
        feed = self._feed
        with feed.changed:
            if not feed.batches and not feed.ended and timeout != 0:
                forbid_blocking()
                feed.changed.wait_for(lambda: feed.batches or feed.ended, timeout)
            # `ended` is set after the last push, so it is read first.
            ended = feed.ended
            if not feed.batches:
                raise (feed.error or Closed("the stream has ended")) if ended else TimeoutError("no item came in time")
            batch, consumed = feed.batches[0]
            item = batch.popleft()
            if batch:
                return item
            feed.batches.popleft()
        if consumed:
            self._loop.post(consumed)
        return item

    def ready(self) -> Future[None]:
        """Completes once `get` would not block. It takes no item, so giving it up loses none."""
        feed = self._feed
        with feed.changed:
            if not feed.batches and not feed.ended:
                feed.arrival = feed.arrival or signal()
                return feed.arrival
        future = signal()
        future.set_result(None)
        return future

    def close(self) -> None:
        """Ends the stream after the items that have arrived."""
        self._unsubscribe()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        try:
            return self.get()
        except Closed:
            raise StopIteration from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while True:
            try:
                return self.get(0)
            except TimeoutError:
                await asyncio.wrap_future(self.ready())
            except Closed:
                raise StopAsyncIteration from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
