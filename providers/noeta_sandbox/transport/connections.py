"""An httpx transport over dialled connections, which it pools."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator

import httpcore
import httpx

from noeta_sandbox.basics import bridge, forking
from noeta_sandbox.basics.debug import ignoring, timed
from noeta_sandbox.basics.waiting import Workers, finished_by
from noeta_sandbox.errors import SandboxTimeout
from noeta_sandbox.transport.stream import HTTP_FAULTS, ORIGIN, Stream

#: Takes a deadline, and whether a stopped sandbox should be woken.
Dial = Callable[[float | None, bool], Stream]
_Open = tuple[httpcore.HTTP11Connection, Stream]

#: A dial that keeps to its deadline gets this long to say why it failed.
LAST_WORD_SECONDS = 0.5
# The SDK runs a few tools at once. Each relayed connection costs the sandbox a process.
_MAX_IDLE = 8
_SMALL = 64 * 1024
_REDIAL_SECONDS = 2


class DialTransport(httpx.BaseTransport):
    """Reads four request extensions.

    `deadline` is on the monotonic clock, and `dial_by` an earlier one for the dial alone. `wake`
    goes to the dial, and `on_stream` is called with the connection before anything is sent.
    In a forked child, the parent's connections look closed.
    """

    def __init__(self, dial: Dial, name: str = "the sandbox", dials_at_once: int = 4) -> None:
        self._dial = dial
        self._name = name
        self._diallers = Workers(dials_at_once)
        self._latest: Stream | None = None
        self._idle: list[_Open] = []
        self._max_idle = _MAX_IDLE
        self._lock = forking.lock()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        deadline = request.extensions.get("deadline")
        dial_by = request.extensions.get("dial_by", deadline)
        connection, stream = self._take() or self._open(request, dial_by)
        stream.deadline = deadline
        if on_stream := request.extensions.get("on_stream"):
            try:
                on_stream(stream)
            except BaseException:
                connection.close()
                raise
        url = httpcore.URL(scheme=b"http", host=ORIGIN.host, target=request.url.raw_path)
        assert isinstance(request.stream, httpx.SyncByteStream)
        if isinstance(request.stream, httpx.ByteStream) and 0 < len(request.content) <= _SMALL:
            stream.join_next_two_writes()
        with _as_httpx_errors():
            response = connection.handle_request(
                httpcore.Request(
                    request.method,
                    url,
                    headers=request.headers.raw,
                    content=iter(request.stream),
                    extensions=request.extensions,
                )
            )
        return httpx.Response(
            response.status,
            headers=response.headers,
            stream=_Body(response, lambda: self._give_back(connection, stream)),
            extensions=response.extensions,
        )

    def close(self) -> None:
        """Calls in flight go on, but no connection is kept after them."""
        with self._lock:
            idle, self._idle, self._max_idle = self._idle, [], 0
        for connection, _ in idle:
            connection.close()

    def _open(self, request: httpx.Request, deadline: float | None) -> _Open:
        """Dials block, so async calls queue for a thread, or a connection that comes free first."""

        wake = request.extensions["wake"]

        def dial() -> _Open:
            with timed("dial %s", self._name):
                stream = self._latest = self._redial(deadline) or self._dial(deadline, wake)
            return httpcore.HTTP11Connection(ORIGIN, stream), stream

        if not bridge.on_loop():
            return dial()
        give_up = (deadline or math.inf) + LAST_WORD_SECONDS
        # A kill has little time, and must not wait behind a crowd of new commands.
        submit = functools.partial(self._diallers.submit, urgent=request.method == "DELETE")
        opened: _Open | None = finished_by(give_up, dial, lambda late: late[0].close(), submit)
        if opened:
            return opened
        raise SandboxTimeout(
            f"Could not reach {self._name} in time. Try again, and check its host if this repeats."
        )

    def _redial(self, deadline: float | None) -> Stream | None:
        """An open connection shows where the daemon is, far more cheaply than the engine."""
        if (latest := self._latest) and latest.redial and latest.fileno() >= 0:
            with ignoring(OSError):
                return latest.redial(min(deadline or math.inf, time.monotonic() + _REDIAL_SECONDS))
        return None

    def _take(self) -> _Open | None:
        with self._lock:
            while self._idle:
                connection, stream = self._idle.pop()
                if not connection.has_expired():
                    return connection, stream
                connection.close()
        return None

    def _give_back(self, connection: httpcore.HTTP11Connection, stream: Stream) -> None:
        if connection.is_idle() and self._diallers.forestall((connection, stream)):
            return
        with self._lock:
            if connection.is_idle() and len(self._idle) < self._max_idle:
                self._idle.append((connection, stream))
                return
        connection.close()


class _Body(httpx.SyncByteStream):
    def __init__(self, response: httpcore.Response, on_close: Callable[[], None]) -> None:
        self._response = response
        self._on_close = on_close

    def __iter__(self) -> Iterator[bytes]:
        with _as_httpx_errors():
            yield from self._response.iter_stream()

    def close(self) -> None:
        self._response.close()
        self._on_close()


@contextlib.contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except httpcore.TimeoutException as error:
        raise httpx.ReadTimeout(str(error)) from error
    except HTTP_FAULTS as error:
        raise httpx.ReadError(str(error)) from error
