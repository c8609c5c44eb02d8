"""Holds a pod back until its NetworkPolicy is seen to work: `gate ADDRESS ALLOWED FORBIDDEN`.

One server listens on both ports, and only the pod's own policy tells them apart.
"""

import socket
import sys
import time

from noeta_sandbox_tools import wire

_CONNECT_SECONDS = 1
# Some network plugins apply a policy a few seconds after the pod has started.
_GRACE_SECONDS = 6
# A single lost packet must not pass for a policy.
_REFUSALS = 2


def is_enforced(address: str, allowed: int, forbidden: int) -> bool:
    refusals, give_up = 0, None
    while True:
        if not _answers(address, allowed):
            refusals = 0  # the server is not up, so its silence proves nothing
        elif refusals == _REFUSALS:
            return True
        elif _answers(address, forbidden):
            refusals, give_up = 0, give_up or time.monotonic() + _GRACE_SECONDS
            if time.monotonic() > give_up:
                return False
        else:
            refusals += 1
        time.sleep(0.1)


def _answers(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), _CONNECT_SECONDS).close()
    except OSError:
        return False
    return True


if __name__ == "__main__":
    sys.exit(0 if is_enforced(sys.argv[1], *map(int, sys.argv[2:])) else wire.UNENFORCED)
