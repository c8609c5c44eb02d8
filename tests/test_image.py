import os
import re
import shutil
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from noeta_sandbox.engines.docker import image
from noeta_sandbox.errors import ImageError
from noeta_sandbox.settings import DockerSettings

ROOT = Path(__file__).parents[1]
USERS = ["1000:1000", "4321:8765", "0:0"]
PRINT_TAG = "from noeta_sandbox.engines.docker import image; print(image.default_tag())"
PACK_GREET = r"""
echo '{"name": "greet", "version": "1.0.0", "bin": "greet.js"}' >package.json
printf '#!/usr/bin/env node\nconsole.log(__filename)' >greet.js
npm pack --silent --offline >/dev/null"""
RESOLVE_IN_THREADS = """
from concurrent.futures import ThreadPoolExecutor
from noeta_sandbox.engines.docker import api, image
from noeta_sandbox.settings import DockerSettings

with api.connect() as engine, ThreadPoolExecutor(20) as pool:
    print(*pool.map(lambda _: image.resolve(engine, "", DockerSettings.load()), range(20)))
"""


@pytest.fixture
def settings(tmp_path):
    return DockerSettings.load(state_dir=tmp_path / "state")


@pytest.fixture
def bash(docker_engine, settings):
    """Runs a script in the bare image, with no daemon, capabilities or network."""
    image_id = image.resolve(docker_engine, "", settings)

    def run(script, user=None, files=None):
        container = docker_engine.create_container(
            image_id,
            entrypoint=["bash", "-euo", "pipefail", "-c", script],
            user=user,
            host_config=docker_engine.create_host_config(cap_drop=["ALL"], network_mode="none"),
        )
        try:
            if files:
                docker_engine.put_archive(container, "/tmp", files)
            docker_engine.start(container)
            status = docker_engine.wait(container)["StatusCode"]
            assert status == 0, docker_engine.logs(container).decode()
            return docker_engine.logs(container, stderr=False).decode().strip()
        finally:
            docker_engine.remove_container(container, force=True)

    return run


@pytest.fixture
def sources(tmp_path):
    """A copy of the container's packages, which `python` below finds ahead of the real ones."""
    copy = tmp_path / "other sources"
    for package in ("sandbox_tools/noeta_sandbox_tools", "browser/noeta_sandbox_browser"):
        shutil.copytree(ROOT / package, copy / Path(package).name)
    return copy


@pytest.fixture
def closed_registry():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unlistening.getsockname()[1]}"


def python(code, sources):
    env = {"PYTHONPATH": str(sources), "NOETA_SANDBOX_STATE_DIR": str(sources / "state")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", code], env=os.environ | env, text=True, **pipes)


def tag_of(sources):
    output, errors = python(PRINT_TAG, sources).communicate()
    assert output.startswith("noeta-sandbox:"), errors
    return output.strip()


def tar_of_a_wheel(folder):
    folder.mkdir()
    with zipfile.ZipFile(folder / "greet-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greet.py", "def main(): print('hello from', __file__)")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"greet-1.0.dist-info/{name}", text)
    return Path(shutil.make_archive(folder, "tar", folder.parent, folder.name)).read_bytes()


@pytest.mark.parametrize(
    "changed",
    ["noeta_sandbox_tools/Dockerfile", "noeta_sandbox_tools/new.py", "noeta_sandbox_browser/a.js"],
)
def test_the_tag_follows_every_file_of_the_context(sources, changed):
    before = tag_of(sources)
    with (sources / changed).open("a") as file:
        file.write("\n")
    assert tag_of(sources) != before


def test_the_tag_ignores_bytecode_location_and_file_metadata(sources):
    before = tag_of(sources)
    moved = sources.rename(sources.with_name("moved"))
    (moved / "noeta_sandbox_tools/__pycache__").mkdir(exist_ok=True)
    (moved / "noeta_sandbox_tools/__pycache__/stale.pyc").write_bytes(b"stale")
    (moved / "noeta_sandbox_tools/Dockerfile").touch()
    (moved / "noeta_sandbox_tools/Dockerfile").chmod(0o600)
    assert tag_of(moved) == before


def test_many_threads_and_processes_cause_one_build(docker_engine, sources):
    (sources / "noeta_sandbox_tools/unique.txt").write_text(os.urandom(8).hex())
    tag = tag_of(sources)
    processes = [python(RESOLVE_IN_THREADS, sources) for _ in range(3)]
    outputs, errors = map("".join, zip(*(p.communicate() for p in processes), strict=True))
    try:
        assert outputs.split() == [image.find(docker_engine, tag)] * 60, errors
        assert errors.count(f"building the image {tag}") == 1
    finally:
        docker_engine.remove_image(tag)


def test_a_local_image_resolves_to_its_id_in_silence(docker_engine, settings, capsys):
    ours = image.resolve(docker_engine, "", settings)
    capsys.readouterr()
    assert image.resolve(docker_engine, image.default_tag(), settings) == ours
    assert capsys.readouterr().err == ""


def test_a_failed_pull_names_the_image_cause_and_remedy(docker_engine, settings, closed_registry):
    with pytest.raises(ImageError, match=r"absent:1.*connection refused.*docker login"):
        image.resolve(docker_engine, f"{closed_registry}/absent:1", settings)


