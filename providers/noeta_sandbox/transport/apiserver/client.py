"""Requests, streams and WebSockets, each shown again with new credentials if those are refused."""

import contextlib
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import httpcore
import websocket

from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.transport.apiserver import kubeconfig
from noeta_sandbox.transport.apiserver.credentials import Credential, Credentials
from noeta_sandbox.transport.apiserver.lines import Lines
from noeta_sandbox.transport.apiserver.route import Route
from noeta_sandbox.transport.stream import HTTP_FAULTS, ORIGIN, Stream

_CONNECT_SECONDS, _REPLY_SECONDS = 5, 30
_MAX_IDLE = 64
_SWITCHED, _OK, _UNAUTHORIZED = 101, 200, 401
_AGENT = "noeta-sandbox"


class Reply(NamedTuple):
    status: int
    body: bytes
    #: The seconds that `Retry-After` asks for.
    pause: int = 0
    #: A WebSocket with the status 101, or the `Lines` of a stream.
    socket: Any = None


class NotSent(ConnectionError):
    """No connection came about, so that any request may be repeated."""


class Client:
    """Raises `OSError` when there is no reply."""

    def __init__(self, paths: str, context: str | None) -> None:
        self.context = found = kubeconfig.load(paths, context)
        self.route = Route(found.cluster)
        self._credentials = Credentials(found, lambda: kubeconfig.load(paths, found.name))
        self._lock = forking.lock()
        self._idle: list[tuple[httpcore.HTTP11Connection, ssl.SSLContext]] = []
        self._max_idle = _MAX_IDLE

    def request(self, method: str, path: str, body: bytes | None) -> Reply:
        server = self.route.server
        url = httpcore.URL(scheme=ORIGIN.scheme, host=ORIGIN.host, target=server.path + path)
        headers = {
            "Host": server.netloc,
            "User-Agent": _AGENT,
            "Accept": "application/json, */*",
            "Content-Type": "application/json",
        }

        def attempt(credential: Credential) -> Reply:
            connection = self._take(credential.tls) or httpcore.HTTP11Connection(
                ORIGIN, Stream(self._connect(credential.tls, _CONNECT_SECONDS))
            )
            try:
                reply = connection.request(
                    method,
                    url,
                    headers=[*(headers | credential.headers).items()],
                    content=body,
                    extensions={"timeout": {"read": _REPLY_SECONDS, "write": _REPLY_SECONDS}},
                )
            except httpcore.TimeoutException as error:
                raise TimeoutError("timed out") from error
            except HTTP_FAULTS as error:
                cause = error.__cause__
                raise cause if isinstance(cause, OSError) else ConnectionError(error) from None
            self._give_back(connection, credential.tls)
            pause = next((v for name, v in reply.headers if name.lower() == b"retry-after"), b"")
            return Reply(reply.status, reply.content, int(pause) if pause.isdigit() else 0)

        return self._authenticated(attempt)

    def stream(self, path: str) -> Reply:
        """A GET whose reply goes on. Of a refusal, the body is its first line."""
        server = self.route.server
        headers = {"Host": server.netloc, "User-Agent": _AGENT, "Accept": "application/json"}

        def attempt(credential: Credential) -> Reply:
            try:
                lines, body = Lines(self._connect(credential.tls, _CONNECT_SECONDS)), b""
            except TimeoutError as error:  # an outage, and no sign that streams are held back
                raise NotSent(error) from error
            with contextlib.ExitStack() as unless_accepted:
                unless_accepted.callback(lines.close)
                sent = (headers | credential.headers).items()
                if (status := lines.ask(server.path + path, sent, _CONNECT_SECONDS)) == _OK:
                    unless_accepted.pop_all()
                    return Reply(status, b"", socket=lines)
                with ignoring(OSError):
                    body = lines.next(_CONNECT_SECONDS) or b""
                return Reply(status, body)

        return self._authenticated(attempt)

    def upgrade(self, path: str, protocols: str, deadline: float) -> Reply:
        """No step waits past `deadline`, but for a credential plugin and a name's lookup."""
        server = self.route.server
        url = f"{server.scheme.replace('http', 'ws')}://{server.netloc}{server.path}{path}"
        headers = {"User-Agent": _AGENT, "Sec-WebSocket-Protocol": protocols}

        def left(at_most: float) -> float:
            if (seconds := deadline - time.monotonic()) <= 0:
                raise TimeoutError("timed out")
            return min(seconds, at_most)

        def attempt(credential: Credential) -> Reply:
            connection = self._connect(credential.tls, left(_CONNECT_SECONDS))
            opened: Any = websocket.WebSocket()
            try:
                connection.settimeout(left(_REPLY_SECONDS))
                # A redirect would take the credentials elsewhere.
                opened.connect(
                    url, socket=connection, header=headers | credential.headers, redirect_limit=0
                )
                if opened.status == _SWITCHED:
                    return Reply(_SWITCHED, b"", socket=opened)
                reply = Reply(opened.status, b"")
            except websocket.WebSocketBadStatusException as refusal:
                reply = Reply(refusal.status_code, refusal.resp_body or b"")
            except websocket.WebSocketTimeoutException as error:
                raise TimeoutError("timed out") from error
            except (websocket.WebSocketException, ValueError, IndexError) as error:
                raise ConnectionError(error) from error
            finally:
                if not (opened.connected and opened.status == _SWITCHED):
                    connection.close()
            return reply

        return self._authenticated(attempt)

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._max_idle = self._idle, [], 0
        for connection, _ in idle:
            connection.close()

    def _authenticated(self, attempt: Callable[[Credential], Reply]) -> Reply:
        """What is refused for its credentials has had no effect, so any request may go again."""
        credential = self._credentials.current()
        try:
            if (reply := attempt(credential)).status != _UNAUTHORIZED:
                return reply
        except ssl.SSLError as error:  # a gateway refuses an old certificate in the handshake
            if not (credential.certificate and "ALERT" in str(error) and "CERT" in str(error)):
                raise
            ignored()
        credential.refused = True
        return attempt(self._credentials.current())

    def _connect(self, tls: ssl.SSLContext, seconds: float) -> socket.socket:
        try:
            return self.route.connect(tls, seconds)
        except (ConnectionError, ssl.SSLEOFError, socket.gaierror) as error:
            raise NotSent(error) from error

    def _take(self, tls: ssl.SSLContext) -> httpcore.HTTP11Connection | None:
        """In a forked child, the parent's connections look closed."""
        with self._lock:
            while self._idle:
                connection, made_with = self._idle.pop()
                if made_with is tls and not connection.has_expired():
                    return connection
                connection.close()
        return None

    def _give_back(self, connection: httpcore.HTTP11Connection, tls: ssl.SSLContext) -> None:
        with self._lock:
            if connection.is_idle() and len(self._idle) < self._max_idle:
                self._idle.append((connection, tls))
                return
        connection.close()
