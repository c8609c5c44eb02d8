"""Git on each engine. `tests/process/test_git.py` has the cases."""

import pytest

from tests.support.repositories import as_ada, git, out, repository, subjects, take

SITES = ["docker", "kubernetes", "remote"]


@pytest.mark.parametrize("kind", ["copied", "worktree"])
def test_a_commit_bears_the_users_name_and_reaches_the_host(
    make_provider, site, kind, monkeypatch, tmp_path
):
    as_ada(monkeypatch, tmp_path)
    folder = repository(tmp_path / "repo")
    if kind == "worktree":  # which Docker binds
        git(folder, "worktree", "add", "-q", folder := tmp_path / "tree")
    copying = kind == "copied" and site.kind == "DockerProvider"
    provider = make_provider(**{"share_files": False} if copying else {})
    with provider.sandbox(workspace=folder) as box:
        if kind == "worktree":
            provider.stop(box.id)
        out(box, "echo 2 >a; git commit -qam work")
        [commits] = box.pull().commits
    assert (subjects(folder), subjects(folder, commits.ref)) == (["first"], ["work", "first"])
    take(commits)
    assert git(folder, "log", "-1", "--format=%ae %s") == "ada@example.test work"
    assert git(folder, "status", "--short") == ""
