import threading

import pytest

from noeta_sandbox import DockerProvider, EngineError, Sandbox
from noeta_sandbox.engines.docker.api import connect
from noeta_sandbox.engines.docker.engine import container_name
from tests.support.second_engine import SMALL, started
from tests.support.sessions import Model, bash, stock_client
from tests.support.stock import RESTARTED, Stock, allocate


@pytest.mark.parametrize("how", ["restart", "kill"])
def test_a_live_session_survives_its_containers_restart(provider, docker_engine, tmp_path, how):
    def restart(_):
        getattr(docker_engine, how)(container_name(provider.list()[0].sandbox_id))
        return bash("cat file; pgrep -c sleep; true")

    model = Model(bash("echo kept >file; sleep 7400 &"), restart)
    with stock_client(provider, model, tmp_path) as client:
        client.start(goal="Work.")
    notice, *lines = model.texts[1].splitlines()
    assert RESTARTED in notice
    assert lines == ["kept", "0"]


def test_a_scripts_value_does_not_swallow_the_notice(provider, docker_engine):
    handle = allocate(provider).handle
    docker_engine.restart(container_name(handle.sandbox_id))
    browser = Sandbox(handle).browser
    assert browser.evaluate("1") == 1
    browser.save_state()
    assert RESTARTED in browser.console()


@pytest.fixture(scope="module")
def second_engine(docker_engine):
    with started() as engine:
        yield engine


@pytest.fixture
def far_provider(second_engine, state_dir, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", second_engine.host)
        provider = DockerProvider(state_dir=state_dir, image=SMALL, dial="exec")
    with provider:
        yield provider


def test_a_session_and_an_attach_wait_out_the_engines_restart(
    second_engine, far_provider, tmp_path
):
    starting = threading.Timer(2, second_engine.start)

    def restart(_):
        second_engine.stop()
        starting.start()
        return bash("cat file")

    model = Model(bash("echo kept >file"), restart)
    with stock_client(far_provider, model, tmp_path) as client:
        client.start(goal="Work.")
        starting.join()
        [info] = far_provider.list()
    assert RESTARTED in model.texts[1]
    assert model.texts[1].endswith("\nkept")

    second_engine.stop()
    far_provider.close()
    starting = threading.Timer(2, second_engine.start)
    starting.start()
    assert Stock(far_provider.attach(info.sandbox_id)).out("cat file").endswith("kept")
    starting.join()
    far_provider.destroy(info.sandbox_id)


def test_a_stopped_sandbox_survives_a_network_prune(second_engine, far_provider):
    box = allocate(far_provider)
    far_provider.release("task")
    with connect({"DOCKER_HOST": second_engine.host}) as api:
        assert api.prune_networks()["NetworksDeleted"] == ["noeta-sandbox"]
    assert box.out("echo back").endswith("back")
    far_provider.destroy(box.id)


def test_a_process_on_the_wrong_engine_destroys_nothing(far_provider, state_dir):
    box = allocate(far_provider)
    with DockerProvider(state_dir=state_dir) as wrong:
        assert wrong.reap() == []
        for verb, name in (
            (wrong.attach, box.ref),
            (wrong.destroy, box.id),
            (wrong.release, "task"),
        ):
            with pytest.raises(EngineError, match="Point this process at that engine"):
                verb(name)
    assert box.out("echo alive") == "alive"
    far_provider.destroy(box.id)
