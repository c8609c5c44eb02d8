"""A line for each swallowed error. The browser is shipped apart from the daemon's `wire.debug`."""

import contextlib
import logging
import sys
from collections.abc import Iterator

logger = logging.getLogger(__name__)


def ignored(frames_up: int = 1) -> None:
    """Names only its type: Playwright's messages quote addresses and what was typed."""
    place = sys._getframe(frames_up).f_code.co_qualname
    logger.debug("%s ignored %s", place, type(sys.exception()).__name__)


@contextlib.contextmanager
def ignoring(*kinds: type[BaseException]) -> Iterator[None]:
    try:
        yield
    except kinds:
        ignored(frames_up=3)  # past this generator and contextlib
