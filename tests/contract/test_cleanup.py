"""What becomes of a sandbox when the tasks that use it end."""

import os
import signal
import threading
from pathlib import Path

import pytest
from noeta.sdk import HostConfig, LLMResponse

from noeta_sandbox import Sandbox, sandboxed_client
from noeta_sandbox.integrations.noeta import cleanup
from tests.support.processes import result_of, say
from tests.support.providers import Site, eventually, state_of
from tests.support.sessions import (
    END,
    Model,
    bash,
    fork_last_turn,
    goals,
    native_client,
    options,
    sandbox_of,
)

WORK = bash("echo work >file")
JOB = bash("sleep 7700", run_in_background=True)


class Failing(Model):
    def complete(self, request):
        return super().complete(request) if self.steps else LLMResponse("error", [])


def one_shot_client(provider, model, **config):
    """Its tasks complete or fail where a conversation would wait for the next message."""
    host_config = HostConfig(write_mode="apply", **config)
    return sandboxed_client(
        options(), sandbox=provider, provider=model, multi_turn=False, host_config=host_config
    )


def file_of(provider, task_id):
    sandbox_id = sandbox_of(provider, task_id)
    assert sandbox_id, "the sandbox was destroyed"
    return Sandbox(provider.attach(sandbox_id)).files.read("file")


def await_stop(provider, task_id):
    eventually(lambda: state_of(provider, sandbox_of(provider, task_id)) in ("stopped", None))


def test_a_cancelled_task_loses_its_jobs_and_keeps_its_files(provider, tmp_path):
    with native_client(provider, Model(WORK, JOB), tmp_path) as client:
        task_id = client.start(goal="Work.").task_id
        client.cancel(task_id)
        await_stop(provider, task_id)
    assert file_of(provider, task_id) == b"work\n"


@pytest.mark.sites("process")
def test_a_failed_task_does_too(provider):
    with one_shot_client(provider, Failing(WORK, JOB)) as client:
        task_id = client.start(goal="Work.").task_id
        assert client.events(task_id)[-1].type == "TaskFailed"
        await_stop(provider, task_id)
    assert file_of(provider, task_id) == b"work\n"


@pytest.mark.sites("process")
@pytest.mark.slow
def test_a_cancelled_tasks_copied_workspace_can_be_pulled(make_provider, tmp_path):
    (work := tmp_path / "work").mkdir()
    provider = make_provider(share_files=False)
    with native_client(provider, Model(WORK, JOB), tmp_path) as client:
        task_id = client.start(goal="Work.", workspace_dir=str(work)).task_id
        client.cancel(task_id)
        await_stop(provider, task_id)
    provider.pull(sandbox_of(provider, task_id))
    assert (work / "file").read_text() == "work\n"


@pytest.mark.sites("process")
def test_with_no_retention_a_cancelled_task_loses_all(make_provider, tmp_path):
    with native_client(provider := make_provider(retain=0), Model(JOB), tmp_path) as client:
        task_id = client.start(goal="Work.").task_id
        client.cancel(task_id)
        eventually(lambda: sandbox_of(provider, task_id) is None)


@pytest.mark.sites("process")
@pytest.mark.slow
def test_a_cancelled_task_can_be_rewound_and_go_on(provider, tmp_path):
    model = Model(WORK, END, ("Write", {"file_path": "late", "content": ""}), END, bash("ls"))
    with native_client(provider, model, tmp_path) as client:
        task_id = client.start(goal="Work.").task_id
        client.send_goal(task_id, goal="More.")
        client.cancel(task_id)
        await_stop(provider, task_id)
        client.rewind(task_id, message_seq=goals(client, task_id)[1])
        client.send_goal(task_id, goal="Look.")
    assert model.texts[-1].splitlines()[0] == "file"
    assert "late" not in model.texts[-1]


