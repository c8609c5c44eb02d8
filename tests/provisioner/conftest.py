import pytest

from tests.support.process_cli import PROGRAM
from tests.support.provisioners import running


@pytest.fixture(scope="module")
def provisioner(process_engine, tmp_path_factory):
    state_dir = tmp_path_factory.mktemp("state")
    with running(serve=[*PROGRAM, "serve"], state_dir=state_dir, max_sandboxes=2) as provisioner:
        yield provisioner


@pytest.fixture
def remote(provisioner):
    with provisioner.provider() as provider:
        yield provider
        for sandbox in provider.list():
            provider.destroy(sandbox.sandbox_id)
