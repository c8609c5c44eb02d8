"""A fork of a conversation that has a sandbox of its own."""

import dataclasses
import uuid

from noeta.sdk import Client, DriveOutcome, EventEnvelope, NotForkableError

from noeta_sandbox.api import sdk
from noeta_sandbox.api.forks import fork_from
from noeta_sandbox.api.provider import Provider, sandbox_id_of
from noeta_sandbox.api.rewinds import bindings_of
from noeta_sandbox.backends.base import undone_on_failure
from noeta_sandbox.errors import CheckpointError
from noeta_sandbox.integrations.noeta.turn_checkpoints import WHY_NO_CHECKPOINT, TurnCheckpoints

# Begins a binding's `host_id`, which every later binding of the task keeps.
_BORN_OF = "noeta-sandbox fork of "


def branch(
    client: Client, provider: Provider, checkpoints: TurnCheckpoints, task_id: str, message_seq: int
) -> DriveOutcome:
    """The sandbox comes first, so that no event of the fork ever names its source's."""
    events = client.events(task_id)
    if checkpoints.progress.root_of(task_id) != task_id:
        raise NotForkableError(task_id=task_id, reason="not a root task")
    kept = sdk.fork_point(client, task_id, events, message_seq)
    if not (points := checkpoints.since(task_id, events, kept)):
        raise CheckpointError(
            f"Task {task_id} has no checkpoint from before message {message_seq}, so no fork was "
            f"made. {WHY_NO_CHECKPOINT}"
        )
    saved, fork_id = points[0].checkpoint, f"task-{uuid.uuid4().hex}"
    ref = sdk.adopt(
        client, fork_id, lambda: fork_from(provider, saved.sandbox_id, fork_id, saved.checkpoint_id)
    )
    binding = bindings_of(client, task_id)[-1].payload
    binding = dataclasses.replace(binding, host_id=_BORN_OF + saved.checkpoint_id, exec_env_ref=ref)
    with undone_on_failure(provider._endings.discard, sandbox_id_of(ref), "its fork failed"):
        return sdk.fork_into(client, task_id, binding, fork_id, message_seq=message_seq)[0]


def origin_of(binding: EventEnvelope) -> str | None:
    """The checkpoint that its task began with, if that is such a fork."""
    host_id: str = binding.payload.host_id
    return host_id.removeprefix(_BORN_OF) if host_id.startswith(_BORN_OF) else None
