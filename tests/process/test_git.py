"""Who commits in a sandbox, and how the commits come home."""

import dataclasses
import os
import shutil
import subprocess

import pytest
from noeta.sdk import MountSpec

from noeta_sandbox import Pulled, Sandbox
from tests.support.folders import fill, read
from tests.support.repositories import as_ada, commit, git, out, repository, subjects, take
from tests.support.stock import spec

WHO = "git var GIT_AUTHOR_IDENT | cut -d'>' -f1"
WORK = "echo 2 >a; echo new >c; git add .; git commit -qm work"


@pytest.fixture(autouse=True)
def config(monkeypatch, tmp_path):
    return as_ada(monkeypatch, tmp_path)


@pytest.fixture
def repo(config, tmp_path):
    return repository(tmp_path / "my repo")


@pytest.fixture
def start(make_provider):
    def start(workspace=None, mounts=(), **settings):
        provider = make_provider(**{"share_files": False} | settings)
        return Sandbox(provider.allocate("task", spec(workspace, mounts)))

    return start


def pulled_refs(repo):
    return git(repo, "for-each-ref", "--format=%(refname)", "refs/noeta").split()


def test_the_identity_is_the_workspaces_and_any_other_config_outranks_it(start, repo, config):
    with config.open("a") as file:
        file.write(f'[includeIf "gitdir:{repo}/"]\npath = work\n')
    config.with_name("work").write_text("[user]\nemail = ada@work.test\n")
    box = start(repo)
    assert out(box, WHO) == 'Ada "L" #é <ada@work.test'
    assert "hunter2" not in out(box, "git config --list; env")
    assert out(box, f"git config --global user.name Agent; {WHO}") == "Agent <ada@work.test"
    assert out(box, f"git config user.email own@repo.test; {WHO}") == "Agent <own@repo.test"


def test_a_host_without_git_gives_a_neutral_identity_and_still_pulls_files(
    start, repo, tmp_path, monkeypatch
):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/chmod").symlink_to(shutil.which("chmod"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    box = start(repo)
    assert out(box, f"{WORK}; {WHO}") == "Noeta Sandbox <sandbox@noeta.invalid"
    assert [change.path for change in box.pull().skipped] == [str(repo / ".git")]
    assert (repo / "c").read_text() == "new\n"


def test_an_images_own_identity_outranks_ours(make_provider, repo):
    (repo / "system").write_text('[remote "o"]\nname = x\n[User]\n\tEmail = ci@image.test\n')
    env = {"GIT_CONFIG_SYSTEM": "/workspace/system"}
    with make_provider().sandbox(workspace=repo, env=env) as box:
        assert out(box, WHO) == 'Ada "L" #é <ci@image.test'


def test_no_identity_is_written_into_a_mounted_folder(start, tmp_path):
    mine = fill(tmp_path / "dotfiles", {"git/config": "[user]\nname = Mine\n"})
    before = read(mine)
    start(mounts=[MountSpec(str(mine), "/home/agent/.config")], share_files=True)
    assert read(mine) == before


@pytest.mark.parametrize("kind", ["plain", "sha256", "shallow", "partial", "detached"])
def test_commits_arrive_move_no_branch_and_can_be_taken(start, tmp_path, kind):
    repo = repository(tmp_path / "my repo", *["--object-format=sha256"] * (kind == "sha256"))
    commit(repo, "second", {"b": "2\n"})
    if option := {"shallow": "--depth=1", "partial": "--filter=blob:none"}.get(kind):
        git(repo, "config", "uploadpack.allowFilter", "true")
        git(tmp_path, "clone", "-q", option, repo.as_uri(), "clone")
        repo = repo.with_name("clone")
    if kind == "detached":
        git(repo, "checkout", "-q", "--detach")
    box, before = start(repo), subjects(repo)
    out(box, f"git status; git gc -q; {WORK}; echo uncommitted >b")
    rehearsed = box.pull(dry_run=True)
    assert pulled_refs(repo) == []

    assert box.pull() == rehearsed
    [commits] = rehearsed.commits
    name = "HEAD" if kind == "detached" else "heads/main"
    assert (pulled_refs(repo), commits.count) == ([f"refs/noeta/{box.id}/{name}"], 1)
    assert (subjects(repo), rehearsed.skipped) == (before, ())
    assert box.pull() == Pulled()
    take(commits)
    assert (subjects(repo), git(repo, "status", "--short")) == (["work", *before], "M b")
    git(repo, "fsck", "--strict")


