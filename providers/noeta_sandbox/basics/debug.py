"""The debug log. Callers give it names and ids, never a key, a command or a variable's value."""

import contextlib
import logging
import time
from collections.abc import Iterator

from noeta_sandbox_tools.wire.debug import described as described
from noeta_sandbox_tools.wire.debug import ignored as ignored
from noeta_sandbox_tools.wire.debug import ignoring as ignoring

_log = logging.getLogger("noeta_sandbox")


@contextlib.contextmanager
def timed(what: str, *arguments: object) -> Iterator[None]:
    """Logs how long the block took, and how it failed if it did."""
    began, outcome = time.monotonic(), ""
    try:
        yield
    except BaseException as error:
        outcome = f", {described(error)}"
        raise
    finally:
        _log.debug(f"{what}: %.1f ms%s", *arguments, 1000 * (time.monotonic() - began), outcome)
