"""Waiting for one object to change: on a watch, or by polling where there is none to be had."""

import time
from typing import Self

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.waiting import Wait
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.transport.apiserver.watch import Watch
from noeta_sandbox.transport.cluster import Cluster, Object

# After so long without news the object is read, since a proxy may hold a stream back.
_QUIET_SECONDS = 3
_FIRST_POLL, _LONGEST_POLL = 0.1, 0.3
# Most pods start or end by then, and there each pause adds to the call.
_EAGER_SECONDS = 3


class Sighting:
    """It reads the object once, and opens a watch only when someone has to wait."""

    def __init__(self, cluster: Cluster, kind: str, name: str) -> None:
        self._cluster = cluster
        self._kind, self._name = kind, name
        self._watch: Watch | None = None
        self._polls = False
        self._began = self._heard_at = time.monotonic()
        #: None if it does not exist.
        self.found = cluster.get(kind, name)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop_watching()

    def read_again(self) -> None:
        """After a change of our own, of whose steps the watch has yet to tell."""
        self._stop_watching()
        self.found = self._cluster.get(self._kind, self._name)

    def wait(self, seconds: float) -> None:
        """Brings `found` up to date, at its next change or in about `seconds` at the latest."""
        if not self._polls:
            with ignoring(SandboxError, OSError):
                self._listen(seconds)
                return
            self._polls = True
            self._stop_watching()
        is_early = time.monotonic() - self._began < _EAGER_SECONDS
        pause = min(seconds, _FIRST_POLL if is_early else _LONGEST_POLL)
        Wait(f"{self._kind}/{self._name}", None, first=pause).again("it has no watch")
        self.found = self._cluster.get(self._kind, self._name)

    def _listen(self, seconds: float) -> None:
        if self._watch is None:
            if not self._cluster.may_watch(self._kind):
                raise ConnectionError("it may not be watched")
            # The object's own version may be too old to watch from. A list's never is.
            before, fields = self.found, f"metadata.name={self._name}"
            page = next(self._cluster.pages(self._kind, "", fields))
            self.found = next(iter(page["items"] or []), None)
            if before and self.found is None:
                return
            version = page["metadata"]["resourceVersion"]
            self._watch = self._cluster.watch(self._kind, "", fields, version)
            self._heard_at = time.monotonic()
            if _version(self.found) != _version(before):
                return
        if change := self._watch.next(min(seconds, _QUIET_SECONDS)):
            self.found = None if change.is_deleted else change.found
            self._heard_at = time.monotonic()
        elif time.monotonic() - self._heard_at >= _QUIET_SECONDS:
            if _version(self._cluster.get(self._kind, self._name)) != _version(self.found):
                raise ConnectionError("its watch is behind")
            self._heard_at = time.monotonic()

    def _stop_watching(self) -> None:
        if self._watch:
            self._watch.close()
        self._watch = None


def _version(found: Object | None) -> str | None:
    return found["metadata"]["resourceVersion"] if found else None
