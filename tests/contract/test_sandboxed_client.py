import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from noeta.sdk import AgentDefinition, Client, HostConfig, SandboxSpec, load_plugins

import noeta_sandbox
from noeta_sandbox import ConfigError, sandboxed_client
from tests.support.processes import hear, in_process, say
from tests.support.providers import Site, eventually
from tests.support.sessions import (
    END,
    Model,
    bash,
    check_eleven_tools,
    eleven_tools,
    fork_last_turn,
    native_client,
    options,
    sandbox_of,
    stock_client,
)
from tests.support.stock import RESTARTED, Stock

SERVER = bash("echo '<h1>Served</h1>' >index.html; python3 -um http.server", run_in_background=True)


def job_id(text):
    return re.search(r"ID: (bg-\w+)", text)[1]


@pytest.mark.sites("docker")
def test_all_eleven_tools_work_and_a_plain_client_can_take_the_next_turn(provider, tmp_path):
    model = eleven_tools()
    with native_client(provider, model, tmp_path) as client:
        task_id = client.start(goal="Build a form.").task_id
        check_eleven_tools(client, task_id, model)
    for make in (stock_client, native_client):
        model = Model(("Grep", {"pattern": "("}), bash("grep -o Edited index.html"))
        with make(provider, model, tmp_path) as client:
            client.send_goal(task_id, goal="Go on.")
        assert RESTARTED in model.texts[1]
        assert "Edited" in model.texts[1]
        provider.release(task_id)
    assert "unclosed group" in model.texts[0]


@pytest.mark.sites("docker")
def test_the_agent_starts_browses_reads_and_kills_a_server(provider, tmp_path):
    model = Model(
        SERVER,
        bash("until curl -so /dev/null localhost:8000; do sleep .1; done"),
        ("browser_navigate", {"url": "http://127.0.0.1:8000/"}),
        ("browser_extract", {}),
        lambda seen: ("BashOutput", {"bash_id": job_id(seen[0]), "filter": "GET"}),
        lambda seen: ("KillShell", {"shell_id": job_id(seen[0])}),
        lambda seen: ("BashOutput", {"bash_id": job_id(seen[0])}),
        bash("curl -s localhost:8000"),
        ("BashOutput", {"bash_id": "bg-unknown"}),
        ("Monitor", {"command": "true", "description": "d", "timeout_ms": 1000}),
    )
    with native_client(provider, model, tmp_path) as client:
        client.start(goal="Serve.")
    assert [result.success for result in model.results] == [True] * 7 + [False] * 3, model.texts
    assert "notified" not in model.texts[0]
    assert "# Served" in model.texts[3]
    assert re.match(r'status: running\n.*"GET / HTTP', model.texts[4])
    assert model.texts[6].startswith("status: killed")
    assert "No such job" in model.texts[8]


@pytest.mark.sites("process")
def test_a_job_has_the_sessions_folder_and_variables_and_none_of_the_hosts(provider, tmp_path):
    model = Model(
        bash("mkdir sub; cd sub"),
        bash("echo $PWD $HOME $EXTRA; uname -n; exit 3", run_in_background=True),
        lambda seen: ("BashOutput", {"bash_id": job_id(seen[1]), "block": True}),
    )
    with native_client(provider, model, tmp_path, shell_env=lambda _: {"EXTRA": "x"}) as client:
        client.start(goal="Look.")
    assert model.texts[2] == "status: exited (exit code 3)\n/workspace/sub /home/agent x\nsandbox\n"


@pytest.mark.sites("process")
def test_a_job_still_needs_approval_in_the_default_mode(provider, tmp_path):
    model = Model(bash("touch approved; sleep 99", run_in_background=True))
    with native_client(provider, model, tmp_path, options(permission_mode="default")) as client:
        outcome = client.start(goal="Run.")
        box = Stock(provider.attach(sandbox_of(provider, outcome.task_id)))
        assert outcome.wake_handle.startswith("approval-")
        assert box.out("ls") == ""
        client.approve(outcome.task_id, call_id=outcome.wake_handle.removeprefix("approval-"))
        eventually(lambda: box.out("ls") == "approved")


@pytest.mark.sites("process")
def test_a_tool_that_is_not_allowed_stays_away(provider, tmp_path):
    model = Model(SERVER)
    with native_client(provider, model, tmp_path, options(allowed_tools=("Read",))) as client:
        client.start(goal="Run.")
    assert not model.results[0].success


@pytest.mark.sites("process")
def test_a_subagent_has_jobs_too(provider, tmp_path):
    model = Model(
        ("Task", {"subagent_type": "helper", "description": "d", "prompt": "Run."}),
        bash("uname -n", run_in_background=True),
        lambda seen: ("BashOutput", {"bash_id": job_id(seen[0]), "block": True}),
    )
    agents = {"helper": AgentDefinition("Helps.", "You help.")}
    with native_client(provider, model, tmp_path, options(agents=agents)) as client:
        client.start(goal="Delegate.")
    assert model.texts[1].endswith("\nsandbox\n")


