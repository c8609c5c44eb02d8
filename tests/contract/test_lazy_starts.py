"""`lazy_start` on real engines. `process/test_lazy_start.py` has the logic."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from noeta.sdk import MountSpec

from noeta_sandbox import ImageError, Sandbox, SandboxGone
from noeta_sandbox.engines.docker.creation import Creation
from tests.support.held_starts import Freeing, Hold
from tests.support.provisioners import served
from tests.support.repositories import as_ada, out
from tests.support.sessions import bash, native_client, stock_client
from tests.support.stock import spec

SITES = ["docker", "kubernetes", "remote"]


@pytest.fixture
def held(site, make_provider, tmp_path, monkeypatch):
    """A lazy provider, and the hold on its engine."""
    as_ada(monkeypatch, tmp_path)
    hold = Hold(tmp_path)
    with contextlib.ExitStack() as stack:
        if site.kind == "RemoteProvider":
            monkeypatch.setenv("HELD_IN", str(tmp_path))
            serve = [sys.executable, "-m", "tests.support.held_starts", "serve"]
            address = stack.enter_context(served(serve=serve, state_dir=tmp_path / "provisioner"))
            provider = stack.enter_context(site.provider(lazy_start=True, **address))
            stack.callback(hold.let_go)
        else:
            provider = make_provider(lazy_start=True)
            stack.enter_context(hold.on(provider._backend.engine))
        yield provider, hold


@pytest.mark.parametrize("client_of", [stock_client, native_client])
def test_the_model_is_asked_while_the_start_is_held_back(client_of, held, tmp_path):
    provider, hold = held
    model = Freeing(hold, bash("git config user.email"))
    with client_of(provider, model, tmp_path) as client:
        client.start(goal="go")
    assert model.texts == ["ada@example.test"]


@pytest.mark.sites("docker", "remote")
def test_a_change_of_egress_waits_and_the_first_command_has_its_proxy(held):
    provider, hold = held
    box = Sandbox(provider.allocate("task", spec(), egress=["a.example.com"]))
    hold.await_start()
    with ThreadPoolExecutor() as threads:
        change = threads.submit(box.set_egress, ["b.example.com"])
        call = threads.submit(out, box, "ls /sys/class/net; printenv https_proxy")
        hold.let_go()
    change.result()
    assert "eth0" not in call.result()
    assert "http://" in call.result()
    assert list(provider.inspect(box.id).egress) == ["b.example.com"]


@pytest.mark.sites("docker", "kubernetes")
def test_a_half_made_sandbox_is_finished_by_another_host(
    site, make_provider, tmp_path, monkeypatch
):
    as_ada(monkeypatch, tmp_path)
    maker = make_provider(lazy_start=True)
    backend = maker._backend
    mounts = [MountSpec(str(tmp_path), "/workspace/deep/in", "ro")] * (
        site.kind == "DockerProvider"
    )
    with mock.patch.object(backend._promises, "begin"), mock.patch.object(maker._lazy, "watch"):
        record = backend.ledger.get(maker.allocate("half", spec(mounts=mounts)).sandbox_id)
    backend.engine.create(record)
    with mock.patch.object(Creation, "_furnish"):  # which gives the user its folders
        backend.engine.start(record)
    box = Sandbox(make_provider().attach(record.id))
    assert out(box, "mkdir -p deep/made && git config user.email") == "ada@example.test"


@pytest.mark.sites("remote")
def test_a_provisioners_failed_start_gives_its_cause(site, tmp_path):
    with (
        served(state_dir=tmp_path / "provisioner", max_running=1) as address,
        site.provider(lazy_start=True, **address) as provider,
        provider.sandbox() as first,
    ):
        first.run("true")
        with pytest.raises(SandboxGone, match=r"failed to start \(LimitReached: 1 sandboxes"):
            Sandbox(provider.allocate("second", spec())).run("true")
        assert [info.sandbox_id for info in provider.list()] == [first.id]


@pytest.mark.sites("kubernetes")
def test_an_image_that_may_need_a_second_try_is_started_at_once(make_provider):
    provider = make_provider(lazy_start=True)
    refusing = mock.patch.object(provider._backend.engine, "create", side_effect=ImageError("No."))
    with refusing, pytest.raises(ImageError):
        provider.allocate("own", spec(image="own:1"))
