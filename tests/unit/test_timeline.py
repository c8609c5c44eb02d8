"""Thinning a conversation's checkpoints never changes what a rewind undoes."""

import random
from datetime import UTC, datetime

import pytest

from noeta_sandbox import Checkpoint
from noeta_sandbox.integrations.noeta import timeline
from noeta_sandbox.integrations.noeta.timeline import Kind, Moment


class History:
    """Each change is a number, and a checkpoint's hash is how many there have been."""

    def __init__(self):
        self.stored, self.ours, self.states = [], set(), {}
        self.seq = self.work = self.changes = 0

    def take(self, kind):
        name, mark = str(len(self.states)), timeline.mark_of("t", kind, Moment(self.seq, self.work))
        self.states[name] = self.changes
        saved = Checkpoint(name, "s", str(self.changes), 0, "", datetime.now(UTC), True, mark)
        self.stored += timeline.points_of("t", [saved])

    def change(self, is_ours):
        self.ours |= {self.changes} if is_ours else set()
        self.changes += 1

    def turn(self, kind, changes):
        self.seq += 1
        self.take(kind)
        self.work += kind is not Kind.REWIND
        if changes:
            self.change(is_ours=True)
        self.take(Kind.AFTER)

    def check(self):
        points = timeline.in_order(self.stored)
        for at, point in enumerate(points):
            steps = timeline.steps_of(points[at:])
            undone = {n for a, b in steps for n in range(self.states[a], self.states[b])}
            assert undone == {n for n in self.ours if n >= self.states[point.id]}


@pytest.mark.parametrize("seed", range(5))
def test_whatever_is_left_undoes_the_turns_changes_and_none_of_the_users(seed, monkeypatch):
    monkeypatch.setattr(timeline, "WHOLE_TURNS", 3)
    monkeypatch.setattr(timeline, "WHOLE_POINTS", 4)
    monkeypatch.setattr(timeline, "MOST_POINTS", 40)
    dice, history = random.Random(seed), History()
    for _ in range(60):
        if dice.random() < 0.3:
            history.change(is_ours=False)
        kind = dice.choices([Kind.BEFORE, Kind.ANSWER, Kind.REWIND], [6, 3, 2])[0]
        history.turn(kind, changes=dice.random() < 0.8)
        latest = [point for point in history.stored if point.kind is Kind.BEFORE][-3:]
        for point in timeline.surplus(history.stored):
            history.stored.remove(point)
            history.check()
        assert set(latest) <= set(history.stored)
        assert len(history.stored) <= 40


def test_many_approvals_crowd_no_goal_out():
    history = History()
    for kind in [Kind.BEFORE, *[Kind.ANSWER] * 80] * 3:
        history.turn(kind, changes=True)
    surplus = timeline.surplus(history.stored)
    kept = [point.kind for point in history.stored if point not in surplus]
    assert kept.count(Kind.BEFORE) == 3
    assert len(kept) < timeline.WHOLE_POINTS + 10


def test_a_checkpoint_that_a_slow_worker_stored_after_the_next_turns_is_passed_over():
    history = History()
    history.turn(Kind.BEFORE, changes=True)
    history.take(Kind.BEFORE)
    history.take(Kind.AFTER)
    assert timeline.in_order(history.stored) == history.stored[:-1]
    assert timeline.surplus(history.stored) == history.stored[-1:]
