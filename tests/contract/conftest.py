"""What every provider must do. `site` says where: a provider's name, and its settings.

A file may choose its sites in `SITES`, and a test with the mark `sites`. The mark `container`
leaves out the process engine.
"""

import contextlib

import pytest

from tests.support.cluster import load_into_cluster, restricted_namespace
from tests.support.images import users_image
from tests.support.providers import ALL_SITES, Site, cleaned_up
from tests.support.provisioners import served
from tests.support.stock import allocate


def pytest_generate_tests(metafunc):
    if "site" in metafunc.fixturenames:
        sites = getattr(metafunc.module, "SITES", ALL_SITES)
        metafunc.parametrize("site", sites, indirect=True, scope="module")


@pytest.fixture(scope="module")
def site(request, tmp_path_factory):
    settings = {"state_dir": str(tmp_path_factory.mktemp("state"))}
    engine, _, image = request.param.partition("+")
    needed = request.getfixturevalue("process_engine" if engine == "process" else "docker_engine")
    if image:
        settings["image"] = users_image(needed, image)
    match engine:
        case "process":
            yield Site("ProcessProvider", settings)
        case "kubernetes":
            request.getfixturevalue("cluster")
            if image:
                load_into_cluster(settings["image"])
            with restricted_namespace() as namespace:
                yield Site("KubernetesProvider", settings | {"namespace": namespace})
        case "remote":
            with served(state_dir=f"{settings['state_dir']}/provisioner") as address:
                yield Site("RemoteProvider", settings | address)
        case "docker" | "docker-exec" as name:
            yield Site("DockerProvider", settings | {"dial": "exec" if "exec" in name else "auto"})
        case name:
            pytest.fail(f"No site is named {name}.")


@pytest.fixture(scope="module")
def make_provider(site):
    with (
        contextlib.ExitStack() as replicas,
        cleaned_up(site.provider) as make,
    ):

        def make_remote(sync=False, **settings):
            """Settings other than `sync` are a provisioner's: they get a replica of their own."""
            replica = served(state_dir=f"{site.settings['state_dir']}/provisioner", **settings)
            return make(sync=sync, **(replicas.enter_context(replica) if settings else {}))

        yield make_remote if site.kind == "RemoteProvider" else make


@pytest.fixture(scope="module")
def provider(make_provider):
    return make_provider()


@pytest.fixture(scope="module")
def box(provider):
    """Shared by the tests of a file."""
    return allocate(provider, "shared")
