"""A small HTTP/1.1 server on h11. Frameworks would double the start time and the idle memory."""

import asyncio
import contextlib
import functools
import json
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import h11

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.fences import Ticket
from noeta_sandbox_tools.wire.shapes import encoded

_READ_SIZE = 256 * 1024
# A peer that stalls in mid-transfer would otherwise keep the sandbox busy for ever.
_STALL_SECONDS = 600
# For what is held whole. Parsing it takes several times its size. A file's content never is.
MAX_DOCUMENT = 4 * 1024**2
JSON_HEADERS = {"content-type": "application/json"}
# `http.HTTPStatus` would slow every start.
_REASONS = {
    200: "OK", 202: "Accepted", 400: "Bad Request", 401: "Unauthorized", 404: "Not Found",
    405: "Method Not Allowed", 409: "Conflict", 422: "Unprocessable Entity",
    500: "Internal Server Error", 501: "Not Implemented", 503: "Service Unavailable",
}  # fmt: skip


class Response:
    def __init__(
        self,
        body: bytes | AsyncGenerator[bytes, None] = b"",
        status: int = 200,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.body = body
        self.status = status
        self.headers = dict(headers or {})


def json_response(
    document: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(encoded(document), status, {**JSON_HEADERS, **(headers or {})})


class Request:
    def __init__(self, head: h11.Request, connection: "Connection") -> None:
        self.method = head.method.decode()
        self.path, _, self.query = head.target.decode("latin-1").partition("?")
        self.headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
        self.connection = connection

    @functools.cached_property
    def arguments(self) -> dict[str, Any]:
        return json_object(self.headers.get(wire.ARGUMENTS_HEADER, "{}"))

    @functools.cached_property
    def ticket(self) -> Ticket | None:
        match json.loads(self.headers.get(wire.TICKET_HEADER, "null")):
            case None:
                return None
            case [str(task), int(number)] if 0 <= number <= wire.LAST_TICKET:
                return Ticket(task, number)
        raise ValueError("a ticket is a task and a number")

    async def read(self, limit: int = MAX_DOCUMENT) -> bytes:
        body = bytearray()
        async for chunk in self.connection.body():
            body += chunk
            if len(body) > limit:
                raise ValueError(f"this request holds at most {limit >> 20} MiB")
        return bytes(body)

    async def json(self) -> dict[str, Any]:
        """AIO's client sends no body for a call without arguments."""
        return json_object((await self.read()).decode() or "{}")


def json_object(text: str) -> dict[str, Any]:
    document = json.loads(text)
    if not isinstance(document, dict):
        raise ValueError("the request must be a JSON object")
    return document


class Peer(asyncio.StreamReaderProtocol):
    """Serves one connection, and notices its end also while nothing is reading from it."""

    def __init__(self, serve: Callable[["Connection"], Awaitable[None]]) -> None:
        self._lost: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        lost = self._lost
        super().__init__(
            asyncio.StreamReader(_READ_SIZE),
            lambda reader, writer: serve(Connection(reader, writer, lost)),
        )

    def eof_received(self) -> bool | None:
        self._lose()
        return super().eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._lose()
        super().connection_lost(exc)

    def _lose(self) -> None:
        if not self._lost.done():
            self._lost.set_result(None)


class Connection:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, lost: asyncio.Future[None]
    ) -> None:
        self.reader = reader
        self.writer = writer
        #: Done once the peer has closed its end. One that only stopped writing still gets a reply.
        self.lost = lost
        self._http = h11.Connection(h11.SERVER)

    @property
    def local_address(self) -> str:
        """The IP address that the peer reached, or nothing for the Unix socket."""
        name = self.writer.get_extra_info("sockname")
        return name[0] if isinstance(name, tuple) else ""

    async def requests(self) -> AsyncIterator[Request]:
        while isinstance(head := await self._next_event(None), h11.Request):
            yield Request(head, self)
            if self._http.our_state is not h11.DONE or self._http.their_state is not h11.DONE:
                return
            self._http.start_next_cycle()

    async def body(self) -> AsyncIterator[bytes]:
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        while self._http.their_state is h11.SEND_BODY:
            if isinstance(event := await self._next_event(_STALL_SECONDS), h11.Data):
                yield event.data

    async def respond(self, response: Response) -> None:
        # Clients read only after they have sent everything, and would see a reset instead.
        async for _ in self.body():
            pass
        headers = list(response.headers.items())
        if isinstance(response.body, bytes):
            headers.append(("content-length", str(len(response.body))))
        reason = _REASONS.get(response.status, "")
        head = h11.Response(status_code=response.status, headers=headers, reason=reason)
        if isinstance(response.body, bytes):
            await self._send(head, h11.Data(response.body), h11.EndOfMessage())
            return
        async with contextlib.aclosing(response.body) as chunks:
            await self._send(head)
            async for chunk in chunks:
                await self._send(h11.Data(chunk))
                await asyncio.sleep(0)  # a fast reader must not starve other requests
        await self._send(h11.EndOfMessage())

    async def _next_event(self, timeout: float | None) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            async with asyncio.timeout(timeout):
                self._http.receive_data(await self.reader.read(_READ_SIZE))
        return event

    async def _send(self, *events: h11.Event) -> None:
        self.writer.write(b"".join(self._http.send(event) or b"" for event in events))
        if self.writer.transport.get_write_buffer_size() or self.writer.is_closing():
            async with asyncio.timeout(_STALL_SECONDS):
                await self.writer.drain()
