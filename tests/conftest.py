import compileall
import gc
import os
import platform
import signal

import pytest

from noeta_sandbox import DockerProvider, EngineError
from noeta_sandbox.engines.docker import image
from noeta_sandbox.engines.docker.api import connect
from noeta_sandbox.settings import DockerSettings
from tests.support.cluster import load_into_cluster
from tests.support.platforms import PLATFORM
from tests.support.process_engine import PACKAGES, obstacle
from tests.support.providers import cannot_run, cleaned_up

collect_ignore = ["apps"]  # for `make test-apps`

# A few tests each, but long ones. Begun last, they would leave the other workers idle.
LONGEST = {
    *("test_deployment", "test_faults", "test_derived_image", "test_released", "test_packaging"),
    *("test_restarts", "test_recovery", "test_egress", "test_gone", "test_schema"),
    *("test_large_replies", "test_pods", "test_pulls", "test_added_packages", "test_real_work"),
    *("test_oldest", "test_secrets", "test_preview_vite", "test_watch", "test_pruning"),
}


def missing_engine(reason):
    cannot_run(f"ENGINE TESTS CANNOT RUN: {reason} Run `make engines` and `. .dev/env`.")


def pytest_addoption(parser):
    parser.addoption(
        "--docker-once",
        action="store_true",
        help="of the contract only Docker's cases, and by exec only those that have no other way",
    )


def pytest_configure(config):
    """Sets what the tests' many child processes inherit."""
    config.addinivalue_line("markers", "not_on(*platforms, reason): cannot apply on these")
    # Without cached bytecode, each of them compiles all that it imports.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # A shell's background job ignores Ctrl-C, and so would they.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def site_of(item):
    return getattr(item, "callspec", None) and item.callspec.params.get("site")


def once_on_docker(items):
    """Tests that have no site stay."""
    names = {(item.path, item.name) for item in items}
    return [
        item
        for item in items
        if (site := site_of(item) or "docker").startswith("docker")
        if site != "docker-exec" or (item.path, item.name.replace(site, "docker")) not in names
    ]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Drops tests from sites that they are not for, and keeps a file's site on one worker.

    The quick tests come last, so that all workers finish together.
    """
    wanted = []
    for item in items:
        site = site_of(item)
        for mark in item.iter_markers("not_on"):
            if PLATFORM in mark.args:
                reason = f"NOT TESTED ON {PLATFORM}: {mark.kwargs['reason']}"
                item.add_marker(pytest.mark.skip(reason))
        item.add_marker(
            pytest.mark.xdist_group(f"{item.path.stem}-{site or item.path.parent.name}")
        )
        if site != "process" and (site or "docker_engine" in item.fixturenames):
            item.add_marker(pytest.mark.engine)
        elif item.get_closest_marker("container"):
            continue
        # The slow tests that name their engines run in one of the users' images, not in all.
        only = item.get_closest_marker("sites")
        if only and not only.kwargs.get("needs_python"):
            site = site.removesuffix("+no-python")
        if not only or site in only.args:
            wanted.append(item)
    if config.getoption("docker_once"):
        wanted = once_on_docker(wanted)
    config.hook.pytest_deselected(items=list(set(items) - set(wanted)))
    items[:] = sorted(
        wanted, key=lambda item: (item.path.stem not in LONGEST, item.path.parent.name == "unit")
    )


def pytest_collection_finish():
    """Spares each later collection of garbage a walk through all the modules."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """No test may touch the ledger of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOETA_SANDBOX_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        patch.setenv("KUBECONFIG", os.devnull)
        yield


@pytest.fixture(scope="session")
def process_engine():
    if reason := obstacle():
        cannot_run(f"TESTS OF THE REAL DAEMON CANNOT RUN: {reason}")
    for package in PACKAGES:  # a sandbox cannot write bytecode there
        compileall.compile_dir(package, quiet=1)


@pytest.fixture(scope="session")
def docker_engine():
    try:
        api = connect()
    except EngineError as error:
        missing_engine(error)
    with api:
        image.resolve(api, "", DockerSettings.load())
        yield api


@pytest.fixture(scope="session")
def cluster(docker_engine):
    """Only a cluster that is named for tests, and never the current context."""
    if not (kubeconfig := os.environ.get("NOETA_TEST_KUBECONFIG")):
        if platform.machine() != "x86_64":
            pytest.skip("KUBERNETES IS NOT TESTED: there is no build of it for this processor")
        missing_engine("NOETA_TEST_KUBECONFIG names no cluster.")
    load_into_cluster(image.default_tag())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", kubeconfig)
        yield kubeconfig


@pytest.fixture
def state_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture
def make_provider(docker_engine, state_dir):
    """Providers on one ledger, as several hosts of one machine would have."""
    with cleaned_up(DockerProvider, state_dir=state_dir) as make:
        yield make


@pytest.fixture
def provider(make_provider):
    return make_provider()
