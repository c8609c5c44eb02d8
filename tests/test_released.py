"""What the latest release made and wrote, used with this code. Its source comes from git."""

import os
import subprocess
from pathlib import Path

import httpx
import pytest
from noeta.sdk import MountSpec, SandboxSpec

from noeta_sandbox import DockerProvider, RemoteProvider, Sandbox
from tests.support.processes import ROOT, result_of, run, say
from tests.support.provisioners import served

RELEASE = "0aa8921"
FOLDERS = ["providers", "sandbox_tools", "browser"]


@pytest.fixture(scope="module")
def released(docker_engine, tmp_path_factory):
    """The import path that has that release's packages."""
    if subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=ROOT).returncode:
        pytest.skip(f"UPGRADES ARE NOT TESTED: this checkout's history lacks {RELEASE}")
    folder = tmp_path_factory.mktemp("released")
    run("git", "archive", f"--output={folder}/source.tar", RELEASE, *FOLDERS)
    run("tar", "xf", "source.tar", cwd=folder)
    return os.pathsep.join(str(folder / name) for name in FOLDERS)


def serves_all(box):
    """Only what the release offered."""
    box.files.write("folder/page.html", "<h1>Served</h1>")
    assert [entry.name for entry in box.files.list("folder")] == ["page.html"]
    assert box.files.glob("*/*.html") == ["/workspace/folder/page.html"]
    reading, writing = os.pipe()
    os.write(writing, b"piped")
    os.close(writing)
    with open(reading, "rb") as pipe:
        assert box.run("cat", stdin=pipe).stdout == b"piped"
    server = box.jobs.start("python3 -m http.server 8000", cwd="folder")
    box.run("until curl -s localhost:8000; do sleep 0.1; done", timeout=60)
    assert "Served" in httpx.get(f"{box.url(8000)}/page.html", trust_env=False).text
    box.jobs.kill(server)
    saved = box.checkpoint("whole")
    box.files.remove("folder", recursive=True)
    box.restore(saved)
    assert box.files.read("folder/page.html") == b"<h1>Served</h1>"


def work_and_leave(state_dir, project):
    with DockerProvider(state_dir=state_dir, share_files=False) as provider:
        assert not hasattr(provider, "prune"), "this is not the release's code"
        handle = provider.allocate("task", SandboxSpec("", (MountSpec(project, "/workspace"),)))
        with Sandbox(handle) as box:
            box.run("echo first >>notes")
            saved = box.checkpoint("first")
            box.run("echo second >>notes")
        provider.release("task")
        say([box.id, saved.checkpoint_id, [entry.kind for entry in provider.history(box.id)]])


def test_its_state_folder_opens_whole_and_its_sandbox_still_serves(
    released, provider, state_dir, tmp_path
):
    (tmp_path / "notes").write_text("mine\n")
    env = os.environ | {"PYTHONPATH": released}
    sandbox_id, saved, history = result_of(work_and_leave, state_dir, tmp_path, env=env)
    assert [entry.kind for entry in provider.history(sandbox_id)] == history
    assert provider.reap() == provider.prune() == []
    assert [(info.task_id, info.state) for info in provider.list()] == [("task", "stopped")]
    with Sandbox(provider.attach(sandbox_id)) as box:
        box.pull()
        assert (tmp_path / "notes").read_text() == "mine\nfirst\nsecond\n"
        box.restore(saved)
        assert box.files.read("notes") == b"mine\nfirst\n"
        serves_all(box)


def use_a_provisioner(address, project):
    with RemoteProvider(**address) as provider, provider.sandbox(workspace=project) as box:
        serves_all(Sandbox(provider.attach(box.id)))
        box.pull()
    say(Path(project, "folder/page.html").read_text())


@pytest.mark.parametrize("older", ["client", "provisioner"])
def test_either_side_of_a_provisioner_may_be_the_older(
    released, older, state_dir, tmp_path, monkeypatch
):
    envs = dict.fromkeys(["client", "provisioner"], os.environ.copy())
    envs[older] = os.environ | {"PYTHONPATH": released}
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", envs["provisioner"].get("PYTHONPATH", ""))
        with served(state_dir=state_dir) as address:
            page = result_of(use_a_provisioner, address, tmp_path, env=envs["client"])
    assert page == "<h1>Served</h1>"