@pytest.mark.sites("process")
@pytest.mark.slow
def test_a_fork_keeps_the_jobs_while_it_lives_and_the_files_when_cancelled(provider, tmp_path):
    with native_client(provider, Model(WORK, JOB), tmp_path) as client:
        source = client.start(goal="Work.").task_id
        client.send_goal(source, goal="More.")
        fork = fork_last_turn(client, source)
        client.cancel(source)
        assert client.delete_task(source)["ok"]
    with Sandbox(provider.attach(sandbox_of(provider, source))) as box:
        assert [job.status for job in box.jobs.list()] == ["running"]
    with native_client(provider, Model(), tmp_path) as client:
        client.cancel(fork)
    assert state_of(provider, box.id) == "stopped"
    assert file_of(provider, source) == b"work\n"
    with native_client(provider, Model(), tmp_path) as client:
        assert client.delete_task(fork)["ok"]
    assert sandbox_of(provider, source) is None


@pytest.mark.sites("process")
@pytest.mark.slow
def test_a_fork_that_completes_leaves_its_cancelled_sources_files(provider, tmp_path):
    with native_client(provider, Model(WORK), tmp_path) as client:
        source = client.start(goal="Work.").task_id
        client.send_goal(source, goal="More.")
        fork = fork_last_turn(client, source)
        client.cancel(source)
    with one_shot_client(provider, Model(), storage_path=str(tmp_path / "noeta.db")) as client:
        client.send_goal(fork, goal="Finish.")
        assert client.events(fork)[-1].type == "TaskCompleted"
    assert file_of(provider, source) == b"work\n"


@pytest.mark.sites("process")
def test_a_store_that_has_no_answer_proves_nothing(provider, monkeypatch):
    with one_shot_client(provider, Model(WORK)) as client:
        monkeypatch.setattr(client, "task_status", lambda _: None)
        task_id = client.start(goal="Work.").task_id
    assert file_of(provider, task_id) == b"work\n"


@pytest.mark.sites("process")
@pytest.mark.slow
def test_clean_up_logs_any_error_and_goes_on(provider, monkeypatch, caplog):
    def fail_once():
        monkeypatch.undo()
        raise SystemExit("the store broke")

    with one_shot_client(provider, Model()) as client:
        monkeypatch.setattr(client, "task_streams", fail_once)
        first, second = (client.start(goal="Finish.").task_id for _ in range(2))
    assert sandbox_of(provider, second) is None
    assert sandbox_of(provider, first)
    assert "the store broke" in caplog.text


def stall(client, provider):
    """Holds the clean-up thread before it destroys its next sandbox, until the event is set."""
    stalled, go_on = threading.Event(), threading.Event()

    def finish(sandbox_id):
        del provider._endings.finish
        stalled.set()
        go_on.wait(20)
        provider._endings.finish(sandbox_id)

    provider._endings.finish = finish
    task_id = client.start(goal="Finish.").task_id
    assert stalled.wait(30)
    return task_id, go_on


@pytest.mark.sites("process")
def test_shutdown_gives_up_on_a_clean_up_that_hangs(provider, monkeypatch, caplog):
    monkeypatch.setattr(cleanup, "_CLOSE_SECONDS", 0.1, raising=False)
    with one_shot_client(provider, Model()) as client:
        task_id, go_on = stall(client, provider)
    assert sandbox_of(provider, task_id)
    assert "Clean-up did not finish" in caplog.text
    go_on.set()
    eventually(lambda: sandbox_of(provider, task_id) is None)


def fork_with_work_queued(site, folder):
    provider = Site(*site).provider()
    with one_shot_client(provider, Model()) as client:
        begun, go_on = stall(client, provider)
        queued = client.start(goal="Finish.").task_id
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                Path(folder, "child").write_text(client.start(goal="Finish.").task_id)
                client.shutdown()
            finally:
                os._exit(0)
        _, status = os.waitpid(child, 0)
        tasks = {"begun": begun, "queued": queued, "child's": Path(folder, "child").read_text()}
        left = [name for name, task_id in tasks.items() if sandbox_of(provider, task_id)]
        go_on.set()
    say([status, left, [name for name, task_id in tasks.items() if sandbox_of(provider, task_id)]])


@pytest.mark.sites("process")
@pytest.mark.slow
def test_a_forked_child_cleans_up_after_its_own_tasks_alone(site, provider, tmp_path):
    assert result_of(fork_with_work_queued, site, tmp_path) == [0, ["begun", "queued"], []]
