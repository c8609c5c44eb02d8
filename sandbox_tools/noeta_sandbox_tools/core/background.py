"""Work that shares the daemon's one thread: it takes turns, and no fault ends it for good."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator

_TURN_SECONDS = 0.01
_RETRY_SECONDS = 1


class Turns:
    def __init__(self) -> None:
        self._over_at = time.monotonic() + _TURN_SECONDS

    async def share(self) -> None:
        """Lets other requests run, if this one has had its turn."""
        if time.monotonic() > self._over_at:
            await asyncio.sleep(0)
            self._over_at = time.monotonic() + _TURN_SECONDS


async def cooperatively(steps: Iterable[object]) -> None:
    turns = Turns()
    for _ in steps:
        await turns.share()


def log_failure(work: str) -> None:
    logging.getLogger("noeta_sandbox_tools").exception("%s failed", work)


@contextlib.contextmanager
def surviving(work: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        log_failure(work)


class Timer:
    """Repeats a step, which returns the seconds until its next time, or None when it is done."""

    def __init__(self, step: Callable[[], float | None]) -> None:
        self._step = step
        self._next: asyncio.TimerHandle | None = None

    def start(self) -> None:
        if self._next is None:
            self._run()

    def cancel(self) -> None:
        if self._next:
            self._next.cancel()
            self._next = None

    def _run(self) -> None:
        pause: float | None = _RETRY_SECONDS
        with surviving(self._step.__qualname__):
            pause = self._step()
        loop = asyncio.get_running_loop()
        self._next = None if pause is None else loop.call_later(pause, self._run)
