"""`exclude` means what the same lines mean to git."""

import os
import subprocess

import pytest

from noeta_sandbox import ConfigError
from noeta_sandbox.settings import DockerSettings
from noeta_sandbox.settings.remote import RemoteSettings
from noeta_sandbox.workspaces.exclusion import LeftOut
from noeta_sandbox.workspaces.model import Copy
from noeta_sandbox_tools.wire import archive
from tests.support.folders import fill

FILES = [".env", ".env.example", "a b", "build", "x.log", "#1", "src/.env", "src/m.py", "src/y.log"]
FILES += ["src/build/out", "data/keep", "data/big", "data/sub/keep", "lib.py/notes"]


@pytest.mark.parametrize(
    "patterns",
    [
        *([one] for one in (".env", "/.env", "build", "build/", "a b", r"\#1", "#1", "**/sub")),
        [".env*", "!.env.example"],
        ["data/", "!data/keep"],
        ["data/*", "!data/keep"],
        ["data/**", "!data/keep"],
        ["data/**", "!data/**/", "!keep"],
        ["*", "!*/", "!*.py"],
        ["/*", "!/src", "*.log"],
        ["*.log", "!src"],
        ["src", "!src/"],
        ["src/*/"],
    ],
    ids=" ".join,
)
def test_the_same_files_are_left_out_as_by_git(tmp_path, patterns):
    folder = fill(tmp_path / "folder", dict.fromkeys(FILES, ""))
    (tmp_path / "lines").write_text("\n".join(patterns))
    git = ["git", f"--git-dir={tmp_path}/git", f"--work-tree={folder}"]
    subprocess.run([*git, "init", "-q"], check=True)
    listed = subprocess.check_output([*git, "ls-files", "-oz", f"-X{tmp_path}/lines"], text=True)
    left_out = LeftOut.of(Copy(str(folder), "/w", False, False, [], exclude=patterns))
    sent = {name for name, _ in archive.walk(str(folder), left_out) if name in FILES}
    assert sent == set(listed.split("\0")[:-1])


def test_the_variable_takes_commas_and_lines(monkeypatch):
    monkeypatch.setenv("NOETA_SANDBOX_EXCLUDE", ".env, my data/\n!keep\r")
    remote = RemoteSettings.load(url="http://127.0.0.1:1", token=os.urandom(16).hex())
    assert DockerSettings.load().exclude == remote.exclude == (".env", "my data/", "!keep")


@pytest.mark.parametrize("patterns", [["./.env"], ["a\\"], [1], {"a", "!a"}, True])
def test_what_would_not_exclude_is_refused(patterns):
    with pytest.raises(ConfigError, match="exclude"):
        DockerSettings.load(exclude=patterns)
