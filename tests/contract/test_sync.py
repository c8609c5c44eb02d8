"""With `sync`, a copied folder feels mounted. And the commands that messages give do work."""

import os

import pytest

from noeta_sandbox import ConfigError
from tests.support.advice import commands_in, follow
from tests.support.chats import Chat
from tests.support.folders import fill, read
from tests.support.providers import eventually
from tests.support.sessions import bash, fork_last_turn, goals, options
from tests.support.stock import allocate

pytestmark = pytest.mark.slow
logic = pytest.mark.sites("process")


@pytest.fixture(scope="module", autouse=True)
def copying():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOETA_SANDBOX_SHARE_FILES", "false")
        yield


@pytest.fixture
def work(tmp_path):
    return fill(tmp_path.resolve() / "work", {"a": "1", "b": "1"})


@pytest.fixture
def chat(make_provider, tmp_path, monkeypatch):
    monkeypatch.setenv("NOETA_SANDBOX_EXCLUDE", ".env")
    return Chat(make_provider(sync=True), tmp_path)


def test_each_turn_sees_the_users_edits_and_leaves_its_own(chat, work, caplog):
    fill(work, {".env": "secret"})
    with chat.client(work, on_gone=None) as client:
        chat.start(client, "printf agent >made; rm b")
        assert read(work) == {".env": "secret", "a": "1", "made": "agent"}
        fill(work, {"made": "user", "sub/new": "user"})
        (work / "a").unlink()
        seen = chat.turn(client, "grep -r . . | sort; printf again >made")
        assert seen == ["./made:user", "./sub/new:user"]
        assert read(work) == {".env": "secret", "made": "again", "sub/new": "user"}
    assert f"andbox {chat.box}" not in caplog.text


@logic
def test_an_approval_is_a_turn(chat, work):
    with chat.client(work, agent=options(permission_mode="default")) as client:
        chat.model.steps = [bash("cp a copy")]
        waiting = client.start(goal="Ask first.")
        fill(work, {"a": "2"})
        client.approve(waiting.task_id, call_id=waiting.wake_handle.removeprefix("approval-"))
        assert read(work)["copy"] == "2"


@logic
def test_a_workers_turn_is_synced_too(chat, work):
    with chat.client(work) as client:
        chat.start(client)
        client.start_workers()
        fill(work, {"a": "2"})
        chat.model.steps = [bash("cp a copy")]
        client.dispatch_seeded(client.seed_send_goal(chat.task, goal="Go on."))
        eventually((work / "copy").exists)
    assert read(work)["copy"] == "2"


@logic
def test_a_conflict_is_told_and_loses_nothing(chat, work, caplog):
    with chat.client(work) as client:
        chat.start(client)
        chat.model.steps = [lambda _: fill(work, {"a": "user"}) and bash("printf agent | tee a b")]
        client.send_goal(chat.task, goal="Go on.")
        assert read(work) == {"a": "user", "b": "agent"}
        assert f"{str(work / 'a')!r} (you changed it too)" in caplog.text
        assert chat.turn(client, "cat a") == ["agent"]
        assert "lacks edits of yours" in caplog.text


@logic
def test_work_that_stays_behind_is_told(chat, work, caplog):
    with chat.client(work) as client:
        chat.start(client, "ln -s /etc/hostname link; mkdir __pycache__")
        assert f"changes that you lack: {str(work / 'link')!r} (the link leads" in caplog.text
        assert "__pycache__" not in caplog.text


@logic
def test_a_failure_to_sync_is_told_and_stops_no_turn(chat, work, caplog):
    with chat.client(work) as client:
        chat.start(client)
        moved = work.rename(work.with_name("moved"))
        chat.turn(client, "printf agent >a")
        assert caplog.text.count("Put it back") == 2
        moved.rename(work)
        chat.turn(client, "true")
        assert read(work)["a"] == "agent"


@logic
def test_rewinds_forks_and_replacements_keep_up(chat, work):
    with chat.client(work) as client:
        chat.start(client)
        chat.model.steps = [("Write", {"file_path": "made", "content": "agent"})]
        client.send_goal(chat.task, goal="Write.")
        fork = fork_last_turn(client, chat.task)
        assert read(work)["made"] == "agent"
        fill(work, {"a": "2"})
        client.rewind(chat.task, message_seq=goals(client, chat.task)[-1])
        assert read(work) == {"a": "2", "b": "1"}
        chat.turn(client, "cp a forked", fork)
        chat.checkpoint()
        chat.destroy()
        fill(work, {"a": "3"})
        chat.turn(client, "cp a replaced")
        assert "restored from a checkpoint" in chat.notices[0]
        assert read(work) == {"a": "3", "b": "1", "forked": "2", "replaced": "3"}


@pytest.mark.sites("docker", "kubernetes", "remote")
def test_the_commands_that_messages_give_work_in_a_new_shell(site, work, tmp_path, caplog):
    token = site.settings.get("token", "")
    (shell := tmp_path / "shell").mkdir()

    def run(command):
        assert not token or token not in command
        return follow(command, shell, NOETA_SANDBOX_TOKEN=token)

    with site.provider(state_dir=tmp_path / "the user's state") as provider:
        box = allocate(provider, "advised", workspace=work)
        try:
            box.out("printf agent | tee a b")
            fill(work, {"b": "user"})
            provider.release("advised")
            (pull,) = commands_in(caplog.text)
            done = run(pull)
            assert read(work) == {"a": "agent", "b": "user"}, done.stderr
            undo, fetch = commands_in(done.stderr)
            assert run(fetch).returncode == run(undo).returncode == 0
            assert (read(work)["a"], read(shell / box.id)["b"]) == ("1", "agent")
            os.rename(work, tmp_path / "moved")
            with pytest.raises(ConfigError) as caught:
                provider.pull(box.id)
            assert commands_in(str(caught.value)) == [fetch]
            (ls,) = commands_in(run(pull.replace(box.id, "unknown")).stderr)
            assert box.id in run(ls).stdout
        finally:
            provider.destroy(box.id)
