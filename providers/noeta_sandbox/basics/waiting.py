"""Every way that we wait: between attempts, in the background, and for work that can be left."""

import contextlib
import contextvars
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from typing import TypeVar

from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import described
from noeta_sandbox.errors import SandboxError

T = TypeVar("T")

_log = logging.getLogger("noeta_sandbox")
# A round that is stuck on a frozen engine must not hold up `close`. Each can be left half done.
_JOIN_SECONDS = 60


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
        time.sleep(self._pause)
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


def finished_by(
    deadline: float, work: Callable[[], T], dispose: Callable[[T], None] = lambda _: None
) -> T | None:
    """None if it is not done by then. It goes on, and `dispose` gets what comes of it."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    def abandon(late: Future[T]) -> None:
        if late.exception() is None:
            dispose(late.result())

    try:
        threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    except RuntimeError:  # some versions start no thread once the interpreter begins to exit
        return work()
    in_time = False
    try:
        in_time = bool(wait([outcome], max(0, deadline - time.monotonic())).done)
    finally:
        if not in_time:
            outcome.add_done_callback(abandon)
    return outcome.result() if in_time else None
