"""A forecast says what the sandbox would, or nothing. An agent may have written its folder."""

import hashlib
import os

import pytest

from noeta_sandbox.api.lazy import git_facts
from noeta_sandbox.api.lazy.forecast import Forecast
from noeta_sandbox.gateway.openings import Unforeseen
from noeta_sandbox.records.models import Mount
from noeta_sandbox.workspaces.git import running
from tests.support.folders import fill
from tests.support.repositories import as_ada, commit, git, repository

STATUS = ["git", "status", "--short"], "/workspace"
BRANCH = ["git", "rev-parse", "--abbrev-ref", "HEAD"], "/workspace"
SKILLS = ["/workspace/.agents/skills"], "SKILL.md"


def mount(source, target="/workspace", kind="local-path"):
    return Mount(kind=kind, source=str(source), target=target, read_only=False)


def of(*mounts):
    return Forecast(mounts, starts_empty=True)


@pytest.fixture
def project(tmp_path, monkeypatch):
    as_ada(monkeypatch, tmp_path)
    return repository(tmp_path / "project")


@pytest.mark.parametrize(
    "ask",
    [
        lambda: Forecast([], starts_empty=False).exists("/workspace/.git"),
        lambda: of(mount("data", kind="volume")).exists("/workspace/.git"),
        lambda: of(mount("data", "/workspace/.agents/skills/a", "volume")).snapshot(*SKILLS),
        lambda: of().snapshot(["/opt/skills"], "SKILL.md"),
        lambda: of().snapshot(["/workspace/../opt"], "SKILL.md"),
        lambda: of().read("/workspace/other"),
        lambda: of().output(["git", "log"], "/workspace"),
    ],
)
def test_what_this_machine_cannot_know_is_left_to_the_sandbox(ask):
    with pytest.raises(Unforeseen):
        ask()


@pytest.mark.parametrize(
    "link", ["AGENTS.md", ".agents", ".agents/skills/a", ".git/index", ".git/objects/ab"]
)
def test_no_link_is_followed(link, project, tmp_path):
    outside = fill(tmp_path / "outside", {"skills/a/SKILL.md": "private"})
    (path := project / link).parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        path.rename(tmp_path / "moved")
    path.symlink_to({"AGENTS.md": outside / "skills/a/SKILL.md"}.get(link, outside))
    forecast = of(mount(project))
    asks = {
        "AGEN": lambda: forecast.read("/workspace/AGENTS.md"),
        ".age": lambda: forecast.snapshot(*SKILLS),
        ".git": lambda: forecast.output(*STATUS),
    }
    with pytest.raises(Unforeseen):
        asks[link[:4]]()


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(tmp_path / "AGENTS.md")
    with pytest.raises(Unforeseen):
        of(mount(tmp_path)).read("/workspace/AGENTS.md")


@pytest.mark.parametrize("setting", ["filter.own.clean", "core.fsmonitor"])
def test_no_program_that_a_repository_names_is_run(setting, project, tmp_path):
    fill(project, {".gitattributes": "* filter=own\n", "a": "2\n"})
    git(project, "config", setting, f"touch {tmp_path}/ran; cat")
    with pytest.raises(Unforeseen):
        of(mount(project)).output(*STATUS)
    assert not (tmp_path / "ran").exists()


def test_nor_one_that_a_repository_within_it_names(project, tmp_path):
    inner = repository(project / "inner")
    git(project, "add", "inner")
    fill(inner, {".gitattributes": "* filter=own\n", "a": "2\n"})
    git(inner, "config", "filter.own.clean", f"touch {tmp_path}/ran; cat")
    with pytest.raises(Unforeseen):  # nor is it called clean
        of(mount(project)).output(*STATUS)
    assert not (tmp_path / "ran").exists()


def test_git_answers_without_this_machines_config_and_writes_nothing(project, tmp_path):
    git(project, "checkout", "-qb", "fix/it")
    git(project, "gc", "-q")
    fill(project, {"a": "2\n", "new": "", "hidden": "", ".git/info/exclude": "hidden\n"})
    git(project, "config", "--global", "status.showUntrackedFiles", "no")
    index, forecast = (project / ".git/index").stat(), of(mount(project))
    assert (forecast.output(*BRANCH), forecast.output(*STATUS)) == ("fix/it\n", " M a\n?? new\n")
    assert (project / ".git/index").stat().st_mtime_ns == index.st_mtime_ns


def rewrite_index(project, change):
    """Git's commands refuse to write such an index, but they read it."""
    index = project / ".git/index"
    body = change(index.read_bytes()[:-20])
    index.write_bytes(body + hashlib.sha1(body).digest())


def test_an_index_cannot_ask_after_a_file_outside(project, tmp_path):
    git(fill(project, {"--/private": "guess"}), "add", ".")
    fill(tmp_path, {"private": "guess"})
    rewrite_index(project, lambda body: body.replace(b"--/private", b"../private"))
    with pytest.raises(Unforeseen):
        of(mount(project)).output(*STATUS)


def test_nor_can_its_cache_of_untracked_files_have_a_folder_outside_listed(project, tmp_path):
    commit(project, "second", {"./--/kept": ""})
    git(project, "update-index", "--untracked-cache")
    for folder in (project, project / "--"):
        os.utime(folder, (1, 1))  # git distrusts what is as new as the index
    git(project, "status")

    def lead_outside(body):
        entries, name, cache = body.partition(b"UNTR")
        assert b"--\0" in cache
        return entries + name + cache.replace(b"--\0", b"..\0")

    rewrite_index(project, lead_outside)
    assert of(mount(project)).output(*STATUS) == ""


def test_a_pointer_cannot_ask_after_a_repository_outside(project, tmp_path):
    fill(project, {"new/in/.git": f"gitdir: {repository(tmp_path / 'private')}/.git\n"})
    with pytest.raises(Unforeseen):
        of(mount(project)).output(*STATUS)


def test_names_that_git_saw_through_a_passing_link_are_not_told(project, monkeypatch):
    """A sandbox that runs in the folder can swap a link in and out while git walks it."""

    def racing(*arguments, **rest):
        return "?? in/private" if "status" in arguments else running.git(*arguments, **rest)

    monkeypatch.setattr(git_facts, "git", racing)
    with pytest.raises(Unforeseen):
        of(mount(fill(project, {"in/a": ""}))).output(*STATUS)


def test_names_that_git_quotes_are_told(project):
    fill(project, {"é b": "", 'c"/d': ""})
    assert of(mount(project)).output(*STATUS) == '?? "c\\"/"\n?? "\\303\\251 b"\n'


def test_git_does_not_load_a_huge_file(project, monkeypatch):
    monkeypatch.setattr(git_facts, "_SECONDS", 60)
    with open(project / ".gitignore", "wb") as file:
        file.truncate(80 * 1024**2)
    with pytest.raises(Unforeseen):
        of(mount(project)).output(*STATUS)


def test_a_deep_tree_is_not_walked(tmp_path):
    """Each level costs a descriptor, and a step for every entry below it."""
    (tmp_path / ".agents/skills" / ("a/" * 100)).mkdir(parents=True)
    with pytest.raises(Unforeseen):
        of(mount(tmp_path)).snapshot(*SKILLS)


def test_a_pipe_among_the_objects_is_kept_from_git(project):
    os.mkfifo(project / ".git/objects/info/pipe")
    with pytest.raises(Unforeseen):
        of(mount(project)).output(*STATUS)
