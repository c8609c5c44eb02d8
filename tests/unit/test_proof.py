"""Nothing is deleted because a record or a reply is missing."""

import threading
from unittest import mock

import pytest

from noeta_sandbox import SandboxGone
from noeta_sandbox.backends.local.pool import Pool
from noeta_sandbox.backends.local.reaper import Reaper
from tests.support.providers import state_of
from tests.support.stock import spec
from tests.support.world import World, backup, put_back

HOUR = 3600


@pytest.fixture
def world():
    return World(forgetful=True)


@pytest.fixture
def provider(world, tmp_path):
    with world.provider(tmp_path, retain=HOUR) as provider:
        yield provider


def reap_after(provider, world, seconds):
    world.now += seconds
    return [reaped.action for reaped in provider.reap()]


def test_retain_counts_from_a_stop_that_the_engine_forgets(provider, world):
    box = provider.allocate("task", spec()).sandbox_id
    world.now += 2 * HOUR  # a job runs
    world.halt(box)
    assert reap_after(provider, world, 1) == []
    assert provider.list()[0].expires_at.timestamp() == world.now - 1 + HOUR
    assert reap_after(provider, world, HOUR - 2) == []
    assert reap_after(provider, world, 2) == ["destroyed"]


def test_a_stop_that_left_no_trace_counts_from_when_it_is_noticed(provider, world):
    box = provider.allocate("task", spec()).sandbox_id
    world.now += 2 * HOUR
    world.halt(box)
    world.tidy()
    assert reap_after(provider, world, 0) == reap_after(provider, world, HOUR - 1) == []
    assert reap_after(provider, world, 1) == ["destroyed"]


def test_a_silent_daemon_is_stopped_and_not_taken_for_unused(provider, world):
    box = provider.allocate("task", spec()).sandbox_id
    world.containers[box].silent = True
    assert reap_after(provider, world, 2 * HOUR) == []
    assert state_of(provider, box) == "stopped"
    assert reap_after(provider, world, 0) == []
    assert reap_after(provider, world, HOUR) == ["destroyed"]


def test_a_use_under_a_clock_that_was_set_back_shortens_nothing(provider, world):
    box = provider.allocate("task", spec()).sandbox_id
    world.now -= 100 * HOUR
    provider.attach(box)
    provider.release("task")
    assert reap_after(provider, world, 100 * HOUR + 1) == []


def test_a_sandbox_that_the_engine_hid_for_a_while_is_set_aside(provider, world):
    box = provider.allocate("task", spec()).sandbox_id
    with mock.patch.object(world, "containers", {}):
        assert reap_after(provider, world, 0) == ["destroyed"]
    assert reap_after(provider, world, 0) == ["set aside"]
    assert state_of(provider, box) == "set-aside"
    assert reap_after(provider, world, HOUR - 1) == []
    assert reap_after(provider, world, 1) == ["destroyed"]


def test_what_is_set_aside_keeps_its_own_retain(world, tmp_path):
    with world.provider(tmp_path, retain="30d") as provider:
        older = backup(tmp_path)
        provider.allocate("task", spec())
    put_back(tmp_path, older)
    with world.provider(tmp_path, retain=HOUR) as hasty:
        assert reap_after(hasty, world, 0) == ["set aside"]
        assert reap_after(hasty, world, 29 * 24 * HOUR) == []
        assert reap_after(hasty, world, 24 * HOUR) == ["destroyed"]


def test_a_creation_is_not_reaped_while_its_maker_may_still_wait(world, tmp_path):
    def slow_pull():
        if world.containers:
            world.before_effect = lambda: None
            assert reap_after(provider, world, HOUR) == []

    with world.provider(tmp_path, start_timeout="2h") as provider:
        world.before_effect = slow_pull
        assert state_of(provider, provider.allocate("task", spec()).sandbox_id) == "running"


def test_a_cut_copy_in_is_never_attached_to_and_soon_reaped(provider, world, tmp_path):
    class Killed(BaseException):
        pass

    (tmp_path / "project").mkdir()
    with (
        mock.patch.object(provider._copies, "fill", side_effect=Killed),
        mock.patch.object(provider._endings, "discard", side_effect=Killed),
        pytest.raises(Killed),
    ):
        provider.allocate("task", spec(tmp_path / "project"))
    [box] = world.containers
    with pytest.raises(SandboxGone, match="has not finished"):
        provider.attach(box)
    assert reap_after(provider, world, 20 * 60) == ["destroyed"]


@pytest.mark.parametrize(("loop", "step"), [(Reaper, "_round"), (Pool, "_tend")])
def test_a_background_loop_outlives_any_exception(loop, step, tmp_path, caplog):
    rounds = threading.Semaphore(0)

    def fail(*arguments, **named):
        rounds.release()
        raise KeyError("unforeseen")

    settings = {"pool_size": 1, "idle_timeout": 0.03} if loop is Pool else {"reap_interval": 0.01}
    with mock.patch.object(loop, step, fail), World().provider(tmp_path, **settings) as provider:
        provider._backend.reap_in_background()
        assert all(rounds.acquire(timeout=10) for _ in range(2))
    assert "KeyError: 'unforeseen'" in caplog.text


def test_checkpoints_are_kept_for_as_long_as_their_sandbox(world, tmp_path):
    with world.provider(tmp_path, retain="30d") as provider:
        older = backup(tmp_path)
        provider.checkpoint(provider.allocate("task", spec()).sandbox_id)
    put_back(tmp_path, older)
    with world.provider(tmp_path, retain=HOUR) as hasty:
        assert reap_after(hasty, world, 0) == ["set aside"] * 2
        assert reap_after(hasty, world, 29 * 24 * HOUR) == []
        assert reap_after(hasty, world, 24 * HOUR) == ["destroyed", "swept"]


def test_old_news_of_a_stop_removes_no_sandbox_that_runs(world, tmp_path):
    """The background reaper's overview of a cluster comes from a watch, which may lag."""
    with world.provider(tmp_path, retain=HOUR) as provider:
        older = backup(tmp_path)
        box = provider.allocate("task", spec()).sandbox_id
    put_back(tmp_path, older)
    with world.provider(tmp_path, retain=HOUR) as provider:
        assert reap_after(provider, world, 0) == ["set aside"]
        world.now += 2 * HOUR
        world.containers[box].running = True
        reaped = provider._backend._reaper.strays.tend(box, "stopped", dry_run=False)
    assert (reaped.action, box in world.containers) == ("set aside", True)
