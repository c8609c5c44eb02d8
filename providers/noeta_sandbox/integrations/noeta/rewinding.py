"""A rewind that takes the files along."""

import dataclasses
import logging
from collections.abc import Sequence

from noeta.sdk import NEXT_GOAL_WAKE_HANDLE, Client, DriveOutcome, EventEnvelope

from noeta_sandbox.api import sdk
from noeta_sandbox.api.provider import Provider
from noeta_sandbox.api.rewinds import bind_again
from noeta_sandbox.backends.base import Reverted, Step
from noeta_sandbox.basics.debug import ignored
from noeta_sandbox.basics.waiting import Wait
from noeta_sandbox.errors import CheckpointError, SandboxError
from noeta_sandbox.integrations.noeta import timeline
from noeta_sandbox.integrations.noeta.replacing import Replacer
from noeta_sandbox.integrations.noeta.syncing import Syncer
from noeta_sandbox.integrations.noeta.timeline import Kind, Moment, Point
from noeta_sandbox.integrations.noeta.turn_checkpoints import (
    LABELS,
    WHY_NO_CHECKPOINT,
    TurnCheckpoints,
    is_unfinished,
)
from noeta_sandbox.integrations.noeta.turns import Hook
from noeta_sandbox.integrations.noeta.undone import cancel_background_since, end_work_since
from noeta_sandbox.views import Checkpoint

_log = logging.getLogger("noeta_sandbox")
# A turn that has not stopped by then is stuck, or its worker is dead.
_STOP_SECONDS = 3
_MOST_NAMED = 20


@dataclasses.dataclass(frozen=True)
class Rewound(DriveOutcome):
    """What `rewind` returns with `checkpoint_turns`: the SDK's outcome, and that of the files."""

    conflicts: list[str] = dataclasses.field(hash=False)
    """The paths that you changed as well as the undone turns. They are left as they were."""
    replaced: Checkpoint
    """The files as they were just before the rewind."""
    undo_seq: int
    """Give it to `rewind` as `message_seq`, to undo this rewind."""


