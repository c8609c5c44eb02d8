"""A reply that has no end, read a line at a time. httpcore would close it at the first timeout."""

import collections
import socket
import time
from collections.abc import Iterable

import h11

from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.transport.sockets import Socket, set_tcp_options

_PIECE = 256 * 1024
# Balancers forget a quiet connection after four minutes, and tell neither end.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Lines:
    """One GET on a connection of its own. Raises `OSError` once that is over, for any reason."""

    def __init__(self, connection: socket.socket) -> None:
        self._raw, self._socket = connection, Socket(connection)
        self._http = h11.Connection(h11.CLIENT)
        self._whole: collections.deque[bytes] = collections.deque()
        self._begun = b""
        forking.keep_from_child(connection)

    def ask(self, target: str, headers: Iterable[tuple[str, str]], seconds: float) -> int:
        """The reply's status."""
        set_tcp_options(self._raw, _KEEPALIVE)
        head = self._http.send(h11.Request(method="GET", target=target, headers=[*headers]))
        self._socket.settimeout(seconds)
        self._socket.sendall(head or b"")
        if not isinstance(reply := self._event(time.monotonic() + seconds), h11.Response):
            raise TimeoutError("timed out")
        return reply.status_code

    def next(self, seconds: float) -> bytes | None:
        """None if no whole line has come by then."""
        deadline = time.monotonic() + seconds
        while not self._whole:
            if (event := self._event(deadline)) is None:
                return None
            if not isinstance(event, h11.Data):
                raise ConnectionError("the reply has ended")
            *whole, self._begun = (self._begun + event.data).split(b"\n")
            self._whole += whole
        return self._whole.popleft()

    def interrupt(self) -> None:
        """Ends another thread's `next`. TLS's own `shutdown` would pull its state from under it."""
        with ignoring(OSError):
            socket.socket.shutdown(self._raw, socket.SHUT_RDWR)

    def close(self) -> None:
        self._raw.close()

    def _event(self, deadline: float) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                if (left := deadline - time.monotonic()) <= 0:
                    return None
                self._socket.settimeout(left)
                self._http.receive_data(self._socket.recv(_PIECE))
        except TimeoutError as error:
            if error.errno:  # the kernel's, for a peer that has vanished
                raise
            return None
        except h11.ProtocolError as error:
            raise ConnectionError(error) from error
        return event
