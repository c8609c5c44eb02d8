import json
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from click.testing import CliRunner

from noeta_sandbox import DockerProvider, IncompatibleSandbox, LimitReached, SandboxGone
from noeta_sandbox.cli import main
from noeta_sandbox.engines.docker.engine import container_name
from noeta_sandbox.records.models import Event
from tests.support.providers import cleaned_up, state_of
from tests.support.stock import allocate


def days_later(days):
    return mock.patch("time.time", return_value=time.time() + days * 86400)


def test_gc_destroys_only_its_own_ledgers_expired_sandboxes(provider, state_dir, tmp_path):
    def gc(*flags):
        env = {"NOETA_SANDBOX_STATE_DIR": str(state_dir), "NOETA_SANDBOX_RETAIN": "0"}
        result = CliRunner().invoke(main, ["gc", "--json", *flags], env=env)
        assert result.exit_code == 0, result.output
        return [(row["subject"], row["action"]) for row in json.loads(result.stdout)]

    with cleaned_up(DockerProvider, state_dir=tmp_path) as make_other:
        other = make_other()
        ours, theirs = allocate(provider), allocate(other)
        provider.release("task")
        other.release("task")
        with days_later(13):
            assert gc() == []
        with days_later(15):
            assert gc("--dry-run") == [(ours.id, "destroyed")]
            assert state_of(provider, ours.id) == "stopped"
            assert gc() == [(ours.id, "destroyed")]
        assert (state_of(provider, ours.id), state_of(other, theirs.id)) == (None, "stopped")
        with days_later(50):
            assert gc() == [(ours.id, "forgotten")]


def test_the_daemon_overrules_a_ledger_that_has_not_heard_of_a_use(provider, make_provider):
    box = allocate(provider)
    with days_later(15):
        assert provider.reap() == make_provider().reap() == []
    assert box.out("echo alive") == "alive"


def test_a_container_removed_by_hand_is_gone_and_never_replaced(
    provider, docker_engine, containers
):
    box = allocate(provider)
    docker_engine.remove_container(container_name(box.id), force=True)
    assert b"removed by another program" in box.run("true").stderr
    with pytest.raises(SandboxGone, match="removed by another program"):
        provider.attach(box.ref)
    assert containers() == []


def test_a_container_that_outlived_its_record_is_removed(provider, ledger, containers):
    box = allocate(provider)
    ledger.commit(box.id, ledger.get(box.id).version, Event(kind="x", sets={"state": "destroyed"}))
    provider.reap()
    assert containers() == []


def test_another_wire_version_is_refused_by_name_and_not_started(provider, ledger):
    box = allocate(provider)
    provider.release("task")
    ledger.commit(box.id, ledger.get(box.id).version, Event(kind="x", sets={"wire": 99}))
    with pytest.raises(IncompatibleSandbox, match=f"{box.id} speaks wire version 99"):
        provider.attach(box.ref)
    assert b"wire version 99" in box.run("true").stderr
    assert state_of(provider, box.id) == "stopped"


def test_the_cap_on_running_sandboxes_holds_in_a_race_and_at_waking(make_provider, containers):
    provider = make_provider(max_running=2)
    asleep = allocate(provider, "asleep")
    provider.release("asleep")
    with ThreadPoolExecutor(4) as pool:
        tries = [pool.submit(allocate, make_provider(max_running=2), "awake") for _ in range(4)]
    assert sum(isinstance(attempt.exception(), LimitReached) for attempt in tries) == 2
    assert len(containers()) == 3
    provider.attach(asleep.ref)
    assert b"raise max_running" in asleep.run("true").stderr
    provider.destroy(next(t for t in tries if not t.exception()).result().id)
    with ThreadPoolExecutor() as pool:
        assert all(said.endswith("awake") for said in pool.map(asleep.out, ["echo awake"] * 3))
