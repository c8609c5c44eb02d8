"""A connection to a daemon, however an engine made it, and the proof of who is at its end."""

import hmac
import secrets
import socket
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import httpcore

from noeta_sandbox.basics import forking, polling
from noeta_sandbox.basics.command_line import on_docker
from noeta_sandbox.errors import IncompatibleSandbox
from noeta_sandbox.records.models import Record
from noeta_sandbox.transport.sockets import Socket, set_tcp_options
from noeta_sandbox_tools import wire

ORIGIN = httpcore.Origin(b"http", b"sandbox", 80)
HTTP_FAULTS = (httpcore.NetworkError, httpcore.ProtocolError)
# Within half a minute, notice a peer that vanished without closing.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 25_000}
_MAX_GREETING, _MAX_REPLY = 1024, 4096


class Reply(NamedTuple):
    status: int
    headers: dict[bytes, bytes]
    body: bytes


class Channel(Protocol):
    """The part of a socket that we use. One that is not a socket must wait through a `Socket`."""

    def recv(self, size: int, /) -> bytes: ...
    def sendall(self, data: bytes, /) -> None: ...
    def settimeout(self, seconds: float | None, /) -> None: ...
    def fileno(self) -> int: ...
    def close(self) -> None: ...


class Stream(httpcore.NetworkStream):
    """Bounds each read and write by `deadline` too, so that no trickle can outlast it."""

    def __init__(self, channel: Channel) -> None:
        self.channel = Socket(channel) if isinstance(channel, socket.socket) else channel
        self.deadline: float | None = None
        #: Connects to the same address again, by a deadline.
        self.redial: Callable[[float], Stream] | None = None
        self._held: bytes | None = None
        self._closed = False
        forking.keep_from_child(self)

    def fileno(self) -> int:
        return -1 if self._closed else self.channel.fileno()

    def join_next_two_writes(self) -> None:
        """A head and a small body that arrive together wake the daemon once."""
        self._held = b""

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            self._bound(timeout)
            return self.channel.recv(max_bytes)
        except OSError as error:
            raise (httpcore.ReadTimeout if _ours(error) else httpcore.ReadError)(error) from error

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if self._held == b"":
            self._held = buffer
            return
        buffer, self._held = self._held + buffer if self._held else buffer, None
        try:
            if buffer:
                self._bound(timeout)
                self.channel.sendall(buffer)
        except OSError as error:
            raise (httpcore.WriteTimeout if _ours(error) else httpcore.WriteError)(error) from error

    def close(self) -> None:
        self._closed = True
        self.channel.close()

    def get_extra_info(self, info: str) -> Any:
        if info == "is_readable":  # on an idle connection, that means closed
            poll = polling.poll()
            poll.register(self.channel, polling.POLLIN)
            return bool(poll.poll(0))
        return None

    def _bound(self, timeout: float | None) -> None:
        if self.deadline is not None:
            left = self.deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError("timed out")
            timeout = min(timeout or left, left)
        self.channel.settimeout(timeout)


def _ours(error: OSError) -> bool:
    """The kernel's ETIMEDOUT is a broken connection, not our deadline."""
    return isinstance(error, TimeoutError) and error.errno is None


def by_address(address: str, record: Record, deadline: float, seconds: float) -> Stream:
    """`seconds` is for connecting, and `deadline` for the proof."""
    connection = socket.create_connection((address, wire.MANAGED_PORT), seconds)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    set_tcp_options(connection, _KEEPALIVE)
    stream = verified(connection, record, deadline, address)
    stream.redial = lambda by: by_address(address, record, by, seconds)
    return stream


def verified(channel: Channel, record: Record, deadline: float, address: str = "") -> Stream:
    """Addresses are reused, so the key goes to nobody who cannot show its hash first."""
    stream = Stream(channel)
    stream.deadline = deadline
    challenge = secrets.token_hex(16)
    try:
        asked = {wire.CHALLENGE_HEADER: challenge}
        headers = exchange(stream, "GET", "/health", asked, limit=_MAX_GREETING).headers
        expected = wire.proof(wire.key_hash(record.key), challenge, address).encode()
        if not hmac.compare_digest(headers.get(wire.PROOF_HEADER.encode(), b""), expected):
            raise ConnectionError("something other than this sandbox's daemon answered")
        if headers.get(wire.VERSION_HEADER.encode()) != str(record.wire).encode():
            raise IncompatibleSandbox(
                f"The daemon in image {record.blueprint.image!r} does not speak wire version "
                f"{record.wire}. Rebuild the image on this release's with {on_docker('build')}."
            )
    except BaseException:
        stream.close()
        raise
    return stream


def exchange(
    stream: Stream,
    method: str,
    path: str,
    headers: dict[str, str],
    content: bytes | None = None,
    limit: int = _MAX_REPLY,
) -> Reply:
    """One request with a short reply, on a connection that no link has yet."""
    body = b""
    try:
        with httpcore.HTTP11Connection(ORIGIN, stream).stream(
            method, f"http://sandbox{path}", headers=[*headers.items()], content=content
        ) as response:
            for chunk in response.iter_stream():
                if len(body := body + chunk) > limit:
                    raise ConnectionError("the daemon's reply is too long")
    except httpcore.TimeoutException as error:
        raise TimeoutError("the daemon does not answer") from error
    except HTTP_FAULTS as error:
        raise ConnectionError(f"the daemon does not answer ({error})") from error
    return Reply(response.status, {name.lower(): value for name, value in response.headers}, body)
