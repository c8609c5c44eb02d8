"""Who is using the sandbox, and so whether it may stop."""

import asyncio
import collections
import contextlib
from collections.abc import Iterator
from typing import Any

# A host with no connection left has died or closed, unless it is just now reconnecting.
_RECONNECT_SECONDS = 5
# An interrupt is usually followed at once by a release; let the kill finish.
_SETTLE_SECONDS = 2


class Presence:
    def __init__(self, idle_timeout: float | None) -> None:
        self._loop = asyncio.get_running_loop()
        self.stopping: asyncio.Future[str] = self._loop.create_future()
        self._idle_timeout = idle_timeout
        self._last_use = self._loop.time()
        self._work = 0
        self._quiet = asyncio.Event()
        self._quiet.set()
        self._connections: collections.Counter[str] = collections.Counter()
        self._last_seen: dict[str, float] = {}
        self._stop_if_idle()

    def stop(self, reason: str) -> None:
        if not self.stopping.done():
            self.stopping.set_result(reason)

    @contextlib.contextmanager
    def serving(self, host: str | None) -> Iterator[None]:
        self._begin()
        try:
            self._see(host)
            yield
        finally:
            self._end()
            if host in self._last_seen:  # unless it released meanwhile
                self._see(host)

    def busy_until(self, finished: asyncio.Future[Any]) -> None:
        """Work goes on after its client has left."""
        self._begin()
        finished.add_done_callback(lambda _: self._end())

    def connected(self, host: str) -> None:
        self._connections[host] += 1

    def disconnected(self, host: str) -> None:
        self._connections[host] -= 1
        if not self._connections[host]:
            del self._connections[host]

    async def drain(self, host: str | None, *, releasing: bool, unused_for: float) -> bool:
        """Stops unless work is running, another host holds the sandbox, or it was used lately."""
        if releasing and host:
            self._last_seen.pop(host, None)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._quiet.wait(), _SETTLE_SECONDS)
        self._forget_departed()
        if self._work or self._last_seen.keys() - {host} or self._unused() < unused_for:
            return False
        self.stop("released" if releasing else "expired")
        return True

    def _see(self, host: str | None) -> None:
        if host:
            if host not in self._last_seen:
                self._forget_departed()
            self._last_seen[host] = self._loop.time()

    def _forget_departed(self) -> None:
        now = self._loop.time()
        for host, seen in list(self._last_seen.items()):
            patience = self._idle_timeout if host in self._connections else _RECONNECT_SECONDS
            if patience is not None and now - seen > patience:
                del self._last_seen[host]

    def _begin(self) -> None:
        self._work += 1
        self._quiet.clear()

    def _end(self) -> None:
        self._work -= 1
        self._last_use = self._loop.time()
        if not self._work:
            self._quiet.set()

    def _unused(self) -> float:
        return 0 if self._work else self._loop.time() - self._last_use

    def _stop_if_idle(self) -> None:
        if self._idle_timeout is None:
            return
        if (left := self._idle_timeout - self._unused()) > 0:
            self._loop.call_later(left, self._stop_if_idle)
        else:
            self.stop("idle")
