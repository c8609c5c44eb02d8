"""Keeping the rewind of a sandboxed task off the host.

The SDK undoes Write and Edit in the sandbox that the rewound state names, and otherwise on the
host. A subtask's state names none, nor does the state before the opening message. The event log
always does, so we go by that.
"""

import functools
from typing import Any

from noeta.sdk import Client, DriveOutcome, EventEnvelope


@functools.cache
def guard_rewinds() -> None:
    """Wraps `Client.rewind` for the whole process. Tasks that have no sandbox are left to it."""
    unguarded = Client.rewind

    @functools.wraps(unguarded)
    def rewind(self: Client, task_id: str, **arguments: Any) -> DriveOutcome:
        if not (binding := _binding(self, task_id)):
            return unguarded(self, task_id, **arguments)
        # Only now, so that an SDK that has moved its private parts breaks no other use.
        from noeta_sandbox.api import sdk

        return sdk.rewind_in_sandbox(self, task_id, binding, **arguments)

    Client.rewind = rewind  # type: ignore[method-assign]


def keep_in_sandbox(client: Client) -> None:
    """An unguarded rewind, in any process, may have dropped the sandbox from a task's state."""
    from noeta_sandbox.api import sdk

    def recorded(task_id: str) -> str | None:
        return binding.payload.exec_env_ref if (binding := _binding(client, task_id)) else None

    sdk.fall_back_on_recorded_sandbox(client, recorded)


def _binding(client: Client, task_id: str) -> EventEnvelope | None:
    """The event that gave the task, or the root of a subtask, its sandbox."""
    events = client.events(task_id)
    if events and (parent := events[0].payload.parent_task_id):
        return _binding(client, parent)
    return next((e for e in events if e.type == "TaskHostBound" and e.payload.exec_env_ref), None)
