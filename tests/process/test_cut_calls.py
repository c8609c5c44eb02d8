"""`checkpoint_calls`: what the next worker undoes, and what it must leave alone."""

import contextlib
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from noeta.sdk import HostConfig

from noeta_sandbox import Sandbox, sandboxed_client
from noeta_sandbox_tools.core.pauses import _within_room
from tests.support.crashes import HANG, Crash, hanging
from tests.support.providers import eventually
from tests.support.repositories import git, repository, subjects
from tests.support.sessions import Model, bash, goals, options, sandbox_of


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "project").mkdir()
    for name in ("a", "both", "edited", "deleted"):
        (folder / name).write_text("old")
    return folder


def files(folder):
    return {path.name: path.read_text().strip() for path in folder.iterdir()}


def delegating(*goals):
    return [("Task", {"subagent_type": "helper", "description": "d", "prompt": g}) for g in goals]


@pytest.mark.slow
def test_what_the_user_does_in_a_mounted_folder_meanwhile_stays(site, provider, tmp_path, folder):
    busy = "echo half | tee a both; while :; do echo half >busy; sleep .02; done & true"
    crash = Crash(site, provider, tmp_path, [bash(busy + HANG)], workspace_dir=folder)
    crash.kill_first_worker()
    eventually(lambda: crash.out("cat /var/lib/noeta-sandbox/pauses/*"))
    for name in ("both", "edited", "new"):
        (folder / name).write_text("mine")
    (folder / "deleted").unlink()
    provider.stop(crash.box.id)  # as when it has been idle
    crash.recover()
    assert files(folder) == {"a": "old", "both": "mine", "edited": "mine", "new": "mine"}
    assert "/workspace/both" in crash.told


@pytest.mark.slow
@pytest.mark.parametrize("meanwhile", ["status", "rm --cached b", "status in a copy"])
def test_a_cut_commit_is_undone_unless_the_user_has_staged(site, tmp_path, meanwhile):
    work, is_copy = repository(tmp_path / "work"), meanwhile.endswith("copy")
    site = site._replace(settings=site.settings | {"share_files": not is_copy, "sync": is_copy})
    cut = (
        "echo half >a; touch -d yesterday b; git -c user.name=A -c user.email=a@b commit -qm half a"
    )
    with contextlib.closing(site.provider()) as provider:
        crash = Crash(site, provider, tmp_path, [bash(cut + HANG)], workspace_dir=work)
        crash.kill_first_worker()
        eventually(lambda: crash.out("cat /var/lib/noeta-sandbox/pauses/*"))
        git(work, *meanwhile.removesuffix(" in a copy").split())  # the next worker looks too
        crash.recover()
        kept = ["half"] * meanwhile.startswith("rm")
        assert crash.out("git log --format=%s; cat a") == [*kept, "first", "1"]
    assert (subjects(work), (work / "a").read_text()) == ([*kept, "first"], "1\n")


@pytest.mark.slow
@pytest.mark.parametrize("is_mounted", [True, False])
def test_after_a_worker_that_froze_a_mounted_folder_is_left_alone(
    site, provider, tmp_path, folder, is_mounted, caplog
):
    """Its connection stays open, so the command is never paused."""
    where = {"workspace_dir": folder} if is_mounted else {}
    crash = Crash(site, provider, tmp_path, [bash("echo half >a" + HANG)], **where)
    with crash.first_worker() as worker:
        worker.send_signal(signal.SIGSTOP)
        (folder / "edited").write_text("mine")
        crash.recover()
    assert crash.out("cat a edited") == (["half", "mine"] if is_mounted else [])
    assert ("were not undone, since they cannot be told" in crash.told) == is_mounted
    assert crash.checkpoints[-1].checkpoint_id in caplog.text


@pytest.mark.slow
def test_an_approved_call_is_undone_before_it_is_asked_for_again(site, provider, tmp_path):
    once = "echo half >>a; [ -e /tmp/again ] && exit" + HANG
    crash = Crash(site, provider, tmp_path, [bash(once)], permission_mode="default")
    crash.kill_first_worker()
    with crash.next_worker() as client:
        assert (crash.out("ls; touch /tmp/again"), hanging(crash.box)) == ([], [])
        call_id = client.task_status(crash.task).wake_handle.removeprefix("approval-")
        client.approve(crash.task, call_id=call_id)
    assert crash.out("cat a") == ["half"]
    assert "were undone" in crash.told


@pytest.mark.slow
def test_the_call_of_a_subagent_that_works_alone_is_undone(site, provider, tmp_path):
    subagents = {"one": [[bash("touch half" + HANG)]]}
    batches = [bash("touch kept")], delegating("one")
    crash = Crash(site, provider, tmp_path, *batches, subagents=subagents)
    crash.kill_first_worker()
    crash.recover()
    assert crash.out("ls") == ["kept"]


