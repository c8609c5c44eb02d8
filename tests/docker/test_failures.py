import os
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from noeta_sandbox import (
    DockerProvider,
    EnginePermissionDenied,
    EngineUnavailable,
    ImageError,
    OutcomeUnknown,
    Sandbox,
    StartFailed,
)
from noeta_sandbox.engines.docker.api import connect
from noeta_sandbox.engines.docker.engine import container_name
from noeta_sandbox_tools.wire import LAUNCH
from tests.support.images import derived_image
from tests.support.processes import result_of, say
from tests.support.providers import eventually
from tests.support.stock import allocate


def test_no_engine(monkeypatch, state_dir):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{state_dir}/absent.sock")
    with DockerProvider(state_dir=state_dir) as provider:
        provider.release("never allocated")
        with pytest.raises(EngineUnavailable, match="Start Docker") as caught:
            allocate(provider)
    assert caught.value.__cause__ is not None


def connect_unprivileged(path):
    environment = {"DOCKER_HOST": f"unix://{path}"}
    with pytest.raises(EngineUnavailable):  # loads all that the library imports late
        connect({"DOCKER_HOST": f"unix://{path}.absent"})
    if os.getuid() == 0:
        os.setuid(65534)
    with pytest.raises(EnginePermissionDenied) as caught:
        connect(environment)
    say(str(caught.value))


def test_no_permission():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as engine:
        engine.bind(f"{folder}/engine.sock")
        os.chmod(f"{folder}/engine.sock", 0)
        assert "'docker' group" in result_of(connect_unprivileged, f"{folder}/engine.sock")


def test_a_failed_pull(provider, containers):
    with socket.socket() as closed, pytest.raises(ImageError, match="absent"):
        closed.bind(("127.0.0.1", 0))
        allocate(provider, image=f"127.0.0.1:{closed.getsockname()[1]}/absent:1")
    assert containers() == provider.list() == []


@pytest.mark.parametrize(
    ("program", "start_timeout", "message"),
    [
        (
            "print(chr(27) + 'last words'); raise SystemExit(3)",
            60,
            r"code 3(.|\n)*\ufffdlast words",
        ),
        (
            "import time; print('stuck', flush=True); time.sleep(99)",
            4,
            r"silent for 4s(.|\n)*stuck",
        ),
    ],
)
def test_a_daemon_that_fails_at_start_shows_its_log(
    make_provider, docker_engine, containers, program, start_timeout, message
):
    provider = make_provider(start_timeout=start_timeout)
    with derived_image(docker_engine, f'RUN echo "{program}" >{LAUNCH[-1]}') as broken:
        with pytest.raises(StartFailed, match=message):
            allocate(provider, image=broken)
        assert containers() == provider.list() == []


def test_a_frozen_daemon_gives_a_timeout_and_works_when_thawed(make_provider, docker_engine):
    provider = make_provider(start_timeout=10)
    box = allocate(provider)
    docker_engine.pause(container_name(box.id))
    done = box.run("true", timeout=1)
    assert provider.attach(box.ref).sandbox_id == box.id
    docker_engine.unpause(container_name(box.id))
    assert done.timed_out
    assert b"may still be running" in done.stdout
    assert box.out("echo thawed") == "thawed"


def test_twenty_allocations_at_once_succeed_and_leave_nothing(provider, containers):
    def use(number):
        box = allocate(provider, f"task {number}", env={"N": str(number)})
        assert box.out("echo $N") == str(number)
        return box

    with ThreadPoolExecutor(20) as pool:
        boxes = list(pool.map(use, range(20)))
        assert len({box.key for box in boxes}) == len(containers()) == 20
        list(pool.map(provider.destroy, [box.id for box in boxes]))
    assert containers() == provider.list() == []


def test_after_the_daemons_death_the_outcome_is_unknown(provider, docker_engine, tmp_path):
    box = allocate(provider, workspace=tmp_path)
    with ThreadPoolExecutor() as pool:
        native = pool.submit(Sandbox(box.handle).run, "echo ran >>native; sleep 99")
        stock = pool.submit(box.run, "echo ran >>stock; sleep 99")
        eventually(lambda: len(list(tmp_path.iterdir())) == 2)
        docker_engine.kill(container_name(box.id))
    with pytest.raises(OutcomeUnknown, match="outcome unknown"):
        native.result()
    assert b"outcome unknown" in stock.result().stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["ran\n", "ran\n"]


def test_a_frozen_daemon_gives_a_timeout_that_says_what_it_means(provider, docker_engine):
    sandbox = Sandbox(allocate(provider).handle)
    docker_engine.pause(container_name(sandbox.id))
    done = sandbox.run("true", timeout=0.1)
    docker_engine.unpause(container_name(sandbox.id))
    assert done.timed_out
    assert b"may still be running" in done.stderr
