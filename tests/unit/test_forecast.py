"""A forecast says what the sandbox would, or nothing. An agent may have written its folder."""

import os

import pytest

from noeta_sandbox.api.lazy.forecast import Forecast
from noeta_sandbox.gateway.openings import Unforeseen
from noeta_sandbox.records.models import Mount
from tests.support.folders import fill
from tests.support.repositories import as_ada, git, repository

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
    assert of(mount(project)).output(*STATUS) == "A  inner\n"
    assert not (tmp_path / "ran").exists()


def test_git_answers_without_this_machines_config_and_writes_nothing(project, tmp_path):
    git(project, "checkout", "-qb", "fix/it")
    git(project, "gc", "-q")
    fill(project, {"a": "2\n", "new": "", "hidden": "", ".git/info/exclude": "hidden\n"})
    git(project, "config", "--global", "status.showUntrackedFiles", "no")
    index, forecast = (project / ".git/index").stat(), of(mount(project))
    assert (forecast.output(*BRANCH), forecast.output(*STATUS)) == ("fix/it\n", " M a\n?? new\n")
    assert (project / ".git/index").stat().st_mtime_ns == index.st_mtime_ns
