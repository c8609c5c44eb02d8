"""A checkpoint at each end of each turn, which any process can find again."""

import contextlib
import logging
from collections.abc import Iterator

from noeta.sdk import Client, EventEnvelope

from noeta_sandbox.api.provider import Provider
from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.errors import CheckpointError, SandboxError, SandboxGone
from noeta_sandbox.integrations.noeta import timeline
from noeta_sandbox.integrations.noeta.background import delaying_forks
from noeta_sandbox.integrations.noeta.bindings import Bindings
from noeta_sandbox.integrations.noeta.claims import Claim, claim_of
from noeta_sandbox.integrations.noeta.progress import Progress
from noeta_sandbox.integrations.noeta.timeline import Kind, Moment, Point
from noeta_sandbox.integrations.noeta.turns import Hook

_log = logging.getLogger("noeta_sandbox")

LABELS = {
    Kind.BEFORE: "before a turn",
    Kind.ANSWER: "before an approval or an answer",
    Kind.RESUME: "before a task went on after a wait",
    Kind.AFTER: "after a turn",
    Kind.LATE: "after a turn that was cut off",
    Kind.REWIND: "before a rewind",
}
WHY_NO_CHECKPOINT = (
    "The turn ran without checkpoint_turns, or its checkpoint failed or was thinned out, or the "
    "message does not begin a turn: choose another. If an older release made the sandbox, this "
    "needs a new sandbox."
)
_TARGETS = (Kind.BEFORE, Kind.ANSWER)
_TURNING = ("TaskStarted", "TaskWoken", "TaskRewound")


class TurnCheckpoints:
    """Its tasks are roots: a subagent's work is part of its root's turn."""

    def __init__(self, client: Client, provider: Provider) -> None:
        self._provider = provider
        self.bindings = Bindings(client)
        self.progress = Progress(client)

    def points(self, task_id: str) -> list[Point]:
        """Those in the sandboxes that it had before this one too, while they are kept."""
        found: list[Point] = []
        with delaying_forks():
            sandboxes = self.bindings.all_of(task_id)
        for sandbox_id in sandboxes:
            with ignoring(SandboxGone):
                found += self._stored(task_id, sandbox_id)
        return timeline.in_order(found)

    def since(self, task_id: str, events: list[EventEnvelope], kept: int) -> list[Point]:
        """From the one that shows the files as they were after event `kept`. Empty without it."""
        points = self.points(task_id)
        began = max((e.seq for e in events if e.type in _TURNING and e.seq <= kept), default=0)
        rewinds = [p for p in points if (p.kind, p.at.seq) == (Kind.REWIND, kept + 1)]
        turns = [p for p in points if p.kind in _TARGETS and began <= p.at.seq <= kept]
        found = rewinds[:1] or turns[-1:]
        return points[points.index(found[0]) :] if found else []

    def take(self, task_id: str, kind: Kind, at: Moment | None = None) -> Point:
        with delaying_forks():
            sandbox_id, at = self.bindings.own(task_id) or "", at or self.progress.now(task_id)
        mark = timeline.mark_of(task_id, kind, at)
        saved = self._provider._copies.checkpoint(sandbox_id, LABELS[kind], home=True, mark=mark)
        return Point(kind, at, saved)

    def close_turn(self, task_id: str, kind: Kind) -> bool:
        """Takes a checkpoint if tools have worked since the last. Says whether they had."""
        points, (at, rewind) = self.points(task_id), self._standing(task_id)
        if not points or points[-1].at.work == at.work or is_unfinished(rewind, points):
            return False
        point = self.take(task_id, kind, at)
        later, later_rewind = self._standing(task_id)
        if kind is Kind.AFTER and (later.work, later_rewind) != (at.work, rewind):
            self._delete(point)  # it may hold a part of what came next
        return True

    def thin(self, task_id: str, sandbox_id: str) -> None:
        if surplus := [point.id for point in timeline.surplus(self._stored(task_id, sandbox_id))]:
            self._provider._backend.delete_checkpoints(sandbox_id, surplus)

    def _standing(self, task_id: str) -> tuple[Moment, EventEnvelope | None]:
        with delaying_forks():
            return self.progress.now(task_id), self.progress.fresh_rewind(task_id)

    def _stored(self, task_id: str, sandbox_id: str) -> list[Point]:
        return timeline.points_of(task_id, self._provider._backend.checkpoints(sandbox_id))

    def _delete(self, point: Point) -> None:
        with ignoring(CheckpointError):  # another process was first
            self._provider._backend.delete_checkpoint(point.id)


