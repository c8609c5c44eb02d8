"""What the faces share."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, TypeVar

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.operations import Call, Operation, OperationT
from noeta_sandbox_tools.core.sandbox import Core
from noeta_sandbox_tools.server.http import Request, Response, json_response
from noeta_sandbox_tools.wire import shapes
from noeta_sandbox_tools.wire.route import P, R, Route

Handler = Callable[Concatenate[Any, Request, P], Coroutine[Any, Any, R | Response]]
T = TypeVar("T")

#: By "METHOD /path": the face's name, and what answers for an instance of it.
SERVED: dict[str, tuple[str, Callable[[Any, Request], Awaitable[Response]]]] = {}


def serves(
    route: Route[P, R], *, guards_itself: bool = False
) -> Callable[[Handler[P, R]], Handler[P, R]]:
    """Marks the method that gets a route's checked arguments, and returns its reply.

    If the route mutates, the method runs at most once. One that must take in a body first, or that
    streams its reply, `guards_itself` with `call_once` or `once`.
    """

    def register(handler: Callable[..., Any]) -> Handler[P, R]:
        async def answer(face: Face, request: Request) -> Response:
            given = await request.json() if route.in_body else request.arguments
            arguments = shapes.fields(given, route.arguments, route.optional)
            if route.mutates and not guards_itself:
                reply = await face.call_once(request, lambda: handler(face, request, **arguments))
            else:
                reply = await handler(face, request, **arguments)
            return reply if isinstance(reply, Response) else json_response(reply or {})

        SERVED[route.line] = handler.__qualname__.partition(".")[0], answer
        return handler

    return register


class Face:
    def __init__(self, core: Core) -> None:
        self.core = core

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

    async def call_once(self, request: Request, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """For work of our own, which does end, and which no stop should cut short."""
        call = self._start_once(request, lambda: Call(work()))
        self.core.presence.busy_until(call.finished)
        result: T = await asyncio.shield(call.finished)
        return result

    def _start_once(self, request: Request, start: Callable[[], OperationT]) -> OperationT:
        self.core.fences.admit(request.ticket)  # again: its body may have been long in coming
        return self.core.operations.once(
            request.headers.get(wire.OPERATION_HEADER),
            request.headers.get(wire.JOURNAL_HEADER),
            start,
        )