def start_a_job(site, folder, ending):
    model = Model(bash("echo before; until [ -e go ]; do sleep .1; done", run_in_background=True))
    with native_client(Site(*site).provider(), model, Path(folder)) as client:
        started = client.start(goal="Start.").task_id, job_id(model.texts[0])
        if ending == "kill":
            say(started)
            sys.stdin.read()
    say(started)


@pytest.mark.parametrize("ending", ["kill", "shutdown"])
@pytest.mark.sites("process", "remote")
@pytest.mark.slow
def test_a_job_survives_its_hosts_end(site, provider, tmp_path, ending):
    with in_process(start_a_job, site, tmp_path, ending) as host:
        task_id, job = hear(host)
    model = Model(bash("touch go"), ("BashOutput", {"bash_id": job, "block": True}))
    with native_client(provider, model, tmp_path) as client:
        client.send_goal(task_id, goal="Go on.")
    assert model.texts[1] == "status: exited (exit code 0)\nbefore\n"


@pytest.mark.sites("process", "remote")
def test_an_interrupt_ends_the_running_command(provider, tmp_path):
    model = Model(bash("true; sleep 7600"))
    with native_client(provider, model, tmp_path) as client, ThreadPoolExecutor() as pool:
        turn = client.seed_start(goal="Wait.")
        box = Stock(provider.attach(sandbox_of(provider, turn.task_id)))
        driving = pool.submit(client.drive_seeded, turn)
        eventually(lambda: box.count("sleep 7600"))
        client.interrupt(turn.task_id)
        driving.result()
        assert box.count("sleep 7600") == 0


@pytest.mark.parametrize("given_to", ["client", "options", "start", "both"])
@pytest.mark.sites("process")
@pytest.mark.slow
def test_the_workspace_and_the_skills_are_there_however_given(provider, tmp_path, given_to):
    work, skill = tmp_path / "work", tmp_path / "skills/greet/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: greet\ndescription: Greets.\n---\nSay ahoy.")
    work.mkdir()
    (work / "mine").touch()
    model = Model(bash(f"ls; tail -1 {skill}"))
    config = HostConfig(
        write_mode="apply", plugin_config={"skills": {"global_skills_dir": tmp_path / "skills"}}
    )
    with sandboxed_client(
        options(cwd=work if given_to == "options" else None, plugins=("fs", "skill_invocation")),
        sandbox=provider,
        provider=model,
        workspace_dir={"client": work, "both": skill.parent}.get(given_to),
        host_config=config,
        plugins=load_plugins() if given_to == "both" else None,
    ) as client:
        client.start(
            goal="Look.", workspace_dir=str(work) if given_to in ("start", "both") else None
        )
    assert model.texts[0] == "mine\nSay ahoy."
    assert "Greets." in str(model.last_request)


@pytest.mark.sites("process")
def test_mistakes_in_the_wiring_are_named(provider):
    with pytest.warns(UserWarning, match="write_mode='apply'"):
        sandboxed_client(options(), sandbox=provider, provider=Model()).shutdown()
    with pytest.raises(ConfigError, match="must be a provider"):
        sandboxed_client(options(), sandbox="docker", provider=Model())


@pytest.mark.sites("process", "remote")
@pytest.mark.slow
def test_a_sandbox_goes_when_the_last_task_that_uses_it_does(provider, tmp_path):
    model = Model(bash("touch file"), END, END, END, END, bash("ls"))
    with native_client(provider, model, tmp_path) as client:
        source = client.start(goal="Write.").task_id
        client.send_goal(source, goal="Second turn.")
        with stock_client(provider, Model(), tmp_path) as elsewhere:
            fork = fork_last_turn(elsewhere, source)
        client.cancel(source)
        suspended, deleted = (client.start(goal="Wait.").task_id for _ in range(2))
        assert client.delete_task(deleted)["ok"]
        eventually(lambda: sandbox_of(provider, deleted) is None)
        client.send_goal(fork, goal="Read.")
        assert model.texts[-1].startswith("file")
        assert sandbox_of(provider, source)
        assert client.delete_task(source)["ok"]
        assert client.delete_task(fork)["ok"]
    assert sandbox_of(provider, source) is None
    assert sandbox_of(provider, suspended)


@pytest.mark.sites("process")
def test_the_pieces_can_be_wired_by_hand(provider, tmp_path):
    model = Model(bash("true", run_in_background=True))
    with Client(
        options(plugins=("fs", "noeta-sandbox")),
        provider=model,
        workspace_dir=tmp_path,
        multi_turn=False,
        plugins=load_plugins(modules=["noeta_sandbox.plugin"]),
        host_config=HostConfig(
            sandbox_provider=provider,
            sandbox_spec=SandboxSpec(image=""),
            sandbox_backend_factory=noeta_sandbox.NativeExecEnv,
            sandbox_browser_factory=noeta_sandbox.NativeBrowser,
        ),
    ) as client:
        noeta_sandbox.fence(client, provider)
        cleanup = noeta_sandbox.Cleanup(client, provider)
        task_id = client.start(goal="Run.").task_id
        cleanup.close()
    assert job_id(model.texts[0])
    assert sandbox_of(provider, task_id) is None
