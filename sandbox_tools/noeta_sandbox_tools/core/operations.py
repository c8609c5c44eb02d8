"""At most once: a repeated operation id gets the running or recorded result."""

import asyncio
import collections
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar, cast

from noeta_sandbox_tools.core.background import Timer
from noeta_sandbox_tools.core.journal import Journal
from noeta_sandbox_tools.wire.shapes import encoded

# Results are kept for a client that lost the reply. It asks again within seconds.
_KEEP_SECONDS = 600
_KEEP_MEMORY = 3 * 1024**2
_KEEP_DISK = 256 * 1024**2
_FRESH_SECONDS = 5
_FRESH_LEEWAY = 5
_OVERHEAD = 3 * 1024


class OutcomeUnknown(Exception):
    pass


class Operation(Protocol):
    @property
    def finished(self) -> asyncio.Future[Any]: ...
    @property
    def memory_used(self) -> int: ...
    @property
    def disk_used(self) -> int: ...


OperationT = TypeVar("OperationT", bound=Operation)


class Call:
    """An operation whose whole result is one JSON document."""

    disk_used = 0

    def __init__(self, work: Coroutine[Any, Any, Any]) -> None:
        self.memory_used = 0
        self.finished = asyncio.create_task(self._run(work))

    async def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        result = await work
        self.memory_used = len(encoded(result))
        return result


class Operations:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self._known: dict[str, Operation] = {}
        self._finished: collections.deque[tuple[float, str]] = collections.deque()
        self._memory = 0
        self._disk = 0
        self._loop = asyncio.get_running_loop()
        self._expiry = Timer(self._expire)

    def once(
        self, name: str | None, first_sent_at: str | None, start: Callable[[], OperationT]
    ) -> OperationT:
        """Without a name, the caller has no way to ask again, and nothing is kept."""
        if name is None:
            return start()
        if earlier := self.earlier(name, first_sent_at):
            return cast(OperationT, earlier)
        self.journal.reserve(name)
        operation = self._known[name] = start()
        operation.finished.add_done_callback(lambda _: self._record(name))
        return operation

    def earlier(self, name: str, first_sent_at: str | None) -> Operation | None:
        """The running or recorded operation, or None if it certainly never started."""
        if name in self._known:
            return self._known[name]
        if self.journal.may_have_started(name, first_sent_at):
            raise OutcomeUnknown("outcome unknown")
        return None

    def forestall(self, name: str) -> Operation | None:
        """The operation if it has arrived. Otherwise it now never will start."""
        if name not in self._known:
            self.journal.reserve(name)
        return self._known.get(name)

    def _record(self, name: str) -> None:
        self._finished.append((self._loop.time() + _KEEP_SECONDS, name))
        self._count(self._known[name], 1)
        while len(self._finished) > 1 and self._is_over_budget():
            self._forget_oldest()
        self._expiry.start()

    def _is_over_budget(self) -> bool:
        """One large result must not push out another whose reply is still on its way."""
        age = self._loop.time() + _KEEP_SECONDS - self._finished[0][0]
        leeway = _FRESH_LEEWAY if age < _FRESH_SECONDS else 1
        return self._memory > leeway * _KEEP_MEMORY or self._disk > _KEEP_DISK

    def _expire(self) -> float | None:
        while self._finished and self._finished[0][0] <= self._loop.time():
            self._forget_oldest()
        return self._finished[0][0] + 1 - self._loop.time() if self._finished else None

    def _forget_oldest(self) -> None:
        self._count(self._known.pop(self._finished.popleft()[1]), -1)

    def _count(self, operation: Operation, sign: int) -> None:
        self._memory += sign * (operation.memory_used + _OVERHEAD)
        self._disk += sign * operation.disk_used
