"""A socket that blocks in a thread, and lets other tasks run on an event loop."""

import socket
import ssl
import time
from collections.abc import Callable, Mapping
from typing import Any

from noeta_sandbox.basics import bridge


def set_tcp_options(connection: socket.socket, options: Mapping[str, int]) -> None:
    """By name, since each system lacks some."""
    for name, value in options.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class Socket:
    """A connection may serve a blocking call and then an async one, so each use sets its mode."""

    def __init__(self, raw: Any) -> None:
        self._raw = raw
        self._timeout: float | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)  # for a library that takes this for its own socket

    def settimeout(self, seconds: float | None) -> None:
        self._timeout = seconds

    def gettimeout(self) -> float | None:
        return self._timeout

    def recv(self, size: int) -> bytes:
        data: bytes = self._do(self._raw.recv, size, writing=False)
        return data

    def send(self, data: bytes | memoryview) -> int:
        return int(self._do(self._raw.send, data, writing=True))

    def sendall(self, data: bytes) -> None:
        if not bridge.on_loop():
            self._do(self._raw.sendall, data, writing=True)
            return
        left, whole, began = memoryview(data), self._timeout, time.monotonic()
        while left:  # the timeout is for all of it, or a trickle could outlast any deadline
            self._timeout = whole and whole - (time.monotonic() - began)
            left = left[self.send(left) :]

    def fileno(self) -> int:
        return int(self._raw.fileno())

    def close(self) -> None:
        self._raw.close()

    def _do(self, operation: Callable[[Any], Any], argument: Any, *, writing: bool) -> Any:
        if not bridge.on_loop():
            self._raw.settimeout(self._timeout)
            return operation(argument)
        if self._raw.gettimeout() != 0:
            self._raw.settimeout(0)
        left, began = self._timeout, time.monotonic()
        bridge.take_turns()
        while True:
            try:
                return operation(argument)
            except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError) as error:
                to_write = writing and not isinstance(error, ssl.SSLWantReadError)
            if (
                self._timeout is not None
                and (left := self._timeout + began - time.monotonic()) <= 0
            ):
                raise TimeoutError("timed out")
            bridge.until_ready(self.fileno(), to_write, left)
