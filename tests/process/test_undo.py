"""With `checkpoint_turns`, a rewind takes the files along, and a fork has its own."""

import logging
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from noeta.sdk import AgentDefinition, HostConfig, NotForkableError, TextBlock

from noeta_sandbox import (
    CheckpointError,
    IncompatibleSandbox,
    Rewound,
    SandboxError,
    SandboxGone,
    sandboxed_client,
)
from noeta_sandbox.api import sdk
from noeta_sandbox.backends.local.restores import Restores
from noeta_sandbox.integrations.noeta import timeline
from noeta_sandbox.integrations.noeta.turn_checkpoints import TurnCheckpoints
from tests.support.chats import UndoChat
from tests.support.folders import fill, read
from tests.support.process_engine import ProcessProvider
from tests.support.processes import in_process
from tests.support.providers import eventually
from tests.support.sessions import END, bash, goals, options, sandbox_of

pytestmark = pytest.mark.slow

HELPER = {"helper": AgentDefinition("Helps.", "You help.")}
DELEGATE = "Task", {"subagent_type": "helper", "description": "d", "prompt": "p"}


@pytest.fixture
def chat(make_provider, tmp_path):
    return UndoChat(make_provider(), tmp_path)


@pytest.fixture
def work(tmp_path):
    return fill(tmp_path.resolve() / "work", {"a": "0", "b": "0"})


def said(chat):
    blocks = [block for message in chat.model.last_request.messages for block in message.content]
    return " ".join(block.text for block in blocks if isinstance(block, TextBlock))


def fails_once(monkeypatch, owner, name, error):
    real = getattr(owner, name)

    def failing(*given, **named):
        monkeypatch.setattr(owner, name, real)
        raise error

    monkeypatch.setattr(owner, name, failing)


def test_rewinds_go_back_step_by_step_to_the_opening_and_can_be_undone(chat, work, caplog):
    with chat.client(work) as client:
        chat.start(client, "printf 1 >a; printf 1 >~/h", attachment_texts=("Attached.",))
        chat.turn(client, "printf 2 >a; rm b; printf 2 >~/h")
        chat.turn(client, "mkdir d; printf 3 >d/c")
        assert isinstance(chat.rewind(client, 2), Rewound)
        assert read(work) == {"a": "2"}
        chat.rewind(client, 1)
        assert (read(work), chat.run("cat ~/h")) == ({"a": "1", "b": "0"}, "1")
        rewound = chat.rewind(client, 0)
        assert (read(work), chat.run("cat ~/h")) == ({"a": "0", "b": "0"}, "")
        assert (rewound.status, rewound.conflicts) == ("suspended", [])

        chat.turn(client, "printf new >n")
        assert "Begin." not in said(chat)
        assert "Attached." not in said(chat)
        undone = client.rewind(chat.task, message_seq=rewound.undo_seq)
        assert (read(work), chat.run("cat ~/h")) == ({"a": "1", "b": "0"}, "1")
        chat.turn(client, "true")
        assert "Begin." in said(chat)
        client.rewind(chat.task, message_seq=undone.undo_seq)
        assert read(work) == {"a": "0", "b": "0", "n": "new"}
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("how", ["mounted", "synced"])
def test_the_users_edits_stay_and_a_file_that_both_changed_is_reported(
    make_provider, tmp_path, work, caplog, how
):
    chat = UndoChat(make_provider(share_files=how == "mounted", sync=how == "synced"), tmp_path)
    with chat.client(work) as client:
        chat.start(client)
        fill(work, {"early": "user"})
        chat.model.steps = [("Write", {"file_path": "both", "content": "agent"}), bash("rm a")]
        client.send_goal(chat.task, goal="Write.")
        fill(work, {"b": "user", "mid": "user"})
        chat.turn(client, "printf agent >made; printf agent >>early")
        fill(work, {"both": "user", "late": "user"})
        rewound = chat.rewind(client, 1)
        users = dict.fromkeys(("b", "both", "early", "mid", "late"), "user")
        assert read(work) == {"a": "0", **users}
        assert rewound.conflicts == ["/workspace/both"]
        assert "'/workspace/both'" in caplog.text
        assert chat.turn(client, "cat both") == ["user"]
        assert "'/workspace/both'" in said(chat)
        client.rewind(chat.task, message_seq=rewound.undo_seq)
        assert read(work) == users | {"early": "useragent", "made": "agent"}


