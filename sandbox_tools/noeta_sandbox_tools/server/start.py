"""The daemon's first moments, in which each millisecond delays a sandbox's first answer."""

import gc
import os
import sys

from noeta_sandbox_tools.server import packed


def start() -> None:
    gc.disable()  # until it has loaded
    with packed.Packed():
        from noeta_sandbox_tools.server import listener

        # First, so that a host waits in the socket's queue and need not try again and again.
        socket = listener.listen(os.environ)
        _load()
    from noeta_sandbox_tools.server.main import run

    run(socket)


def _load() -> None:
    # asyncio loads TLS if it can, which costs a tenth of the start and of the idle memory.
    sys.modules["ssl"] = None  # type: ignore[assignment]
    import noeta_sandbox_tools.core.command_log  # the first command needs these two
    import noeta_sandbox_tools.core.profile
    import noeta_sandbox_tools.server.main  # noqa: F401


if __name__ == "__main__":
    if sys.argv[1:] == ["--pack"]:
        _load()
        packed.write()
    else:
        start()
