"""A conversation whose sandbox is gone goes on in a new one."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from noeta.sdk import AgentDefinition, MountSpec, NotResumableError, SandboxSpec

from noeta_sandbox import CheckpointError, ConfigError, EngineUnavailable, Sandbox, SandboxGone
from noeta_sandbox.api import rewinds
from noeta_sandbox.transport import ticket
from tests.support.chats import Chat
from tests.support.providers import eventually, state_of
from tests.support.sessions import bash, fork_last_turn, goals, options, sandbox_of, stock_client

pytestmark = pytest.mark.slow
logic = pytest.mark.sites("process")
LOOK = "grep -r . . | sort"


@pytest.fixture
def chat(provider, tmp_path):
    return Chat(provider, tmp_path)


@pytest.fixture
def copying(site, make_provider, tmp_path):
    always = site.kind in ("KubernetesProvider", "RemoteProvider")
    return Chat(make_provider() if always else make_provider(share_files=False), tmp_path)


@pytest.fixture
def work(tmp_path):
    (work := tmp_path / "work").mkdir()
    (work / "a").write_text("first")
    return work


def files_in(folder):
    return {path.name: path.read_text().strip() for path in folder.iterdir()}


@pytest.mark.sites("process", "docker")
@pytest.mark.parametrize("given_to", ["client", "start"])
def test_a_mounted_folder_is_kept_and_no_checkpoint_goes_over_it(chat, work, given_to):
    with chat.client(work if given_to == "client" else None) as client:
        folder = str(work) if given_to == "start" else None
        chat.start(client, "echo agent >b; touch ~/lost", workspace_dir=folder)
        chat.checkpoint()
        chat.destroy()
        (work / "a").write_text("newer")
        assert chat.turn(client, f"ls ~ | grep lost; {LOOK}") == ["./a:newer", "./b:agent"]
        chat.turn(client, "echo more >c")
    assert files_in(work) == {"a": "newer", "b": "agent", "c": "more"}
    (notice,) = chat.notices
    assert "destroyed on request" in notice
    assert "$HOME" in notice
    assert "its files were not lost" in notice


def test_a_copied_folder_is_copied_again_after_a_restart(copying, work):
    with copying.client(work) as client:
        copying.start(client, "echo pulled >b")
        copying.provider.pull(copying.box)
        copying.turn(client, "echo unpulled >c")
    copying.destroy()
    with copying.client(work) as client:
        assert copying.turn(client, f"{LOOK}; echo more >d") == ["./a:first", "./b:pulled"]
        assert "fresh copy" in copying.notices[0]
    copying.provider.pull(copying.box)
    assert files_in(work) == {"a": "first", "b": "pulled", "d": "more"}


def test_a_pull_brings_a_checkpoints_work_and_undoes_no_newer_edit(copying, work):
    for name in ("both", "edited", "removed"):
        (work / name).write_text("first")
    with copying.client(work) as client:
        copying.start(client, "echo agent | tee a both made")
        copying.checkpoint()
        for name in ("added", "both", "edited"):
            (work / name).write_text("user")
        (work / "removed").unlink()
        for _ in range(2):
            copying.destroy()
            assert copying.turn(client, "cat a both made") == ["agent"] * 3
        pulled = copying.provider.pull(copying.box)
    assert [Path(change.path).name for change in pulled.conflicts] == ["both"]
    users = dict.fromkeys(("added", "both", "edited"), "user")
    assert files_in(work) == {"a": "agent", "made": "agent", **users}


@logic
def test_a_folder_that_was_pulled_into_since_wins_over_the_checkpoint(copying, work):
    with copying.client(work) as client:
        copying.start(client, "echo agent | tee a made")
        copying.checkpoint()
        copying.provider.pull(copying.box)
        (work / "a").write_text("first")
        (work / "made").unlink()
        copying.destroy()
        assert copying.turn(client, LOOK) == ["./a:first"]
        assert "could not safely be restored" in copying.notices[0]
        assert copying.provider.pull(copying.box).applied == ()


@logic
def test_a_checkpoint_of_one_folder_does_not_fill_the_copy_of_another(copying, work, tmp_path):
    with copying.client(work) as client:
        copying.start(client, "echo agent >made")
        copying.checkpoint()
    copying.destroy()
    (other := tmp_path / "other").mkdir()
    (other / "own").write_text("user")
    with copying.client(other) as client:
        assert copying.turn(client, LOOK) == ["./own:user"]


@logic
def test_no_checkpoint_goes_over_a_mount_below_the_workspace(chat, work):
    with chat.client() as client:
        chat.start(client, "mkdir sub; echo old >sub/a")
        chat.checkpoint()
    chat.destroy()
    spec = SandboxSpec("", (MountSpec(str(work), "/workspace/sub"),))
    with chat.client(sandbox_spec=spec) as client:
        assert chat.turn(client, LOOK) == ["./sub/a:first"]
    assert "could not safely be restored" in chat.notices[0]


@logic
def test_the_bases_of_a_checkpoint_are_swept_only_after_it(copying, site, work):
    folder = Path(site.settings["state_dir"], "checkpoint-bases")
    before = set(folder.glob("*.json"))
    with copying.provider.sandbox(workspace=work) as box:
        saved = box.checkpoint()
    (bases,) = set(folder.glob("*.json")) - before

    def survives():
        os.utime(bases, (0, 0))
        with copying.provider.sandbox(workspace=work):
            return bases.exists()

    assert survives()
    copying.provider.delete_checkpoint(saved)
    assert not survives()


def test_a_checkpoint_fills_the_sandbox_for_a_fork_and_a_restarted_client(chat):
    with chat.client() as client:
        chat.start(client, "echo saved >a")
        saved = chat.checkpoint()
        chat.turn(client, "echo later >b")
        chat.destroy()
        assert chat.turn(client, f"{LOOK}; echo new >c") == ["./a:saved"]
        assert saved.checkpoint_id in chat.notices[0]
    eventually(lambda: state_of(chat.provider, chat.box) == "stopped")
    with chat.client() as client:
        before_the_move = client.fork(chat.task, message_seq=goals(client, chat.task)[1]).task_id
        for task in (chat.task, fork_last_turn(client, chat.task), before_the_move):
            assert chat.turn(client, LOOK, task) == ["./a:saved", "./c:new"]
            assert len(chat.notices) == 1
    assert len(chat.boxes) == 1


@logic
def test_a_restored_checkpoint_counts_and_not_what_it_replaced(chat):
    with chat.client() as client:
        chat.start(client, "echo good >a")
        good = chat.checkpoint()
        chat.turn(client, "echo bad >a")
        chat.provider.restore(chat.box, good)
        chat.destroy()
        assert chat.turn(client, LOOK) == ["./a:good"]


@logic
@pytest.mark.parametrize("source", ["waiting", "cancelled"])
def test_a_task_whose_sandbox_is_gone_can_be_forked(chat, source):
    with chat.client() as client:
        chat.start(client, "echo saved >a")
        chat.turn(client, "true")
        chat.checkpoint()
        older = fork_last_turn(client, chat.task)
        if source == "cancelled":
            client.cancel(chat.task)
    chat.destroy()
    with chat.client() as client:
        status = client.task_status(chat.task)
        assert chat.turn(client, f"{LOOK}; echo x >b", fork_last_turn(client, chat.task)) == [
            "./a:saved"
        ]
        assert client.task_status(chat.task) == status
        assert chat.turn(client, LOOK, older) == ["./a:saved", "./b:x"]
        assert len(chat.notices) == 1


@logic
@pytest.mark.parametrize("heir", ["living", "gone"])
def test_a_fork_does_not_pull_again_what_its_source_has_pulled(copying, work, heir):
    with copying.client(work) as client:
        copying.start(client, "echo agent >made")
        copying.turn(client, "true")
        fork = fork_last_turn(client, copying.task)
        copying.checkpoint()
        copying.destroy()
        copying.turn(client, "true")
        copying.provider.pull(copying.box)
        (work / "made").unlink()
        if heir == "gone":
            copying.destroy()
        copying.turn(client, "echo fork >b", fork)
        copying.provider.pull(sandbox_of(copying.provider, fork) or copying.box)
    assert files_in(work) == {"a": "first", "b": "fork"}


@logic
@pytest.mark.parametrize("second_moves", ["before the pull", "after the pull"])
def test_two_replacements_bring_a_checkpoints_work_once(copying, work, second_moves):
    provider = copying.provider
    with copying.client(work) as client:
        copying.start(client, "echo agent | tee made other")
        copying.turn(client, "true")
        fork = fork_last_turn(client, copying.task)
        copying.checkpoint()
        copying.destroy()
        copying.turn(client, "echo more >made; rm other")
        first = copying.box
        client.delete_task(copying.task)  # so the fork cannot learn where it went
        if second_moves == "before the pull":
            copying.turn(client, "true", fork)
        provider.pull(first)
        (work / "made").unlink()
        copying.turn(client, "echo fork >b", fork)
        assert (second := sandbox_of(provider, fork)) != first
        assert provider.pull(second).conflicts == ()
    assert files_in(work) == {"a": "first", "b": "fork", "other": "agent"}


@logic
def test_a_rewind_stays_in_the_new_sandbox_and_undoes_only_its_edits(copying, work):
    def write(client, name):
        read, content = ("Read", {"file_path": name}), {"file_path": name, "content": "agent"}
        copying.model.steps = [read, ("Write", content)]
        client.send_goal(copying.task, goal="Write.")
        assert copying.model.results[-1].success, copying.model.texts

    with copying.client(work) as client:
        copying.start(client)
        write(client, "a")
        copying.destroy()
        (work / "a").write_text("newer")
        write(client, "b")
    with stock_client(copying.provider, copying.model, copying.folder) as client:
        client.rewind(copying.task, message_seq=goals(client, copying.task)[1])
        assert copying.turn(client, LOOK) == ["./a:newer"]
    assert len(copying.notices) == 1
    assert copying.provider.pull(copying.box).applied == ()


@logic
def test_a_rewind_that_died_before_it_bound_again_is_finished(chat, monkeypatch):
    with chat.client() as client:
        chat.start(client)
        chat.turn(client, "true")
        chat.destroy()
        chat.turn(client, "echo new >a")
        with monkeypatch.context() as patch:
            patch.setattr(rewinds, "bind_again", lambda *_: None)
            client.rewind(chat.task, message_seq=goals(client, chat.task)[1])
        assert chat.turn(client, LOOK) == ["./a:new"]


@logic
def test_subagents_fencing_and_clean_up_follow_the_move(chat):
    agent = options(agents={"helper": AgentDefinition("Helps.", "You help.")})
    fenced = []

    def note(event):
        if event.type == "ToolCallStarted":
            fenced.append(ticket.current.get()[0])

    with chat.client(agent=agent) as client:
        chat.start(client)
        chat.turn(client, "true")
        chat.destroy()
        client.subscribe(note)
        delegate = "Task", {"subagent_type": "helper", "description": "d", "prompt": "Write."}
        chat.model.steps = [bash("true"), delegate, bash("echo helper >a")]
        client.send_goal(chat.task, goal="Delegate.")
        assert fenced == [chat.box] * 2
        fork = client.fork(chat.task, message_seq=goals(client, chat.task)[1]).task_id
        client.delete_task(chat.task)
    assert Sandbox(chat.provider.attach(chat.box)).files.read("a") == b"helper\n"
    with chat.client(agent=agent) as client:
        client.delete_task(fork)
    assert chat.boxes == []


@pytest.mark.sites("process", "remote")
def test_two_workers_that_race_make_one_replacement(chat):
    both_allocated = threading.Barrier(2, timeout=120)
    with chat.client() as one, chat.client() as other, ThreadPoolExecutor() as pool:
        chat.start(one, "echo saved >a")
        chat.checkpoint()
        chat.destroy()
        for client in (one, other):
            client.add_sandbox_lifecycle_listener(lambda *_: both_allocated.wait(), lambda _: None)
        sent = [pool.submit(c.send_goal, chat.task, goal="Race.") for c in (one, other)]
        errors = [turn.exception() for turn in sent]
        assert None in errors
        assert all(error is None or isinstance(error, NotResumableError) for error in errors)
        assert not both_allocated.broken
        assert len(chat.boxes) == 1
        assert [event.type for event in one.events(chat.task)].count("TaskHostBound") == 2
        assert chat.turn(one, LOOK) == chat.turn(other, LOOK) == ["./a:saved"]
        assert len(chat.notices) == 1


@logic
def test_the_default_raises_and_names_the_option(chat):
    with chat.client(on_gone=None) as client:
        chat.start(client)
        chat.destroy()
        with pytest.raises(OSError, match='on_gone="replace"'):
            client.send_goal(chat.task, goal="Go on.")
    with chat.client(on_gone=None) as client, pytest.raises(SandboxGone, match='on_gone="replace"'):
        client.send_goal(chat.task, goal="Go on.")
    assert chat.boxes == []
    with chat.client() as client:
        assert chat.turn(client, "uname -n") == ["sandbox"]
    assert "starts afresh" in chat.notices[0]
    with pytest.raises(ConfigError, match="on_gone"):
        chat.client(on_gone="renew")


@logic
def test_a_wrong_state_dir_replaces_nothing(chat, site, tmp_path):
    with chat.client() as client:
        chat.start(client)
    with (
        site.provider(state_dir=tmp_path / "wrong") as wrong,
        Chat(wrong, tmp_path).client() as client,
    ):
        before = client.events(chat.task)
        with pytest.raises(SandboxGone, match="no record"):
            client.send_goal(chat.task, goal="Go on.")
        assert (wrong.list(), client.events(chat.task)) == ([], before)


@logic
def test_an_outage_replaces_nothing(make_provider, tmp_path, monkeypatch):
    def down(*_):
        raise EngineUnavailable("The engine is down.")

    chat = Chat(make_provider(), tmp_path)
    with chat.client() as client:
        chat.start(client, "echo kept >a")
    impatient = Chat(make_provider(start_timeout=1), tmp_path)
    monkeypatch.setattr(impatient.provider._backend.engine, "status", down)
    with impatient.client() as client, pytest.raises(EngineUnavailable):
        client.send_goal(chat.task, goal="Go on.")
    monkeypatch.undo()
    with chat.client() as client:
        assert chat.turn(client, LOOK) == ["./a:kept"]
    assert chat.notices == []


@pytest.mark.sites("process", "docker")
def test_a_sandbox_that_another_program_removed_is_replaced(chat):
    with chat.client() as client:
        chat.start(client)
        chat.provider._backend.engine.remove(chat.box)
        assert chat.turn(client, "uname -n") == ["sandbox"]
    assert "removed by another program" in chat.notices[0]


@logic
def test_an_unreadable_checkpoint_leaves_nothing_and_can_be_given_up(chat, site):
    with chat.client() as client:
        chat.start(client, "echo damaged >a")
        saved = chat.checkpoint()
        chat.destroy()
        next(Path(site.settings["state_dir"]).rglob(saved.sha256[2:])).unlink()
        before = client.events(chat.task)
        with pytest.raises(CheckpointError):
            client.send_goal(chat.task, goal="Go on.")
        assert (chat.boxes, client.events(chat.task)) == ([], before)
        chat.provider.delete_checkpoint(saved)
        assert chat.turn(client, "ls | wc -l") == ["0"]


@logic
def test_a_turn_that_waits_for_approval_goes_on_after_a_rewind(chat):
    with chat.client(agent=options(permission_mode="default")) as client:
        chat.task = client.start(goal="Begin.").task_id
        chat.model.steps = [bash("touch a")]
        client.send_goal(chat.task, goal="Ask first.")
        chat.destroy()
        with pytest.raises(NotResumableError):
            client.send_goal(chat.task, goal="Go on.")
        assert chat.boxes == []
        client.rewind(chat.task, message_seq=goals(client, chat.task)[-1])
        client.send_goal(chat.task, goal="Go on.")
        assert len(chat.boxes) == len(chat.notices) == 1
