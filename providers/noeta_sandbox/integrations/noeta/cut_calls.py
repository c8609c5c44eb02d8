"""With `checkpoint_calls`, a Bash call that its worker did not live to finish is undone."""

import logging
import re
from collections.abc import Iterable, Sequence

from noeta.sdk import Client, EventEnvelope, MountSpec

from noeta_sandbox.api import sdk
from noeta_sandbox.api.provider import Provider
from noeta_sandbox.api.rewinds import bindings_of
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.text import printable
from noeta_sandbox.calls.undone import end_work, since_pause
from noeta_sandbox.errors import CheckpointError, SandboxError
from noeta_sandbox.integrations.noeta.bindings import Bindings
from noeta_sandbox.integrations.noeta.branching import origin_of
from noeta_sandbox.integrations.noeta.claims import CLOCK_SLACK
from noeta_sandbox.transport import ticket
from noeta_sandbox.workspaces.refill import is_mounted
from noeta_sandbox_tools import wire

_log = logging.getLogger("noeta_sandbox")
_MARK = re.compile(r"call (\d+) (.+)")
_MOST_NAMED = 20
_ENDING = ("ToolResultRecorded", "TaskCancelled", "TaskRewound")
# Before any of those, they show that a warning may have named the call's checkpoint.
_RECOVERED = ("ToolCallStarted", "TaskSuspended")
_CUT = "The worker stopped in the middle of this command"
_UNDONE = (
    f"{_CUT}. The command was ended, and its changes to /workspace and $HOME were undone.{{left}} "
    "What it did elsewhere, as over the network, was not. Run it again if it is still needed."
)
_LEFT = " These files stay as they are, since someone else has written to them: {}."
_NOT_UNDONE = (
    f"{_CUT}. The command was ended, but its changes were not undone, since {{why}}. "
    "It may have applied fully, partly or not at all: check before you run it again."
)
_FAILED = (
    f"{_CUT}, and undoing it failed: {{error}} Its outcome is unknown: check before you run it "
    "again."
)


