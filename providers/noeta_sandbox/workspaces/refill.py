"""Giving a new sandbox the checkpoint of one that is gone, where that can harm no user's file."""

import enum
from collections.abc import Iterable
from pathlib import PurePosixPath

from noeta.sdk import MountSpec, SandboxSpec

from noeta_sandbox.backends.base import Backend
from noeta_sandbox.backends.local.blueprint import checked_mounts
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.errors import SandboxGone
from noeta_sandbox.views import Checkpoint
from noeta_sandbox.workspaces.copies import Copies
from noeta_sandbox_tools import wire


class Refill(enum.Enum):
    """What `/workspace` holds."""

    MOUNTED = enum.auto()
    COPIED = enum.auto()
    EMPTY = enum.auto()
    RESTORED = enum.auto()


def last_checkpoint(backend: Backend, sandbox_id: str) -> Checkpoint | None:
    """The last that was taken or restored. What a restore itself saves is what was not wanted."""
    wanted = restoring = ""
    for entry in backend.history(sandbox_id):
        if entry.kind == "restoring":
            restoring = entry.detail
        elif entry.kind in ("restored", "checkpointed"):
            wanted = restoring if entry.kind == "restored" else ""
    if wanted:
        with ignoring(SandboxGone):
            for saved in backend.checkpoints(wanted.rpartition(".")[0]):
                if saved.checkpoint_id == wanted:
                    return saved
    return next(reversed(backend.checkpoints(sandbox_id)), None)


def is_mounted(backend: Backend, mounts: Iterable[MountSpec]) -> bool:
    """Whether, in a sandbox that was made with `mounts`, others can write to `/workspace`."""
    return any(
        mount.kind != "local-path" or backend.shares_files(mount.source)
        for mount in checked_mounts(SandboxSpec("", tuple(mounts)))
        if mount.target == wire.WORKSPACE
    )


def refill(
    backend: Backend,
    copies: Copies,
    sandbox_id: str,
    mounts: Iterable[MountSpec],
    saved: Checkpoint | None,
) -> Refill:
    """`mounts` are those that the sandbox was just made with."""
    if is_mounted(backend, mounts := tuple(mounts)):
        return Refill.MOUNTED
    roots = (wire.WORKSPACE, wire.HOME) if saved and saved.home else (wire.WORKSPACE,)
    inside = {
        mount.target: mount
        for mount in checked_mounts(SandboxSpec("", mounts))
        if any(map(PurePosixPath(mount.target).is_relative_to, roots))
    }
    workspace = inside.pop(wire.WORKSPACE, None)
    as_it_is = Refill.COPIED if workspace else Refill.EMPTY
    if not saved or not all(mount.read_only for mount in inside.values()):
        return as_it_is
    with copies.store.locked(sandbox_id) as copied:  # no pull may see half of the restore
        if workspace and not (copied and copies.rebase_on(saved, copied)):
            return as_it_is
        replaced = backend.restore(sandbox_id, saved.checkpoint_id)
        if workspace and copied:
            copies.inherit(saved, copied)
    backend.delete_checkpoint(replaced.checkpoint_id)
    # One of its own, since the old one is forgotten with the old sandbox.
    copies.checkpoint(sandbox_id, f"carried over from {saved.checkpoint_id}", home=saved.home)
    return Refill.RESTORED
