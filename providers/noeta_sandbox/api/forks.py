"""Making a sandbox in the shape of another."""

import os
import secrets
from collections.abc import Mapping
from typing import TYPE_CHECKING

from noeta.sdk import MountSpec, SandboxHandle, SandboxSpec

from noeta_sandbox.backends.base import undone_on_failure
from noeta_sandbox.records.tags import checked_labels
from noeta_sandbox.workspaces.git.outfit import Outfit
from noeta_sandbox_tools import wire

if TYPE_CHECKING:
    from noeta_sandbox.api.provider import Provider


def fork_from(
    provider: "Provider",
    source_id: str,
    task_id: str,
    checkpoint_id: str = "",
    labels: Mapping[str, str] | None = None,
) -> SandboxHandle:
    """A running sandbox for the task, which `release` and `destroy` end like any other.

    It has the source's image, user, variables, limits, egress, labels and read-only mounts, and
    the files of the checkpoint: without one, the source's `/workspace` and `$HOME` as they are.
    Other mounts are copied as the source has them now, and none is ever pulled. With a checkpoint
    the source may have been destroyed: then what was bound is read-only, and copies are empty.

    Any process can call this. If it raises, it leaves nothing behind.
    """
    labels = checked_labels(labels)
    provider._note_allocator(task_id)
    # Until it is confirmed, the reaper takes it for the litter of a host that died.
    request = secrets.token_hex(16)
    sandbox_id = provider._backend.fork(source_id, task_id, checkpoint_id, request, labels)
    with undone_on_failure(provider._backend.destroy, sandbox_id, "its allocation was given up"):
        _outfit(provider, source_id).apply(sandbox_id, is_fork=True)
        handle = provider._handle(sandbox_id)
        provider._backend.confirm(sandbox_id)
        return handle


def _outfit(provider: "Provider", source_id: str) -> Outfit:
    """For git: a checkpoint may lack the identity, and has no bound worktree's repository."""
    folder = provider._backend.bound_workspace(source_id)
    mounts = (MountSpec(folder, wire.WORKSPACE),) if folder and os.path.isdir(folder) else ()
    return provider._copies.outfit(SandboxSpec("", mounts))


def new_task() -> str:
    return f"fork-{secrets.token_hex(6)}"
