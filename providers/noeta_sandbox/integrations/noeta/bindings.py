"""Which sandbox a task uses, read from the SDK's event log."""

import functools

from noeta.sdk import Client

from noeta_sandbox.api.provider import sandbox_id_of

_CACHED_TASKS = 65536
_BEFORE_BINDING = ("TaskCreated", "AgentBound")


class Bindings:
    """A task's binding never changes once it is written, so it is read once."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._cached = functools.lru_cache(_CACHED_TASKS)(self._read)

    def own(self, task_id: str) -> str | None:
        """The sandbox of a root task or a fork. A subtask has none of its own."""
        return self._lookup(task_id)[0]

    def used_by(self, task_id: str) -> str | None:
        own, parent = self._lookup(task_id)
        return self.used_by(parent) if parent else own

    def is_known(self, task_id: str) -> bool:
        """False while the task's first events are still being written."""
        try:
            self._cached(task_id)
        except LookupError:
            return False
        return True

    def _lookup(self, task_id: str) -> tuple[str | None, str | None]:
        try:
            return self._cached(task_id)
        except LookupError:
            return None, None

    def _read(self, task_id: str) -> tuple[str | None, str | None]:
        events = self._client.events(task_id)
        if events and (parent := getattr(events[0].payload, "parent_task_id", None)):
            return None, parent
        for event in events:
            if event.type == "TaskHostBound" and event.payload.exec_env_ref:
                return sandbox_id_of(event.payload.exec_env_ref), None
        if all(event.type in _BEFORE_BINDING for event in events):
            raise LookupError  # it is being created just now, so this must not be cached
        return None, None
