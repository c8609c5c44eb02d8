"""Where a build's whole output goes: to a file, and to the debug log."""

import logging
import os
import tempfile
from collections import deque
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from noeta_sandbox.basics.debug import ignored, ignoring

_log = logging.getLogger("noeta_sandbox")
# Enough of a failed build's output to hold apt's or pip's own explanation.
_LINES_IN_ERROR = 15
_LOGS_KEPT = 20


class BuildLog:
    """A file that cannot be written fails no build: `path` is then None."""

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "logs"
        self._file: int | None = None
        self.path: str | None = None
        self.last_lines: deque[str] = deque(maxlen=_LINES_IN_ERROR)

    def __enter__(self) -> Self:
        with ignoring(OSError):
            for folder in (self._folder.parent, self._folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            prefix = f"build-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-"
            self._file, self.path = tempfile.mkstemp(".log", prefix, self._folder)
            earlier = set(self._folder.glob("build-????????T??????Z-*.log")) - {Path(self.path)}
            for old in sorted(earlier, reverse=True)[_LOGS_KEPT - 1 :]:
                old.unlink(missing_ok=True)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._file is not None:
            os.close(self._file)

    def add(self, line: str) -> None:
        self.last_lines.append(line)
        _log.debug("build: %s", line)
        if self._file is not None:
            try:
                os.write(self._file, f"{line}\n".encode(errors="replace"))
            except OSError:
                ignored()
                self.path = None
