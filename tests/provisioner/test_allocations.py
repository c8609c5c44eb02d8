"""A remote `allocate` whose reply never arrives."""

import _thread
import itertools
import json

import pytest

from noeta_sandbox import ConfigError
from tests.support.providers import eventually
from tests.support.proxies import Proxy, reply
from tests.support.stock import allocate


@pytest.fixture
def proxy(provisioner):
    with Proxy(provisioner.port) as proxy:
        yield proxy


@pytest.fixture
def behind(provisioner, proxy, remote):
    with provisioner.provider(url=f"http://{proxy.authority}") as provider:
        yield provider


@pytest.mark.parametrize("lost", [0, 1], ids=["the allocation's", "the next"])
def test_after_a_lost_reply_there_is_one_sandbox_and_its_caller_has_it(proxy, behind, lost):
    requests, doomed = itertools.count(), []
    proxy.answers = lambda request: doomed.append(request) if next(requests) == lost else None
    proxy.loses_reply = lambda request: request in doomed and not doomed.clear()
    box = allocate(behind)
    assert [(info.sandbox_id, info.state) for info in behind.list()] == [(box.id, "running")]
    assert behind.attach(box.ref).sandbox_id == box.id


def test_ctrl_c_leaves_no_sandbox(proxy, behind, remote):
    def interrupt(request):
        proxy.behave()
        _thread.interrupt_main()
        return True

    proxy.loses_reply = interrupt
    with pytest.raises(KeyboardInterrupt):
        allocate(behind)
    eventually(lambda: remote.list() == [], 10)


def no_such_route():
    body = json.dumps({"error": "ConfigError", "message": "Not Found."}).encode()
    return reply(404, body).replace(b"\r\n", b"\r\nx-noeta-origin: provisioner\r\n", 1)


def test_a_provisioner_without_these_routes_still_allocates(proxy, behind):
    proxy.answers = lambda r: no_such_route() if b"/allocations/" in r or b"/confirm" in r else None
    assert behind.attach(allocate(behind).ref)


def test_one_without_lazy_starts_says_so_once_and_starts_at_once(
    provisioner, proxy, remote, caplog
):
    proxy.answers = lambda request: no_such_route() if b"/lazy " in request else None
    with provisioner.provider(url=f"http://{proxy.authority}", lazy_start=True) as provider:
        boxes = [allocate(provider, task) for task in "ab"]
        assert [info.state for info in remote.list()] == ["running"] * 2
        assert "@" in boxes[0].out("git config user.email")
    assert caplog.text.count("too old for `lazy_start`") == 1


def test_a_sandbox_that_an_older_replica_cannot_confirm_is_not_given_out(proxy, behind):
    """The reaper would take it for one that nobody has."""
    proxy.answers = lambda request: no_such_route() if b"/confirm" in request else None
    with pytest.raises(ConfigError, match="upgrade"):
        allocate(behind)
    assert behind.list() == []
