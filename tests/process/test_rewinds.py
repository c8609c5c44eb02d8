"""A rewind undoes a sandboxed task's edits in its sandbox, and never on the host."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from noeta.execution.driver import InteractionDriver
from noeta.sdk import (
    AgentDefinition,
    Client,
    HostConfig,
    NotResumableError,
    load_plugins,
)

import noeta_sandbox
from noeta_sandbox import ConfigError, Sandbox
from tests.support.processes import result_of, say
from tests.support.providers import Site
from tests.support.sessions import END, Model, bash, fork_last_turn, goals, options, sandbox_of

# The SDK looks for it whenever a task runs on the host.
pytestmark = pytest.mark.filterwarnings("ignore:ripgrep")


def write(path, content="the agent's"):
    return "Write", {"file_path": str(path), "content": content}


def edit(path):
    """Makes a file that the SDK knows nothing of, and edits it."""
    change = {"file_path": path, "old_string": "old", "new_string": "new"}
    return bash(f"printf old >{path}"), ("Read", {"file_path": path}), ("Edit", change)


def config(folder, **rest):
    return HostConfig(write_mode="apply", storage_path=f"{folder}/../noeta.db", **rest)


def client_of(provider, model, folder, agent=None, workspace_dir=None, **rest):
    return noeta_sandbox.sandboxed_client(
        agent or options(),
        sandbox=provider,
        provider=model,
        workspace_dir=workspace_dir,
        host_config=config(folder, **rest),
    )


def files_in(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def seen_in_sandbox(provider, task_id, command="grep -r . ."):
    return Sandbox(provider.attach(sandbox_of(provider, task_id))).run(command).stdout.decode()


def rewind_to_opening(client, task_id):
    return client.rewind(task_id, message_seq=goals(client, task_id)[0])


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The user's current folder, whose files have the names that the agent uses."""
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    for name in ("notes", "plan"):
        (home / name).write_text("the user's")
    yield home
    assert files_in(home) == {"notes": "the user's", "plan": "the user's"}


@pytest.mark.parametrize("workspace", ["none", "bound", "copied", "bound by start"])
@pytest.mark.slow
def test_a_rewind_to_the_opening_message_undoes_in_the_sandbox(make_provider, home, workspace):
    provider = make_provider(share_files=workspace != "copied")
    (work := home.with_name("work")).mkdir()
    folder = {"none": None, "bound": work}.get(workspace, home)
    model = Model(write("notes2"), bash("rm -f notes plan"), write("notes"), *edit("plan"))
    with client_of(provider, model, home, workspace_dir=folder) as client:
        given = str(work) if workspace == "bound by start" else None
        task_id = client.start(goal="Write.", workspace_dir=given).task_id
        assert all(result.success for result in model.results), model.texts
        rewind_to_opening(client, task_id)
        assert seen_in_sandbox(provider, task_id) == "./plan:old\n"
        with pytest.raises(NotResumableError):
            client.send_goal(task_id, goal="Again.")
    assert files_in(work) == ({"plan": "old"} if "bound" in workspace else {})


def test_a_path_outside_the_workspace_is_not_the_hosts(provider, home):
    model = Model(bash(f"mkdir -p {home}"), write(home / "notes"), *edit(f"{home}/plan"))
    with client_of(provider, model, home, write_roots=lambda _: [str(home)]) as client:
        task_id = client.start(goal="Write.").task_id
        assert all(result.success for result in model.results), model.texts
        rewind_to_opening(client, task_id)
        assert seen_in_sandbox(provider, task_id, f"cd {home}; grep -r . .") == "./plan:old\n"


@pytest.mark.slow
def test_later_turns_and_forks_are_undone_in_the_sandbox(provider, home):
    model = Model(write("first"), END, write("notes"), END, write("plan"))
    with client_of(provider, model, home) as client:
        source = client.start(goal="One.").task_id
        client.send_goal(source, goal="Two.")
        fork = fork_last_turn(client, source)
        client.send_goal(fork, goal="Another two.")
        rewind_to_opening(client, fork)
        assert seen_in_sandbox(provider, source, "ls") == "first\nnotes\n"
        client.rewind(source, message_seq=goals(client, source)[1])
        model.steps = [bash("uname -n; ls")]
        client.send_goal(source, goal="Look.")
    assert model.texts[-1].split() == ["sandbox", "first"]


@pytest.mark.parametrize("rewound", ["root", "subtask"])
@pytest.mark.slow
def test_a_subtasks_edits_are_undone_in_the_sandbox(provider, home, rewound):
    delegate = "Task", {"subagent_type": "helper", "description": "d", "prompt": "Write."}
    agent = options(agents={"helper": AgentDefinition("Helps.", "You help.")})
    with client_of(provider, Model(delegate, write("notes")), home, agent) as client:
        root = client.start(goal="Delegate.").task_id
        (subtask,) = {stream.task_id for stream in client.task_streams()} - {root}
        assert seen_in_sandbox(provider, root, "ls") == "notes\n"
        rewind_to_opening(client, root if rewound == "root" else subtask)
        assert seen_in_sandbox(provider, root, "ls") == ""


