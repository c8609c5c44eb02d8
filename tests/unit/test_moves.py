"""A record changes only by a move that its state allows."""

import pytest
from noeta.sdk import SandboxSpec

from noeta_sandbox import LedgerError, SandboxGone
from noeta_sandbox.records import moves
from noeta_sandbox.records.models import Restoring
from tests.support.world import World

PLAN = Restoring(checkpoint="sb-1.2", token="t")
NEED_A_START = [
    moves.handed_over(),
    moves.attached(),
    moves.woken(),
    moves.released(60),
    moves.restoring(PLAN),
    moves.destroyed(),
]
OF_THE_LIVING = [
    moves.started(),
    moves.used(1),
    moves.in_use(),
    moves.stopped(1),
    moves.recovered("task", 60),
    moves.destroying("again"),
    *NEED_A_START[:-1],
]


@pytest.fixture
def provider(tmp_path):
    with World().provider(tmp_path) as provider:
        yield provider


def kind(move):
    return move.kind


@pytest.mark.parametrize("move", NEED_A_START, ids=kind)
def test_a_sandbox_that_has_not_started_is_refused_and_left_as_it_is(provider, move):
    lifecycle = provider._backend._lifecycle
    model = lifecycle.find(provider.allocate("other", SandboxSpec("")).sandbox_id)
    record = lifecycle.begin("task", model.blueprint)
    with pytest.raises(LedgerError, match=f"is creating, and '{move.kind}' is only for"):
        lifecycle.update(record.id, move)
    assert lifecycle.find(record.id) == record


@pytest.mark.parametrize("move", OF_THE_LIVING, ids=kind)
def test_no_move_revives_a_destroyed_sandbox(provider, move):
    provider.destroy(box := provider.allocate("task", SandboxSpec("")).sandbox_id)
    with pytest.raises(SandboxGone, match="destroyed on request"):
        provider._backend._lifecycle.update(box, move)
    assert provider.history(box)[-1].kind == "destroyed"


def test_a_start_whose_answer_was_lost_can_be_written_again(provider):
    box = provider.allocate("task", SandboxSpec("")).sandbox_id
    assert provider._backend._lifecycle.update(box, moves.started()).state == "active"
