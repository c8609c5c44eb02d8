"""Carrying one request to a daemon and its reply back, streamed, and never a second time."""

import contextlib
import socket
import threading
from collections.abc import Iterator

import anyio
import httpx
from anyio import from_thread
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from noeta_sandbox.backends.remote import protocol
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.errors import ProtocolError
from noeta_sandbox.provisioner.replies import next_piece
from noeta_sandbox.transport.link import Link
from noeta_sandbox.transport.stream import Stream
from noeta_sandbox_tools import wire

_WAKE = protocol.WAKE_HEADER.encode()
# No other header of a daemon's passes: it could forge one of ours, or set a cookie.
_FROM_DAEMON = (wire.JOURNAL_HEADER.encode(), wire.REFUSED_HEADER.encode(), b"content-length")
_OURS = [
    (protocol.ORIGIN_HEADER.encode(), protocol.FROM_SANDBOX.encode()),
    (b"content-type", b"application/octet-stream"),
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class Relay:
    """Engines dial blocking connections, so each relay has a thread."""

    def __init__(self, link: Link, path: str, scope: Scope, receive: Receive, send: Send) -> None:
        self._link = link
        self._path = path
        self._scope = scope
        self._receive = receive
        self._send = send
        self._body_read = anyio.Event()
        self._line = _Line()

    async def run(self, limiter: anyio.CapacityLimiter) -> None:
        """Raises httpx's error if the daemon's connection breaks, and ours if none can be made."""
        first, more = await next_piece(self._receive)
        if not more:
            self._body_read.set()
        content = self._body(first) if more else first
        fault: Exception = ClientDisconnect()
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(self._watch, group.cancel_scope)
                try:
                    await anyio.to_thread.run_sync(
                        self._carry, content, abandon_on_cancel=True, limiter=limiter
                    )
                except Exception as error:  # which the group would wrap
                    fault = error
                    group.cancel_scope.cancel()
                else:
                    group.cancel_scope.cancel()
                    return await self._finish()
        finally:
            self._line.cut()
        raise fault

    async def _finish(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._send({"type": "http.response.body"})

    async def _watch(self, relaying: anyio.CancelScope) -> None:
        await self._body_read.wait()
        await self._receive()  # after the body, only a disconnection comes
        relaying.cancel()

    def _body(self, first: bytes) -> Iterator[bytes]:
        yield first
        more = True
        while more:
            piece, more = from_thread.run(next_piece, self._receive)
            yield piece
        from_thread.run_sync(self._body_read.set)

    def _carry(self, content: bytes | Iterator[bytes]) -> None:
        given: list[tuple[bytes, bytes]] = self._scope["headers"]
        request = httpx.Request(
            self._scope["method"],
            f"http://sandbox{self._path}",
            headers=[(name, value) for name, value in given if name.startswith(b"x-noeta-")],
            content=content,
            extensions={"wake": (_WAKE, b"0") not in given, "on_stream": self._line.connect},
        )
        with contextlib.ExitStack() as stack:
            stack.callback(self._line.release)
            response = self._link.relay(request)
            stack.callback(response.close)
            stack.callback(self._line.release)  # before the connection returns to its pool
            self._reply(response)

    def _reply(self, response: httpx.Response) -> None:
        if not 200 <= (status := response.status_code) < 600 or status in (204, 304):
            raise ProtocolError(f"The sandbox answered {status}.")
        chunked = "transfer-encoding" in response.headers
        headers = [
            (name.lower(), value)
            for name, value in response.headers.raw
            if name.lower() in _FROM_DAEMON and not (chunked and name.lower() == b"content-length")
        ]
        self._pass({"type": "http.response.start", "status": status, "headers": headers + _OURS})
        assert isinstance(response.stream, httpx.SyncByteStream)
        for piece in response.stream:
            self._pass({"type": "http.response.body", "body": piece, "more_body": True})

    def _pass(self, message: dict[str, object]) -> None:
        from_thread.check_cancelled()
        from_thread.run(self._deliver, message)

    async def _deliver(self, message: dict[str, object]) -> None:
        await self._send(message)


class _Line:
    """Ends a thread's wait for a daemon once nobody wants the reply. A `close` would not."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None
        self._cut = False

    def connect(self, stream: Stream) -> None:
        with self._lock:
            if self._cut:
                raise ClientDisconnect
            # A duplicate, since the original's number may be reused as soon as it is closed.
            self._socket = socket.fromfd(
                stream.channel.fileno(), socket.AF_UNIX, socket.SOCK_STREAM
            )

    def cut(self) -> None:
        with self._lock, ignoring(OSError):
            self._cut = True
            if self._socket:
                self._socket.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        with self._lock:
            if self._socket:
                self._socket.close()
                self._socket = None
