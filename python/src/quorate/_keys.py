"""Keys by prefix: listings, watches and mirrors."""

import threading
import weakref
from collections.abc import Callable, ItemsView, Iterator, Mapping, ValuesView
from dataclasses import dataclass
from typing import Self

from . import _wire as wire
from ._loop import Loop
from ._streams import QueueFeed
from ._subscriptions import Feed


@dataclass(slots=True)
class KeyPut:
    """A key of the contents, or a later put. `last` marks the end of a transaction."""

    key: str
    value: bytes
    revision: int
    lease: int | None = None
    last: bool = False


@dataclass(slots=True)
class KeyDeleted:
    """A key was deleted. `last` marks the end of a transaction."""

    key: str
    revision: int
    last: bool = False


@dataclass(slots=True)
class Synced:
    """What came so far is the whole prefix at this revision."""

    revision: int


@dataclass(slots=True)
class Resync:
    """Changes were skipped. Forget what came so far: the contents follow again."""


WatchEvent = KeyPut | KeyDeleted | Synced | Resync


class Listing(dict[str, wire.Entry]):
    """Keys and their entries, as they were at `revision`."""

    revision = 0


class WatchFeed(QueueFeed[WatchEvent]):
    _synced = False

    def apply(self, update: wire.Update, consumed: Callable[[], None]) -> None:
        events: list[WatchEvent] = []
        if update.reset:
            self._synced = False
            if self.updates or self.cursor is not None:
                events.append(Resync())
        revision = 0
        for change, following in zip(update.changes, [*update.changes[1:], None], strict=False):
            last = revision > 0 and (following is None or type(following) is wire.Begin)
            if type(change) is wire.KeySet:
                events.append(KeyPut(change.key, change.entry.value, change.entry.revision, change.entry.lease, last))
            elif type(change) is wire.KeyRemoved:
                events.append(KeyDeleted(change.key, revision, last))
            elif type(change) is wire.Begin:
                revision = change.revision
        if update.reached and not self._synced:
            self._synced = True
            events.append(Synced(update.reached.revision))
        self.push(events, consumed)
        self.ready.set()


class CopyFeed(Feed):
    """Keeps a copy of a prefix. During a resync, `keys` stays the last whole one."""

    is_view = True

    def __init__(self, prefix: str, *, once: bool) -> None:
        super().__init__(wire.KeysTopic(prefix))
        self.once = once
        self.lock = threading.Lock()
        self.keys = self._building = Listing()

    def apply(self, update: wire.Update, consumed: Callable[[], None]) -> None:
        consumed()
        if update.reset:
            self._building = Listing()
        keys = self._building
        with self.lock:
            for change in update.changes:
                if type(change) is wire.KeySet:
                    keys[change.key] = change.entry
                elif type(change) is wire.KeyRemoved:
                    keys.pop(change.key, None)
            if update.reached:
                keys.revision = update.reached.revision
                self.keys = keys
                self.ready.set()


class Mirror(Mapping[str, wire.Entry]):
    """A local copy of a prefix that keeps itself up to date, until it is closed or dropped."""

    def __init__(self, loop: Loop, feed: CopyFeed, unsubscribe: Callable[[], None]) -> None:
        self._feed = feed
        self._unsubscribe = weakref.finalize(self, loop.post, unsubscribe)

    def snapshot(self) -> Listing:
        """All of it at one revision."""
        with self._feed.lock:
            copy = Listing(self._feed.keys)
            copy.revision = self._feed.keys.revision
        return copy

    def close(self) -> None:
        """Stops following."""
        self._unsubscribe()

    def __getitem__(self, key: str) -> wire.Entry:
        with self._feed.lock:
            return self._feed.keys[key]

    def __len__(self) -> int:
        with self._feed.lock:
            return len(self._feed.keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self.snapshot())

    def items(self) -> ItemsView[str, wire.Entry]:
        return self.snapshot().items()

    def values(self) -> ValuesView[wire.Entry]:
        return self.snapshot().values()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
