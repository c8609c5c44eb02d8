"""A real process is killed after each step of each operation, and the next one must mend it."""

import itertools
import os
import signal
import sys
import time
from unittest import mock

import pytest

from noeta_sandbox import DockerProvider, SandboxGone
from noeta_sandbox.engines.docker.engine import SANDBOX_LABEL, DockerEngine
from noeta_sandbox.ledger.sqlite import SqliteLedger
from noeta_sandbox.records.models import fold
from noeta_sandbox.transport.link import Link
from tests.support.process_engine import ProcessEngine, ProcessProvider
from tests.support.processes import hear, in_process, say
from tests.support.providers import cleaned_up, eventually
from tests.support.stock import Stock, allocate, spec
from tests.support.stores import assert_exactly

# Everything that changes the world outside the process.
EFFECTS = [
    (SqliteLedger, "commit"),
    *itertools.product((DockerEngine, ProcessEngine), ("create", "start", "stop", "remove")),
    (Link, "exchange"),
    (os, "replace"),
]
OPERATIONS = {
    "allocate": lambda p, box, saved: p.allocate("new", spec(), checkpoint=saved),
    "wake": lambda p, box, saved: p.attach(box),
    "release": lambda p, box, saved: p.release("task"),
    "release for good": lambda p, box, saved: p.release("task"),
    "destroy": lambda p, box, saved: p.destroy(box),
    "checkpoint": lambda p, box, saved: p.checkpoint(box),
    "restore": lambda p, box, saved: p.restore(box, saved),
}
PROVIDERS = {"docker": DockerProvider, "process": ProcessProvider}
# These take Docker through each of its own steps. The others add only steps of the lifecycle.
ON_DOCKER = ("allocate", "wake", "release", "destroy")


def die_after(step):
    steps = itertools.count(1)

    def fatal(real):
        def effect(*arguments):
            result = real(*arguments)
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return effect

    for owner, name in EFFECTS:
        setattr(owner, name, fatal(getattr(owner, name)))


def crash_server(kind, state_dir, operation):
    """Forks a victim for each line of input, which saves importing everything each time."""
    for line in sys.stdin:
        step, box, saved = line.split()
        if not (victim := os.fork()):
            die_after(int(step))
            retain = 0 if operation == "release for good" else "1d"
            provider = PROVIDERS[kind](state_dir=state_dir, retain=retain)
            OPERATIONS[operation](provider, box, saved)
            os._exit(0)
        say(os.waitstatus_to_exitcode(os.waitpid(victim, 0)[1]))


def settled(provider):
    return "creating" not in [info.state for info in provider.list()]


def content(provider, sandbox_id):
    try:
        box = Stock(provider.attach(sandbox_id))
    except SandboxGone:
        return None
    return box.out("cat a b | paste -s").splitlines()[-1]


@pytest.fixture
def engine(request, operation, ledger, state_dir):
    """Its name, a provider on it, and a function that lists what it holds."""
    kind = "docker" if operation in ON_DOCKER else "process"
    request.getfixturevalue(f"{kind}_engine")

    def held():
        if kind == "process":
            return {folder.name for folder in state_dir.glob("processes/*/*")}
        return {found["Labels"][SANDBOX_LABEL] for found in request.getfixturevalue("containers")()}

    with cleaned_up(PROVIDERS[kind], state_dir=state_dir) as make:
        yield kind, make(reap_interval=0), held


@pytest.mark.engine
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_kill_after_any_step_is_mended(operation, engine, ledger, state_dir):
    kind, provider, held = engine
    outcomes = set()
    with in_process(crash_server, kind, state_dir, operation) as server:
        for step in itertools.count(1):
            box = allocate(provider)
            box.out("echo old | tee a b")
            saved = provider.checkpoint(box.id).checkpoint_id
            box.out(f"echo new | tee a b; echo {step} >unique")
            if operation == "wake":
                provider.release("task")
            provider.close()
            print(step, box.id, saved, file=server.stdin, flush=True)
            if (exit_code := hear(server)) == 0:
                break
            assert exit_code == -signal.SIGKILL

            with mock.patch("time.time", return_value=time.time() + 3600):
                assert "failed" not in [reaped.action for reaped in provider.reap()]
            if operation == "allocate":  # the daemon waits a moment for the dead host
                with mock.patch("time.time", return_value=time.time() + 3600):
                    eventually(lambda: not provider.reap() and settled(provider))
            if operation == "release for good":  # the daemon waits a moment for the dead host
                eventually(lambda: provider.reap() == [] == provider.list())
            live = {record.id: record for record in ledger.live()}
            assert held() == live.keys()
            provider.prune()  # an archive whose record was never written is set aside
            assert_exactly(state_dir, ledger.artifacts())
            for record in live.values():
                assert record.state in ("active", "released")
                assert record.restoring is None
                assert fold(ledger.events(record.id)) == record
                if record.task_id == "new":
                    assert content(provider, record.id) == "old\told"
            committed = {entry.kind for entry in provider.history(box.id)}
            expected = "old\told" if "restoring" in committed else "new\tnew"
            found = content(provider, box.id)
            assert found == (None if "destroying" in committed else expected)
            outcomes.add(found)
            for sandbox_id in live:
                provider.destroy(sandbox_id)
    assert step > 2
    assert outcomes == {
        "restore": {"old\told", "new\tnew"},
        "destroy": {None},
        "release for good": {None},
    }.get(operation, {"new\tnew"})
