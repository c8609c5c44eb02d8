"""The daemon's and the client's logic, tested once, on the process engine."""

import pytest

from tests.support.process_engine import ProcessProvider
from tests.support.providers import Site, cleaned_up
from tests.support.stock import allocate


@pytest.fixture
def site(process_engine, state_dir):
    return Site("ProcessProvider", {"state_dir": str(state_dir)})


@pytest.fixture
def make_provider(site):
    with cleaned_up(site.provider) as make:
        yield make


@pytest.fixture(scope="module")
def box(process_engine):
    """Shared by the tests of a file, and found by their child processes."""
    with cleaned_up(ProcessProvider) as make:
        yield allocate(make(), "shared")
