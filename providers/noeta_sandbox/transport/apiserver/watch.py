"""The API server's stream of changes to some objects, in the order in which they were made."""

import json
from typing import Any, NamedTuple

from noeta_sandbox.errors import EngineUnavailable
from noeta_sandbox.transport.apiserver.lines import Lines


class Change(NamedTuple):
    found: dict[str, Any]
    is_deleted: bool


class Watch:
    def __init__(self, lines: Lines, version: str) -> None:
        self._lines = lines
        #: Where another watch goes on from this one.
        self.version = version
        #: How many changes and bookmarks have come.
        self.heard = 0

    def next(self, seconds: float) -> Change | None:
        """None if there is no news yet.

        After an `OSError`, watch again from `version`. After `EngineUnavailable` changes may be
        missing, as when the server no longer has that version (410), so list again.
        """
        if (line := self._lines.next(seconds)) is None:
            return None
        try:
            event = json.loads(line)
            kind, found = event["type"], event["object"]
            if kind == "ERROR":
                raise EngineUnavailable(f"The cluster ended a watch: {found.get('message')}")
            self.version = found["metadata"]["resourceVersion"]
        except (ValueError, KeyError, TypeError) as error:  # without the line, which may hold keys
            raise EngineUnavailable("Something other than the API server answered.") from error
        self.heard += 1
        return None if kind == "BOOKMARK" else Change(found, kind == "DELETED")

    def interrupt(self) -> None:
        self._lines.interrupt()

    def close(self) -> None:
        self._lines.close()
