"""A line in the debug log for each error that is swallowed, on the host or in the daemon."""

import contextlib
import sys
from types import TracebackType


def ignored() -> None:
    """For an `except` that goes on: a line for the error that it caught, and where."""
    import logging  # it would slow the start of the gate, which swallows nothing

    _, error, trace = sys.exc_info()
    if error and trace and (log := logging.getLogger("noeta_sandbox")).isEnabledFor(logging.DEBUG):
        log.debug("%s ignored %s", trace.tb_frame.f_code.co_qualname, described(error))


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
    name, module = type(error).__name__, type(error).__module__
    is_safe = module.startswith("noeta_sandbox") or (
        module == "builtins" and isinstance(error, OSError)
    )
    return f"{name}: {str(error)[:300]!a}" if is_safe else name
