import pytest

from tests.support.provisioners import running


@pytest.fixture(scope="module")
def provisioner(docker_engine, tmp_path_factory):
    with running(state_dir=tmp_path_factory.mktemp("state"), max_sandboxes=2) as provisioner:
        yield provisioner


@pytest.fixture
def remote(provisioner):
    with provisioner.provider() as provider:
        yield provider
        for sandbox in provider.list():
            provider.destroy(sandbox.sandbox_id)
