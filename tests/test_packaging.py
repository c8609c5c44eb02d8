import os
import re
import shutil
import sys

import pytest
from uv import find_uv_bin

from tests.support.processes import ROOT, run

LOCK = ROOT / "requirements.lock"
UV = find_uv_bin()


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a fresh repository, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", *author, "commit", "--no-gpg-sign", "--message=Snapshot", cwd=copy)
    return copy


def wheel(repository):
    # uv builds the wheel from the source archive, so this shows that both are complete.
    run(UV, "build", "--python", sys.executable, cwd=repository)
    return next(repository.glob("dist/*.whl"))


def git_url(repository):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_runs_outside_the_checkout(docker_engine, repository, tmp_path, source):
    home = tmp_path / "a user's folder"
    home.mkdir()
    scripts = home / "venv/bin"
    run(UV, "venv", "--python", sys.executable, scripts.parent)
    install = [UV, "pip", "install", "--python", scripts / "python"]
    run(*install, "--constraint", LOCK.name, source(repository), cwd=repository)

    env = os.environ | {"NOETA_SANDBOX_STATE_DIR": str(home / "state"), "PYTHONPATH": ""}
    run(scripts / "noeta-sandbox", "demo", cwd=home, env=env)

    assert (home / "noeta-sandbox-demo/screenshot.png").read_bytes().startswith(b"\x89PNG")


def test_the_lock_holds_only_pinned_versions():
    lines = [line for line in LOCK.read_text().splitlines() if not line.startswith("#")]
    assert lines
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/]+)?", line)] == []