class CutCalls:
    """Make it after `fence`, whose ticket it adds to."""

    def __init__(self, client: Client, provider: Provider, mounts: Iterable[MountSpec]) -> None:
        self._client = client
        self._backend = provider._backend
        self._copies = provider._copies
        self._mounts = tuple(mounts)
        self._bindings = Bindings(client)
        sdk.before_each_recovery(client, self._recover)
        client.subscribe(self._observe)

    def _observe(self, event: EventEnvelope) -> None:
        if not _starts_bash(event) or not (held := ticket.current.get()):
            return
        try:
            self._copies.checkpoint(
                held.sandbox_id, "before a Bash call", home=True, mark=_mark_of(event)
            )
            ticket.current.set(held._replace(is_undoable=True))
        except (SandboxError, OSError) as error:
            # The SDK would swallow it. The call runs, as it may be the one that frees the disk.
            _log.warning(
                "A Bash call of task %s runs without a checkpoint, so it cannot be undone after a "
                "crash: %s",
                *(event.task_id, error),
            )
            return
        try:
            self._drop_spent(held.sandbox_id)
        except (SandboxError, OSError) as error:
            _log.warning("Sandbox %s keeps a spent checkpoint for now: %s", held.sandbox_id, error)

    def _drop_spent(self, sandbox_id: str) -> None:
        """Only once there is a newer one, which would else have to store every file again."""
        marked = self._marked(sandbox_id)
        for mark, checkpoint_id in marked.items():
            if (call := _MARK.fullmatch(mark)) and (
                f"undone {mark}" in marked
                or _is_over(self._client.events_after(call[2], int(call[1]) - 1))
            ):
                with ignoring(CheckpointError):  # a sibling may have been quicker
                    self._backend.delete_checkpoint(checkpoint_id)

    def _marked(self, sandbox_id: str) -> dict[str, str]:
        return {saved.mark: saved.checkpoint_id for saved in self._backend.checkpoints(sandbox_id)}

    def _recover(self, step: Sequence[EventEnvelope]) -> dict[str, str]:
        # Only the last: an earlier one that has no result lies under finished calls' work.
        starts = [n for n, event in enumerate(step) if event.type == "ToolCallStarted"]
        if not starts or not _starts_bash(call := step[starts[-1]]):
            return {}
        if _is_over(step[starts[-1] :]):
            return {}
        if not (sandbox_id := self._bindings.used_by(call.task_id)):
            return {}
        ticket.current.set(None)
        try:
            told, kept = self._undo(sandbox_id, call)
        except (SandboxError, OSError) as error:
            told, kept = _FAILED.format(error=f"{str(error).rstrip('.')}."), ""
        _log.warning("Task %s, in sandbox %s: %s%s", call.task_id, sandbox_id, told, kept)
        return {call.payload.call_id: told}

    def _undo(self, sandbox_id: str, call: EventEnvelope) -> tuple[str, str]:
        """What to tell the model, and what more to tell the user."""
        backend, link = self._backend, self._backend.way_to(sandbox_id).link()
        end_work(link, {call.task_id: range(call.seq, call.seq + 1)})
        if not (before := self._marked(sandbox_id).get(_mark_of(call))):
            return _NOT_UNDONE.format(why="there is no checkpoint from before it"), ""
        way_back = f" The checkpoint {before} has the files from before the command."
        if self._had_company(sandbox_id, call):
            why = "another agent has worked in this sandbox meanwhile, or is working there"
            return _NOT_UNDONE.format(why=why), way_back
        # First, so that what others write after the question is beyond the step.
        after = backend.checkpoint(sandbox_id, "after a cut Bash call", home=True).checkpoint_id
        try:
            others = since_pause(link, call.task_id, call.seq)
            if not others["was_paused"] and self._is_mounted(call.task_id):
                why = "they cannot be told from what the user may have changed in the same folder"
                return _NOT_UNDONE.format(why=why), way_back
            label, mark = "before undoing a cut Bash call", f"undone {_mark_of(call)}"
            reverted = backend.revert(sandbox_id, [(before, after)], label, mark, others["paths"])
        finally:
            with ignoring(SandboxError):
                backend.delete_checkpoint(after)
        left = _LEFT.format(_named(reverted.conflicts)) if reverted.conflicts else ""
        kept = f" The checkpoint {reverted.replaced.checkpoint_id} has all that was undone."
        return _UNDONE.format(left=left), kept

    def _had_company(self, sandbox_id: str, call: EventEnvelope) -> bool:
        """Whether a subagent, the parent or a fork may have written there since the call began."""
        for stream in self._client.task_streams():
            task_id = stream.task_id
            if task_id == call.task_id or stream.last_event_time < call.occurred_at - CLOCK_SLACK:
                continue
            if self._bindings.used_by(task_id) != sandbox_id:
                continue
            status = self._client.task_status(task_id)
            if (status and status.status in ("pending", "running")) or any(
                event.type in ("ToolCallStarted", "ToolResultRecorded")
                and event.occurred_at >= call.occurred_at
                for event in self._client.events(task_id)
            ):
                return True
        return False

    def _is_mounted(self, task_id: str) -> bool:
        mounts = self._mounts
        for binding in bindings_of(self._client, task_id)[-1:]:
            if origin_of(binding):  # a fork is never given the user's folders
                return False
            if folder := binding.payload.workspace_dir:
                mounts += (MountSpec(folder, wire.WORKSPACE),)
        return is_mounted(self._backend, mounts)


def _starts_bash(event: EventEnvelope) -> bool:
    return event.type == "ToolCallStarted" and event.payload.tool_name == "Bash"


def _mark_of(call: EventEnvelope) -> str:
    return f"call {call.seq} {call.task_id}"


def _is_over(events: Sequence[EventEnvelope]) -> bool:
    """Whether the call that the first event starts has ended, and not by a crash.

    With no events, its task was deleted.
    """
    for event in events[1:]:
        if event.type in (*_ENDING, *_RECOVERED):
            return event.type in _ENDING
    return not events


def _named(paths: Sequence[str]) -> str:
    named = ", ".join(printable(path[:200]) for path in paths[:_MOST_NAMED])
    return named + f" and {len(paths) - _MOST_NAMED} more" * bool(paths[_MOST_NAMED:])
