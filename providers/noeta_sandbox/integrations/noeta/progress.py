"""How far a conversation has come, read from the SDK's event log."""

import functools
from typing import NamedTuple

from noeta.sdk import Client, EventEnvelope

from noeta_sandbox.integrations.noeta.timeline import Moment
from noeta_sandbox.integrations.noeta.undone import spawned_in

_CACHED_TASKS = 65536
_WORK = ("ToolCallStarted", "ToolResultRecorded")


class _Seen(NamedTuple):
    through: int | None = None
    parent: str | None = None
    work: int = 0
    subagents: tuple[str, ...] = ()
    rewind: EventEnvelope | None = None


class Progress:
    """Any process may drive a task, so each question reads what is new."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._cell = functools.lru_cache(_CACHED_TASKS)(lambda task_id: [_Seen()])

    def root_of(self, task_id: str) -> str:
        parent = self._read(task_id).parent
        return self.root_of(parent) if parent else task_id

    def family(self, task_id: str) -> list[str]:
        """The task, and its subagents at any depth."""
        subagents = self._read(task_id).subagents
        return [task_id, *(task for subagent in subagents for task in self.family(subagent))]

    def now(self, task_id: str) -> Moment:
        work = sum(self._read(task).work for task in self.family(task_id))
        return Moment(self._read(task_id).through or 0, work)

    def is_running(self, task_id: str) -> bool:
        """Whether a turn is under way, by the task itself or a subagent that it waits for."""
        root = self._client.task_status(task_id)
        if not root or root.status == "terminal" or root.wake_handle:
            return False
        statuses = map(self._client.task_status, self.family(task_id))
        return any(one and one.status in ("pending", "running") for one in statuses)

    def fresh_rewind(self, task_id: str) -> EventEnvelope | None:
        """The latest rewind, unless a turn has begun since."""
        return self._read(task_id).rewind

    def _read(self, task_id: str) -> _Seen:
        cell = self._cell(task_id)
        through, parent, work, subagents, rewind = cell[0]
        events = self._client.events_after(task_id, through)
        for event in events:
            if through is None:
                parent = getattr(event.payload, "parent_task_id", None)
            if event.type in ("TaskRewound", "TaskWoken"):
                rewind = event if event.type == "TaskRewound" else None
            through, work = event.seq, work + (event.type in _WORK)
        cell[0] = seen = _Seen(through, parent, work, (*subagents, *spawned_in(events)), rewind)
        return seen
