"""The daemon's first moments, in which each millisecond delays a sandbox's first answer."""

import gc
import os
import sys

if __name__ == "__main__":
    gc.disable()  # until it has loaded
    # asyncio loads TLS if it can, which costs a tenth of the start and of the idle memory.
    sys.modules["ssl"] = None  # type: ignore[assignment]
    from noeta_sandbox_tools.server.listener import listen

    # First, so that a host waits in the socket's queue and need not try again and again.
    listener = listen(os.environ)
    from noeta_sandbox_tools.server.main import run

    run(listener)