def test_a_later_pull_follows_rewritten_history_and_keeps_the_old(start, repo):
    box = start(repo)
    out(box, WORK)
    take(box.pull().commits[0])
    out(box, "echo 3 >a; git commit -qa --amend -m better")
    [commits] = box.pull().commits
    take(commits)
    assert (subjects(repo), git(repo, "status", "--short")) == (["better", "first"], "")
    assert subjects(repo, f"{commits.ref}@{{1}}") == ["work", "first"]


@pytest.mark.parametrize("detached", [False, True])
def test_an_amended_commit_in_a_submodule_replaces_the_first(start, repo, tmp_path, detached):
    library = repository(tmp_path / "library")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "-q", "add", library, "lib")
    git(lib := repo / "lib", "checkout", "-q", "--detach" if detached else "main")
    box = start(repo)
    for script in (WORK, "echo 3 >a; git commit -qa --amend -m better"):
        out(box, f"cd lib; {script}")
        take(box.pull().commits[0])
    assert (subjects(lib), git(lib, "status", "--short")) == (["better", "first"], "")


def test_commits_that_the_user_made_meanwhile_are_merged_with(start, repo):
    box = start(repo)
    out(box, WORK)
    commit(repo, "mine", {"b": "2\n"})
    fill(repo, {"b": "3\n"})
    take(box.pull().commits[0])
    assert {"mine", "work"} < set(subjects(repo))
    assert (git(repo, "status", "--short"), (repo / "b").read_text()) == ("M b", "3\n")


def test_a_merge_changes_and_stages_no_file(start, repo):
    box = start(repo)
    commit(repo, "mine", {"b": "2\n"})
    box.push()  # so that both sides commit the same `b`
    out(box, f"{WORK}; echo 3 >a; echo newer >c")
    fill(repo, {".env": "private"})
    take(box.pull().commits[0])
    assert [(repo / name).read_text() for name in "abc"] == ["3\n", "2\n", "newer\n"]
    assert git(repo, "status", "--short") == "M a\n M c\n?? .env"
    assert git(repo, "show", "HEAD:a", "HEAD:b", "HEAD:c") == "2\n2\nnew"


@pytest.mark.parametrize("line", ["1", "9"])
def test_commits_to_one_file_are_merged_and_untracked_files_stay_out(start, repo, line):
    commit(repo, "long", {"a": (text := "\n".join("123456789"))})
    box = start(repo)
    out(box, "sed -i s/1/theirs/ a; echo new >c; git rm -q b; git add .; git commit -qm work")
    commit(repo, "mine", {"a": text.replace(line, "mine")})
    fill(repo, {".env": "private"})
    done = subprocess.run(box.pull().commits[0].command, shell=True, capture_output=True)
    assert {"mine", "theirs"} < set((repo / "a").read_text().split())
    left = "UU a\nD  b\nA  c\n" if line == "1" else ""
    assert (done.returncode, git(repo, "status", "--short")) == (bool(left), f"{left}?? .env")


def test_a_command_that_is_run_late_drops_no_commit(start, repo):
    box = start(repo)
    out(box, WORK)
    [commits] = box.pull().commits
    commit(repo, "mine", {"b": "2\n"})
    done = subprocess.run(commits.command, shell=True, capture_output=True)
    assert (subjects(repo), b"but expected" in done.stderr) == (["mine", "first"], True)


