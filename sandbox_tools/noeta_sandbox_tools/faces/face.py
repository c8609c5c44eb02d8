"""What the faces share."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any, TypeVar

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.operations import Call, Operation, OperationT
from noeta_sandbox_tools.core.sandbox import Core
from noeta_sandbox_tools.server.http import Request, Response

Handler = Callable[[Request], Awaitable[Response]]
T = TypeVar("T")


class Face:
    def __init__(self, core: Core) -> None:
        self.core = core

    def routes(self) -> dict[str, Handler]:
        """Handlers by "METHOD /path"."""
        raise NotImplementedError

    def once(self, request: Request, start: Callable[[], OperationT]) -> OperationT:
        """Starts the request's operation, unless an earlier copy of the request did.

        It may never end, so it keeps the sandbox awake only while someone waits for it.
        """
        operation = self._start_once(request, start)
        self.core.presence.busy_while_followed(operation.finished, request.connection.lost)
        return operation

    def earlier(self, request: Request) -> Operation | None:
        name = request.headers.get(wire.OPERATION_HEADER)
        first_sent_at = request.headers.get(wire.JOURNAL_HEADER)
        return self.core.operations.earlier(name, first_sent_at) if name else None

    async def call_once(
        self, request: Request, work: Callable[[], Coroutine[Any, Any, dict[str, Any]]]
    ) -> dict[str, Any]:
        """For work of our own, which does end, and which no stop should cut short."""
        call = self._start_once(request, lambda: Call(work()))
        self.core.presence.busy_until(call.finished)
        return await asyncio.shield(call.finished)

    def _start_once(self, request: Request, start: Callable[[], OperationT]) -> OperationT:
        self.core.fences.admit(request.ticket)  # again: its body may have been long in coming
        return self.core.operations.once(
            request.headers.get(wire.OPERATION_HEADER),
            request.headers.get(wire.JOURNAL_HEADER),
            start,
        )


def in_workspace(path: str) -> str:
    return os.path.join(wire.WORKSPACE, path)


def required(document: Mapping[str, Any], name: str, kind: type[T]) -> T:
    value = document.get(name)
    if kind is float and type(value) is int:
        value = float(value)
    if not isinstance(value, kind):
        raise ValueError(f"'{name}' must be a {kind.__name__}")
    return value


def optional(document: Mapping[str, Any], name: str, kind: type[T]) -> T | None:
    return None if document.get(name) is None else required(document, name, kind)
