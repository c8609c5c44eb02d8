"""What every provider offers, wherever its sandboxes run."""

import builtins
import logging
import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from noeta.sdk import MountSpec, SandboxHandle, SandboxSpec, decode_exec_env_ref

from noeta_sandbox.api.access import Access
from noeta_sandbox.api.rewinds import guard_rewinds
from noeta_sandbox.api.sandbox import Sandbox
from noeta_sandbox.basics.arguments import checked_methods, require
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.calls.replies import CALL_SECONDS
from noeta_sandbox.calls.runs import StrPath
from noeta_sandbox.errors import ConfigError, SandboxError, SandboxGone
from noeta_sandbox.views import COPIED_IN, Checkpoint, HistoryEntry, Pulled, Reaped, SandboxInfo
from noeta_sandbox.workspaces.copies import Copies
from noeta_sandbox.workspaces.plan import plan
from noeta_sandbox.workspaces.store import Copied
from noeta_sandbox_tools import wire

_log = logging.getLogger("noeta_sandbox")


class _Settled(NamedTuple):
    #: What the sandbox holds that the host lacks, if anything, as in "holds changes".
    left: str = ""
    #: That was asked for and did not arrive, or nobody can tell what it is.
    keep: bool = False
    pulled: Pulled = Pulled()


_UNKNOWN = _Settled("may hold changes", keep=True)