def test_a_rewind_ends_the_undone_turns_jobs_and_takes_what_they_wrote_since(chat):
    with chat.client() as client:
        chat.start(client, "sleep 11 &")
        chat.turn(client, "sleep 22 & while :; do echo >>log; sleep 0.01; done >/dev/null 2>&1 &")
        size = chat.run("wc -c <log")
        eventually(lambda: chat.run("wc -c <log") != size)
        assert chat.rewind(client, 1).conflicts == []
        assert chat.run("pgrep -ax sleep | cut -d' ' -f3; ls").split() == ["11"]


@pytest.mark.parametrize("who", ["root", "subagent"])
def test_a_running_turn_is_stopped_and_undone(chat, work, who):
    with chat.client(work, agent=options(agents=HELPER)) as client, ThreadPoolExecutor() as pool:
        chat.start(client)
        chat.model.steps = [*[DELEGATE] * (who == "subagent"), bash("rm a; touch c; sleep 99")]
        chat.model.steps.append(bash("touch late"))
        running = pool.submit(client.send_goal, chat.task, goal="Go on.")
        eventually((work / "c").exists)
        rewound = chat.rewind(client, 1)
        running.result()
        assert (read(work), chat.run("pgrep -x sleep")) == ({"a": "0", "b": "0"}, "")
        assert chat.turn(client, "ls") == ["a", "b"]
        client.rewind(chat.task, message_seq=rewound.undo_seq)
        assert chat.turn(client, "ls") == ["b", "c"]


_HOST = """
import sys
from pathlib import Path
from tests.support.chats import UndoChat
from tests.support.process_engine import ProcessProvider
state, folder, task = sys.argv[1:]
chat = UndoChat(ProcessProvider(state_dir=state), Path(folder))
chat.turn(chat.client(), "rm a; touch c; sleep 99", task)
"""


def test_the_turn_of_a_killed_process_is_undone_by_another(chat, work, state_dir, caplog):
    with chat.client(work) as client:
        chat.start(client)
    with subprocess.Popen([sys.executable, "-c", _HOST, state_dir, chat.folder, chat.task]) as host:
        try:
            eventually((work / "c").exists)
        finally:
            host.kill()
    with chat.client() as client:
        chat.rewind(client, 1)
        assert (read(work), chat.run("pgrep -x sleep")) == ({"a": "0", "b": "0"}, "")
        assert "lacks a checkpoint at one end" in caplog.text
        assert chat.turn(client, "ls") == ["a", "b"]


def test_an_edit_after_ctrl_c_is_the_users(chat, work):
    def press():
        eventually((work / "c").exists)
        os.kill(os.getpid(), signal.SIGINT)

    with chat.client(work) as client:
        chat.start(client)
        threading.Thread(target=press).start()
        with pytest.raises(KeyboardInterrupt):
            chat.turn(client, "touch c; sleep 99")
        fill(work, {"a": "user"})
        chat.rewind(client, 1)
    assert read(work) == {"a": "user", "b": "0"}


