"""`lazy_start`, with the engine's start held back until the test lets it go."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from noeta.sdk import DEFAULT_PLUGINS, Client, HostConfig

from noeta_sandbox import EngineError, Sandbox, SandboxGone, SandboxTimeout, sandboxed_client
from tests.support.folders import fill
from tests.support.held_starts import Freeing, Hold
from tests.support.process_engine import is_running
from tests.support.providers import eventually, state_of
from tests.support.repositories import as_ada, git, out, repository
from tests.support.sessions import Model, bash, goals, native_client, options
from tests.support.stock import allocate, spec

SKILL = "---\nname: brew\ndescription: Makes tea.\n---\nBoil.\n"
PROJECT = {"AGENTS.md": "Be brief, é.\n", ".agents/skills/brew/SKILL.md": SKILL, "a": "22\n"}


@pytest.fixture
def provider(make_provider):
    return make_provider(lazy_start=True)


@pytest.fixture
def hold(provider, tmp_path):
    with Hold(tmp_path).on(provider._backend.engine) as held:
        yield held


def client_of(kind, provider, model):
    asking = {"permission_mode": "default", "can_use_tool": lambda *_: True}
    plugins = (*DEFAULT_PLUGINS, "skill_invocation")
    agent = options(plugins=plugins, **asking if kind == "asking" else {})
    config = {"instructions_enabled": True}
    if kind in ("plain", "asking"):
        config = HostConfig(sandbox_provider=provider, write_mode="apply", **config)
        return Client(agent, provider=model, workspace_dir=".", host_config=config)
    return sandboxed_client(
        agent,
        sandbox=provider,
        provider=model,
        host_config=HostConfig(write_mode="apply", **config),
        checkpoint_turns=kind == "checkpoints",
    )


def told(request):
    return repr((request.system, request.messages, request.tools)).replace("\\n", "\n")


@pytest.mark.parametrize("kind", ["plain", "asking", "native", "checkpoints"])
@pytest.mark.parametrize("workspace", ["none", "folder", "repository"])
def test_the_model_is_asked_before_the_start_and_told_the_same(
    kind, workspace, provider, hold, make_provider, tmp_path
):
    folder = tmp_path / "project"
    if workspace == "repository":
        repository(folder)
    where = {} if workspace == "none" else {"workspace_dir": str(fill(folder, PROJECT))}
    eager, lazy = Model(), Freeing(hold, bash("echo ready"))
    with client_of(kind, make_provider(), eager) as client:
        client.start(goal="go", **where)
    with client_of(kind, provider, lazy) as client:
        client.start(goal="go", **where)
    assert lazy.texts == ["ready"]
    assert told(lazy.first_request) == told(eager.last_request)
    for fact, is_there in [
        ("Be brief", where),
        ("Makes tea", where),
        (" M a", "repo" in workspace),
    ]:
        assert (fact in told(lazy.first_request)) == bool(is_there)


def test_the_first_turn_can_be_rewound(provider, hold, tmp_path):
    folder = fill(tmp_path / "project", {"kept": "1"})
    with client_of("checkpoints", provider, Freeing(hold, bash("rm kept; touch made"))) as client:
        task_id = client.start(goal="go", workspace_dir=str(folder)).task_id
        assert [path.name for path in folder.iterdir()] == ["made"]
        client.rewind(task_id, message_seq=goals(client, task_id)[0])
    assert [path.name for path in folder.iterdir()] == ["kept"]


def test_the_first_call_waits_for_all_of_the_start(provider, hold, tmp_path, monkeypatch):
    as_ada(monkeypatch, tmp_path)
    box = Sandbox(provider.allocate("task", spec()))
    hold.await_start()
    assert state_of(provider, box.id) == provider.inspect(box.id).info.state == "creating"
    with pytest.raises(SandboxTimeout, match="still starting, and this call was not sent"):
        box._access.link().greet(0.05)
    with ThreadPoolExecutor() as threads:
        calls = [threads.submit(out, box, "git config user.email") for _ in range(3)]
        hold.let_go()
    assert [call.result() for call in calls] == ["ada@example.test"] * 3
    assert [entry.kind for entry in provider.history(box.id)] == ["created", "started"]


def test_a_forecast_ends_with_the_first_real_call(provider, hold):
    box = allocate(provider)
    with pytest.raises(FileNotFoundError):
        box.env.read_text("/workspace/AGENTS.md")
    with ThreadPoolExecutor() as threads:
        threads.submit(box.out, "echo new >AGENTS.md")
        eventually(lambda: provider._lazy.forecast(box.id) is None)
        hold.let_go()
    assert box.env.read_text("/workspace/AGENTS.md") == "new\n"


@pytest.mark.parametrize("kind", ["plain", "checkpoints"])
def test_a_failed_start_gives_its_cause_and_leaves_nothing(kind, provider, tmp_path, state_dir):
    engine = provider._backend.engine
    with (
        mock.patch.object(engine, "start", side_effect=EngineError("No room at the inn.")),
        Hold(tmp_path).on(engine) as hold,
        client_of(kind, provider, model := Freeing(hold, bash("true"))) as client,
    ):
        task_id = client.start(goal="go").task_id
        assert "it failed to start (EngineError: No room at the inn)" in model.texts[0]
        bound = next(e for e in client.events(task_id) if e.type == "TaskHostBound")
        with pytest.raises(SandboxGone, match="No room at the inn"):
            provider.attach(bound.payload.exec_env_ref)
    assert (provider.list(), engine.inventory(), list(state_dir.glob("start-*"))) == ([], {}, [])


@pytest.mark.parametrize("step", ["create", "start"])
@pytest.mark.parametrize("by_another", [False, True])
def test_destroying_during_the_start_leaves_nothing(
    step, by_another, provider, make_provider, tmp_path, state_dir
):
    engine = provider._backend.engine
    with Hold(tmp_path).on(engine, step) as hold, ThreadPoolExecutor() as threads:
        box = Sandbox(provider.allocate("task", spec()))
        hold.await_start()
        ending = threads.submit((make_provider() if by_another else provider).destroy, box.id)
        eventually(lambda: provider.history(box.id)[-1].kind == "destroyed")
        hold.let_go()
        ending.result()
    with pytest.raises(SandboxGone, match="destroyed on request"):
        box.run("true")
    assert (engine.inventory(), list(state_dir.glob("start-*"))) == ({}, [])


@pytest.mark.parametrize("ending", ["release", "another's release", "stop", "close"])
def test_an_ending_during_the_start_keeps_the_sandbox(ending, provider, hold, make_provider):
    sandbox_id, other = provider.allocate("task", spec()).sandbox_id, make_provider()
    end = {
        "release": lambda: provider.release("task"),
        "another's release": lambda: other.release("task"),
        "stop": lambda: provider.stop(sandbox_id),
        "close": provider.close,
    }[ending]
    hold.await_start()
    with ThreadPoolExecutor() as threads:
        ended = threads.submit(end)
        eventually(ended.running)
        hold.let_go()
    ended.result()
    assert [entry.kind for entry in other.history(sandbox_id)].count("started") == 1
    if ending != "another's release":  # which stops it only if its maker has yet to greet it
        assert is_running(sandbox_id) == (ending == "close")
    assert out(Sandbox(other.attach(sandbox_id)), "echo again") == "again"


LEAVER = """
import os, sys, time
from tests.support.process_engine import ProcessProvider
from tests.support.stock import spec
state_dir, folder, step, how = sys.argv[1:]
provider = ProcessProvider(state_dir=state_dir, lazy_start=True)
reached = []
setattr(provider._backend.engine, step, lambda *_: (reached.append(1), time.sleep(600)))
print(provider.allocate("task", spec(folder)).sandbox_id, flush=True)
while not reached:
    time.sleep(0.01)
