import shutil
from pathlib import Path

import pytest
from noeta.builtins.sandbox.impl import AioBrowserBackend, AioSandboxExecEnv
from noeta.sdk import MountSpec, SandboxSpec

from tests.apps.installed import FOLDER, installed
from tests.apps.reader import Reader

PORT = 8000
_START = f"""
    export PATH={FOLDER}/venv/bin:{FOLDER}/node_modules/.bin:$PATH NODE_PATH={FOLDER}/node_modules
    export PORT={PORT}
    setsid bash -ec "$0" >/tmp/app.log 2>&1 &
    until curl -so /dev/null localhost:$PORT; do
        kill -0 $! || {{ cat /tmp/app.log; exit 1; }}
        sleep 0.2
    done
"""


@pytest.fixture(scope="session")
def apps(docker_engine):
    return installed(docker_engine)


@pytest.fixture
def workspace(tmp_path):
    return shutil.copytree(Path(__file__).with_name("sources"), tmp_path / "workspace")


@pytest.fixture
def start(apps, make_provider, workspace):
    """Runs a command that serves an app on $PORT in a new sandbox, and opens the app."""

    def start(command, path="/"):
        mounts = (MountSpec(str(workspace), "/workspace"), MountSpec(str(apps), FOLDER, "ro"))
        handle = make_provider(retain=0).allocate("apps", SandboxSpec(image="", mounts=mounts))
        address = {"base_url": handle.base_url, "auth_headers": handle.auth.connect_headers}
        outcome = AioSandboxExecEnv(**address).run_argv(
            ["bash", "-c", _START, command], cwd=Path("/workspace"), timeout_s=150, output_cap=9999
        )
        assert outcome.returncode == 0, outcome
        reader = Reader(AioBrowserBackend(**address))
        reader.navigate(f"http://localhost:{PORT}{path}")
        return reader

    return start


@pytest.fixture
def open_page(start):
    return lambda source: start(f"python components/serve.py components/{source} $PORT")
