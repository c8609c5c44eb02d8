"""Ending a sandbox without losing work that was done in its copied folders."""

import logging
from collections.abc import Mapping
from typing import NamedTuple

from noeta_sandbox.backends.base import ON_REQUEST, Backend, Keep
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.errors import SandboxError, SandboxGone
from noeta_sandbox.views import NOT_WORK, Pulled, SandboxInfo
from noeta_sandbox.workspaces.copies import Copies

_log = logging.getLogger("noeta_sandbox")


class _Settled(NamedTuple):
    #: What the sandbox holds that the host lacks, if anything, as in "holds changes".
    left: str = ""
    #: That was asked for and did not arrive, or nobody can tell what it is.
    keep: bool = False
    pulled: Pulled = Pulled()


_UNKNOWN = _Settled("may hold changes", keep=True)


class Endings:
    def __init__(self, backend: Backend, copies: Copies, *, sync: bool) -> None:
        self._backend = backend
        self._copies = copies
        self._sync = sync

    def release(self, task_id: str) -> None:
        if not (copied := self._copies.store.of_task(task_id)):
            self._backend.release(task_id, Keep.IF_COPIED_INTO)
            return
        unpulled = dict.fromkeys(copied, _UNKNOWN.left)  # should the look be interrupted
        try:
            unpulled = {name: what for name in copied if (what := self._settle(name).left)}
        finally:
            self._release_copied(task_id, unpulled)

    def finish(self, sandbox_id: str) -> None:
        """No task will use the sandbox again."""
        task_id = self._copies.task_of(sandbox_id)
        if task_id is not None and (what := self._settle(sandbox_id).left):
            self._release_copied(task_id, {sandbox_id: what})
        elif task_id is None and self._backend.was_copied_into(sandbox_id):
            _log.warning(
                "Sandbox %s may hold changes, and is kept until it expires. To bring them back, "
                "pull on the machine that made it. If its state_dir is the same there, run %s.",
                sandbox_id,
                self._copies.command("pull", sandbox_id),
            )
        else:
            self.discard(sandbox_id, "its task had finished or was deleted")

    def leave(self, sandbox_id: str, task_id: str, *, stay: bool = False) -> Pulled:
        """Ends a sandbox that belongs to no task, unless it is to `stay`. Says what was pulled."""
        settled = _UNKNOWN  # should the look be interrupted
        try:
            settled = self._settle(sandbox_id) if self._copies.store.has(sandbox_id) else _Settled()
        finally:
            if stay:
                if settled.left:
                    self._warn_of_kept(sandbox_id, settled.left, None)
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
                with ignoring(SandboxGone):
                    self.discard(sandbox_id, ON_REQUEST)
        return settled.pulled

    def discard(self, sandbox_id: str, reason: str) -> None:
        self._backend.destroy(sandbox_id, reason)
        self._copies.store.remove(sandbox_id)

    def _settle(self, sandbox_id: str) -> _Settled:
        """Pulls if `sync` is set, and finds out whether any work stays behind."""
        try:
            pulled = (self._copies.pull if self._sync else self._copies.pull_bound)(sandbox_id)
            for commits in pulled.commits:
                _log.warning("Sandbox %s: %s", sandbox_id, commits)
            if not (self._sync or pulled.skipped) and self._copies.differ(sandbox_id):
                return _Settled("holds changes", keep=self._copies.pull_failed(sandbox_id))
        except SandboxGone as gone:
            _log.warning("Any changes that were not pulled are lost. %s", gone)
            return _Settled()
        except Exception as error:  # whatever went wrong, the caller must still stop the sandbox
            fault = str(error).rstrip(".")
            return _Settled(f"could not be compared ({fault}), and may hold changes", keep=True)
        for change in pulled.skipped:
            _log.info("Sandbox %s: skipped %r: %s.", sandbox_id, change.path, change.reason)
        if not (left := [c for c in pulled.conflicts + pulled.skipped if c.cause not in NOT_WORK]):
            return _Settled(pulled=pulled)
        what = f"holds changes ({len(left)}, such as {left[0].path!r}: {left[0].reason})"
        return _Settled(what, keep=True, pulled=pulled)

    def _release_copied(self, task_id: str, unpulled: Mapping[str, str]) -> None:
        living: dict[str, SandboxInfo | None] = {}
        try:
            self._backend.release(task_id, Keep.YES if unpulled else Keep.NO)
            with ignoring(SandboxError):
                for sandbox_id in {*self._copies.store.of_task(task_id), *unpulled}:
                    living[sandbox_id] = self._backend.info(sandbox_id)
                    if not living[sandbox_id]:
                        self._copies.forget_if_destroyed(sandbox_id)
        finally:
            for sandbox_id, what in unpulled.items():
                self._warn_of_kept(sandbox_id, what, living.get(sandbox_id))

    def _warn_of_kept(self, sandbox_id: str, what: str, info: SandboxInfo | None) -> None:
        _log.warning(
            "Sandbox %s %s that are not in your folder. They stay until %s. To bring them back, "
            "run %s.",
            sandbox_id,
            what,
            f"{info.expires_at:%Y-%m-%d %H:%M %Z}" if info else "it expires",
            self._copies.command("pull", sandbox_id),
        )
