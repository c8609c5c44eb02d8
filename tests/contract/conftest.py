"""What every provider must do. `site` says where: a provider's name, and its settings."""

import pytest

from noeta_sandbox import DockerProvider
from tests.support.providers import Site, cleaned_up
from tests.support.stock import allocate


def pytest_generate_tests(metafunc):
    """A file may name more sites in `MORE_SITES`."""
    if "site" in metafunc.fixturenames:
        sites = ["docker", *getattr(metafunc.module, "MORE_SITES", ())]
        metafunc.parametrize("site", sites, indirect=True, scope="module")


@pytest.fixture(scope="module")
def site(request, docker_engine, tmp_path_factory):
    dial = "exec" if request.param == "docker-exec" else "auto"
    return Site(
        "DockerProvider", {"state_dir": str(tmp_path_factory.mktemp("state")), "dial": dial}
    )


@pytest.fixture(scope="module")
def make_provider(site):
    with cleaned_up(DockerProvider, **site.settings) as make:
        yield make


@pytest.fixture(scope="module")
def provider(make_provider):
    return make_provider()


@pytest.fixture(scope="module")
def box(provider):
    """Shared by the tests of a file."""
    return allocate(provider, "shared")
