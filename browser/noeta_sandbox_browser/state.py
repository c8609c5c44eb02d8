"""What outlives a crash of Chromium or of this process."""

import json
from pathlib import Path
from typing import Any


class StateFile:
    """A JSON value on disk, replaced atomically and only when it changes."""

    def __init__(self, path: Path, default: Any) -> None:
        self._path = path
        self.value = json.loads(path.read_bytes()) if path.exists() else default

    def save(self, value: Any) -> None:
        if value == self.value:
            return
        draft = self._path.with_suffix(".draft")
        draft.write_text(json.dumps(value))
        draft.replace(self._path)
        self.value = value