class Rewinder(Hook):
    def __init__(
        self,
        client: Client,
        provider: Provider,
        checkpoints: TurnCheckpoints,
        replacer: Replacer | None,
        syncer: Syncer | None,
    ) -> None:
        self._client = client
        self._provider = provider
        self._checkpoints = checkpoints
        self._replacer, self._syncer = replacer, syncer

    def before(self, task_id: str, *, is_goal: bool) -> None:
        """Finishes a rewind that stopped between the conversation and the files."""
        rewind = self._checkpoints.progress.fresh_rewind(task_id)
        if not rewind or not is_unfinished(rewind, self._checkpoints.points(task_id)):
            return
        if self._undone_by(rewind):  # else a client without checkpoint_turns made it
            self._follow(rewind)

    def rewind(self, task_id: str, message_seq: int) -> Rewound:
        client, events = self._client, self._client.events(task_id)
        kept = sdk.last_kept(client, task_id, events, message_seq)
        if self._checkpoints.progress.root_of(task_id) != task_id:
            raise CheckpointError(
                f"Task {task_id} is a subagent's, so nothing was rewound. Rewind the turn that "
                f"started it, in task {self._checkpoints.progress.root_of(task_id)}."
            )
        if not self._checkpoints.since(task_id, events, kept):
            raise CheckpointError(
                f"Task {task_id} has no checkpoint from before message {message_seq}, so nothing "
                f"was rewound. {WHY_NO_CHECKPOINT}"
            )
        if self._replacer:
            self._replacer.ensure(task_id)
        was_running = self._stop(task_id, kept)
        self._checkpoints.close_turn(task_id, Kind.AFTER if was_running else Kind.LATE)
        if self._syncer:
            self._syncer.before(task_id, is_goal=False)
        self.before(task_id, is_goal=False)
        return self._follow(sdk.rewind_conversation(client, task_id, kept))

    def _stop(self, task_id: str, kept: int) -> bool:
        """Ends the undone turns' processes, and any turn that runs. True if a live one did."""
        is_running = self._checkpoints.progress.is_running
        if was_running := is_running(task_id):
            self._client.interrupt(task_id, reason="rewound")
        wait = Wait(f"stop task {task_id!a}", _STOP_SECONDS, longest=0.1)
        self._end_work(task_id, kept)
        while is_running(task_id):
            if not wait.again("its turn still runs"):
                self._client.interrupt(task_id, reason="rewound", force=True)
                self._end_work(task_id, kept)
                return False
            self._end_work(task_id, kept)
        return was_running

    def _end_work(self, task_id: str, kept: int) -> None:
        cancel_background_since(self._client, task_id, kept + 1)
        way = self._provider._backend.way_to(self._sandbox_of(task_id))
        end_work_since(self._client, way.link(), task_id, kept + 1)

    def _follow(self, rewind: EventEnvelope) -> Rewound:
        """Brings the files back to where the conversation is. Safe to repeat."""
        client, task_id = self._client, rewind.task_id
        bind_again(client, task_id)
        try:
            self._end_work(task_id, rewind.payload.target_seq)
            reverted = self._revert(rewind)
            outcome = sdk.outcome_of(client, task_id)
            if reverted.conflicts:
                self._report(rewind, outcome, reverted.conflicts)
            self._checkpoints.take(task_id, Kind.AFTER)
        except SandboxError as error:
            error.add_note(
                f"The conversation of task {task_id} is rewound, and its files may not be yet. Its "
                "next turn or rewind with checkpoint_turns tries again."
            )
            raise
        return Rewound(
            **dataclasses.asdict(outcome),
            conflicts=reverted.conflicts,
            replaced=reverted.replaced,
            undo_seq=rewind.seq,
        )

    def _undone_by(self, rewind: EventEnvelope) -> list[Point]:
        events = self._client.events(rewind.task_id)
        points = self._checkpoints.since(rewind.task_id, events, rewind.payload.target_seq)
        return [point for point in points if point.at.seq < rewind.seq]

    def _revert(self, rewind: EventEnvelope) -> Reverted:
        task_id = rewind.task_id
        at = Moment(rewind.seq, self._checkpoints.progress.now(task_id).work)
        mark = timeline.mark_of(task_id, Kind.REWIND, at)
        while points := self._undone_by(rewind):
            steps = self._steps(task_id, points, at)
            try:
                return self._provider._backend.revert(
                    self._sandbox_of(task_id), steps, LABELS[Kind.REWIND], mark
                )
            except CheckpointError:
                if self._undone_by(rewind) == points:
                    raise
                ignored()  # the turn that was stopped has thinned them meanwhile
        raise CheckpointError("The turn's checkpoint was deleted meanwhile, so no file changed.")

    def _steps(self, task_id: str, points: list[Point], at: Moment) -> list[Step]:
        first, last = points[0], points[-1]
        if self._is_all_ours(task_id):
            return [(first.id, None)]  # so what jobs wrote between turns goes too
        steps = timeline.steps_of(points)
        # The rewind that is being undone may have done its work at the first of two tries.
        was_retried = first.kind is Kind.REWIND and points[1:] and not timeline.is_ours(*points[:2])
        if was_retried:
            steps.insert(0, (first.id, points[1].id))
        if is_open := last.at.work != at.work:
            steps.append((last.id, None))
        if is_open or was_retried or timeline.is_blurred(points):
            _log.warning(
                "A turn or rewind of task %s lacks a checkpoint at one end, so any edits of yours "
                "next to it are undone with it. To get them back, undo this rewind.",
                task_id,
            )
        return steps or [(first.id, first.id)]

    def _is_all_ours(self, task_id: str) -> bool:
        """Whether the sandbox has no folder of the user's, and serves no other conversation."""
        sandbox_id = self._sandbox_of(task_id)
        info = self._provider._backend.info(sandbox_id)
        if not info or not info.self_contained or info.task_id != task_id:
            return False
        return timeline.tasks_in(self._provider.checkpoints(sandbox_id)) <= {task_id}

    def _report(self, rewind: EventEnvelope, outcome: DriveOutcome, paths: Sequence[str]) -> None:
        named = ", ".join(map(repr, paths[:_MOST_NAMED]))
        named += f" and {len(paths) - _MOST_NAMED} more" * bool(paths[_MOST_NAMED:])
        _log.warning(
            "The rewind of task %s left these as they are, since they also changed between turns: "
            "%s.",
            *(rewind.task_id, named),
        )
        if outcome.wake_handle == NEXT_GOAL_WAKE_HANDLE:  # nothing may part a call from its result
            notice = (
                "Later turns of this conversation were undone. These files could not be put back, "
                f"since the user changed them too, so read them before you rely on them: {named}."
            )
            sdk.tell_model(self._client, rewind, notice, once=f"conflicts {rewind.seq}")

    def _sandbox_of(self, task_id: str) -> str:
        return self._checkpoints.bindings.own(task_id) or ""
