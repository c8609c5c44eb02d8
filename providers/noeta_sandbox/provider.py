"""What every provider offers, wherever its sandboxes run."""

import builtins
import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from noeta.sdk import MountSpec, SandboxHandle, SandboxSpec, decode_exec_env_ref

from noeta_sandbox.client.access import Access
from noeta_sandbox.client.runs import StrPath
from noeta_sandbox.client.sandbox import Sandbox
from noeta_sandbox.errors import SandboxGone
from noeta_sandbox.views import Checkpoint, HistoryEntry, Reaped, SandboxInfo
from noeta_sandbox_tools import wire


class Provider(ABC):
    """Safe to share between threads, and between any number of `Client`s."""

    def __init__(self, state_dir: Path, *, sync: bool) -> None:
        self._state_dir = state_dir
        self._sync = sync

    def allocate(
        self, root_task_id: str, spec: SandboxSpec, *, checkpoint: Checkpoint | str | None = None
    ) -> SandboxHandle:
        """A fresh, running sandbox. If this raises, it leaves nothing behind."""
        return self._allocate(root_task_id, spec, checkpoint)

    @abstractmethod
    def attach(self, exec_env_ref: str) -> SandboxHandle:
        """The sandbox that a ref, or a bare id, names. Raises `SandboxGone`, never replaces it."""

    def release(self, root_task_id: str) -> None:
        """Stops the task's sandbox unless it is in use, and keeps its files for `retain`."""
        self._release(root_task_id)

    @abstractmethod
    def list(self) -> builtins.list[SandboxInfo]:
        """Every sandbox that is not destroyed, oldest first."""

    @abstractmethod
    def stop(self, sandbox_id: str) -> None:
        """Ends its processes now, even if it is in use. It wakes at the next call."""

    def destroy(self, sandbox_id: str) -> None:
        """Removes the sandbox now, even if it is in use. Mounted folders and volumes stay."""
        with suppress(SandboxGone):
            self._destroy(sandbox_id, "it was destroyed on request")

    @abstractmethod
    def reap(self, *, dry_run: bool = False) -> builtins.list[Reaped]:
        """Destroys what has expired and finishes what dead processes began, now."""

    @abstractmethod
    def history(self, sandbox_id: str) -> builtins.list[HistoryEntry]: ...

    @abstractmethod
    def logs(self, sandbox_id: str, *, lines: int = 200) -> str:
        """The end of the daemon's own log."""

    @abstractmethod
    def checkpoint(self, sandbox_id: str, *, label: str = "") -> Checkpoint:
        """Saves `/workspace`. Commands keep running, so a file being written is saved as it is."""

    @abstractmethod
    def checkpoints(self, sandbox_id: str) -> builtins.list[Checkpoint]:
        """Oldest first. They outlive their sandbox by `keep_history`."""

    @abstractmethod
    def restore(self, sandbox_id: str, checkpoint: Checkpoint | str) -> Checkpoint:
        """Makes `/workspace` equal to a checkpoint, and returns a new one of what it replaced."""

    @abstractmethod
    def delete_checkpoint(self, checkpoint: Checkpoint | str) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Frees this process's threads and connections. Sandboxes are left as they are."""

    @abstractmethod
    def _access(self, sandbox_id: str) -> Access:
        """The way to a sandbox, without waking it or recording anything."""

    @abstractmethod
    def _allocate(
        self, root_task_id: str, spec: SandboxSpec, checkpoint: Checkpoint | str | None
    ) -> SandboxHandle:
        """A mount of the kind `copy` in `spec` asks for an empty folder that survives a stop."""

    @abstractmethod
    def _release(self, root_task_id: str, *, keep: bool = False) -> None:
        """With `keep`, the sandbox holds the only copy of something, so `retain=0` must wait."""

    @abstractmethod
    def _shares_files(self, path: str) -> bool:
        """Whether the engine can mount this path of ours. If not, it must be copied in."""

    def _finish(self, sandbox_id: str) -> None:
        """No task will use the sandbox again."""
        self._destroy(sandbox_id, "its task had finished or was deleted")

    @abstractmethod
    def _destroy(self, sandbox_id: str, reason: str) -> None:
        """Raises `SandboxGone` for an unknown id."""

    @contextmanager
    def sandbox(
        self,
        *,
        image: str = "",
        workspace: StrPath | None = None,
        mounts: Iterable[MountSpec] = (),
        resources: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        checkpoint: Checkpoint | str | None = None,
    ) -> Iterator[Sandbox]:
        """A new sandbox that belongs to no task, and is destroyed when the block ends."""
        if workspace is not None:
            mounts = (*mounts, MountSpec(os.fspath(workspace), wire.WORKSPACE))
        spec = SandboxSpec(image, tuple(mounts), resources or {}, env or {})
        handle = self.allocate(f"direct-{secrets.token_hex(6)}", spec, checkpoint=checkpoint)
        try:
            with Sandbox(handle) as sandbox:
                yield sandbox
        finally:
            self.destroy(handle.sandbox_id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def checkpoint_id(checkpoint: Checkpoint | str) -> str:
    return checkpoint if isinstance(checkpoint, str) else checkpoint.checkpoint_id


def sandbox_id_of(exec_env_ref: str) -> str:
    """A ref's address was some earlier process's gateway. Only its id counts."""
    address, sandbox_id = decode_exec_env_ref(exec_env_ref)
    return sandbox_id or address