if how == "killed":
    os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "how"), [("create", "killed"), ("start", "exits"), ("dial", "killed")]
)
def test_another_host_finishes_the_start(
    step, how, make_provider, state_dir, tmp_path, monkeypatch
):
    config, folder = as_ada(monkeypatch, tmp_path), fill(tmp_path / "project", {"mine": "whole"})
    arguments = [sys.executable, "-c", LEAVER, state_dir, folder, step, how]
    left = subprocess.run(arguments, capture_output=True, text=True, timeout=60)
    assert (left.returncode, left.stderr) == (-9 if how == "killed" else 0, "")
    config.unlink()
    other = make_provider()
    with mock.patch("time.time", return_value=time.time() + 86400):
        assert other.reap() == []
    box = Sandbox(other.attach(left.stdout.strip()))
    assert out(box, "git config user.email; cat mine") == "ada@example.test\nwhole"
    assert not other.pull(box.id).applied
    assert (state_of(other, box.id), list(state_dir.glob("start-*"))) == ("running", [])


TALKER = """
import os, pathlib, sys, time
from tests.support.process_engine import ProcessProvider
from tests.support.sessions import Model, native_client
state_dir, store, folder = sys.argv[1:]
provider = ProcessProvider(state_dir=state_dir, lazy_start=True)
provider._backend.engine.start = lambda _: time.sleep(600)
client = native_client(provider, Model(), pathlib.Path(store))
print(client.start(goal="hello", workspace_dir=folder).task_id, flush=True)
os.kill(os.getpid(), 9)
"""