def is_unfinished(rewind: EventEnvelope | None, points: list[Point]) -> bool:
    """Whether the conversation has gone back, and nothing shows that the files have followed."""
    if not rewind:
        return False
    return not any(p.at.seq >= rewind.seq and p.kind is not Kind.REWIND for p in points)


class TurnEnds(Hook):
    """Comes before a push, so that what the user has edited is never part of a turn."""

    def __init__(self, client: Client, provider: Provider, checkpoints: TurnCheckpoints) -> None:
        self._client = client
        self._provider = provider
        self._checkpoints = checkpoints

    def before(self, task_id: str, *, is_goal: bool) -> None:
        root = self._checkpoints.progress.root_of(task_id)
        with _warning(f"The last turn of task {root} has no checkpoint at its end"):
            self._checkpoints.close_turn(root, Kind.LATE)

    def after(self, task_id: str, sandbox_id: str) -> None:
        progress = self._checkpoints.progress
        with delaying_forks():
            status = self._client.task_status(root := progress.root_of(task_id))
            awaits_subagent = status and status.status == "suspended" and progress.is_running(root)
        if not awaits_subagent:  # between workers, that is a pause within the turn
            self.cut_short(task_id, sandbox_id)

    def cut_short(self, task_id: str, sandbox_id: str) -> None:
        with delaying_forks():
            status = self._client.task_status(root := self._checkpoints.progress.root_of(task_id))
            has_ended = bool(status and status.status == "terminal")
            if has_ended and claim_of(self._client, root) is Claim.NOTHING:
                return  # its sandbox is being destroyed
        with _warning(f"A turn of task {root} has no checkpoint at its end"):
            if self._checkpoints.close_turn(root, Kind.AFTER) and has_ended:
                self._provider.release(root)  # the checkpoint may have woken it
            self._checkpoints.thin(root, sandbox_id)


class TurnStarts(Hook):
    """Comes after a push, so that a rewind to this turn keeps what was pushed."""

    def __init__(self, provider: Provider, checkpoints: TurnCheckpoints) -> None:
        self._lazy = provider._lazy
        self._checkpoints = checkpoints

    def before(self, task_id: str, *, is_goal: bool) -> None:
        root = self._checkpoints.progress.root_of(task_id)
        kind = Kind.RESUME if root != task_id else Kind.BEFORE if is_goal else Kind.ANSWER
        self._take(root, kind)

    def woken(self, task_id: str) -> None:
        self._take(self._checkpoints.progress.root_of(task_id), Kind.RESUME)

    def started(self, task_id: str) -> None:
        def take() -> None:
            with _warning(f"The first turn of task {task_id} cannot be rewound"):
                self._checkpoints.take(task_id, Kind.BEFORE, Moment(0, 0))

        self._lazy.once_up(self._checkpoints.bindings.own(task_id) or "", take)

    def replied(self, task_id: str) -> None:
        """No tool may come before the first checkpoint, nor a subagent's on another host."""
        self._lazy.catch_up(task_id)

    def _take(self, root: str, kind: Kind) -> None:
        if self._checkpoints.bindings.own(root):
            with _warning(f"This turn of task {root} cannot be rewound"):
                self._checkpoints.take(root, kind)


@contextlib.contextmanager
def _warning(consequence: str) -> Iterator[None]:
    """Raised, a workspace too large to save would bar the very turn that could shrink it."""
    try:
        yield
    except SandboxGone:
        ignored()  # its task has just ended, or the next call says so
    except (SandboxError, OSError) as error:
        _log.warning("%s: %s", consequence, error)
