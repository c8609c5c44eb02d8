import itertools
import shutil
from pathlib import Path

import pytest
from noeta.builtins.sandbox.impl import AioBrowserBackend, AioSandboxExecEnv
from noeta.sdk import MountSpec, SandboxSpec

from noeta_sandbox import DockerProvider, Sandbox
from tests.support.providers import cleaned_up


class Site:
    """Pages written to the workspace and served on the sandbox's loopback."""

    def __init__(self, folder, port):
        self.url = f"http://127.0.0.1:{port}"
        self._folder = folder
        self._numbers = itertools.count()

    def file(self, name, text):
        (self._folder / name).write_text(text, encoding="utf-8")
        return f"{self.url}/{name}"

    def page(self, html):
        return self.file(f"{next(self._numbers)}.html", f"<!doctype html>{html}")


@pytest.fixture(scope="session")
def browser_workspace(tmp_path_factory):
    return tmp_path_factory.mktemp("browser-workspace")


@pytest.fixture(scope="session")
def sandbox_handle(docker_engine, browser_workspace, tmp_path_factory):
    """One container for all of these tests."""
    spec = SandboxSpec(image="", mounts=(MountSpec(str(browser_workspace), "/workspace"),))
    with cleaned_up(DockerProvider, state_dir=tmp_path_factory.mktemp("state")) as make_provider:
        yield make_provider(retain=0).allocate("browser-tests", spec)


@pytest.fixture(scope="session")
def sandbox_address(sandbox_handle):
    headers = sandbox_handle.auth.connect_headers
    return {"base_url": sandbox_handle.base_url, "auth_headers": headers}


@pytest.fixture(scope="session")
def own_browser(sandbox_handle):
    """`box.browser`, which has more than the SDK's five methods."""
    return Sandbox(sandbox_handle).browser


@pytest.fixture(scope="session")
def browser(sandbox_address):
    return AioBrowserBackend(**sandbox_address)


@pytest.fixture(scope="session")
def shell(sandbox_address):
    """Run a command in the sandbox's workspace, and return its output."""
    env = AioSandboxExecEnv(**sandbox_address)

    def run(command):
        outcome = env.run_argv(
            ["bash", "-c", command], cwd=Path("/workspace"), timeout_s=60, output_cap=1 << 20
        )
        assert outcome.returncode == 0, outcome
        return outcome.stdout.decode()

    return run


@pytest.fixture(scope="session")
def site(browser_workspace, shell):
    folder = browser_workspace / "site"
    folder.mkdir()
    shutil.copy(Path(__file__).with_name("site_server.py"), browser_workspace)
    return Site(folder, int(shell("python3 site_server.py site")))


@pytest.fixture
def visit(browser, site):
    """Open a page with this HTML, and return navigate's reply."""
    return lambda html: browser.navigate(site.page(html))