def plain_client(provider, model, folder, **rest):
    host_config = config(folder, sandbox_provider=provider, **rest.pop("config", {}))
    return Client(options(), provider=model, host_config=host_config, **rest)


def rewind_in_mid_turn(client, model):
    """The turn goes on, and its end makes the rewound conversation live again."""
    asked, rewound = threading.Event(), threading.Event()
    model.steps = [lambda _: (asked.set(), rewound.wait(60), END)[-1]]
    turn = client.seed_start(goal="Think.")
    with ThreadPoolExecutor() as pool:
        driving = pool.submit(client.drive_seeded, turn)
        assert asked.wait(60)
        rewind_to_opening(client, turn.task_id)
        rewound.set()
        driving.result()
    return turn.task_id


@pytest.mark.slow
def test_a_turn_that_outlives_the_rewind_leaves_the_task_in_its_sandbox(provider, home):
    with client_of(provider, model := Model(), home) as client:
        task_id = rewind_in_mid_turn(client, model)
    with plain_client(provider, model := Model(bash("uname -n")), home) as client:
        client.send_goal(task_id, goal="Go on.")
    assert "sandbox" in model.texts[0].splitlines()


@pytest.mark.slow
def test_a_task_that_an_unguarded_rewind_unbound_goes_on_in_its_sandbox(
    provider, home, monkeypatch
):
    with monkeypatch.context() as patch, plain_client(provider, model := Model(), home) as client:
        patch.setattr(client, "rewind", client._driver.rewind)
        task_id = rewind_in_mid_turn(client, model)
    with client_of(provider, model := Model(bash("uname -n"), write("notes")), home) as client:
        client.send_goal(task_id, goal="Go on.")
        assert "sandbox" in model.texts[0].splitlines()
        client.rewind(task_id, message_seq=goals(client, task_id)[-1])
        assert seen_in_sandbox(provider, task_id) == ""


def rewind_elsewhere(site, folder, task_id, wiring):
    """In a process of its own, where nothing but `wiring` can have put the guard in place."""
    os.chdir(folder)
    with Site(*site).provider() as provider:
        if wiring == "sandboxed_client":
            client = client_of(provider, Model(), folder)
        elif wiring == "provider alone":
            client = plain_client(provider, Model(), folder)
        else:
            plugins = load_plugins(modules=["noeta_sandbox.plugin"])
            native = wiring == "plugin and native adapters"
            adapters = {"sandbox_backend_factory": noeta_sandbox.NativeExecEnv} if native else {}
            client = plain_client(provider, Model(), folder, plugins=plugins, config=adapters)
        with client:
            say(rewind_to_opening(client, task_id).task_id)


@pytest.mark.parametrize(
    "wiring", ["sandboxed_client", "provider alone", "plugin and native adapters"]
)
@pytest.mark.slow
def test_a_new_process_undoes_a_plain_clients_turn(site, provider, home, wiring):
    with plain_client(provider, Model(write("notes"), *edit("plan")), home) as client:
        task_id = client.start(goal="Write.").task_id
    assert result_of(rewind_elsewhere, site, home, task_id, wiring) == task_id
    assert seen_in_sandbox(provider, task_id) == "./plan:old\n"


def test_a_local_task_is_still_undone_on_the_host(provider, home):
    model = Model(write("local"))
    with client_of(provider, model, home, sandbox_policy=lambda *_: False) as client:
        task_id = client.start(goal="Write.").task_id
        assert (home / "local").exists()
        rewind_to_opening(client, task_id)
    assert not (home / "local").exists()


def test_a_client_with_no_provider_refuses_to_rewind(provider, home):
    with client_of(provider, Model(END, write("notes")), home) as client:
        task_id = client.start(goal="One.").task_id
        client.send_goal(task_id, goal="Two.")
    with plain_client(None, Model(), home) as client:
        before = client.events(task_id)
        with pytest.raises(ConfigError, match="no sandbox provider"):
            client.rewind(task_id, message_seq=goals(client, task_id)[1])
        assert client.events(task_id) == before


def test_a_rewind_after_the_sandbox_has_gone_spares_the_host(provider, home):
    with client_of(provider, Model(write("notes")), home) as client:
        task_id = client.start(goal="Write.").task_id
    provider.destroy(sandbox_of(provider, task_id))
    with client_of(provider, Model(), home) as client, pytest.raises(noeta_sandbox.SandboxGone):
        rewind_to_opening(client, task_id)


def test_an_sdk_that_rewinds_in_another_way_is_refused(provider, home, monkeypatch):
    with client_of(provider, Model(write("notes")), home) as client:
        task_id = client.start(goal="Write.").task_id
        monkeypatch.setattr(InteractionDriver, "rewind", lambda *_, **__: Path("notes").unlink())
        with pytest.raises(ConfigError, match=r"has changed.*Upgrade noeta-sandbox"):
            rewind_to_opening(client, task_id)
