"""What every provider offers, wherever its sandboxes run."""

import builtins
import logging
import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from noeta.sdk import MountSpec, SandboxHandle, SandboxSpec, decode_exec_env_ref

from noeta_sandbox.client.access import Access
from noeta_sandbox.client.replies import CALL_SECONDS
from noeta_sandbox.client.runs import StrPath
from noeta_sandbox.client.sandbox import Sandbox
from noeta_sandbox.errors import ConfigError, SandboxError, SandboxGone
from noeta_sandbox.views import COPIED_IN, Checkpoint, HistoryEntry, Pulled, Reaped, SandboxInfo
from noeta_sandbox.workspaces.copies import Copies
from noeta_sandbox.workspaces.plan import plan
from noeta_sandbox.workspaces.store import Copied
from noeta_sandbox_tools import wire

_log = logging.getLogger("noeta_sandbox")


class Provider(ABC):
    """Safe to share between threads, and between any number of `Client`s."""

    def __init__(self, state_dir: Path, *, sync: bool) -> None:
        self._state_dir = state_dir
        self._sync = sync
        self._copies = Copies(state_dir)

    def allocate(
        self, root_task_id: str, spec: SandboxSpec, *, checkpoint: Checkpoint | str | None = None
    ) -> SandboxHandle:
        """A fresh, running sandbox. If this raises, it leaves nothing behind."""
        spec, copies = plan(spec, self._shares_files)
        handle = self._allocate(root_task_id, spec, checkpoint)
        if not copies:
            return handle
        with self._discarded_on_failure(handle.sandbox_id, "its files could not be copied in"):
            self._copies.fill(Access.of(handle), Copied(handle.sandbox_id, root_task_id, copies))
            self._copies.sweep(self.history)
        return handle

    @abstractmethod
    def attach(self, exec_env_ref: str) -> SandboxHandle:
        """The sandbox that a ref, or a bare id, names. Raises `SandboxGone`, never replaces it."""

    def release(self, root_task_id: str) -> None:
        """Stops the task's sandbox unless it is in use, and keeps its files for `retain`."""
        if not (copied := self._copies.store.of_task(root_task_id)):
            self._release(root_task_id)
            return
        unpulled = dict.fromkeys(copied, "may hold changes")  # should the look be interrupted
        try:
            unpulled = {name: what for name in copied if (what := self._settle(name))}
        finally:
            self._release_copied(root_task_id, unpulled)

    def pull(self, sandbox_id: str, dry_run: bool = False) -> Pulled:
        """Brings changes back to the folders that were copied in. Your own edits stay."""
        access = self._access(sandbox_id)
        if not self._copies.store.has(sandbox_id):
            access.link().greet(CALL_SECONDS)  # raises `SandboxGone`, with the reason
            if self._was_copied_into(sandbox_id):
                raise ConfigError(
                    f"Sandbox {sandbox_id} was filled from another machine or state_dir. Pull "
                    "there, or fetch its files with `noeta-sandbox cp`."
                )
        return self._copies.pull(access, sandbox_id, dry_run=dry_run)

    @abstractmethod
    def list(self) -> builtins.list[SandboxInfo]:
        """Every sandbox that is not destroyed, oldest first."""

    @abstractmethod
    def stop(self, sandbox_id: str) -> None:
        """Ends its processes now, even if it is in use. It wakes at the next call."""

    def destroy(self, sandbox_id: str) -> None:
        """Removes the sandbox now, even if it is in use. Mounted folders and volumes stay."""
        with suppress(SandboxGone):
            self._discard(sandbox_id, "it was destroyed on request")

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
    def _release(self, root_task_id: str, *, keep: bool | None = None) -> None:
        """With `keep`, the sandbox holds the only copy of something, so `retain=0` must wait.

        None is for a host that cannot tell: then whatever was copied in counts as changed.
        """

    @abstractmethod
    def _shares_files(self, path: str) -> bool:
        """Whether the engine can mount this path of ours. If not, it must be copied in."""

    def _finish(self, sandbox_id: str) -> None:
        """No task will use the sandbox again."""
        task_id = self._copies.task_of(sandbox_id)
        if task_id is not None and (what := self._settle(sandbox_id)):
            self._release_copied(task_id, {sandbox_id: what})
        elif task_id is None and self._was_copied_into(sandbox_id):
            _log.warning(
                "Sandbox %s may hold changes, and is kept until it expires. To bring them back, "
                "run `noeta-sandbox pull %s` on the machine that made it.",
                sandbox_id,
                sandbox_id,
            )
        else:
            self._discard(sandbox_id, "its task had finished or was deleted")

    def _was_copied_into(self, sandbox_id: str) -> bool:
        return self.history(sandbox_id)[0].detail.startswith(COPIED_IN)

    def _discard(self, sandbox_id: str, reason: str) -> None:
        self._destroy(sandbox_id, reason)
        self._copies.store.remove(sandbox_id)

    @contextmanager
    def _discarded_on_failure(self, sandbox_id: str, reason: str) -> Iterator[None]:
        try:
            yield
        except BaseException:
            try:
                self._discard(sandbox_id, reason)
            except SandboxError as error:
                _log.warning("Sandbox %s is left for the reaper: %s", sandbox_id, error)
            raise

    def _settle(self, sandbox_id: str) -> str | None:
        """Pulls if `sync` is set. If anything stays behind, says what the sandbox holds."""
        try:
            access = self._access(sandbox_id)
            if not self._sync:
                return "holds changes" if self._copies.differ(access, sandbox_id) else None
            pulled = self._copies.pull(access, sandbox_id)
        except SandboxGone as gone:
            _log.warning("Any changes that were not pulled are lost. %s", gone)
            return None
        except Exception as error:  # whatever went wrong, the caller must still stop the sandbox
            return f"could not be compared ({str(error).rstrip('.')}), and may hold changes"
        if not (left := pulled.conflicts + pulled.skipped):
            return None
        return f"holds changes ({len(left)}, such as {left[0].path!r}: {left[0].reason})"

    def _release_copied(self, task_id: str, unpulled: Mapping[str, str]) -> None:
        living: dict[str, SandboxInfo] = {}
        try:
            self._release(task_id, keep=bool(unpulled))
            with suppress(SandboxError):
                living = self._living()
                for sandbox_id in set(self._copies.store.of_task(task_id)) - living.keys():
                    self._copies.forget_if_destroyed(sandbox_id, self.history)
        finally:
            for sandbox_id, what in unpulled.items():
                info = living.get(sandbox_id)
                _log.warning(
                    "Sandbox %s %s that are not in your folder. They stay until %s. To bring them "
                    "back, run `noeta-sandbox pull %s`.",
                    sandbox_id,
                    what,
                    f"{info.expires_at:%Y-%m-%d %H:%M %Z}" if info else "it expires",
                    sandbox_id,
                )

    def _living(self) -> dict[str, SandboxInfo]:
        return {info.sandbox_id: info for info in self.list()}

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
        """A new sandbox that belongs to no task, and is destroyed when the block ends.

        With `sync`, one whose changes could not all be pulled is released instead.
        """
        if workspace is not None:
            mounts = (*mounts, MountSpec(os.fspath(workspace), wire.WORKSPACE))
        spec = SandboxSpec(image, tuple(mounts), resources or {}, env or {})
        task_id = f"direct-{secrets.token_hex(6)}"
        handle = self.allocate(task_id, spec, checkpoint=checkpoint)
        try:
            with Sandbox(handle) as sandbox:
                yield sandbox
        finally:
            self._leave(handle.sandbox_id, task_id)

    def _leave(self, sandbox_id: str, task_id: str) -> None:
        copied = self._copies.store.has(sandbox_id)
        keep = copied and self._sync  # should the pull be interrupted
        try:
            what = self._settle(sandbox_id) if copied else None
            keep = keep and bool(what)
            if what and keep:  # they were asked for, so they must not be lost
                self._release_copied(task_id, {sandbox_id: what})
            elif what:
                _log.warning(
                    "Sandbox %s %s that are not in your folder, and they are now discarded. To "
                    "keep them, call `pull()` before the block ends, or set sync=True.",
                    sandbox_id,
                    what,
                )
        finally:
            if not keep:
                self.destroy(sandbox_id)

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
