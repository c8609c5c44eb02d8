"""Allocations under an id of the client's, which can be repeated and undone.

Such a sandbox is pending until the client confirms it. So whatever is lost on the way, or made
twice by two replicas, the reaper soon takes what nobody has.
"""

import threading
import weakref
from collections.abc import Callable

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.errors import SandboxGone
from noeta_sandbox.provisioner.holdings import Holdings
from noeta_sandbox.records.models import Record


class Allocations:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._turns = weakref.WeakValueDictionary[tuple[str, str], threading.Lock]()

    def once(
        self, own: Holdings, request: str, task_id: str, make: Callable[[], str], *, reuse: bool
    ) -> str:
        """The sandbox's id. `reuse` is for one that is whole as soon as it runs."""
        with self._turn(own, request):
            for record in (earlier := _made_by(own, request, task_id)):
                if not record.pending or (reuse and record.state != "creating"):
                    return record.id
            _remove_pending(own, earlier, "its allocation was repeated")
            return make()

    def undo(self, own: Holdings, request: str, task_id: str) -> list[str]:
        """The ids of what it destroyed."""
        with self._turn(own, request):
            made = _made_by(own, request, task_id)
            return _remove_pending(own, made, "its allocation was given up")

    def _turn(self, own: Holdings, request: str) -> threading.Lock:
        with self._lock:
            return self._turns.setdefault((own.tenant, request), threading.Lock())


def _remove_pending(own: Holdings, made: list[Record], reason: str) -> list[str]:
    pending = [record.id for record in made if record.pending]
    for sandbox_id in pending:
        with ignoring(SandboxGone):
            own.destroy(sandbox_id, reason)
    return pending


def _made_by(own: Holdings, request: str, task_id: str) -> list[Record]:
    return [one for one in own.of_task(task_id) if one.request == request and not one.ended]
