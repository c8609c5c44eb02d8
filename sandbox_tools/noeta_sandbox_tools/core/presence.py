"""Who is using the sandbox, and so whether it may stop."""

import asyncio
import collections
import contextlib
from collections.abc import Iterator
from typing import Any

from noeta_sandbox_tools.core.background import Timer

# A host with no connection left has died or closed, unless it is just now reconnecting.
_RECONNECT_SECONDS = 2
# An interrupt is usually followed at once by a release; let the kill finish.
_SETTLE_SECONDS = _RECONNECT_SECONDS + 0.5
_POLL = 0.02
# However short the idle timeout, whoever woke the sandbox must have time to reach it.
_FIRST_CALL_SECONDS = 60
# The longest that a model thinks between two tool calls: the SDK's default lease.
_TURN_SECONDS = 600


class Presence:
    def __init__(self, idle_timeout: float | None) -> None:
        self._loop = asyncio.get_running_loop()
        self.stopping: asyncio.Future[str] = self._loop.create_future()
        self._idle_timeout = idle_timeout
        self._last_use = self._loop.time()
        self._was_used = False
        self._work = 0
        self._jobs: set[asyncio.Future[Any]] = set()
        self._pending_stop = Timer(self._stop_if_left)
        self._connections: collections.Counter[str] = collections.Counter()
        self._last_seen: dict[str, float] = {}
        Timer(self._stop_if_idle).start()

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

    def busy_until(self, finished: asyncio.Future[Any], *, is_job: bool = False) -> None:
        """Work goes on after its client has left."""
        self._begin()
        if is_job:
            self._jobs.add(finished)
            finished.add_done_callback(self._jobs.discard)
        finished.add_done_callback(lambda _: self._end())

    def busy_while_followed(self, finished: asyncio.Future[Any], lost: asyncio.Future[Any]) -> None:
        """Until the work ends, or its client has left and has had time to come back."""
        over: asyncio.Future[None] = self._loop.create_future()

        def end(_: object = None) -> None:
            finished.remove_done_callback(end)
            lost.remove_done_callback(end_soon)
            if not over.done():
                over.set_result(None)

        def end_soon(_: object) -> None:
            self._loop.call_later(_RECONNECT_SECONDS, end)

        finished.add_done_callback(end)
        lost.add_done_callback(end_soon)
        self.busy_until(over)

    def is_connected(self, host: str) -> bool:
        return host in self._connections

    def connected(self, host: str) -> None:
        self._connections[host] += 1

    def disconnected(self, host: str) -> None:
        self._connections[host] -= 1
        if not self._connections[host]:
            if host in self._last_seen:
                self._see(host)  # its time to reconnect starts now
            del self._connections[host]

    def forget(self, host: str | None) -> None:
        self._last_seen.pop(host or "", None)

    async def may_stop(
        self, host: str | None, *, releasing: bool, unused_for: float, end_jobs: bool
    ) -> bool:
        """Not while work is running, another host holds the sandbox, or it was used lately."""
        if releasing:
            self.forget(host)
        give_up = self._loop.time() + (_SETTLE_SECONDS if releasing else 0)
        # A host may outwait its own last use, but with no time to outwait, it too is a holder.
        asking = {host} if unused_for else set()
        while (holders := self._holders() - asking) or self._work > len(self._jobs) * end_jobs:
            lasting = holders & self._connections.keys() or (self._jobs and not end_jobs)
            if lasting or self._loop.time() >= give_up:
                if releasing:
                    self._pending_stop.start()
                return False
            await asyncio.sleep(_POLL)
        return self._unused() >= unused_for

    def _stop_if_left(self) -> float | None:
        if self._holders() or self._unused() < _SETTLE_SECONDS:
            return 1
        self.stop("released")
        return None

    def _see(self, host: str | None) -> None:
        if host:
            if host not in self._last_seen:
                self._holders()
                self._pending_stop.cancel()  # a newcomer has taken the sandbox up again
            self._last_seen[host] = self._loop.time()

    def _holders(self) -> set[str]:
        """The hosts that may be in mid-turn. The others are forgotten."""
        now = self._loop.time()
        for host, seen in list(self._last_seen.items()):
            patience = _TURN_SECONDS if host in self._connections else _RECONNECT_SECONDS
            if now - seen > patience:
                del self._last_seen[host]
        return set(self._last_seen)

    def _begin(self) -> None:
        self._was_used = True
        self._work += 1

    def _end(self) -> None:
        self._work -= 1
        self._last_use = self._loop.time()

    def _unused(self) -> float:
        return 0 if self._work else self._loop.time() - self._last_use

    def _stop_if_idle(self) -> float | None:
        if self._idle_timeout is None:
            return None
        patience = max(self._idle_timeout, 0 if self._was_used else _FIRST_CALL_SECONDS)
        if (left := patience - self._unused()) > 0:
            return min(left, self._idle_timeout)
        self.stop("idle")
        return None
