"""`exclude` and `push`: a copy keeps up with the host, and neither side loses an edit."""

import asyncio
import json
import os
import shutil
import signal
import subprocess

import pytest
from noeta.sdk import MountSpec

from noeta_sandbox import ConfigError, Pulled, Pushed, Sandbox
from noeta_sandbox.calls.files import Files
from noeta_sandbox.workspaces.delivery import Courier
from noeta_sandbox.workspaces.listing import Lister
from tests.support.folders import actions, fill, read
from tests.support.process_cli import PROGRAM
from tests.support.process_engine import ProcessProvider
from tests.support.processes import in_process, run
from tests.support.providers import state_of
from tests.support.stock import spec


@pytest.fixture(autouse=True)
def copying(monkeypatch, state_dir):
    monkeypatch.setenv("NOETA_SANDBOX_SHARE_FILES", "false")
    monkeypatch.setenv("NOETA_SANDBOX_STATE_DIR", str(state_dir))


@pytest.fixture
def folder(tmp_path):
    return fill(tmp_path.resolve() / "my [project]", {"a": "1", "b": "1", "src/c": "1"})


@pytest.fixture
def copy(provider, folder):
    return Sandbox(provider.allocate("task", spec(folder)))


def out(box, command):
    done = box.run(command)
    assert done.exit_code == 0, done
    return done.stdout.decode(errors="surrogateescape")


def inside(box):
    lines = out(box, "grep -r --exclude-dir=.git '' . || true").splitlines()
    return dict(line.removeprefix("./").split(":") for line in lines)


def after(monkeypatch, kind, name, then):
    """Calls `then` once, when that method has returned."""
    method = getattr(kind, name)

    def followed(*arguments):
        result = method(*arguments)
        monkeypatch.setattr(kind, name, method)
        then()
        return result

    monkeypatch.setattr(kind, name, followed)


@pytest.mark.parametrize("path", [".noeta-push", ".noeta-push/plan"])
def test_a_path_of_the_users_with_the_name_of_the_stage_is_like_any_other(provider, folder, path):
    box = Sandbox(provider.allocate("task", spec(fill(folder, {path: "mine"}))))
    assert box.pull() == Pulled()
    out(box, f"printf edited >{path}")
    fill(folder, {"a": "2"})
    assert [change.path for change in box.push().applied] == [str(folder / "a")]
    assert [change.path for change in box.pull().applied] == [str(folder / path)]
    assert (folder / path).read_text() == "edited"


def test_an_ignored_env_file_is_named_and_can_be_excluded(provider, folder, caplog):
    run("git", "init", "-q", folder)
    fill(folder, {".env": "secret", ".gitignore": ".env"})
    with provider.sandbox(workspace=folder) as box:
        assert inside(box)[".env"] == "secret"
    assert "'.env'" in caplog.text
    assert "`exclude`" in caplog.text
    caplog.clear()
    with provider.sandbox(workspace=folder, exclude=[".env", "config", "refs/"]) as box:
        assert ".env" not in inside(box)
        out(box, "test -f .git/config && git status")
    assert caplog.text == ""


def test_what_is_excluded_passes_in_neither_direction(make_provider, provider, folder):
    mine = {".env": "secret", "src/.env": "secret", "data/big": "mine"}
    fill(folder, mine)
    given = make_provider(exclude=".env", sync=True)
    with given.sandbox(workspace=folder, exclude=["data/"]) as box:
        assert inside(box) == {"a": "1", "b": "1", "src/c": "1"}
        assert provider.pull(box.id) == Pulled()
        out(box, "mv src lib; mkdir data; echo agent | tee .env data/big data/new")
        pulled = provider.pull(box.id)  # which was given no patterns
        assert pulled.conflicts == ()
        assert {c.path for c in pulled.skipped if c.cause == "excluded"} == {
            str(folder / name) for name in (".env", "data")
        }
        assert read(folder) == {"a": "1", "b": "1", "lib/c": "1", **mine}
        fill(folder, {".env": "newer", "lib/.env": "new"})
        assert provider.push(box.id) == Pushed()
    assert state_of(provider, box.id) is None


def test_exclude_says_that_it_cannot_hide_from_a_bound_folder(make_provider, folder, caplog):
    with make_provider(share_files=True).sandbox(workspace=folder, exclude=["a"]) as box:
        assert (inside(box)["a"], box.push()) == ("1", Pushed())
    assert "share_files=False" in caplog.text