def rewind_and_die(state_dir, folder, task, when):
    owner, name = {
        "before the files": (Restores, "revert"),
        "once they are staged": (Restores, "_apply"),
        "after the files": (TurnCheckpoints, "take"),
    }[when]
    setattr(owner, name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
    chat = UndoChat(ProcessProvider(state_dir=state_dir), Path(folder))
    chat.rewind(chat.client(), 1, task)


@pytest.mark.parametrize(
    "when", ["by an error", "before the files", "once they are staged", "after the files"]
)
def test_a_rewind_that_was_cut_off_is_finished_by_the_next_call(
    chat, work, state_dir, monkeypatch, when
):
    with chat.client(work) as client:
        chat.start(client, "printf 1 >b")
        chat.turn(client, "printf 2 >a")
        if when == "by an error":
            fails_once(monkeypatch, chat.provider._backend, "revert", SandboxError("cut off"))
            with pytest.raises(SandboxError, match="tries again"):
                chat.rewind(client, 1)
    if when != "by an error":
        with in_process(rewind_and_die, state_dir, chat.folder, chat.task, when) as host:
            assert host.wait() == -signal.SIGKILL
    fill(work, {"mine": "user"})
    with chat.client() as client:
        assert chat.turn(client, "cat a") == ["0"]
        (cut_off,) = [event for event in client.events(chat.task) if event.type == "TaskRewound"]
        client.rewind(chat.task, message_seq=cut_off.seq)
        assert read(work)["a"] == "2"
        chat.rewind(client, 0)
    assert (read(work)["b"], read(work).get("mine")) == ("0", "user")


def test_with_no_checkpoint_nothing_is_written_or_ended(chat):
    with chat.client(checkpoint_turns=False) as client:
        chat.start(client)
        chat.turn(client, "touch a")
    with chat.client() as client:
        chat.turn(client, "touch b; sleep 99 &")
        events = client.events(chat.task)
        for call in (client.rewind, client.fork):
            with pytest.raises(CheckpointError, match="no checkpoint from before message"):
                call(chat.task, message_seq=goals(client, chat.task)[1])
            with pytest.raises(RuntimeError if call == client.rewind else NotForkableError):
                call(chat.task, message_seq=9999)
        with pytest.raises(NotForkableError, match="opening"):
            client.fork(chat.task, message_seq=goals(client, chat.task)[0])
        assert (client.events(chat.task), len(chat.provider.list())) == (events, 1)
        assert chat.run("pgrep -cx sleep") == "1\n"
        chat.rewind(client, 2)
        assert chat.run("ls") == "a\n"


def test_a_turn_goes_on_if_its_checkpoint_fails(chat, monkeypatch, caplog):
    with chat.client() as client:
        chat.start(client)
        old = IncompatibleSandbox("You need a new sandbox.")
        fails_once(monkeypatch, chat.provider._backend, "checkpoint", old)
        assert chat.turn(client, "echo on") == ["on"]
        assert "cannot be rewound: You need a new sandbox." in caplog.text
        with pytest.raises(CheckpointError, match="needs a new sandbox"):
            chat.rewind(client, 1)


@pytest.mark.parametrize("who", ["root", "subagent"])
def test_an_edit_while_a_call_awaits_approval_is_the_users(chat, work, who):
    with chat.client(work, agent=options(permission_mode="default", agents=HELPER)) as client:
        chat.model.steps = [
            *[DELEGATE] * (who == "subagent"),
            bash("touch c"),
            bash("touch d"),
            END,
        ]
        chat.task = client.start(goal="Ask first.").task_id
        for name in ("a", "b"):
            fill(work, {name: "user"})
            statuses = [client.task_status(stream.task_id) for stream in client.task_streams()]
            (asking,) = [status for status in statuses if status.wake_handle]
            client.approve(asking.task_id, call_id=asking.wake_handle.removeprefix("approval-"))
        assert sorted(read(work)) == ["a", "b", "c", "d"]
        chat.rewind(client, 0)
    assert read(work) == {"a": "user", "b": "user"}


def test_turns_of_workers_are_undone(chat, work, caplog):
    def saved():
        return [checkpoint.label for checkpoint in chat.provider.checkpoints(chat.box)]

    with chat.client(work, agent=options(agents=HELPER)) as client:
        client.start_workers()
        chat.model.steps = [bash("touch c"), DELEGATE, bash("touch e"), END, END, bash("touch d")]
        client.dispatch_seeded(seeded := client.seed_start(goal="Begin."))
        chat.task = seeded.task_id
        eventually(lambda: saved() == ["before a turn", "after a turn"])
        fill(work, {"a": "user"})
        client.dispatch_seeded(client.seed_send_goal(chat.task, goal="Go on."))
        eventually(lambda: len(saved()) == 4)
        chat.rewind(client, 0)
        assert "lacks a checkpoint" not in caplog.text
    assert read(work) == {"a": "user", "b": "0"}


def test_a_task_that_was_cancelled_in_a_workers_turn_stops_and_comes_back(chat, work):
    with chat.client(work) as client:
        chat.start(client)
        client.start_workers()
        chat.model.steps = [bash("rm a; touch c; sleep 99")]
        client.dispatch_seeded(client.seed_send_goal(chat.task, goal="Go on."))
        eventually((work / "c").exists)
        client.cancel(chat.task)
    assert chat.provider.list()[0].state == "stopped"
    fill(work, {"b": "user"})
    with chat.client(work) as client:
        chat.rewind(client, 1)
        assert chat.turn(client, "cat *") == ["0user"]


def test_a_task_that_completes_leaves_no_sandbox_and_no_warning(chat, caplog):
    agent, config = options(), HostConfig(write_mode="apply")
    settings = {"provider": chat.model, "multi_turn": False, "checkpoint_turns": True}
    with sandboxed_client(agent, sandbox=chat.provider, host_config=config, **settings) as client:
        chat.start(client, "touch a")
    assert (chat.provider.list(), caplog.messages) == ([], [])


def test_thinning_keeps_the_users_edits_and_checkpoints(chat, work, monkeypatch):
    monkeypatch.setattr(timeline, "WHOLE_TURNS", 2)
    with chat.client(work) as client:
        chat.start(client, "touch 0")
        own = chat.checkpoint()
        for turn in range(1, 8):
            if turn == 3:
                fill(work, {"a": "user"})
            chat.turn(client, f"touch {turn}")
        kept = chat.provider.checkpoints(chat.box)
        assert own in kept
        assert [one.label for one in kept].count("before a turn") == 4  # 0, 3, 6 and 7
        with pytest.raises(CheckpointError, match="thinned"):
            chat.rewind(client, 4)
        chat.rewind(client, 3)
        assert sorted(read(work)) == ["0", "1", "2", "a", "b"]
        chat.rewind(client, 0)
    assert read(work) == {"a": "user", "b": "0"}


@pytest.mark.parametrize("mounted", [False, True])
def test_a_rewind_reaches_back_into_a_sandbox_that_was_replaced(chat, work, mounted):
    with chat.client(work if mounted else None) as client:
        chat.start(client, "printf 1 >a; printf 1 >~/h")
        chat.turn(client, "printf 2 >a")
        chat.destroy()
        assert chat.turn(client, "cat a ~/h 2>&-; printf 3 >a") == ["2" if mounted else "21"]
        assert ("such as $HOME" in chat.notices[0]) == mounted
        chat.destroy()
        chat.rewind(client, 1)
        assert chat.turn(client, "cat a") == ["1"]
        assert len(chat.boxes) == 1


def test_a_gone_sandbox_refuses_before_anything_is_written(chat):
    with chat.client(on_gone=None) as client:
        chat.start(client)
        chat.destroy()
        events = client.events(chat.task)
        with pytest.raises(SandboxGone):
            chat.rewind(client, 0)
        assert client.events(chat.task) == events


@pytest.mark.parametrize("how", ["mounted", "synced"])
def test_a_fork_never_reaches_the_users_folder_even_when_it_is_replaced(
    make_provider, tmp_path, work, how
):
    chat = UndoChat(make_provider(share_files=how == "mounted", sync=how == "synced"), tmp_path)
    with chat.client(work) as client:
        chat.start(client, "printf 1 >a", workspace_dir=str(work))
        chat.turn(client, "printf 2 >a")
        fork = chat.fork(client, 1)
        for expected in ("1", "1x"):
            chat.provider.destroy(sandbox_of(chat.provider, fork))
            assert chat.turn(client, "cat a; printf x >>a", fork) == [expected]
        chat.rewind(client, -1, fork)
        assert chat.turn(client, "cat a; rm b", fork) == ["1x"]
        assert chat.turn(client, "ls", chat.fork(client, -1, fork)) == ["a", "b"]
    assert read(work) == {"a": "2", "b": "0"}


def test_a_fork_is_born_in_its_own_sandbox_and_cleaned_up_like_any_task(chat, monkeypatch):
    with chat.client() as client:
        chat.start(client)
        chat.turn(client, "true")
        fails_once(monkeypatch, sdk, "fork_into", OSError("the store is full"))
        with pytest.raises(OSError, match="full"):
            chat.fork(client, 1)
        assert len(chat.provider.list()) == 1

        deleted, kept = chat.fork(client, 1), chat.fork(client, 1)
        (binding,) = [e.payload for e in client.events(kept) if e.type == "TaskHostBound"]
        assert binding.exec_env_ref.endswith(sandbox_of(chat.provider, kept))
        client.delete_task(deleted)
        client.delete_task(chat.task)
        eventually(lambda: [info.task_id for info in chat.provider.list()] == [kept])
        assert chat.turn(client, "echo on", kept) == ["on"]
    assert [info.state for info in chat.provider.list()] == ["stopped"]


def test_a_fork_and_its_source_are_rewound_each_on_its_own(chat, work):
    with chat.client(work) as client:
        chat.start(client, "printf 1 >a")
        chat.turn(client, "printf 2 >a")
        fork = chat.fork(client, 1)
        chat.turn(client, "printf fork >b", fork)
        chat.rewind(client, 0)
        assert chat.turn(client, "cat a b; rm a", fork) == ["1fork"]
        chat.rewind(client, -2, fork)
        assert chat.turn(client, "cat a b", fork) == ["10"]
    assert read(work) == {"a": "0", "b": "0"}
