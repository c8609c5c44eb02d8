"""Keeping a task in its latest sandbox, and off the host, through rewinds and forks.

The SDK undoes Write and Edit in the sandbox that the rewound state names, and otherwise on the
host. A subtask's state names none, nor does the state before the opening message, and that of an
early turn may name one that has been replaced. The event log always knows, so we go by that.
"""

import functools
from typing import Any

from noeta.sdk import Client, DriveOutcome, EventEnvelope

MOVED = (
    "The sandbox in which the conversation above took place is gone, and you are now in another. "
    "Its processes, browser pages and all outside /workspace and mounted folders were lost. "
    "/workspace may differ from what you last saw, so look before you rely on it."
)


@functools.cache
def guard_rewinds() -> None:
    """Wraps `rewind` and `fork` for the whole process. Tasks with no sandbox are left to them."""
    unguarded_rewind, unguarded_fork = Client.rewind, Client.fork

    @functools.wraps(unguarded_rewind)
    def rewind(self: Client, task_id: str, **arguments: Any) -> DriveOutcome:
        if not (bindings := bindings_of(self, task_id)):
            return unguarded_rewind(self, task_id, **arguments)
        # Only now, so that an SDK that has moved its private parts breaks no other use.
        from noeta_sandbox.api import sdk

        moved_at = _moved_at(self, task_id, bindings)
        try:
            return sdk.rewind_in_sandbox(self, task_id, bindings, moved_at, **arguments)
        finally:
            bind_again(self, task_id)

    @functools.wraps(unguarded_fork)
    def fork(self: Client, task_id: str, **arguments: Any) -> DriveOutcome:
        if not (move := _last_move(bindings_of(self, task_id))):
            return unguarded_fork(self, task_id, **arguments)
        from noeta_sandbox.api import sdk

        outcome, is_news = sdk.fork_into(self, task_id, move.payload, **arguments)
        if is_news:
            sdk.tell_model(self, self.events(outcome.task_id)[-1], MOVED, once="fork")
        return outcome

    Client.rewind = rewind  # type: ignore[method-assign]
    Client.fork = fork  # type: ignore[method-assign]


def keep_in_sandbox(client: Client) -> None:
    """An unguarded rewind, in any process, may have dropped the sandbox from a task's state."""
    from noeta_sandbox.api import sdk

    def recorded(task_id: str) -> str | None:
        return _ref(bindings[-1]) if (bindings := bindings_of(client, task_id)) else None

    sdk.fall_back_on_recorded_sandbox(client, recorded)


def bind_again(client: Client, task_id: str) -> None:
    """A rewind to before a task's move brings back the binding of the sandbox that it left."""
    from noeta_sandbox.api import sdk

    events = client.events(task_id)
    move = _last_move([event for event in events if is_binding(event)])
    steps = [event for event in events if is_binding(event) or event.type == "TaskRewound"]
    if not move or is_binding(steps[-1]) or sdk.ref_in_state(client, task_id) == _ref(move):
        return
    once = f"after {steps[-1].seq}"
    sdk.tell_model(client, move, MOVED, once=once)
    sdk.bind(client, move, _ref(move), once=once)


def bindings_of(client: Client, task_id: str) -> list[EventEnvelope]:
    """The events that gave the task, or the root of a subtask, a sandbox. The last one holds."""
    events = client.events(task_id)
    if events and (parent := events[0].payload.parent_task_id):
        return bindings_of(client, parent)
    return [event for event in events if is_binding(event)]


def is_binding(event: EventEnvelope) -> bool:
    return event.type == "TaskHostBound" and bool(event.payload.exec_env_ref)


def _ref(binding: EventEnvelope) -> str:
    return str(binding.payload.exec_env_ref)


def _last_move(bindings: list[EventEnvelope]) -> EventEnvelope | None:
    """The event that first named the latest sandbox, unless the task began there."""
    first = next((one for one in bindings if _ref(one) == _ref(bindings[-1])), None)
    return first if first and first is not bindings[0] else None


def _moved_at(client: Client, task_id: str, bindings: list[EventEnvelope]) -> int:
    """Undoing older edits would put old content over files that came afresh from the user."""
    if not (move := _last_move(bindings)):
        return -1
    if move.task_id == task_id:
        return move.seq
    return max(
        (e.seq for e in client.events(task_id) if e.occurred_at <= move.occurred_at), default=-1
    )
