"""Real host processes on one store."""

import contextlib
import os
import signal
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from noeta.sdk import AgentDefinition, LLMResponse, TextBlock, ToolResultBlock, ToolUseBlock

from noeta_sandbox import NativeExecEnv, Sandbox, StaleWorker
from noeta_sandbox.transport import ticket
from tests.support.processes import hear, in_process, say
from tests.support.providers import Site, eventually
from tests.support.sessions import Model, bash, native_client, options

QUICK = {"lease_seconds": 2, "heartbeat_interval": 0.5, "stale_sweep_interval": 0.2}


def sandbox_of(provider, task_id):
    [info] = [info for info in provider.list() if info.task_id == task_id]
    return Sandbox(provider.attach(info.sandbox_id))


def freezing_host(site, folder, tool):
    """Stops itself after its tool call has started, and just before that reaches the sandbox."""
    name = {"Write": "write_bytes", "Bash": "run_argv"}[tool]
    real = getattr(NativeExecEnv, name)

    def late(self, subject, *arguments, **keywords):
        if "late" not in str(subject):
            return real(self, subject, *arguments, **keywords)
        say(turn.task_id)
        signal.raise_signal(signal.SIGSTOP)  # to this thread, which could otherwise run on
        try:
            outcome = real(self, subject, *arguments, **keywords)
        except OSError as error:
            outcome = error
        say(str(outcome))
        return outcome

    setattr(NativeExecEnv, name, late)
    call = (
        bash("touch late") if tool == "Bash" else ("Write", {"file_path": "late", "content": "x"})
    )
    client = native_client(Site(*site).provider(), Model(call), Path(folder))
    turn = client.seed_start(goal="Write.")
    client.start_workers(**QUICK | {"heartbeat_interval": 60})
    client.dispatch_seeded(turn)
    sys.stdin.read()


@pytest.mark.parametrize(
    ("tool", "restart"),
    [pytest.param("Write", False, marks=pytest.mark.sites("process")), ("Bash", True)],
)
@pytest.mark.slow
def test_a_frozen_host_that_lost_its_lease_is_refused(site, provider, tmp_path, tool, restart):
    with (
        in_process(freezing_host, site, tmp_path, tool) as stale,
        contextlib.ExitStack() as stack,
    ):
        task_id = hear(stale)
        model = Model()
        client = stack.enter_context(native_client(provider, model, tmp_path))
        client.start_workers(**QUICK)
        eventually(lambda: client.task_status(task_id).status == "suspended", 60)
        sandbox = sandbox_of(provider, task_id)
        if restart:
            provider.stop(sandbox.id)
        stale.send_signal(signal.SIGCONT)
        assert "has lost its lease" in hear(stale)
        assert sandbox.files.list() == []

        client.stop_workers()
        model.steps = [bash("touch mine")]
        client.send_goal(task_id, goal="Go on.")
        assert [info.name for info in sandbox.files.list()] == ["mine"]


def test_a_rising_mark_kills_the_stale_command_and_refuses_every_kind_of_call(box):
    sandbox = Sandbox(box.handle)

    def holding(task, number, call, *arguments):
        ticket.current.set(ticket.Ticket(box.id, task, number))
        return call(*arguments)

    with ThreadPoolExecutor() as pool:
        stale = pool.submit(holding, "task", 5, sandbox.run, "sleep 7700")
        sibling = pool.submit(holding, "sibling", 1, sandbox.run, "sleep 7701")
        eventually(lambda: box.count("sleep 7700") and box.count("sleep 7701"))
        pool.submit(holding, "task", 9, sandbox.files.list).result()
        with pytest.raises(StaleWorker):
            stale.result()
        assert (box.count("sleep 7700"), box.count("sleep 7701")) == (0, 1)
        for call in (sandbox.files.mkdir, sandbox.jobs.start, sandbox.browser.navigate):
            with pytest.raises(StaleWorker):
                pool.submit(holding, "task", 8, call, "x").result()
        box.out("pkill sleep")
        assert sibling.result().exit_code == 143


def turn_taker(site, folder):
    model = Model()
    with native_client(Site(*site).provider(), model, Path(folder)) as client:
        for line in sys.stdin:
            model.steps = [bash("echo B >>turns")]
            client.send_goal(line.strip(), goal="Your turn.")
            say(model.results[-1].success)


@pytest.mark.sites("process", "remote")
@pytest.mark.slow
def test_hosts_that_take_turns_are_never_refused(site, provider, tmp_path):
    model = Model(bash("echo A >>turns"))
    with native_client(provider, model, tmp_path) as client:
        task_id = client.start(goal="Begin.").task_id
        with in_process(turn_taker, site, tmp_path) as other:
            for _ in range(2):
                print(task_id, file=other.stdin, flush=True)
                assert hear(other)
                model.steps = [bash("echo A >>turns; cat turns")]
                client.send_goal(task_id, goal="Your turn.")
    assert model.texts[-1].split() == list("ABABA")


class Siblings:
    """The root starts two subtasks. Each makes three calls, which wait for the other's."""

    def __init__(self, host):
        self.host = host

    def complete(self, request):
        blocks = [block for message in request.messages for block in message.content]
        done = sum(isinstance(block, ToolResultBlock) for block in blocks)
        me = next((n for n in "12" if TextBlock(f"sibling {n}") in blocks), None)
        calls = []
        if me is None and not done:
            task = {"subagent_type": "helper", "description": "d"}
            calls = [("Task", task | {"prompt": f"sibling {n}"}) for n in "12"]
        elif me and done < 3:
            wait = f"until [ -e 1.{done} -a -e 2.{done} ]; do sleep .1; done"
            calls = [bash(f"echo {self.host} >{me}.{done}; {wait}")]
        uses = [ToolUseBlock(uuid.uuid4().hex, *call) for call in calls]
        return LLMResponse("tool_use" if uses else "end_turn", uses or [TextBlock("done")])


def sibling_host(site, folder, host):
    os.environ["NOETA_MAX_SUBTASK_CONCURRENCY"] = "1"  # so that the other host must take one
    agents = {"helper": AgentDefinition("Helps.", "You help.")}
    client = native_client(
        Site(*site).provider(), Siblings(host), Path(folder), options(agents=agents)
    )
    client.start_workers()
    say("ready")
    for _ in sys.stdin:
        turn = client.seed_start(goal="Delegate.")
        client.dispatch_seeded(turn)
        say(turn.task_id)


@pytest.mark.sites("process", "remote")
@pytest.mark.slow
def test_sibling_subtasks_on_two_hosts_are_never_refused(site, provider, tmp_path):
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(native_client(provider, Model(), tmp_path))
        hosts = [stack.enter_context(in_process(sibling_host, site, tmp_path, n)) for n in "AB"]
        assert [hear(host) for host in hosts] == ["ready"] * 2
        print(file=hosts[0].stdin, flush=True)
        task_id = hear(hosts[0])
        eventually(lambda: client.task_status(task_id).wake_handle, 90)
        results = [
            event.payload.success
            for stream in client.task_streams()
            for event in client.events(stream.task_id)
            if event.type == "ToolResultRecorded"
        ]
        assert results == [True] * 6
        assert set(sandbox_of(provider, task_id).run("cat *").stdout.split()) == {b"A", b"B"}
