"""Joins standard input and output to the daemon's socket, for a host that arrives by exec."""

import os
import select
import signal
import socket
import sys
import time

# Abstract, so that no `rm -rf` can remove it.
SOCKET_NAME = "\0noeta-sandbox"
_START_SECONDS = 2
_CHUNK = 256 * 1024


def _connect() -> socket.socket:
    """Waiting here for a daemon that is still loading is far cheaper than another exec."""
    daemon, give_up = socket.socket(socket.AF_UNIX), time.monotonic() + _START_SECONDS
    while daemon.connect_ex(SOCKET_NAME):
        if time.monotonic() > give_up:
            raise ConnectionError("the daemon is not listening")
        time.sleep(0.004)
    return daemon


def main() -> None:
    # The daemon's last reply must get out while it asks everything else to stop.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    daemon = _connect()
    # Neither direction may block the other: a tunnel can be full both ways at once.
    pending = {daemon.fileno(): b"", 1: b""}
    target_of = {0: daemon.fileno(), daemon.fileno(): 1}
    for target in pending:
        os.set_blocking(target, False)
    while True:
        readable, writable, _ = select.select(
            [source for source, target in target_of.items() if not pending[target]],
            [target for target, data in pending.items() if data],
            [],
        )
        for target in writable:
            pending[target] = pending[target][os.write(target, pending[target]) :]
        for source in readable:
            if not (data := os.read(source, _CHUNK)):
                return
            pending[target_of[source]] = data


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"relay: {error}")