@pytest.mark.parametrize("case", ["added", "switched", "merged", "merged in one file"])
def test_the_printed_command_runs_no_hook(start, repo, tmp_path, case):
    git(repo, "config", "core.hooksPath", "hooks")
    commit(repo, "long", {"long": "1\n2\n3\n"})
    box = start(repo)
    out(box, "git checkout -qb next; " * (case == "switched") + f"echo 4 >>long; {WORK}")
    if case.startswith("merged"):
        commit(repo, "mine", {"b" if case == "merged" else "long": "0\n1\n2\n3\n"})
    for name in ("reference-transaction", "post-index-change", "post-checkout", "post-merge"):
        box.files.write(f"hooks/{name}", f"#!/bin/sh\ntouch {tmp_path}/ran", mode=0o755)
    take(box.pull().commits[0])
    assert ("work" in subjects(repo), (tmp_path / "ran").exists()) == (True, False)


def test_a_branch_below_the_name_of_one_of_the_users_gets_another_name(start, repo):
    git(repo, "branch", "fix")
    box = start(repo)
    out(box, f"git branch -d fix; git checkout -qb fix/a; {WORK}")
    take(box.pull().commits[0])
    assert (subjects(repo), subjects(repo, "fix")) == (["work", "first"], ["first"])


def test_other_branches_and_the_stash_come_too(start, repo):
    box = start(repo)
    out(box, "git checkout -qb fix; git commit -qm idea --allow-empty")
    box.pull()
    out(box, f"git branch -m fix/'$(a)'; {WORK}; git checkout -qb next main")
    out(box, "echo 3 >b; git commit -qam next; echo 4 >b; git stash -q")
    for commits in box.pull().commits:
        take(commits)
    assert git(repo, "branch", "--format=%(HEAD)%(refname:short) %(subject)").split("\n") == [
        "fix/$(a) work",
        " main first",
        "*next next",
    ]
    assert (git(repo, "status", "--short"), git(repo, "show", "stash:b")) == ("", "4")


def test_a_repository_that_the_agent_made_is_made_here(start, tmp_path):
    folder = fill(tmp_path.resolve() / "new", {"a": "1"})
    box = start(folder)
    out(box, f"git init -qb trunk /tmp/lib; cd /tmp/lib; {WORK}; git commit -qm two --allow-empty")
    out(box, f"git init -qb trunk; {WORK}; git clone -q --depth=1 file:///tmp/lib")
    out(box, "git config alias.planted x")
    assert len(box.pull(dry_run=True).commits) == 2
    assert os.listdir(folder) == ["a"]
    for commits in box.pull().commits:
        take(commits)
    assert (subjects(folder, "trunk"), subjects(folder / "lib")) == (["work"], ["two"])
    assert git(folder, "status", "--short") == "?? lib/"
    assert "planted" not in git(folder, "config", "--list")


def test_a_pull_runs_no_hook_and_takes_no_config(start, repo, tmp_path):
    git(repo, "config", "core.hooksPath", "hooks")  # as husky does
    box, before = start(repo), (repo / ".git/config").read_text()
    box.files.write("hooks/reference-transaction", f"#!/bin/sh\ntouch {tmp_path}/ran", mode=0o755)
    out(box, f"git config core.hooksPath /none; {WORK}; cp hooks/* .git/hooks")
    assert len(box.pull().commits) == 1
    assert not (tmp_path / "ran").exists()
    assert not (repo / ".git/hooks/reference-transaction").exists()
    assert (repo / ".git/config").read_text() == before
    git(repo, "branch", "proof")
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (
            "tree=$(printf '100644 blob %s\\t.git\\n' $(git rev-parse :a) | git mktree);"
            "git branch bad $(git commit-tree -m bad $tree)",
            "hasDotgit",
        ),
        ("git checkout -qb $'a\\xc2\\x9bb'; git commit -qm x --allow-empty", "impossible ref"),
        ("head -c 2M /dev/urandom >c; git add c; git commit -qm x; rm c", "more than 1048576"),
        ("head -c 2M /dev/zero >c; git add c; git commit -qm x; rm c", "max_archive_size"),
    ],
)
def test_bad_commits_leave_nothing_in_the_repository(start, repo, script, reason):
    box = start(repo, max_archive_size="1m")
    out(box, script)
    before = sorted(repo.rglob("*"))
    [skipped] = box.pull().skipped
    assert (skipped.cause, reason in skipped.reason) == ("error", True), skipped
    assert sorted(repo.rglob("*")) == before


