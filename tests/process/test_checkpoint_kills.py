"""Real kills at each step of a checkpoint and of the clean-up: nothing is lost, nothing is left."""

import contextlib
import itertools
import os
import signal
import sys
from unittest import mock

import pytest

from noeta_sandbox import SandboxError
from noeta_sandbox.ledger.sqlite import SqliteLedger
from noeta_sandbox.store.objects import Objects
from noeta_sandbox.transport.link import Link
from tests.support.process_engine import ProcessProvider, send_signal
from tests.support.processes import hear, in_process, say
from tests.support.stock import allocate
from tests.support.stores import assert_exactly, needed_by

pytestmark = pytest.mark.slow

ON_DISK = [(os, name) for name in ("rename", "replace", "unlink", "rmdir")]
IN_TRANSFER = [(Link, "exchange"), (Objects, "add")]


@contextlib.contextmanager
def before_step(number, effects, strike):
    steps = itertools.count(1)

    def counted(real):
        def effect(*arguments, **keywords):
            if next(steps) == number:
                strike()
            return real(*arguments, **keywords)

        return effect

    with contextlib.ExitStack() as stack:
        for owner, name in effects:
            stack.enter_context(mock.patch.object(owner, name, counted(getattr(owner, name))))
        yield steps


def victims(state_dir):
    """Forks one for each line of input, which saves importing everything each time."""
    effects = [*ON_DISK, *IN_TRANSFER, (SqliteLedger, "commit")]
    for line in sys.stdin:
        step, method, *arguments = line.split()
        if not (victim := os.fork()):
            provider = ProcessProvider(state_dir=state_dir, reap_interval=0)
            with before_step(int(step), effects, lambda: os.kill(os.getpid(), signal.SIGKILL)):
                getattr(provider, method)(*arguments)
            os._exit(0)
        say(os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1]))


@pytest.fixture
def provider(make_provider):
    return make_provider(reap_interval=0)


@pytest.fixture
def survives(state_dir):
    with in_process(victims, state_dir) as server:

        def call(*words):
            print(*words, file=server.stdin, flush=True)
            exit_code = hear(server)
            assert exit_code in (0, -signal.SIGKILL)
            return exit_code == 0

        yield call


def hashes(provider, box):
    return {checkpoint.sha256 for checkpoint in provider.checkpoints(box.id)}


def test_a_host_killed_at_each_step_of_a_checkpoint(provider, state_dir, survives):
    box = allocate(provider)
    box.out("echo same >same")
    provider.checkpoint(box.id)
    counts = set()
    for step in itertools.count(1):
        box.out(f"echo {step} >small; yes {step} | head -c 1100000 >large")
        before = hashes(provider, box)
        is_done = survives(step, "checkpoint", box.id)
        counts.add((is_done, len(hashes(provider, box) - before)))
        provider.prune()  # one that was stored but never recorded is set aside
        assert_exactly(state_dir, hashes(provider, box))
        if is_done:
            break
    assert counts == {(False, 0), (False, 1), (True, 1)}


def test_a_daemon_killed_at_each_step_of_a_checkpoint(provider, state_dir):
    box = allocate(provider)
    for step in itertools.count(1):
        # Too large for any buffer, so that the daemon dies in the middle of sending it.
        box.out(f"echo {step} >a; yes {step} | head -c 20000000 >b; echo {step} >c")
        with (
            before_step(step, IN_TRANSFER, lambda: send_signal(box.id, signal.SIGKILL)) as steps,
            contextlib.suppress(SandboxError),
        ):
            provider.checkpoint(box.id)
        provider.attach(box.id)
        saved = provider.checkpoint(box.id)
        assert hashes(provider, box) == {saved.sha256}
        assert "failed" not in [reaped.action for reaped in provider.reap()]
        assert_exactly(state_dir, [saved.sha256])
        assert len(needed_by(state_dir, saved.sha256)) == 4
        for checkpoint in provider.checkpoints(box.id):
            provider.delete_checkpoint(checkpoint)
        if next(steps) <= step:
            break
    assert step > 5


@pytest.mark.parametrize("beside", ["nobody", "a checkpoint", "a finished checkpoint"])
def test_a_host_killed_at_each_step_of_the_clean_up(provider, state_dir, survives, beside):
    box, checkpoints = allocate(provider), provider._backend._checkpoints
    box.out("echo same >same")
    kept = provider.checkpoint(box.id)
    real, outcomes = checkpoints.artifacts.keep, []

    def keep_after_a_sweep(*arguments):
        """By now it counts on content that only the deleted checkpoint names."""
        if beside == "a checkpoint":
            outcomes.append(survives(step, "reap"))
        else:
            provider.reap()
        return real(*arguments)

    for step in itertools.count(1):
        box.out(f"echo {step} >reused; echo freed {step} >freed")
        provider.delete_checkpoint(provider.checkpoint(box.id))
        if beside != "nobody":
            box.out("rm freed")
            with mock.patch.object(checkpoints.artifacts, "keep", keep_after_a_sweep):
                provider.checkpoint(box.id)
        if beside != "a checkpoint":
            outcomes.append(survives(step, "reap"))
        assert {reaped.action for reaped in provider.reap()} <= {"swept"}
        assert_exactly(state_dir, hashes(provider, box))
        if outcomes[-1]:
            break
    assert step > 6
    provider.restore(box.id, kept)
    assert box.out("cat *") == "same"
