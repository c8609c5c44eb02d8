"""A command that nobody follows runs on, but does not keep its sandbox awake."""

import time

import pytest

from noeta_sandbox import Sandbox
from tests.support.processes import in_process
from tests.support.providers import Site, eventually, state_of
from tests.support.stock import Stock, allocate

SITES = ["process", "docker-exec", "kubernetes", "remote"]
pytestmark = pytest.mark.slow
ENDLESS = "touch started; sleep 7500"


def follow(site, sandbox_id, route):
    handle = Site(*site).provider().attach(sandbox_id)
    if route == "native":
        Sandbox(handle).run(ENDLESS)
    else:
        Stock(handle).run(ENDLESS, timeout=7500)


def kill_host_in_a_command(site, box, route):
    with in_process(follow, site, box.id, route):
        box.out("until [ -e started ]; do sleep .05; done")


@pytest.mark.parametrize(
    "route", ["native", pytest.param("stock", marks=pytest.mark.sites("process", "remote"))]
)
def test_it_goes_idle_after_its_host_is_killed(site, make_provider, route):
    provider = make_provider(idle_timeout=2)
    box = allocate(provider, route)
    kill_host_in_a_command(site, box, route)
    assert box.count("sleep 7500") == 1
    eventually(lambda: state_of(provider, box.id) == "stopped")


@pytest.mark.sites("process", "docker-exec")
def test_a_release_does_not_wait_for_it(site, provider):
    box = allocate(provider, "released")
    kill_host_in_a_command(site, box, "native")
    provider.release("released")
    eventually(lambda: state_of(provider, box.id) == "stopped")


@pytest.mark.sites("process")
def test_a_followed_command_and_a_job_still_keep_it_awake(make_provider):
    provider = make_provider(idle_timeout=1)
    box = Sandbox(allocate(provider, "busy").handle)
    assert box.run("sleep 3").exit_code == 0
    box.jobs.start("sleep 7500")
    provider.close()
    time.sleep(4)
    assert state_of(provider, box.id) == "running"
