"""The daemon's TCP port."""

import socket
from collections.abc import Mapping

from noeta_sandbox_tools import wire

BACKLOG = 512
# Where hosts written for the AIO Sandbox image expect it.
_STANDALONE_PORT = 8080
# Within two minutes, notice a host whose machine vanished without closing its connections.
_KEEPALIVE = {socket.TCP_KEEPIDLE: 60, socket.TCP_KEEPINTVL: 10, socket.TCP_KEEPCNT: 6}


def listen(env: Mapping[str, str]) -> socket.socket:
    """Connections inherit its options. asyncio turns off their delay only if it names TCP."""
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        listener.setsockopt(socket.IPPROTO_TCP, option, value)
    listener.bind(("0.0.0.0", int(env.get(wire.ENV_PORT, _STANDALONE_PORT))))
    listener.listen(BACKLOG)
    return listener
