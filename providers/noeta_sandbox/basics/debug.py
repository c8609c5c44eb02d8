"""The debug log. Callers give it names and ids, never a key, a command or a variable's value."""

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from types import TracebackType

from noeta_sandbox.errors import SandboxError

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


def ignored() -> None:
    """For an `except` that goes on: a line for the error that it caught, and where."""
    _, error, trace = sys.exc_info()
    if error and trace:
        _log.debug("%s ignored %s", trace.tb_frame.f_code.co_qualname, described(error))


class ignoring(contextlib.suppress):
    """`contextlib.suppress`, with a line for what it swallows."""

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> bool:
        swallowed = super().__exit__(kind, error, trace)
        if swallowed:
            ignored()
        return swallowed


def described(error: BaseException) -> str:
    """Another library's message may quote its input, and so a secret."""
    name = type(error).__name__
    built_in = isinstance(error, OSError) and type(error).__module__ == "builtins"
    return f"{name}: {str(error)[:300]!a}" if built_in or isinstance(error, SandboxError) else name
