"""A user's program under mypy. Not a unit test, since mypy reads every dependency."""

import re
import subprocess
import sys
from pathlib import Path

import noeta_sandbox

IMPORTS = """\
from datetime import timedelta
from pathlib import Path, PurePath
from typing import assert_type

from noeta.sdk import Client, Options
from noeta_sandbox import *
"""
#: Each spelling that the settings take. The test also runs these.
RIGHT = """\
DockerProvider(memory="2g", cpus="500m", pids="64", retain="3d", user="root", sync="yes").close()
DockerProvider(memory=2**31, cpus=0.5, pids=64, retain=0, user=1000, sync=True).close()
DockerProvider(memory=2e9, idle_timeout=timedelta(hours=1), max_lifetime=None, sync=1).close()
DockerProvider(state_dir="state", egress="none", share_files="auto", dial="exec").close()
DockerProvider(state_dir=Path("state"), egress=["pypi.org"], share_files=False).close()
DockerProvider(state_dir=PurePath("state"), egress={"a.org"}, max_running=None).close()
DockerProvider(egress="a.org,b.org", runtime=None, build_network="host").close()
from_a_file = {"memory": "2g", "dial": "exec"}
DockerProvider(**from_a_file).close()
KubernetesProvider(pull_secrets="a,b", node_selector="disk=ssd", tolerations="[]").close()
KubernetesProvider(pull_secrets=["a"], node_selector={"disk": "ssd"}, egress=("a.org",)).close()
KubernetesProvider(tolerations=[{"key": "gpu"}], pod_template={"spec": {}}, retain=1.5).close()
KubernetesProvider(pod_template=Path("pod.yaml"), kubeconfig=None, ephemeral=True).close()
RemoteProvider("http://127.0.0.1:1", token="t" * 32, ca_file=None, sync=None).close()
RemoteProvider(url="http://127.0.0.1:1", token="t" * 32, state_dir=Path("state")).close()


def use(provider: Provider) -> None:
    assert_type(provider.list(), list[SandboxInfo])
    with provider.sandbox() as box:
        assert_type(box.run("true"), Result)
        assert_type(box.jobs.start("true"), Job)
        assert_type(box.files.stat("."), FileInfo)
        assert_type(box.checkpoint(), Checkpoint)
        assert_type(box.pull(), Pulled)


def undo(options: Options, provider: Provider, wanted: bool) -> None:
    assert_type(sandboxed_client(options, sandbox=provider, checkpoint_turns=wanted), Client)
    with sandboxed_client(options, sandbox=provider, checkpoint_turns=True) as client:
        assert_type(client.rewind("task", message_seq=1), Rewound)


async def use_async(provider: Provider) -> None:
    async with provider.async_sandbox(image="a") as box:
        assert_type(box, AsyncSandbox)
        assert_type(await box.run("true", timeout=1), Result)
        assert_type(await box.jobs.list(), list[Job])
        assert_type([chunk async for chunk in box.files.stream("a")], list[bytes])
"""
WRONG = {
    'DockerProvider(retian="3d")': "call-arg",
    'KubernetesProvider(namespcae="a")': "call-arg",
    'RemoteProvider(tokne="t")': "call-arg",
    'DockerProvider(namespace="a")': "call-arg",
    'RemoteProvider(memory="2g")': "call-arg",
    'DockerProvider(memory=["2g"])': "arg-type",
    "KubernetesProvider(retain=None)": "arg-type",
    'DockerProvider().async_sandbox(imgae="a")': "call-arg",
    'async def slip(box: AsyncSandbox) -> None: await box.browser.click("a")': "arg-type",
    "from noeta_sandbox import DokcerProvider": "attr-defined",
}


def test_mypy_takes_what_works_and_refuses_each_slip(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.chdir(tmp_path)
    Path("pod.yaml").write_text("spec: {}")
    exec(IMPORTS + RIGHT, {})
    exported = f"from noeta_sandbox import {', '.join(noeta_sandbox.__all__)}"
    lines = [*IMPORTS.splitlines(), exported, *RIGHT.splitlines(), *WRONG]
    Path("program.py").write_text("\n".join(lines))
    cache = pytestconfig.rootpath / ".mypy_cache/user"

    said = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={cache}", "program.py"],
        capture_output=True,
        text=True,
    ).stdout

    errors = re.findall(r"^program.py:(\d+): error: .* \[([\w-]+)\]$", said, re.MULTILINE)
    assert {lines[int(number) - 1]: code for number, code in errors} == WRONG, said
