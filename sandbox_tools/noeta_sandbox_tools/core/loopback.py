"""Connecting to the servers in the sandbox."""

import asyncio
import errno
import socket
import weakref

from noeta_sandbox_tools.wire.debug import ignoring

# Servers that listen on `localhost` take either address.
_ADDRESSES = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))
# On loopback, a connection that is not made in this time has found the server's queue full.
_PAUSES = (0, 0, 0.001, 0.004)
_LONGEST_PAUSE = 0.5
# As long as the kernel would try.
_CONNECT_SECONDS = 120
# Left alone, a stalled connection's buffers grow to 10 MB of the sandbox's memory.
_BUFFER = 256 * 1024


class Connector:
    """A port's connections are made in turn, and tried anew as soon as there may be room.

    The kernel would try a whole burst again after 1, 3 and 7 seconds, and overflow a short queue
    each time: Python's `http.server` has one of five.
    """

    def __init__(self) -> None:
        self._turns = weakref.WeakValueDictionary[int, asyncio.Lock]()

    async def connect(self, port: int) -> socket.socket:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                async with self._turns.setdefault(port, asyncio.Lock()):
                    pause = _PAUSES[-1]
                    while (connection := await _attempt(port)) is None:
                        await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
                    return connection
        except TimeoutError:
            raise OSError(
                errno.ETIMEDOUT, f"The server on port {port} accepts no connections"
            ) from None


async def _attempt(port: int) -> socket.socket | None:
    for family, address in _ADDRESSES:
        with ignoring(OSError), socket.socket(family) as connection:
            connection.setblocking(False)
            for buffer in (socket.SO_SNDBUF, socket.SO_RCVBUF):
                connection.setsockopt(socket.SOL_SOCKET, buffer, _BUFFER)
            for pause in _PAUSES:
                if pause:
                    await asyncio.sleep(pause)
                outcome = connection.connect_ex((address, port))
                if outcome in (0, errno.EISCONN):
                    return socket.socket(fileno=connection.detach())
                if outcome not in (errno.EINPROGRESS, errno.EALREADY):
                    break
            else:
                return None
    raise ConnectionRefusedError(errno.ECONNREFUSED, f"Nothing listens on port {port}")
