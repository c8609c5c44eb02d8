"""Each part once, on the oldest libraries that we allow. `make test-oldest` runs the rest."""

import json
import re
import subprocess
import sys

import pytest
from packaging.version import Version
from uv import find_uv_bin

from tests.support import oldest
from tests.support.cluster import restricted_namespace
from tests.support.processes import run
from tests.support.provisioners import running, variables

WORK = """
import asyncio, pathlib, sys, noeta_sandbox

async def work(provider, folder):
    async with provider.async_sandbox(workspace=folder, exclude=["*.env"]) as box:
        print((await box.run("ls | tee /tmp/list; mv /tmp/list .")).stdout.decode(), end="")
        await box.pull()

with getattr(noeta_sandbox, sys.argv[1])() as provider:
    asyncio.run(work(provider, sys.argv[2]))
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return oldest.install(tmp_path_factory.mktemp("oldest") / "venv", "serve")


def work(python, kind, folder, **settings):
    (folder / "kept").touch()
    (folder / "secret.env").touch()
    assert run(python, "-c", WORK, kind, folder, env=variables(**settings)) == "kept\n"
    assert (folder / "list").read_text() == "kept\n"


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="the oldest have no wheels for it")
def test_each_bound_is_what_is_installed(python):
    listed = json.loads(run(find_uv_bin(), "pip", "list", "--format=json", "--python", python))
    installed = {one["name"]: Version(one["version"]) for one in listed}
    bounds = {name: Version(bound) for name, bound in oldest.bounds("serve").items()}
    assert {name: installed[name] for name in bounds} == bounds


def test_docker_behind_a_provisioner(docker_engine, python, state_dir, tmp_path):
    with running(serve=[python, "-m", "noeta_sandbox", "serve"], state_dir=state_dir) as served:
        work(python, "RemoteProvider", tmp_path, url=served.url, token=served.token)


def test_a_cluster(cluster, python, state_dir, tmp_path):
    with restricted_namespace() as namespace:
        work(python, "KubernetesProvider", tmp_path, namespace=namespace, state_dir=state_dir)


def test_the_command_line(docker_engine, python, state_dir):
    command, env = [python.with_name("noeta-sandbox"), "run"], variables(state_dir=state_dir)
    assert run(*command, "--env", "WORD=hello", "printenv", "WORD", env=env) == "hello\n"
    refused = subprocess.run([*command, "--timeout=soon", "true"], env=env, capture_output=True)
    assert b"1h30m" in refused.stderr


def test_langchains_suite_passes_whole_on_the_oldest_deepagents(process_engine, tmp_path):
    tools = ["langchain-tests", "pytest-timeout", "pytest-xdist"]
    python = oldest.install(tmp_path / "venv", "deepagents", tools)
    show = "from importlib.metadata import version; print(version('deepagents'))"
    assert run(python, "-c", show).strip() == oldest.bounds("deepagents")["deepagents"]
    options = ["-q", "-p", "no:cacheprovider", "-W", "ignore::DeprecationWarning"]
    summary = run(python, "-m", "pytest", *options, "tests/test_deepagents.py").splitlines()[-1]
    assert re.fullmatch(r"\d+ passed in .*", summary)