@pytest.mark.slow
def test_beside_a_parallel_subagent_the_files_are_left_alone(site, provider, tmp_path):
    subagents = {
        "one": [[bash("touch half" + HANG)]],
        "two": [[bash("until [ -e half ]; do sleep .1; done; touch its")], [bash("true" + HANG)]],
    }
    crash = Crash(site, provider, tmp_path, delegating("one", "two"), subagents=subagents)
    crash.kill_first_worker(commands=2)
    crash.recover()
    assert crash.out("ls") == ["half", "its"]
    assert "not undone, since another agent" in crash.told


def plain_client(provider, model, **more):
    config = HostConfig(write_mode="apply")
    return sandboxed_client(
        options(),
        sandbox=provider,
        provider=model,
        host_config=config,
        checkpoint_calls=True,
        **more,
    )


def test_only_the_last_calls_checkpoint_is_kept(provider):
    model = Model(*[bash(f"touch {n}") for n in range(3)], ("Glob", {"pattern": "*"}))
    with plain_client(provider, model) as client:
        sandbox_id = sandbox_of(provider, task := client.start(goal="Work.").task_id)
        mine = provider.checkpoint(sandbox_id, label="mine")
        model.steps = [bash("true")] * 2
        client.send_goal(task, goal="Go on.")
        first, last = provider.checkpoints(sandbox_id)
        assert (first, last.label) == (mine, "before a Bash call")


def test_a_call_that_a_cancel_cut_short_leaves_no_checkpoint(provider, folder):
    model = Model(bash("touch begun; sleep 99"))
    settings = {"workspace_dir": folder, "checkpoint_turns": True}
    with plain_client(provider, model, **settings) as client, ThreadPoolExecutor() as pool:
        seeded = client.seed_start(goal="Work.")
        running, task = pool.submit(client.drive_seeded, seeded), seeded.task_id
        eventually((folder / "begun").exists)
        client.cancel(task)
        client.rewind(task, message_seq=goals(client, task)[0])
        running.exception()
        model.steps = [bash("true")]
        client.send_goal(task, goal="Go on.")
        labels = [saved.label for saved in provider.checkpoints(sandbox_of(provider, task))]
        assert labels.count("before a Bash call") == 1


def test_a_sandbox_that_is_gone_is_replaced_as_it_was_before_the_last_call(provider):
    model = Model(bash("touch first"), bash("touch last"))
    with plain_client(provider, model, on_gone="replace") as client:
        task = client.start(goal="Work.").task_id
        provider.destroy(sandbox_of(provider, task))
        model.steps = [bash("ls")]
        client.send_goal(task, goal="Go on.")
    assert model.texts[-1].split() == ["first"]


def test_a_call_whose_checkpoint_fails_runs_with_a_warning(make_provider, caplog):
    model = Model(bash("head -c 3M /dev/urandom >large"), bash("rm large; echo freed"))
    with plain_client(make_provider(max_archive_size="1MiB"), model) as client:
        client.start(goal="Work.")
    assert model.texts[-1].split() == ["freed"]
    assert "runs without a checkpoint" in caplog.text
    assert "max_archive_size" in caplog.text


def test_a_paused_command_goes_on_when_its_host_connects_again(make_provider, monkeypatch):
    provider, onlooker, streams, is_online = make_provider(), make_provider(), [], Event()
    dial = provider._backend.engine.dial

    def dial_when_online(*to):
        assert is_online.wait(30)
        streams.append(dial(*to))
        return streams[-1]

    monkeypatch.setattr(provider._backend.engine, "dial", dial_when_online)
    is_online.set()
    model = Model(bash("true; sleep 7000; echo finished"))
    with plain_client(provider, model) as client, ThreadPoolExecutor() as pool:
        turn = client.seed_start(goal="Work.")
        driving = pool.submit(client.drive_seeded, turn)
        box = Sandbox(onlooker.attach(sandbox_of(onlooker, turn.task_id)))
        eventually(lambda: hanging(box) == ["S"])
        is_online.clear()
        for stream in streams:
            with contextlib.suppress(OSError):
                stream.channel.shutdown(socket.SHUT_RDWR)
        eventually(lambda: hanging(box) == ["T"])
        is_online.set()
        eventually(lambda: hanging(box) == ["S"])
        box.run("pkill sleep")
        driving.result()
    assert "finished" in model.texts[0]


@pytest.mark.slow
def test_a_rewind_takes_back_a_turn_that_crashed_and_went_on(site, provider, tmp_path, folder):
    batches = [bash("echo new >a")], [bash("rm both" + HANG)], [bash("touch rest")]
    crash = Crash(site, provider, tmp_path, *batches, workspace_dir=folder, checkpoint_turns=True)
    before = files(folder)
    crash.kill_first_worker()
    with crash.next_worker() as client:
        assert files(folder) == before | {"a": "new", "rest": ""}
        client.rewind(crash.task, message_seq=goals(client, crash.task)[0])
    assert files(folder) == before


def test_many_paths_give_way_to_their_folders():
    many = {f"/workspace/node_modules/{n}/index.js" for n in range(50_000)}
    paths = _within_room({*many, "/workspace/a", "~/b/\udcff"})
    assert paths == ["/workspace/a", "/workspace/node_modules/", "~/b/"]
