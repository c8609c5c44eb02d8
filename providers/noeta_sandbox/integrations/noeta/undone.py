"""Ending what a conversation has started since one of its events."""

from collections.abc import Iterable

from noeta.sdk import Client, EventEnvelope

from noeta_sandbox.calls.undone import EVERYTHING, end_work
from noeta_sandbox.transport.link import Link

_SPAWNING = ("SubtaskSpawned", "BackgroundSubagentStarted")


def end_work_since(client: Client, link: Link, task_id: str, seq: int) -> None:
    """Ends the commands and jobs of the event `seq` and all later ones, and of their subagents.

    Those subagents can never use the sandbox again, and the task only in calls that it has yet to
    start. So call this once a running turn has lost its lease, as it does in a rewind.
    """
    events = [event for event in client.events(task_id) if event.seq >= seq]
    end_work(link, {task_id: range(seq, events[-1].seq + 1 if events else seq)})
    # Each is shut out before its events are read, so that none of its own subagents is missed.
    subagents = spawned_in(events)
    while subagents:
        end_work(link, dict.fromkeys(subagents, EVERYTHING))
        subagents = spawned_in(event for task in subagents for event in client.events(task))


def cancel_background_since(client: Client, task_id: str, seq: int) -> None:
    """Else each goes on asking its model, and its report begins a turn of the conversation."""
    for event in client.events_after(task_id, seq - 1):
        if event.type == "BackgroundSubagentStarted":
            status = client.task_status(event.payload.subtask_id)
            if status and status.status != "terminal":
                client.cancel(event.payload.subtask_id, reason="rewound")


def spawned_in(events: Iterable[EventEnvelope]) -> list[str]:
    return [event.payload.subtask_id for event in events if event.type in _SPAWNING]
