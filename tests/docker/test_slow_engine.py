"""An engine that is slow, frozen, or hidden by something else."""

import itertools
import threading
from unittest import mock

import pytest

from noeta_sandbox import EngineUnavailable, Sandbox, SandboxTimeout
from noeta_sandbox.calls import runs
from noeta_sandbox.engines.docker import dial
from noeta_sandbox.engines.docker.api import endpoint
from noeta_sandbox.gateway import core
from noeta_sandbox.ledger.sqlite import SqliteLedger
from tests.support.providers import eventually, state_of
from tests.support.provisioners import running
from tests.support.proxies import Proxy, reply
from tests.support.stock import Stock, allocate


@pytest.fixture
def proxy(docker_engine, monkeypatch):
    if not (address := endpoint(docker_engine)).startswith("unix://"):
        pytest.skip("A FROZEN ENGINE IS NOT TESTED: that needs Docker on a local socket")
    with Proxy(address.removeprefix("unix://")) as proxy:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://{proxy.authority}")
        yield proxy


@pytest.fixture(params=["direct", "through a provisioner"])
def host(request, proxy, state_dir):
    if request.param == "direct":
        yield request.getfixturevalue("provider")
        return
    with running(state_dir=state_dir) as provisioner, provisioner.provider() as remote:
        yield remote


def test_a_timeout_covers_the_wake_and_does_not_blame_the_command(host, proxy, monkeypatch):
    handle = allocate(host).handle
    box = Sandbox(handle)
    host.stop(box.id)
    proxy.thawed.clear()
    # Were the wake unbounded, this would let the command run.
    thaw = threading.Timer(30, proxy.behave)
    thaw.start()
    try:
        with monkeypatch.context() as patch:
            patch.setattr(runs, "_DEADLINE_SLACK", 1.5)
            patch.setattr(core, "_EXEC_SLACK", 1.5)
            with pytest.raises(SandboxTimeout, match="did not wake in time"):
                box.run("touch ran", timeout=1)
            done = Stock(handle).run("touch ran", timeout=1)
    finally:
        thaw.cancel()
        proxy.behave()
    assert (done.timed_out, b"did not wake in time" in done.stderr) == (False, True)
    assert box.run("ls").stdout == b""


def test_a_strangers_404_is_no_lost_container(proxy, provider):
    box = allocate(provider)
    box.out("echo kept >file")
    provider.stop(box.id)
    proxy.answers = lambda request: reply(404, b"Not Found") if b"/json " in request else None
    with pytest.raises(EngineUnavailable, match="other than Docker"):
        provider.release("task")
    proxy.behave()
    assert box.out("cat file").endswith("kept")


def test_slow_starts_do_not_end_direct_dialling(make_provider, docker_engine):
    def execs(box):
        return docker_engine.inspect_container(f"noeta-{box.id}")["ExecIDs"] or []

    if execs(allocate(make_provider())):
        pytest.skip("DIRECT DIALLING IS NOT TESTED: this machine has no route to its containers")
    provider = make_provider()
    for _ in range(3):
        at_first = itertools.chain([ConnectionRefusedError], itertools.repeat(mock.DEFAULT))
        with mock.patch.object(dial, "_knock", side_effect=at_first, wraps=dial._knock):
            allocate(provider)
    assert execs(allocate(provider)) == []


def test_a_claim_whose_reply_is_lost_leaves_no_sandbox(make_provider):
    provider, commit = make_provider(pool_size=1), SqliteLedger.commit
    [member] = eventually(lambda: [i.sandbox_id for i in provider.list() if i.state == "warm"])

    def lose_reply(ledger, sandbox_id, version, event):
        record = commit(ledger, sandbox_id, version, event)
        if event.kind == "claimed":
            raise EngineUnavailable("The reply was lost.")
        return record

    with mock.patch.object(SqliteLedger, "commit", lose_reply), pytest.raises(EngineUnavailable):
        allocate(provider)
    eventually(lambda: state_of(provider, member) is None)