@pytest.mark.parametrize("sync", [False, True])
def test_commits_alone_are_unpulled_work(make_provider, repo, caplog, sync):
    provider = make_provider(share_files=False, sync=sync)
    with provider.sandbox(workspace=repo) as box:
        out(box, "git status; git branch idle; git gc -q")
        commit(repo, "mine", {"b": "2\n"})
    assert caplog.messages == []
    with provider.sandbox(workspace=repo) as box:
        out(box, "git commit -qm work --allow-empty")
    [warning] = caplog.messages
    assert (f"HEAD refs/noeta/{box.id}/" if sync else "holds changes") in warning
    assert (provider.list(), len(pulled_refs(repo))) == ([], sync)


@pytest.mark.parametrize("bound", [True, False])
@pytest.mark.parametrize("kind", ["worktree", "submodule"])
def test_a_linked_checkout_works_and_cannot_harm_its_repository(start, repo, tmp_path, bound, kind):
    local = ("-c", "protocol.file.allow=always", "submodule", "-q")
    git(repo, *local, "add", repository(tmp_path / "library"), "lib")
    git(repo, "commit", "-qm", "library")
    git(repo, "remote", "add", "origin", "https://ada:hunter2@example.test/repo")
    git(repo, "worktree", "add", "-q", tree := repo.with_name("tree"))
    git(tree, *local, "update", "--init")
    folder = tree if kind == "worktree" else repo / "lib"
    git(fill(folder, {"b": "staged\n"}), "add", "b")
    history = subjects(folder)

    box = start(folder, share_files=bound)
    before = {p: p.read_bytes() for p in [*repo.glob(".git/**/*"), folder / ".git"] if p.is_file()}
    assert out(box, "git status --short; git log --format=%s").split("\n") == ["M  b", *history]
    assert "hunter2" not in out(box, "git config --list")
    out(box, f"{WORK}; git config core.fsmonitor false; git worktree prune; git gc -q --prune=now")
    box.run("echo gitdir: x >.git; rm -rf $(cat $(git rev-parse --git-dir)/objects/info/alt*)")
    assert {path: path.read_bytes() for path in before} == before
    pulled = box.pull()
    assert dataclasses.replace(pulled, applied=(), commits=()) == Pulled()
    take(pulled.commits[0])
    assert (subjects(folder), git(folder, "status", "--short")) == (["work", *history], "")


def test_a_bound_worktrees_commits_come_when_the_sandbox_ends(make_provider, repo, caplog):
    git(repo, "worktree", "add", "-q", tree := repo.with_name("tree"))
    with make_provider().sandbox(workspace=tree) as box:
        out(box, WORK)
    assert subjects(repo, ref := f"refs/noeta/{box.id}/heads/tree") == ["work", "first"]
    assert [ref in message for message in caplog.messages] == [True]


def test_a_git_file_cannot_claim_another_repository(start, repo, tmp_path):
    git(repo, "worktree", "add", "-q", repo.with_name("tree"))
    for name in (".git", ".git/worktrees/tree"):
        box = start(fill(tmp_path / "claims", {".git": f"gitdir: {repo / name}\n"}))
        assert b"not a git repository" in box.run("git log").stderr


def test_a_repository_that_the_user_mounts_is_used_as_it_is(start, repo):
    git(repo, "worktree", "add", "-q", tree := repo.with_name("tree"))
    out(start(tree, [MountSpec(f"{repo}/.git", f"{repo}/.git")], share_files=True), WORK)
    assert subjects(tree) == ["work", "first"]