@checked_methods
class Provider(ABC):
    """Safe to share between threads and any number of `Client`s, and to inherit in a fork."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("noeta_sandbox."):
            checked_methods(cls)

    def __init__(self, state_dir: Path, *, sync: bool) -> None:
        guard_rewinds()  # the SDK tells a provider nothing of a rewind
        self._state_dir = state_dir
        self._sync = sync
        self._copies = Copies(state_dir)
        #: The process that allocated for each task that is not released yet.
        self._allocators: dict[str, int] = {}

    def allocate(
        self, root_task_id: str, spec: SandboxSpec, *, checkpoint: Checkpoint | str | None = None
    ) -> SandboxHandle:
        """A fresh, running sandbox. If this raises, it leaves nothing behind."""
        require(spec.image, str | None, "The spec's `image`")
        require(spec.mounts, Iterable[MountSpec], "The spec's `mounts`")
        for name in ("resources", "env"):
            require(getattr(spec, name), Mapping, f"The spec's `{name}`")
        self._allocators[root_task_id] = os.getpid()
        spec, copies = plan(spec, self._shares_files)
        if not copies:
            return self._allocate(root_task_id, spec, checkpoint)
        handle = self._allocate(root_task_id, spec, checkpoint, secrets.token_hex(16))
        with self._discarded_on_failure(handle.sandbox_id, "its files could not be copied in"):
            self._copies.fill(Access.of(handle), Copied(handle.sandbox_id, root_task_id, copies))
            self._hand_over(handle.sandbox_id)
            self._copies.sweep(self.history)
        return handle

    @abstractmethod
    def attach(self, exec_env_ref: str) -> SandboxHandle:
        """The sandbox that a ref, or a bare id, names. Raises `SandboxGone`, never replaces it."""

    def release(self, root_task_id: str) -> None:
        """Stops the task's sandbox unless it is in use, and keeps its files for `retain`."""
        if self._is_a_parents(root_task_id):
            return
        if not (copied := self._copies.store.of_task(root_task_id)):
            self._release(root_task_id)
            return
        unpulled = dict.fromkeys(copied, _UNKNOWN.left)  # should the look be interrupted
        try:
            unpulled = {name: what for name in copied if (what := self._settle(name).left)}
        finally:
            self._release_copied(root_task_id, unpulled)

    def pull(self, sandbox_id: str, dry_run: bool = False, *, undo: bool = False) -> Pulled:
        """Brings changes back to the folders that were copied in. Your own edits stay.

        `undo` takes back the latest pull that changed anything, even if the sandbox is gone.
        """
        if undo:
            if not self._copies.backups.of(sandbox_id):
                self.history(sandbox_id)  # raises `SandboxGone` for an id that nobody knows
            return self._copies.undo(sandbox_id, dry_run=dry_run)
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
        with ignoring(SandboxGone):
            self._discard(sandbox_id, "it was destroyed on request")

    @abstractmethod
    def reap(self, *, dry_run: bool = False) -> builtins.list[Reaped]:
        """Destroys what has expired and finishes what dead processes began, now."""

    @abstractmethod
    def prune(self, *, dry_run: bool = False) -> builtins.list[Reaped]:
        """Removes now the sandboxes and checkpoints that are set aside, as no record names them."""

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
        self,
        root_task_id: str,
        spec: SandboxSpec,
        checkpoint: Checkpoint | str | None,
        request: str = "",
    ) -> SandboxHandle:
        """A mount of the kind `copy` in `spec` asks for an empty folder that survives a stop.

        With a `request` id, nobody can attach to it until `_hand_over`.
        """

    @abstractmethod
    def _hand_over(self, sandbox_id: str) -> None: ...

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
        if task_id is not None and (what := self._settle(sandbox_id).left):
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

    def _is_a_parents(self, task_id: str) -> bool:
        """A forked child that exits leaves its parent's blocks, and shuts its `Client` down."""
        if (allocator := self._allocators.get(task_id, os.getpid())) != os.getpid():
            with ignoring(OSError):  # a parent that has left has made the child its heir
                os.kill(allocator, 0)
                return True
        self._allocators.pop(task_id, None)
        return False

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

    def _settle(self, sandbox_id: str) -> _Settled:
        """Pulls if `sync` is set, and finds out whether any work stays behind."""
        try:
            access = self._access(sandbox_id)
            if not self._sync:
                if not self._copies.differ(access, sandbox_id):
                    return _Settled()
                return _Settled("holds changes", keep=self._copies.pull_failed(sandbox_id))
            pulled = self._copies.pull(access, sandbox_id)
        except SandboxGone as gone:
            _log.warning("Any changes that were not pulled are lost. %s", gone)
            return _Settled()
        except Exception as error:  # whatever went wrong, the caller must still stop the sandbox
            fault = str(error).rstrip(".")
            return _Settled(f"could not be compared ({fault}), and may hold changes", keep=True)
        for change in pulled.skipped:
            _log.info("Sandbox %s: skipped %r: %s.", sandbox_id, change.path, change.reason)
        if not (left := [c for c in pulled.conflicts + pulled.skipped if c.cause != "cache"]):
            return _Settled(pulled=pulled)
        what = f"holds changes ({len(left)}, such as {left[0].path!r}: {left[0].reason})"
        return _Settled(what, keep=True, pulled=pulled)

    def _release_copied(self, task_id: str, unpulled: Mapping[str, str]) -> None:
        living: dict[str, SandboxInfo] = {}
        try:
            self._release(task_id, keep=bool(unpulled))
            with ignoring(SandboxError):
                living = self._living()
                for sandbox_id in set(self._copies.store.of_task(task_id)) - living.keys():
                    self._copies.forget_if_destroyed(sandbox_id, self.history)
        finally:
            for sandbox_id, what in unpulled.items():
                _warn_of_kept(sandbox_id, what, living.get(sandbox_id))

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

        It is released instead if a pull or the comparison failed, or if `sync` left work in it.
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
            if not self._is_a_parents(task_id):
                self._leave(handle.sandbox_id, task_id)

    def _leave(self, sandbox_id: str, task_id: str, *, stay: bool = False) -> Pulled:
        """Ends a sandbox that belongs to no task, unless it is to `stay`. Says what was pulled."""
        settled = _UNKNOWN  # should the look be interrupted
        try:
            settled = self._settle(sandbox_id) if self._copies.store.has(sandbox_id) else _Settled()
        finally:
            if stay:
                if settled.left:
                    _warn_of_kept(sandbox_id, settled.left, None)
            elif settled.keep:
                self._release_copied(task_id, {sandbox_id: settled.left})
            else:
                if settled.left:
                    _log.warning(
                        "Sandbox %s %s that are not in your folder, and they are now discarded. "
                        "Next time, pull before it ends, or set sync=True (NOETA_SANDBOX_SYNC=1).",
                        sandbox_id,
                        settled.left,
                    )
                self.destroy(sandbox_id)
        return settled.pulled

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _warn_of_kept(sandbox_id: str, what: str, info: SandboxInfo | None) -> None:
    _log.warning(
        "Sandbox %s %s that are not in your folder. They stay until %s. To bring them back, run "
        "`noeta-sandbox pull %s`.",
        sandbox_id,
        what,
        f"{info.expires_at:%Y-%m-%d %H:%M %Z}" if info else "it expires",
        sandbox_id,
    )


def checkpoint_id(checkpoint: Checkpoint | str) -> str:
    return checkpoint if isinstance(checkpoint, str) else checkpoint.checkpoint_id


def sandbox_id_of(exec_env_ref: str) -> str:
    """A ref's address was some earlier process's gateway. Only its id counts."""
    address, sandbox_id = decode_exec_env_ref(exec_env_ref)
    return sandbox_id or address
