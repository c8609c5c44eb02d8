"""Which sandbox a task uses, read from the SDK's event log."""

import functools
from typing import NamedTuple

from noeta.sdk import Client

from noeta_sandbox.api.provider import sandbox_id_of
from noeta_sandbox.api.rewinds import is_binding

_CACHED_TASKS = 65536
_BEFORE_BINDING = ("TaskCreated", "AgentBound")


class _Seen(NamedTuple):
    through: int | None = None
    sandboxes: tuple[str, ...] = ()
    parent: str | None = None
    is_known: bool = False


class Bindings:
    """Any process may move a task to another sandbox, so each question reads what is new."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._cell = functools.lru_cache(_CACHED_TASKS)(lambda task_id: [_Seen()])

    def own(self, task_id: str) -> str | None:
        """The sandbox of a root task or a fork. A subtask has none of its own."""
        return next(reversed(self.all_of(task_id)), None)

    def all_of(self, task_id: str) -> tuple[str, ...]:
        """Each sandbox that it has had, the present one last."""
        return self._read(task_id).sandboxes

    def used_by(self, task_id: str) -> str | None:
        parent = self._read(task_id).parent
        return self.used_by(parent) if parent else self.own(task_id)

    def is_subtask(self, task_id: str) -> bool:
        return bool(self._read(task_id).parent)

    def is_known(self, task_id: str) -> bool:
        """False while the task's first events are still being written."""
        return self._read(task_id).is_known

    def _read(self, task_id: str) -> _Seen:
        cell = self._cell(task_id)
        through, sandboxes, parent, is_known = cell[0]
        for event in () if parent else self._client.events_after(task_id, through):
            if through is None:
                parent = getattr(event.payload, "parent_task_id", None)
            if is_binding(event) and not parent:
                sandbox_id = sandbox_id_of(event.payload.exec_env_ref)
                sandboxes = (*(other for other in sandboxes if other != sandbox_id), sandbox_id)
            through = event.seq
            is_known = is_known or bool(parent) or event.type not in _BEFORE_BINDING
        cell[0] = seen = _Seen(through, sandboxes, parent, is_known)
        return seen
