"""A conversation's checkpoints in order, and whose the changes between two of them are."""

import enum
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from noeta_sandbox.backends.base import Step
from noeta_sandbox.views import Checkpoint

#: Every one of so many latest turns can be rewound to.
WHOLE_TURNS = 50
#: The waits for an approval or an answer are merged sooner: once so many points follow.
WHOLE_POINTS = 100
#: A sandbox's record holds them all, and a cluster limits its size.
MOST_POINTS = 400


class Kind(enum.StrEnum):
    #: A goal begins here, so a rewind or a fork can go back to it.
    BEFORE = "before"
    #: The same for an approval or an answer, of which one goal may need hundreds.
    ANSWER = "answer"
    #: A subagent goes on after a wait, or a timer has fired.
    RESUME = "resume"
    AFTER = "after"
    #: It stands in for an `AFTER` that nobody took in time.
    LATE = "late"
    #: What a rewind replaced.
    REWIND = "rewind"


_MARK = re.compile(rf"turn ({'|'.join(Kind)}) (\d+) (\d+) (.+)")


class Moment(NamedTuple):
    #: The task's last event.
    seq: int
    #: How often a tool call of the task or its subagents had begun or ended.
    work: int


class Point(NamedTuple):
    kind: Kind
    at: Moment
    checkpoint: Checkpoint

    @property
    def id(self) -> str:
        return self.checkpoint.checkpoint_id


def mark_of(task_id: str, kind: Kind, at: Moment) -> str:
    return f"turn {kind} {at.seq} {at.work} {task_id}"


def points_of(task_id: str, checkpoints: Iterable[Checkpoint]) -> list[Point]:
    """All of the task's, in the order in which they were stored."""
    marks = ((_MARK.fullmatch(checkpoint.mark), checkpoint) for checkpoint in checkpoints)
    return [
        Point(Kind(mark[1]), Moment(int(mark[2]), int(mark[3])), checkpoint)
        for mark, checkpoint in marks
        if mark and mark[4] == task_id
    ]


def tasks_in(checkpoints: Iterable[Checkpoint]) -> set[str]:
    return {mark[4] for checkpoint in checkpoints if (mark := _MARK.fullmatch(checkpoint.mark))}


def in_order(points: Iterable[Point]) -> list[Point]:
    """Without those that a slow worker stored when the conversation had moved on."""
    kept: list[Point] = []
    for point in points:
        last = kept[-1] if kept else point
        overtaken = point.kind is Kind.AFTER and last.kind in (
            Kind.BEFORE,
            Kind.ANSWER,
            Kind.RESUME,
            Kind.LATE,
        )
        if point.at > last.at or (point.at == last.at and not overtaken):
            kept.append(point)
    return kept


def is_ours(start: Point, end: Point) -> bool:
    """Whether what changed between two neighbours was the work of tools or of a rewind."""
    if start.kind is Kind.REWIND:
        # One that was tried again may have rested in between, for any length of time.
        return (end.kind, end.at.seq) != (Kind.REWIND, start.at.seq)
    return start.at.work != end.at.work


def steps_of(points: Sequence[Point]) -> list[Step]:
    return [(start.id, end.id) for start, end in itertools.pairwise(points) if is_ours(start, end)]


def is_blurred(points: Sequence[Point]) -> bool:
    """Whether a turn lacks a checkpoint at one end, so that edits beside it pass for its own."""
    return any(
        is_ours(start, end) and (start.kind in (Kind.AFTER, Kind.LATE) or end.kind is Kind.LATE)
        for start, end in itertools.pairwise(points)
    )


def surplus(stored: Sequence[Point]) -> list[Point]:
    """What to delete, in an order in which it is safe to stop at any one.

    Two old turns are merged only where nothing changed between them, and so no edit of the user's
    ever comes to lie within a step.
    """
    points = in_order(stored)
    goals = [at for at, point in enumerate(points) if point.kind is Kind.BEFORE]
    old = set(points[: goals[-WHOLE_TURNS]]) if goals[WHOLE_TURNS:] else set()
    passed = old | set(points[:-WHOLE_POINTS])
    ordered = set(points)
    dropped = [point for point in stored if point not in ordered]
    for number, pause in enumerate(_pauses(points)):
        is_wait = not any(point.kind in (Kind.BEFORE, Kind.REWIND) for point in pause)
        if pause[-1] in (passed if is_wait else old):
            is_even = len({point.checkpoint.sha256 for point in pause}) == 1
            dropped += pause if number and is_even else pause[1:-1]
    gone = set(dropped)
    return dropped + [point for point in points if point not in gone][:-MOST_POINTS]


def _pauses(points: Sequence[Point]) -> list[list[Point]]:
    """The runs of points between which no tool and no rewind was at work."""
    pauses: list[list[Point]] = []
    for point in points:
        if not pauses or is_ours(pauses[-1][-1], point):
            pauses.append([])
        pauses[-1].append(point)
    return pauses
