"""`os.fork()`, as gunicorn, Celery and multiprocessing use it."""

import os
import sys
import traceback
from pathlib import Path

import pytest

from noeta_sandbox import Sandbox
from tests.support.processes import result_of, say
from tests.support.providers import ALL_SITES, Site, eventually, state_of
from tests.support.sessions import Model, stock_client
from tests.support.stock import Stock, spec

SITES = [*ALL_SITES, "docker-exec"]
pytestmark = pytest.mark.slow


def forked(work):
    """Returns a function that waits for the child, and says whether it succeeded."""
    if not (child := os.fork()):
        try:
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    return lambda: os.waitpid(child, 0)[1] == 0


def run_on_both_sides(site):
    def chatter(name):
        for n in range(40):
            assert box.run(f"echo {name} {n}", timeout=20).stdout == f"{name} {n}\n".encode()

    def child():
        chatter("child")
        assert Stock(provider.attach(box.id)).out("echo stock") == "stock"
        box.close()
        provider.close()

    provider = Site(*site).provider()
    with provider, provider.sandbox() as box:
        box.run("true")
        url = box.url(8000)
        succeeded = forked(child)
        chatter("parent")
        assert succeeded()
        if not (pid := os.fork()):
            sys.exit()  # which leaves both blocks
        os.waitpid(pid, 0)
        assert box.url(8000) == url
        say(Stock(box.handle).out("echo untouched"))


def test_each_side_gets_its_own_output_and_a_childs_exit_ends_nothing(site):
    assert result_of(run_on_both_sides, site) == "untouched"


def allocate_after_the_parent_has_closed(site):
    def child():
        os.read(closed, 1)
        box = Sandbox(provider.allocate("child", spec()))
        box.run("echo kept >file")
        say(box.id)

    provider = Site(*site).provider()
    provider.destroy(provider.allocate("parent", spec()).sandbox_id)
    closed, closing = os.pipe()
    succeeded = forked(child)
    provider.close()
    os.write(closing, b".")
    assert succeeded()


@pytest.mark.sites("process")
def test_a_childs_record_outlives_its_parents_close(site, provider):
    provider.close()  # or its open ledger would hide the fault
    sandbox_id = result_of(allocate_after_the_parent_has_closed, site)
    provider.reap()
    assert Stock(provider.attach(sandbox_id)).out("cat file") == "kept"


def shut_a_client_down_in_a_child(site, folder):
    with (
        Site(*site).provider(retain=0) as provider,
        stock_client(provider, Model(), Path(folder)) as client,
    ):
        task_id = client.start(goal="Begin.").task_id
        assert forked(client.shutdown)()
        [info] = [info for info in provider.list() if info.task_id == task_id]
        say([info.state, [entry.kind for entry in provider.history(info.sandbox_id)]])


@pytest.mark.sites("process")
def test_a_childs_shutdown_releases_nothing_of_its_parents(site, tmp_path):
    state, history = result_of(shut_a_client_down_in_a_child, site, tmp_path)
    assert (state, history) == ("running", ["created", "started"])


def close_a_pool_in_a_child(site):
    with Site(*site).provider(pool_size=1) as provider:
        [member] = eventually(lambda: [i.sandbox_id for i in provider.list() if i.state == "warm"])
        assert forked(provider.close)()
        say(state_of(provider, member))


@pytest.mark.sites("process")
def test_a_childs_close_leaves_the_parents_pool(site):
    assert result_of(close_a_pool_in_a_child, site) == "warm"
