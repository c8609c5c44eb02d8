import os

import pytest

from noeta_sandbox import DockerProvider, EngineError
from noeta_sandbox.engines.docker import image
from noeta_sandbox.engines.docker.api import connect
from noeta_sandbox.settings import DockerSettings
from tests.support.providers import cleaned_up


def missing_engine(reason):
    message = f"ENGINE TESTS CANNOT RUN: {reason} Run `make engines` and `. .dev/env`."
    if os.environ.get("CI") == "true":
        pytest.fail(message)
    pytest.skip(message)


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """No test may touch the ledger of whoever runs the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOETA_SANDBOX_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def docker_engine():
    try:
        api = connect()
    except EngineError as error:
        missing_engine(error)
    with api:
        image.resolve(api, "", DockerSettings.load())
        yield api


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
