"""Allocations under an id of the client's, which can be repeated and undone.

Such a sandbox is pending until the client confirms it. So whatever is lost on the way, or made
twice by two replicas, the reaper soon takes what nobody has.
"""

import threading
import weakref
from collections.abc import Callable

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.errors import SandboxGone
from noeta_sandbox.records.models import Record


class Allocations:
    def __init__(
        self, live: Callable[[str], list[Record]], destroy: Callable[[str, str], None]
    ) -> None:
        self._live = live
        self._destroy = destroy
        self._lock = threading.Lock()
        self._turns = weakref.WeakValueDictionary[str, threading.Lock]()

    def once(self, request: str, task_id: str, make: Callable[[], str], *, reuse: bool) -> str:
        """The sandbox's id. `reuse` is for one that is whole as soon as it runs."""
        with self._turn(request):
            for record in self._made_by(request, task_id):
                if not record.pending or (reuse and record.state != "creating"):
                    return record.id
            self._remove_pending(request, task_id, "its allocation was repeated")
            return make()

    def undo(self, request: str, task_id: str) -> None:
        with self._turn(request):
            self._remove_pending(request, task_id, "its allocation was given up")

    def _remove_pending(self, request: str, task_id: str, reason: str) -> None:
        for record in self._made_by(request, task_id):
            if record.pending:
                with ignoring(SandboxGone):
                    self._destroy(record.id, reason)

    def _made_by(self, request: str, task_id: str) -> list[Record]:
        return [one for one in self._live(task_id) if one.request == request and not one.ended]

    def _turn(self, request: str) -> threading.Lock:
        with self._lock:
            return self._turns.setdefault(request, threading.Lock())
