"""Ending what a conversation has started since one of its events."""

import contextvars
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from noeta.sdk import AgentDefinition

from noeta_sandbox import IncompatibleSandbox, ProtocolError, Sandbox, StaleWorker
from noeta_sandbox.calls.undone import end_work
from noeta_sandbox.integrations.noeta.undone import end_work_since
from noeta_sandbox.transport import ticket
from noeta_sandbox_tools.wire import routes
from tests.support.providers import eventually
from tests.support.sessions import END, Model, bash, goals, native_client, options, sandbox_of

LEAVE = "true; sleep {0}1 & nohup sleep {0}2 & (env -i setsid sleep {0}3 &)"


def sleeping(sandbox):
    return sorted(sandbox.run("pgrep -ax sleep | cut -d' ' -f3").stdout.decode().split())


def holding(sandbox, task, number, call, *arguments):
    context = contextvars.copy_context()
    context.run(ticket.current.set, ticket.Ticket(sandbox.id, task, number))
    return context.run(call, *arguments)


def link_to(provider, sandbox_id):
    return provider._backend.way_to(sandbox_id).link()


def test_later_turns_and_their_subagents_end_while_earlier_ones_and_the_users_run_on(
    make_provider, tmp_path
):
    provider, delegate = make_provider(), {"subagent_type": "helper", "description": "d"}
    agent = options(agents={"helper": AgentDefinition("Helps.", "You help.")})
    model = Model(bash("sleep 11 &"), bash("sleep 12", run_in_background=True))
    model.steps += [("Task", delegate | {"prompt": "p"}), bash("sleep 13 &")]
    with native_client(provider, model, tmp_path, agent) as client:
        task = client.start(goal="Begin.").task_id
        model.steps = [bash(LEAVE.format(2)), bash(LEAVE.format(3), run_in_background=True)]
        model.steps += [("Task", delegate | {"prompt": "p"}), bash(LEAVE.format(4)), END]
        model.steps += [bash("trap '' TERM; sleep 51", run_in_background=True)]
        client.send_goal(task, goal="Go on.")
        sandbox = Sandbox(provider.attach(sandbox_of(provider, task)))
        sandbox.jobs.start("sleep 14")
        sandbox.run("sleep 15 &")
        eventually(lambda: len(sleeping(sandbox)) == 15)

        other = make_provider()
        with native_client(other, Model(), tmp_path, agent) as later:
            end_work_since(later, link_to(other, sandbox.id), task, goals(later, task)[1])
            assert sleeping(sandbox) == ["11", "12", "13", "14", "15"]
            model.steps = [bash("echo on")]
            client.send_goal(task, goal="Once more.")
            assert model.texts[-1].split() == ["on"]


def test_a_running_call_is_ended_and_starts_nothing_more(provider):
    with provider.sandbox() as sandbox, ThreadPoolExecutor() as pool:
        running = pool.submit(
            holding, sandbox, "task", 5, sandbox.run, "setsid sleep 98 & sleep 99"
        )
        eventually(lambda: "99" in sleeping(sandbox))
        end_work(link_to(provider, sandbox.id), {"task": range(5, 6)})
        assert sleeping(sandbox) == []
        with pytest.raises(StaleWorker):
            running.result()
        with pytest.raises(StaleWorker):
            holding(sandbox, "task", 5, sandbox.jobs.start, "sleep 99")
        assert holding(sandbox, "task", 6, sandbox.run, "true").exit_code == 0


@pytest.mark.slow
def test_a_leftover_is_still_known_after_many_commands(provider):
    with provider.sandbox() as sandbox:
        holding(sandbox, "task", 1, sandbox.run, "sleep 99 &")
        for _ in range(1100):
            holding(sandbox, "other", 1, sandbox.run, ["true"])
        assert sleeping(sandbox) == ["99"]
        end_work(link_to(provider, sandbox.id), {"task": range(2)})
        assert sleeping(sandbox) == []


def test_a_bad_span_and_an_old_daemon_are_named(provider, monkeypatch):
    with provider.sandbox() as sandbox:
        link = link_to(provider, sandbox.id)
        with pytest.raises(ProtocolError, match="lower one first"):
            end_work(link, {"task": range(2**64)})
        monkeypatch.setattr(routes.end_work, "path", f"/v2/{uuid.uuid4()}")
        with pytest.raises(IncompatibleSandbox, match="need a new sandbox"):
            end_work(link, {})
