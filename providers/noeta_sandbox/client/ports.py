"""A port on this machine's loopback that leads to one inside the sandbox."""

import contextlib
import logging
import socket
import socketserver
import threading
from collections.abc import Callable

from noeta_sandbox.client.link import Link
from noeta_sandbox.client.pipes import Pipe
from noeta_sandbox.errors import ConfigError, SandboxError
from noeta_sandbox.loopback import LoopbackServer

_log = logging.getLogger("noeta_sandbox")
_CHUNK = 256 * 1024


class Forward(LoopbackServer):
    """Carries bytes and reads none, so HTTP, WebSockets and databases all work."""

    def __init__(self, link: Callable[[], Link], port: int, local_port: int) -> None:
        if not (0 < port < 65536 and 0 <= local_port < 65536):
            raise ConfigError(f"A port is a number from 1 to 65535, not {port} or {local_port}.")
        self.link = link
        self.port = port
        self.connections: dict[socket.socket, Pipe] = {}
        try:
            super().__init__(_Connection, f"noeta-port-{port}", local_port)
        except OSError as error:
            raise ConfigError(
                f"Cannot listen on local port {local_port}: {error.strerror}. Choose another."
            ) from error

    def stop(self) -> None:
        super().stop()
        for connection, pipe in list(self.connections.items()):
            pipe.close()
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Connection(socketserver.BaseRequestHandler):
    server: Forward
    request: socket.socket

    def handle(self) -> None:
        try:
            pipe = Pipe(self.server.link, port=self.server.port)
        except (OSError, SandboxError) as error:
            _log.warning("Cannot reach port %d of the sandbox: %s", self.server.port, error)
            return
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.server.connections[self.request] = pipe
        inward = threading.Thread(target=self._carry_inward, args=(pipe,), daemon=True)
        inward.start()
        ending = socket.SHUT_RDWR
        with contextlib.suppress(OSError, SandboxError):
            for data in pipe:
                self.request.sendall(data)
            ending = socket.SHUT_WR
        with contextlib.suppress(OSError):
            self.request.shutdown(ending)
        inward.join()
        pipe.close()
        del self.server.connections[self.request]

    def _carry_inward(self, pipe: Pipe) -> None:
        try:
            while data := self.request.recv(_CHUNK):
                pipe.write(data)
            pipe.end_writing()
        except (OSError, SandboxError):
            pipe.close()
