"""Moving a conversation whose sandbox is gone into a new one."""

import functools
import logging
from collections.abc import Iterable

from noeta.sdk import NEXT_GOAL_WAKE_HANDLE, Client, EventEnvelope, MountSpec

from noeta_sandbox.api import sdk
from noeta_sandbox.api.forks import fork_from
from noeta_sandbox.api.provider import Provider, sandbox_id_of
from noeta_sandbox.api.rewinds import MOVED, bind_again, bindings_of, is_binding
from noeta_sandbox.backends.base import undone_on_failure
from noeta_sandbox.errors import SandboxGone
from noeta_sandbox.integrations.noeta.branching import origin_of
from noeta_sandbox.integrations.noeta.claims import CLOCK_SLACK
from noeta_sandbox.integrations.noeta.turns import Hook
from noeta_sandbox.views import Checkpoint
from noeta_sandbox.workspaces.refill import Refill, last_checkpoint, refill
from noeta_sandbox_tools import wire

_log = logging.getLogger("noeta_sandbox")

_UNUSED = "it was made to replace another, and was not used"
_WORKSPACE = {
    Refill.MOUNTED: "/workspace is mounted from outside, so its files were not lost.",
    Refill.COPIED: (
        "/workspace is a fresh copy of the user's folder. Your changes and commits are lost, "
        "unless they had been brought back to that folder."
    ),
    Refill.EMPTY: "/workspace starts afresh: the files that you made or changed there are lost.",
    Refill.RESTORED: "/workspace was restored from a checkpoint. All changes since then are lost.",
}


class Replacer(Hook):
    def __init__(self, client: Client, provider: Provider, mounts: Iterable[MountSpec]) -> None:
        self._client = client
        self._provider = provider
        self._mounts = tuple(mounts)

    def before(self, task_id: str, *, is_goal: bool) -> None:
        if is_goal:
            self.ensure(task_id)

    def before_fork(self, task_id: str) -> None:
        """A fork shares its source's sandbox, so the source needs one."""
        status = self._client.task_status(task_id)
        if not status or status.parent_task_id:
            return
        if status.status == "terminal" or status.wake_handle == NEXT_GOAL_WAKE_HANDLE:
            self.ensure(task_id)

    def ensure(self, task_id: str) -> None:
        bind_again(self._client, task_id)  # for a rewind that was killed half way
        bindings = bindings_of(self._client, task_id)
        if not bindings or bindings[-1].task_id != task_id:
            return
        ref = sdk.ref_in_state(self._client, task_id) or bindings[-1].payload.exec_env_ref
        try:
            self._provider._backend.attach(sandbox_id_of(ref))
        except SandboxGone as gone:
            if not gone.when:  # no record says that it ended, so it may live on elsewhere
                raise
            if heir := self._heir_of(gone.sandbox_id, gone.when.timestamp(), task_id):
                sdk.tell_model(self._client, bindings[-1], MOVED, once=gone.sandbox_id)
                sdk.bind(self._client, bindings[-1], heir, once=gone.sandbox_id)
                self.ensure(task_id)  # that one may be gone too
            else:
                self._replace(bindings[-1], gone)

    def _heir_of(self, sandbox_id: str, ended_at: float, task_id: str) -> str | None:
        """Where a task that shared the sandbox went. Two heirs would each pull the same work."""
        for stream in self._client.task_streams():
            if stream.task_id != task_id and stream.last_event_time >= ended_at - CLOCK_SLACK:
                events = filter(is_binding, self._client.events(stream.task_id))
                refs: list[str] = [event.payload.exec_env_ref for event in events]
                ids = [sandbox_id_of(ref) for ref in refs]
                if sandbox_id in ids and ids[-1] != sandbox_id:
                    return refs[-1]
        return None

    def _replace(self, binding: EventEnvelope, gone: SandboxGone) -> None:
        client, provider = self._client, self._provider
        saved = last_checkpoint(provider._backend, gone.sandbox_id)
        mounts = self._mounts
        if folder := binding.payload.workspace_dir:
            mounts += (MountSpec(folder, wire.WORKSPACE),)
        if origin := origin_of(binding):  # a fork is never given the user's folders
            ref = self._fork_again(binding.task_id, gone, saved.checkpoint_id if saved else origin)
        else:
            ref = sdk.allocate(client, binding)
        new_id = sandbox_id_of(ref)
        with undone_on_failure(provider._endings.discard, new_id, _UNUSED):
            filled = (
                Refill.RESTORED
                if origin
                else refill(provider._backend, provider._copies, new_id, mounts, saved)
            )
            # First, so that no turn can begin in the new sandbox without it.
            sdk.tell_model(client, binding, _notice(gone, filled, saved), once=gone.sandbox_id)
        # Not undone on failure: a write whose answer was lost may have bound the task.
        if sdk.bind(client, binding, ref, once=gone.sandbox_id) != ref:
            provider._endings.discard(new_id, _UNUSED)
            return
        _log.warning(
            "Task %s goes on in sandbox %s, since %s is gone: %s. %s",
            *(binding.task_id, new_id, gone.sandbox_id, gone.reason, _files(filled, saved)),
        )

    def _fork_again(self, task_id: str, gone: SandboxGone, checkpoint_id: str) -> str:
        make = functools.partial(fork_from, self._provider, gone.sandbox_id, task_id, checkpoint_id)
        return sdk.adopt(self._client, task_id, make)


def _notice(gone: SandboxGone, filled: Refill, saved: Checkpoint | None) -> str:
    has_home = filled is Refill.RESTORED and (not saved or saved.home)
    lost = (
        ", $HOME and mounted folders, such as"
        if has_home
        else " and mounted folders, such as $HOME and"
    )
    return (
        f"Your sandbox is gone ({gone.reason}), and you are now in a new one. Lost with it: "
        "running processes, background jobs, browser pages, and all files outside /workspace"
        f"{lost} installed packages. {_files(filled, saved)} Look before you rely on earlier work."
    )


def _files(filled: Refill, saved: Checkpoint | None) -> str:
    if not saved or filled is Refill.MOUNTED:
        return _WORKSPACE[filled]
    use = "is the one used" if filled is Refill.RESTORED else "could not safely be restored"
    when = f"{saved.created_at:%Y-%m-%d %H:%M:%S %Z}"
    return f"{_WORKSPACE[filled]} The checkpoint {saved.checkpoint_id}, of {when}, {use}."
