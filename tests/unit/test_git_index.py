"""Telling a refreshed index from a changed one, on those that git writes."""

import os

import pytest

from noeta_sandbox_tools.wire.git_index import staged
from tests.support.repositories import commit, git


@pytest.mark.parametrize(("version", "hashes"), [(2, "sha1"), (4, "sha1"), (2, "sha256")])
def test_only_what_is_staged_counts(tmp_path, version, hashes):
    git(tmp_path, "init", "-q", f"--object-format={hashes}")
    git(tmp_path, "config", "index.version", str(version))
    git(tmp_path, "config", "core.untrackedCache", "true")
    commit(tmp_path, "first", {"a" * n: "0" for n in (*range(1, 10), 200)} | {"b": "0"})
    (tmp_path / "new").touch()
    seen, index = {None}, tmp_path / ".git/index"
    changes = ("add -N new", "add new", "update-index --chmod=+x b", "mv b c", "rm -f c")
    for number, change in enumerate((*changes, "update-index --skip-worktree aa"), 1):
        git(tmp_path, *change.split())
        before = index.read_bytes()
        os.utime(tmp_path / "a", (number, number))
        git(tmp_path, "status")
        assert index.read_bytes() != before
        assert staged(index.read_bytes()) == staged(before) not in seen
        seen.add(staged(before))
    for size in range(200):  # cut short, and with no checksum to give it away
        assert staged(before[:size] + bytes(20)) is None
