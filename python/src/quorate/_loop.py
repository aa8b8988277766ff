"""The background thread, and the ways between it and the application's threads."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, InvalidStateError
from functools import update_wrapper
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from ._errors import Closed

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


class Loop(threading.Thread):
    """All of a handle's state lives on this thread. Only `post` and `submit` are for other threads."""

    def __init__(self) -> None:
        super().__init__(name="quorate", daemon=True)
        self.aio = asyncio.new_event_loop()
        self.why_closed = "this handle is closed"
        self.stopped = signal()
        self._inbox: deque[Callable[[], object]] = deque()
        self._lock = threading.RLock()  # A finalizer may post in the middle of a post.
        self._draining = False
        self._sealed = False
        self._tasks: set[asyncio.Task[Any]] = set()

    def run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self.aio):
                self.aio.run_forever()
        finally:
            self.stopped.set_result(None)

    def post(self, action: Callable[[], object]) -> bool:
        """Runs the action soon, unless the loop is sealed."""
        with self._lock:
            if self._sealed:
                return False
            self._inbox.append(action)
            if not self._draining:
                self._draining = True
                self.aio.call_soon_threadsafe(self._drain)
        return True

    def _drain(self) -> None:
        try:
            # A bounded share, so that a flood of calls can't hold up a renewal.
            for _ in range(min(len(self._inbox), 256)):
                self._inbox.popleft()()
        finally:
            with self._lock:
                self._draining = bool(self._inbox)
                if self._draining:
                    self.aio.call_soon(self._drain)

    def seal(self) -> None:
        """Runs what has been posted, and takes no more."""
        with self._lock:
            self._sealed = True
        while self._inbox:
            self._inbox.popleft()()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self.aio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def submit(self, work: Callable[[], Coroutine[Any, Any, T]]) -> Future[T]:
        """Runs a coroutine on the loop. Cancelling the future cancels it."""
        future: Future[T] = Future()

        def finish(task: asyncio.Task[T]) -> None:
            error = Closed(self.why_closed) if task.cancelled() else task.exception()
            with contextlib.suppress(InvalidStateError):
                future.set_exception(error) if error else future.set_result(task.result())

        def start() -> None:
            task = self.spawn(work())
            task.add_done_callback(finish)
            # The future must not refer to the task for good, or a dropped result would linger in a cycle.
            running = [task]
            task.add_done_callback(lambda _: running.clear())
            future.add_done_callback(lambda done: done.cancelled() and self.post(lambda: [t.cancel() for t in running]))

        if not self.post(start):
            future.set_exception(Closed(self.why_closed))
        return future


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


def signal() -> Future[None]:
    """A future that many may wait for, and so none may cancel."""
    future: Future[None] = Future()
    future.set_running_or_notify_cancel()
    return future


def forbid_blocking() -> None:
    if isinstance(threading.current_thread(), Loop):
        raise RuntimeError("a future's callback must not block; use the call's `.future` form")


class Call(Generic[P, T]):
    """A call that goes to the network: `call(...)` blocks, and `call.future(...)` does not."""

    def __init__(self, start: Callable[P, Future[T]]) -> None:
        self.future = start

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        forbid_blocking()
        future = self.future(*args, **kwargs)
        try:
            return future.result()
        except KeyboardInterrupt:
            future.cancel()
            raise


class method(Generic[S, P, T]):
    """Turns a method that returns a future into a `Call`."""

    def __init__(self, start: Callable[Concatenate[S, P], Future[T]]) -> None:
        self._start = start
        update_wrapper(self, start)  # type: ignore[arg-type]

    def __get__(self, instance: S, owner: type | None = None) -> Call[P, T]:
        if instance is None:
            return self  # type: ignore[return-value]  # For help().
        return Call(self._start.__get__(instance))
