import pytest

from noeta_sandbox import AccessDenied, RemoteProvider
from tests.support.provisioners import served
from tests.support.stock import allocate


def test_a_provisioners_operator_decides(docker_engine, tmp_path):
    with (
        served(state_dir=tmp_path) as address,
        RemoteProvider(sudo=True, **address) as remote,
        pytest.raises(AccessDenied, match="NOETA_SANDBOX_ALLOW_SUDO"),
    ):
        allocate(remote)
    with served(state_dir=tmp_path, allow_sudo=1) as address:
        with RemoteProvider(sudo=True, **address) as remote, remote.sandbox() as sandbox:
            assert sandbox.run("id -u", user="root").stdout == b"0\n"
        with RemoteProvider(**address) as remote, remote.sandbox() as sandbox:
            assert sandbox.run("sudo true").exit_code != 0