def test_a_named_sandbox_is_not_taken_for_one_that_excludes(provider, folder):
    with provider.open("named", workspace=folder, exclude=["a"]) as box:
        assert "a" not in inside(box)
    with pytest.raises(ConfigError, match="`exclude`"), provider.open("named", exclude=["b"]):
        pass
    with pytest.raises(ConfigError, match="must be a list"), provider.sandbox(exclude=".env"):
        pass


def test_a_base_has_new_fields_only_while_it_needs_them(copy, folder, state_dir):
    fill(folder, {"a": "2"})
    copy.push()
    (stored,) = json.loads(next(state_dir.glob("workspaces/*.json")).read_text())["copies"]
    assert stored.keys() == {"source", "target", "is_file", "read_only", "covered", "base"}


def test_every_kind_of_edit_arrives_and_none_comes_back(copy, folder):
    odd = os.fsdecode(b"-n $(x) \\ '\n\xff ")
    shutil.rmtree(folder / "src")
    (folder / "b").unlink()
    fill(folder, {"a": "2", "src": "file", "b/deep/d": "new", odd: "odd", "tool": "echo ran"})
    (folder / "tool").chmod(0o755)
    (folder / "link").symlink_to("/etc/hostname\n")
    os.mkfifo(folder / "fifo")
    planned = copy.push(dry_run=True)
    assert inside(copy)["a"] == "1"
    assert copy.push() == planned == Pushed(planned.applied)
    assert out(copy, "cat a src b/deep/d ./-n*; ./tool; readlink link") == (
        "2filenewoddran\n/etc/hostname\n\n"
    )
    assert len(copy.files.list()) == 6
    assert copy.push() == Pushed()
    (folder / "link").unlink()
    fill(folder, {"a": "1"})
    assert copy.pull() == Pulled()
    assert actions(copy.push().applied, folder) == {"a": "modified", "link": "deleted"}


def test_the_agents_edits_stay(copy, folder):
    out(copy, "echo agent | tee a b new src/more")
    shutil.rmtree(folder / "src")
    (folder / "b").unlink()
    fill(folder, {"a": "user", "new": "user", "fine": "user"})
    pushed = copy.push()
    assert actions(pushed.conflicts, folder).keys() == {"a", "b", "new", "src"}
    assert inside(copy) == dict.fromkeys(("a", "b", "new", "src/more"), "agent") | {"fine": "user"}
    assert copy.pull().applied == ()
    copy.files.upload(folder / "a", "a")  # which settles it
    assert "a" not in actions(copy.push().conflicts, folder)


def test_an_edit_that_the_agent_makes_during_the_upload_stays(copy, folder, monkeypatch):
    fill(folder, {"a": "user", "new": "user", "src/c": "user", "fine": "user"})
    (folder / "b").unlink()
    race = "echo agent | tee a b new; mv src lib; ln -s lib src"
    after(monkeypatch, Files, "unpack", lambda: out(copy, race))
    assert actions(copy.push().conflicts, folder).keys() == {"a", "b", "new", "src/c"}
    assert inside(copy) == {
        "a": "agent",
        "b": "agent",
        "new": "agent",
        "lib/c": "1",
        "fine": "user",
    }


def test_a_file_that_is_saved_again_meanwhile_waits_for_the_next_push(copy, folder, monkeypatch):
    fill(folder, {"a": "long text", "b": "2"})
    after(monkeypatch, Lister, "outline", lambda: fill(folder, {"a": "3"}))
    assert [change.cause for change in copy.push().skipped] == ["error"]
    assert inside(copy) == {"a": "1", "b": "2", "src/c": "1"}
    copy.push()
    assert inside(copy)["a"] == "3"


def test_caches_git_and_the_state_are_not_sent(make_provider, folder):
    fill(folder, {"node_modules/m": "1", ".git/HEAD": "1"})
    with make_provider(state_dir=folder / "state").sandbox(workspace=folder) as box:
        out(box, "mkdir src/__pycache__; echo agent >src/__pycache__/c")
        fill(folder, {"node_modules/m": "2", ".git/HEAD": "2", "env/pyvenv.cfg": "2"})
        shutil.rmtree(folder / "src")
        pushed = box.push()
        assert (actions(pushed.applied, folder), pushed.conflicts) == ({"src/c": "deleted"}, ())
        assert box.pull().applied == ()


