"""Every way that we wait: between attempts, in the background, and for work that can be left."""

import collections
import contextlib
import contextvars
import functools
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from noeta_sandbox.basics import bridge, forking
from noeta_sandbox.basics.debug import described, ignored
from noeta_sandbox.errors import SandboxError

T = TypeVar("T")
_Queued = tuple[Future[Any], Callable[[], Any]]

_log = logging.getLogger("noeta_sandbox")
# A round that is stuck on a frozen engine must not hold up `close`. Each can be left half done.
_JOIN_SECONDS = 60
# When the caller stops waiting for this thread.
_left_at = contextvars.ContextVar("left_at", default=math.inf)


class Wait:
    """The pauses between attempts at `what`, which double up to `longest`, within `seconds`."""

    def __init__(
        self, what: str, seconds: float | None, *, first: float = 0.005, longest: float = 0.5
    ) -> None:
        self._what = what
        self._pause = first
        self._longest = longest
        self._began = time.monotonic()
        self.deadline = math.inf if seconds is None else self._began + seconds

    def again(self, why: str | BaseException) -> bool:
        """Pauses before another attempt. False, at once, if there is no time for one."""
        if (now := time.monotonic()) + self._pause >= self.deadline:
            return False
        why = why if isinstance(why, str) else described(why)
        _log.debug("%s: again after %.1f ms: %s", self._what, 1000 * (now - self._began), why)
        bridge.sleep(self._pause)
        self._pause = min(2 * self._pause, self._longest)
        return True


class Loop:
    """One thread, which a forked child does not have until it starts its own."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = forking.lock()
        self._running: tuple[threading.Thread, threading.Event] | None = None
        forking.renew_in_child(self._forget)

    def start(self, loop: Callable[[threading.Event], None]) -> bool:
        """False if it runs already. `loop` returns once its event is set."""
        with self._lock:
            if self._running:
                return False
            stop = threading.Event()
            thread = threading.Thread(target=loop, args=(stop,), name=self._name, daemon=True)
            thread.start()
            self._running = thread, stop
            return True

    def stop(self, nudge: Callable[[], None] = lambda: None) -> bool:
        """False if it was not running. `nudge` ends any other wait of the loop's."""
        with self._lock:
            running, self._running = self._running, None
        if running:
            running[1].set()
            nudge()
            running[0].join(_JOIN_SECONDS)
        return running is not None

    def _forget(self) -> None:
        self._running = None


@contextlib.contextmanager
def surviving(consequence: str) -> Iterator[None]:
    """Logs any exception and goes on. One that is not ours gets its traceback."""
    try:
        yield
    except Exception as error:
        expected = isinstance(error, SandboxError | OSError)
        _log.warning("%s: %s", consequence, error, exc_info=not expected)


class Workers:
    """At most `limit` threads, which end when no work is left and never hold up an exit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = forking.lock()
        self._forget()
        forking.renew_in_child(self._forget)

    def submit(self, work: Callable[[], T], *, urgent: bool = False) -> Future[T]:
        outcome: Future[T] = Future()
        queued = outcome, functools.partial(contextvars.copy_context().run, work)
        with self._lock:
            (self._queue.appendleft if urgent else self._queue.append)(queued)
            if self._threads >= self._limit:
                return outcome
            self._threads += 1
        try:
            threading.Thread(target=self._work, name="noeta-worker", daemon=True).start()
        except RuntimeError:  # some versions start no thread once the interpreter begins to exit
            ignored()
            self._work()
        return outcome

    def forestall(self, result: object) -> bool:
        """Gives `result` to the first in the queue, if there is one, and drops its work."""
        with self._lock:
            queued = self._next()
        if queued:
            queued[0].set_result(result)
        return queued is not None

    def _work(self) -> None:
        while True:
            with self._lock:
                if not (queued := self._next()):
                    self._threads -= 1
                    return
            try:
                queued[0].set_result(queued[1]())
            except BaseException as error:
                queued[0].set_exception(error)

    def _next(self) -> _Queued | None:
        while self._queue:
            if (queued := self._queue.popleft())[0].set_running_or_notify_cancel():
                return queued
        return None

    def _forget(self) -> None:
        self._queue = collections.deque[_Queued]()
        self._threads = 0


_chores = Workers(16)


def aside(work: Callable[[], T], *, needed: bool = False, workers: Workers = _chores) -> T:
    """Keeps blocking work off an event loop, and elsewhere just does it.

    A cancelled caller waits for work that has begun, or is `needed`, so as to clean up after it.
    """
    if not bridge.on_loop():
        return work()
    outcome = workers.submit(work)
    try:
        bridge.finished(outcome)
    except BaseException:
        if (needed or not outcome.cancel()) and bridge.finished(outcome):
            with surviving("A cancelled call also failed"):
                outcome.result()
        raise
    return outcome.result()


def finished_by(
    deadline: float,
    work: Callable[[], T],
    dispose: Callable[[T], None] = lambda _: None,
    submit: Callable[[Callable[[], T]], Future[T]] | None = None,
) -> T | None:
    """None if it is not done by then. If it has begun it goes on, and `dispose` gets its result."""
    if _left_at.get() <= deadline < math.inf:  # another thread keeps the time already
        return work()

    def watched() -> T:
        _left_at.set(deadline)
        return work()

    def abandon(late: Future[T]) -> None:
        if late.exception() is None:
            dispose(late.result())

    outcome, in_time = (submit or Workers(1).submit)(watched), False
    try:
        left = None if deadline == math.inf else max(0, deadline - time.monotonic())
        in_time = bridge.finished(outcome, left)
    finally:
        if not (in_time or (submit and outcome.cancel())):
            outcome.add_done_callback(abandon)
    return outcome.result() if in_time else None
