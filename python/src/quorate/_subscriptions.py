"""Subscriptions: cursors, credit and resuming (spec/subscriptions.md)."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from . import _wire as wire
from ._codec import codec_of
from ._errors import QuorateError, Unavailable, refused
from ._frames import checked
from ._link import Link
from ._loop import wait_for
from ._router import Router

_WINDOW = 1 << 20
_TOPICS = codec_of(list[wire.Topic])


class Feed(ABC):
    """What one subscription's updates go to."""

    once = False
    is_view = False
    """Whether the application reads it in place, and so expects to find its own writes in it."""

    def __init__(self, *topics: wire.Topic, after: int | None = None) -> None:
        self.topics = list(topics)
        checked(_TOPICS, self.topics)
        checked(codec_of(int), after or 0)
        self.cursor = after
        self.id = self.updates = self.owed = self.unconsumed = 0
        self.live = self.deferred = False
        self.ready = asyncio.Event()
        self.error: QuorateError | None = None

    @abstractmethod
    def apply(self, update: wire.Update, consumed: Callable[[], None]) -> None:
        """Takes an update, sets `ready` once the feed is of use, and in time calls `consumed` on the loop."""

    def end(self, error: QuorateError | None) -> None:
        self.error = error
        self.ready.set()


class Subscriptions:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._ids = itertools.count(1)
        self._feeds: dict[int, Feed] = {}
        self._views: set[Feed] = set()
        self._behind: set[Feed] = set()
        """The feeds that are not live."""
        self._unanswered: set[int] = set()
        self._held: list[tuple[int, Callable[[], None]]] = []
        router.handlers[wire.Updated] = self._updated
        router.handlers[wire.Progress] = self._progressed
        router.handlers[wire.SubscriptionRefused] = self._refused
        router.on_attach.append(self._moved)

    def is_waiting(self) -> bool:
        return bool(self._unanswered or self._held)

    def add(self, feed: Feed) -> None:
        feed.id, feed.owed, feed.live = next(self._ids), 0, False
        self._feeds[feed.id] = feed
        self._behind.add(feed)
        self._subscribe(feed)

    def _subscribe(self, feed: Feed) -> None:
        # Each move brings a whole new window, which must not pile up in front of a slow reader.
        feed.deferred = feed.unconsumed >= _WINDOW
        if feed.deferred:
            return
        self._unanswered.add(feed.id)
        fresh = feed.cursor is None or not feed.updates
        self._send(wire.Subscribe(wire.Subscription(feed.id, feed.topics, _WINDOW, fresh, feed.once, feed.cursor)))
        self._router.expect_answer()

    async def open(self, feed: Feed, timeout: float) -> None:
        """Adds a feed, and waits until it is ready. The time-out is for each page, so that any size can be read."""
        self.add(feed)
        try:
            while not feed.ready.is_set():
                updates = feed.updates
                await wait_for(feed.ready, timeout)
                if feed.updates == updates and not feed.ready.is_set():
                    raise Unavailable(f"timed out: {self._router.diagnosis()}")
            if feed.error:
                raise feed.error
        except BaseException:
            self.remove(feed)
            raise

    def remove(self, feed: Feed, error: QuorateError | None = None) -> None:
        if self._feeds.pop(feed.id, None):
            self._send(wire.Unsubscribe(feed.id))
            self._views.discard(feed)
            self._behind.discard(feed)
            self._unanswered.discard(feed.id)
            feed.end(error)
            self._release()

    def close(self, error: QuorateError | None) -> None:
        for feed in list(self._feeds.values()):
            self.remove(feed, error)

    def when_shown(self, link: Link, revision: int, then: Callable[[], None]) -> None:
        """Calls back once every view has a write that `link` has confirmed."""
        if not self._views or (link is self._router.usable() and self._views.isdisjoint(self._behind)):
            then()
            return
        if not self._held:
            self._send(wire.Ping())
            self._router.expect_answer()
        self._held.append((revision, then))

    def _release(self) -> None:
        if held := self._held:
            shown = min((feed.cursor or 0 for feed in self._views), default=1 << 64)
            self._held = [item for item in held if item[0] > shown]
            for revision, then in held:
                if revision <= shown:
                    then()

    def _send(self, message: wire.Message) -> None:
        if self._router.link:
            self._router.link.send(message)

    def _moved(self) -> None:
        feeds, self._feeds = self._feeds, {}
        self._unanswered.clear()
        for feed in feeds.values():
            self.add(feed)

    def _updated(self, link: Link, message: wire.Updated) -> None:
        update = message.update
        if feed := self._feeds.get(update.id):
            self._unanswered.discard(update.id)
            feed.unconsumed += update.cost
            feed.apply(update, partial(self._credit, feed, update.id, update.cost))
            if update.id not in self._feeds:
                return
            feed.updates += 1
            feed.cursor = update.reached.revision if update.reached else None
            feed.live = update.live
            self._behind.discard(feed) if feed.live else self._behind.add(feed)
            if update.reached and feed.once:
                self.remove(feed)
            elif update.reached and feed.is_view:
                self._views.add(feed)
            self._release()

    def _credit(self, feed: Feed, subscription: int, cost: int) -> None:
        feed.unconsumed -= cost
        if subscription in self._feeds:
            feed.owed += cost
            if feed.owed >= _WINDOW // 4:
                self._send(wire.Credit(subscription, feed.owed))
                feed.owed = 0
        elif feed.deferred and feed.id in self._feeds:
            self._subscribe(feed)

    def _progressed(self, link: Link, progress: wire.Progress) -> None:
        for feed in self._feeds.values():
            if feed.live:
                feed.cursor = max(feed.cursor or 0, progress.state.revision)
        self._release()

    def _refused(self, link: Link, message: wire.SubscriptionRefused) -> None:
        if feed := self._feeds.get(message.id):
            self.remove(feed, refused(message.refusal))
