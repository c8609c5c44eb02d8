"""A real process is killed after each step of each operation, and the next one must mend it."""

import itertools
import os
import signal
import sys
import time
from pathlib import Path
from unittest import mock

import pytest

from noeta_sandbox import DockerProvider, SandboxGone
from noeta_sandbox.engines.docker.engine import SANDBOX_LABEL, DockerEngine
from noeta_sandbox.ledger.sqlite import SqliteLedger
from noeta_sandbox.records.models import fold
from noeta_sandbox.transport.link import Link
from tests.support.processes import hear, in_process, say
from tests.support.providers import eventually
from tests.support.stock import Stock, allocate, spec

# Everything that changes the world outside the process.
EFFECTS = [
    (SqliteLedger, "commit"),
    *((DockerEngine, name) for name in ("create", "start", "stop", "remove")),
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


def crash_server(state_dir, operation):
    """Forks a victim for each line of input, which saves importing everything each time."""
    for line in sys.stdin:
        step, box, saved = line.split()
        if not (victim := os.fork()):
            die_after(int(step))
            retain = 0 if operation == "release for good" else "1d"
            OPERATIONS[operation](DockerProvider(state_dir=state_dir, retain=retain), box, saved)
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


@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_kill_after_any_step_is_mended(operation, make_provider, ledger, containers, state_dir):
    provider = make_provider(reap_interval=0)
    outcomes = set()
    with in_process(crash_server, state_dir, operation) as server:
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
            assert {found["Labels"][SANDBOX_LABEL] for found in containers()} == live.keys()
            provider.prune()  # an archive whose record was never written is set aside
            files = {path.name for path in Path(state_dir).glob("checkpoints/*/*")}
            assert files == ledger.artifacts()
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