@pytest.mark.slow
def test_a_conversation_whose_sandbox_never_started_goes_on(make_provider, state_dir, tmp_path):
    folder = fill(tmp_path / "project", {"mine": "whole"})
    arguments = [sys.executable, "-c", TALKER, state_dir, tmp_path, folder]
    task_id = subprocess.run(arguments, capture_output=True, text=True, timeout=60).stdout.strip()
    with native_client(make_provider(), model := Model(bash("cat mine")), tmp_path) as client:
        client.send_goal(task_id, goal="go on")
    assert model.texts == ["whole"]


def test_one_that_nobody_finishes_expires_as_any_other(provider, make_provider):
    with (
        mock.patch.object(provider._backend._promises, "begin"),
        mock.patch.object(provider._lazy, "watch"),
    ):
        provider.allocate("task", spec())
    with mock.patch("time.time", return_value=time.time() + 15 * 86400):
        assert [reaped.action for reaped in make_provider().reap()] == ["destroyed"]


@pytest.mark.parametrize("case", ["copy", "worktree", "checkpoint", "off"])
def test_what_only_this_host_can_fill_starts_at_once(case, make_provider, tmp_path):
    provider = make_provider(lazy_start=case != "off", share_files=case != "copy")
    folder, saved = repository(tmp_path / "project"), None
    if case == "worktree":
        git(folder, "worktree", "add", "-q", folder := tmp_path / "tree")
    if case == "checkpoint":
        with provider.sandbox() as source:
            folder, saved = None, source.checkpoint()
    sandbox_id = provider.allocate("task", spec(folder), checkpoint=saved).sandbox_id
    record = provider._backend.ledger.get(sandbox_id)
    assert (record.promise, record.unfinished) == (None, False)


def test_the_pool_still_serves(make_provider, tmp_path, monkeypatch):
    as_ada(monkeypatch, tmp_path)
    monkeypatch.setenv("NOETA_SANDBOX_LAZY_START", "1")
    provider = make_provider(pool_size=1)
    [member] = eventually(lambda: [one for one in provider.list() if one.state == "warm"])
    with provider.sandbox() as box:
        assert (box.id, out(box, "git config user.email")) == (
            member.sandbox_id,
            "ada@example.test",
        )
