import os
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from noeta_sandbox import ImageError
from noeta_sandbox.cli import main
from noeta_sandbox.engines.docker import image
from noeta_sandbox.engines.docker.api import connect
from noeta_sandbox.engines.docker.image import building
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox_tools.wire.packing import small_tar


@pytest.fixture
def recipe(docker_engine, monkeypatch):
    """Puts one command in the place of our Dockerfile, which takes minutes."""
    tag = f"noeta-test:{os.urandom(8).hex()}"

    def use(command):
        steps = f"ARG BASE_IMAGE\nFROM $BASE_IMAGE\nRUN : {tag}; {command}".encode()
        monkeypatch.setattr(building, "context", lambda: (tag, small_tar({"Dockerfile": steps})))
        monkeypatch.setattr(building, "default_tag", lambda: tag)

    yield use
    if image.find(docker_engine, tag):
        docker_engine.remove_image(tag, noprune=True)


def test_a_failure_has_the_last_lines_and_names_a_log_with_all(
    docker_engine, recipe, state_dir, capsys
):
    recipe("printf li; sleep 0.2; echo ne-1; seq -f line-%g 2 500; exit 3")
    with pytest.raises(ImageError, match=r"(?s)\| line-499\n  \| line-500\n") as caught:
        image.resolve(docker_engine, "", DockerSettings.load(state_dir=state_dir))
    assert "line-1\n" not in str(caught.value)
    assert "line-" not in capsys.readouterr().err
    log = Path(re.search("The whole output is in (.*)", str(caught.value))[1])
    assert len(re.findall(r"^line-\d+$", log.read_text(), re.M)) == 500
    assert log.stat().st_mode & 0o077 == 0


def test_the_debug_log_has_all_even_where_no_file_can_be_written(recipe, tmp_path, caplog):
    recipe("seq -f line-%g 500")
    (tmp_path / "logs").touch()
    caplog.set_level("DEBUG", "noeta_sandbox")
    done = CliRunner().invoke(main, ["build"], env={"NOETA_SANDBOX_STATE_DIR": str(tmp_path)})
    assert done.exit_code == 0, done.output
    assert "Log:" not in done.stderr
    assert len(re.findall(r"build: line-\d+$", caplog.text, re.M)) == 500


def test_a_failed_build_leaves_no_connection_open(recipe, state_dir):
    def sockets():
        return {one.stat().st_ino for one in Path("/proc/self/fd").iterdir() if one.is_socket()}

    recipe("exit 3")
    before = sockets()
    with connect() as api, pytest.raises(ImageError) as caught:
        image.resolve(api, "", DockerSettings.load(state_dir=state_dir))
    assert "non-zero code: 3" in str(caught.value)
    assert sockets() <= before