def test_a_malformed_image_name_is_an_image_error(docker_engine, settings, closed_registry):
    with pytest.raises(ImageError, match="Not A Name"):
        image.resolve(docker_engine, f"{closed_registry}/Not A Name", settings)


def test_a_failed_build_names_the_cause_and_remedy(docker_engine, closed_registry):
    with pytest.raises(ImageError, match=r"(?s)connection refused.*NOETA_SANDBOX_BASE_IMAGE"):
        image.build(docker_engine, DockerSettings.load(base_image=f"{closed_registry}/base"))


def test_the_programs_that_the_sdk_skills_and_projects_use_are_present(bash):
    programs = (
        "base64 bash chromium-headless-shell curl dd find git mktemp node npm pdfinfo pdftoppm "
        "pip pkill ps python python3 rg tail "
        "c++ cc file g++ gcc jq less make npx patch pkg-config rsync sqlite3 ssh unzip uv wget xz"
    )
    assert bash(f"for p in {programs}; do command -v $p >/dev/null || echo $p; done") == ""


def test_make_builds_cpp_against_pythons_headers(bash):
    script = """
        printf '#include <Python.h>\\n#include <iostream>\\n' >version.cpp
        echo 'int main() { std::cout << "Python " PY_VERSION "\\n"; }' >>version.cpp
        make -s version CPPFLAGS="$(pkg-config --cflags python3)"
        ./version; python -V
    """
    compiled_against, running = bash(script).splitlines()
    assert compiled_against == running


def test_node_is_new_enough_for_vite_and_next(bash):
    version = tuple(map(int, bash("node -p process.versions.node").split(".")))
    assert (20, 19) <= version < (21,) or version >= (22, 12)


def test_the_image_is_debian_13_and_under_2_gb(bash, docker_engine):
    assert bash(". /etc/os-release; echo $ID $VERSION_ID") == "debian 13"
    assert sum(layer["Size"] for layer in docker_engine.history(image.default_tag())) < 2 * 10**9


def test_fonts_cover_latin_chinese_and_colour_emoji(bash):
    families = bash("find /usr/share/fonts -type f")
    assert all(name in families for name in ("LiberationSans", "wqy", "NotoColorEmoji"))


def test_the_default_user_is_unprivileged_with_empty_folders(bash):
    script = "id -un; pwd; find /workspace $HOME /var/lib/noeta-sandbox -printf '%U:%m\\n'"
    assert bash(script).split() == ["agent", "/workspace", *["1000:777"] * 3]


def test_no_program_is_setuid_or_setgid(bash):
    assert bash("find /usr /opt /etc -type f -perm /6000 2>/dev/null || true", user="0:0") == ""


def test_our_libraries_match_the_lock_and_are_hidden_from_the_user(bash):
    lock = (ROOT / "requirements.lock").read_text()
    h11, playwright, uv = re.findall(r"^(?:h11|playwright|uv)==\S+", lock, re.M)
    assert {h11, playwright} <= set(bash("pip freeze --path /opt/noeta-sandbox/lib").split())
    users = bash("pip freeze")
    assert uv in users.split()
    assert "playwright" not in users


def test_every_module_of_ours_has_bytecode(bash):
    count = "find /opt/noeta-sandbox/lib/{{noeta_sandbox_*,h11}} -name '*.{}' | wc -l".format
    sources, compiled = bash(f"{count('py')}; {count('pyc')}").split()
    assert sources == compiled


@pytest.mark.parametrize("user", USERS)
def test_plain_pip_install_lands_under_home(bash, tmp_path, user):
    files = tar_of_a_wheel(tmp_path / "wheels")
    output = bash("pip install -q --no-index /tmp/wheels/*.whl; greet", user, files)
    assert output.startswith("hello from /home/agent/.local/")


@pytest.mark.parametrize(
    "install", ["python -m venv v; v/bin/pip", "uv venv v; VIRTUAL_ENV=v uv pip"]
)
def test_pip_in_a_venv_installs_into_the_venv(bash, tmp_path, install):
    files = tar_of_a_wheel(tmp_path / "wheels")
    script = f"{install} install -q --no-index /tmp/wheels/*.whl; v/bin/greet"
    assert bash(script, files=files).startswith("hello from /workspace/v/")


@pytest.mark.parametrize("user", USERS)
def test_a_global_npm_install_lands_under_home(bash, user):
    script = f"{PACK_GREET}; npm install --global --offline --silent ./greet-1.0.0.tgz; greet"
    assert bash(script, user).startswith("/home/agent/.local/")


def test_npx_runs_a_package_before_any_global_install(bash):
    script = f"{PACK_GREET}; rm package.json; npx --yes --offline file:greet-1.0.0.tgz"
    assert bash(script).startswith("/home/agent/.npm/_npx/")


def test_git_works_in_a_folder_of_another_owner(bash):
    script = "git init -q; git -c user.name=a -c user.email=a@b commit -qm one --allow-empty"
    assert bash(f"{script}; git log --format=%s", user="4321:8765") == "one"


@pytest.mark.parametrize("entry", ["python/start", "bin/rg"])
def test_the_scripts_that_the_build_writes_pass_shellcheck(bash, entry):
    """`make lint` checks the others."""
    script = bash(f"cat /opt/noeta-sandbox/runtime/{entry}")
    assert script.startswith("#!")
    subprocess.run(["shellcheck", "--shell=sh", "-"], input=script, text=True, check=True)
