"""What outlives a crash of Chromium or of this process."""

import json
import logging
from pathlib import Path
from typing import Any

from .debug import ignored

logger = logging.getLogger(__name__)


class StateFile:
    """A JSON value on disk, replaced atomically and only when it changes.

    The browser works without it, so a file that cannot be read or written is only logged.
    """

    def __init__(self, path: Path, default: Any) -> None:
        self._path = path
        self.value = default
        try:
            stored = json.loads(path.read_bytes())
            if type(stored) is not type(default):
                raise ValueError(f"it holds no {type(default).__name__}")
            self.value = stored
        except FileNotFoundError:
            ignored()
        except (OSError, ValueError, RecursionError) as error:
            logger.warning("Starting without %s: %s", path, error)
        self._saved = self.value

    def save(self, value: Any) -> None:
        self.value = value
        if value == self._saved:
            return
        draft = self._path.with_suffix(".draft")
        try:
            draft.write_text(json.dumps(value))
            draft.replace(self._path)
            self._saved = value
        except OSError as error:
            logger.warning("Could not save %s: %s", self._path, error)
