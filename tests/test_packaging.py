import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import zipfile

import pytest
from uv import find_uv_bin

from tests.support.processes import ROOT, run

LOCK = ROOT / "requirements.lock"
UV = find_uv_bin()
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
SOURCES = ("providers", "sandbox_tools", "browser")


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


@pytest.fixture(scope="module")
def wheel(repository):
    # uv builds the wheel from the source archive, so this shows that both are complete.
    run(UV, "build", "--python", sys.executable, cwd=repository)
    return next(repository.glob("dist/*.whl"))


@pytest.fixture
def git_url(repository):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", ["wheel", "git_url"])
def test_the_demo_runs_outside_the_checkout(docker_engine, repository, tmp_path, source, request):
    home = tmp_path / "a user's folder"
    home.mkdir()
    scripts = home / "venv/bin"
    run(UV, "venv", "--python", sys.executable, scripts.parent)
    install = [UV, "pip", "install", "--python", scripts / "python"]
    run(*install, "--constraint", LOCK.name, request.getfixturevalue(source), cwd=repository)

    env = os.environ | {"NOETA_SANDBOX_STATE_DIR": str(home / "state"), "PYTHONPATH": ""}
    run(scripts / "noeta-sandbox", "demo", cwd=home, env=env)

    assert (home / "noeta-sandbox-demo/screenshot.png").read_bytes().startswith(b"\x89PNG")


def test_the_archives_hold_the_packages_and_nothing_else(repository, wheel):
    sources = set(run("git", "ls-files", *SOURCES, cwd=repository).splitlines())
    with zipfile.ZipFile(wheel) as archive:
        packed = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert packed == {name.partition("/")[2] for name in sources}
    with tarfile.open(next(repository.glob("dist/*.tar.gz"))) as archive:
        packed = {name.partition("/")[2] for name in archive.getnames()}
    # hatchling always adds .gitignore.
    beside = {"PKG-INFO", "pyproject.toml", "README.md", "LICENSE", ".gitignore"}
    assert packed - {"CHANGELOG.md"} == sources | beside


@pytest.mark.parametrize(
    ("module", "extra"), [("deepagents", "deepagents"), ("inspect_ai", "inspect")]
)
def test_an_adapter_names_its_missing_extra(module, extra):
    code = f"import sys; sys.modules[{module!r}] = None; import noeta_sandbox.{module}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.endswith(f"pip install '.[{extra}]'\n")


def check_release(folder, tag):
    command = [folder / "scripts/release", "check", tag]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_manifests_name_this_version():
    done = check_release(ROOT, f"v{VERSION}")
    assert done.returncode == 0, done.stderr


def test_a_release_under_another_tag_is_refused():
    done = check_release(ROOT, "v0.0.1")
    assert done.returncode == 1
    assert f"must be v{VERSION}" in done.stderr


@pytest.mark.parametrize(
    "manifest",
    ["base/provisioner.yaml", "base/kustomization.yaml", "overlays/example/kustomization.yaml"],
)
def test_a_release_with_a_stale_manifest_is_refused(tmp_path, manifest):
    for folder in ("k8s", "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    file = tmp_path / "k8s" / manifest
    file.write_text(file.read_text().replace(VERSION, f"{VERSION}rc1", 1))
    done = check_release(tmp_path, f"v{VERSION}")
    assert done.returncode == 1
    assert manifest in done.stderr


def test_the_lock_holds_only_pinned_versions():
    lines = [line for line in LOCK.read_text().splitlines() if not line.startswith("#")]
    assert lines
    assert [line for line in lines if not re.fullmatch(r"[\w.-]+==[\w.]+( ; [^/]+)?", line)] == []