def test_other_mounts_get_their_own_edits(provider, folder, tmp_path):
    other = fill(tmp_path / "other", {"single": "1", "inner/x": "1"})
    mounts = [MountSpec(str(other / "inner"), "/workspace/src")]
    mounts.append(MountSpec(str(other / "single"), "/workspace/single"))
    with provider.sandbox(workspace=folder, mounts=mounts) as box:
        fill(folder, {"src/c": "hidden"})
        fill(other, {"single": "2", "inner/x": "2"})
        assert len(box.push().applied) == 2
        assert inside(box) == {"a": "1", "b": "1", "single": "2", "src/x": "2"}
        assert box.pull() == Pulled()


def test_a_secret_that_a_push_adds_is_named_once(copy, folder, caplog):
    fill(folder, {"src/.env": "secret", ".env.example": ""})
    copy.push()
    assert "secrets: 'src/.env'. " in caplog.text
    caplog.clear()
    fill(folder, {"src/.env": "another"})
    assert copy.push().applied
    assert caplog.text == ""


def test_an_undo_keeps_what_a_later_push_agreed_on(copy, folder):
    out(copy, "echo agent >a; rm b")
    copy.pull()
    fill(folder, {"a": "2", "b": "2"})
    copy.push()
    assert len(copy.pull(undo=True).conflicts) == 2
    fill(folder, {"a": "3"})
    (folder / "b").unlink()
    assert copy.pull() == Pulled()
    assert copy.push().conflicts == ()
    assert inside(copy) == read(folder) == {"a": "3", "src/c": "1"}


def test_a_missing_folder_is_not_taken_for_deletions(copy, folder):
    folder.rename(folder.with_name("moved"))
    with pytest.raises(ConfigError, match="is gone"):
        copy.push()
    assert len(inside(copy)) == 3


def die_in_a_push(sandbox_id, moment):
    kind, name = {"uploaded": (Files, "unpack"), "placed": (Courier, "deliver")}[moment]
    after(pytest.MonkeyPatch(), kind, name, lambda: os.kill(os.getpid(), signal.SIGKILL))
    ProcessProvider().push(sandbox_id)


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["uploaded", "placed"])
def test_a_killed_push_is_not_taken_for_the_agents_work(copy, folder, moment):
    fill(folder, {"a": "2", "b": "2", "new": "2"})
    with in_process(die_in_a_push, copy.id, moment) as process:
        assert process.wait() == -signal.SIGKILL
    fill(folder, {"a": "1", "b": "3"})
    (folder / "new").unlink()
    assert copy.pull() == Pulled()
    assert copy.push().conflicts == ()
    assert inside(copy) == read(folder) == {"a": "1", "b": "3", "src/c": "1"}


def die_in_a_pull(sandbox_id):
    Files.read_into = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
    ProcessProvider().pull(sandbox_id)


@pytest.mark.slow
def test_what_a_killed_pull_was_writing_is_not_sent(copy, folder):
    out(copy, "echo agent >a")
    with in_process(die_in_a_pull, copy.id) as process:
        assert process.wait() == -signal.SIGKILL
    assert len(read(folder)) == 4
    assert copy.push() == Pushed()


def test_it_can_be_awaited(provider, folder):
    async def main():
        async with provider.async_sandbox(workspace=folder, exclude=["b"]) as box:
            fill(folder, {"a": "2"})
            await box.push()
            return (await box.run("cat a b")).stdout

    assert asyncio.run(main()) == b"2"


@pytest.mark.slow
def test_the_command_line(provider, folder):
    def cli(*arguments):
        return subprocess.run([*PROGRAM, *arguments], input="", capture_output=True, text=True)

    script = "ls; echo agent >a"
    made = cli("run", "--keep", "--json", "--workspace", folder, "--exclude", "b", script)
    made = json.loads(made.stdout)
    assert made["stdout"] == "a\nsrc\n"
    fill(folder, {"a": "2", "b": "2", "src/c": "2"})
    done = cli("push", made["sandbox_id"])
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["modified", "conflict"]
    assert done.returncode == 1
