"""Workspaces on an engine that does not see the host's files."""

import os
import stat
import uuid

import pytest
from noeta.sdk import MountSpec

from noeta_sandbox import ConfigError, Sandbox, SandboxError, SandboxGone
from noeta_sandbox.views import Pulled
from tests.support.folders import actions, fill, read
from tests.support.providers import state_of
from tests.support.sessions import Model, bash, stock_client
from tests.support.stock import allocate, spec


@pytest.fixture(scope="module", autouse=True)
def copying():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NOETA_SANDBOX_SHARE_FILES", "false")
        yield


@pytest.fixture
def folder(tmp_path):
    return fill(tmp_path.resolve() / "my [project]", {"a": "1", "b": "1", "src/c": "1"})


@pytest.fixture
def start(provider):
    """Gives a new task's id and its sandbox."""
    started = []

    def start(workspace, mounts=(), on=provider):
        task = uuid.uuid4().hex
        started.append(Sandbox(on.allocate(task, spec(workspace, mounts))))
        return task, started[-1]

    yield start
    for box in started:
        provider.destroy(box.id)


def out(box, command):
    done = box.run(command)
    assert done.exit_code == 0, done
    return done.stdout.decode().strip()


def bases(provider, box):
    return list(provider._copies._state_dir.glob(f"workspaces/*.{box.id.encode().hex()}.json"))


def warnings(caplog):
    return [r.getMessage() for r in caplog.records if r.name == "noeta_sandbox"]


def test_a_folder_is_copied_survives_a_stop_and_is_pulled_three_way(provider, start, folder):
    fill(folder, {"both": "1", "mine": "1", "odd\nname é": "1", "run": "echo ran"})
    (folder / "run").chmod(0o755)
    (folder / "link").symlink_to("a")
    (folder / "big").write_text("x" * 3_000_000)
    _, box = start(folder)
    assert out(box, "./run; readlink link; wc -c <big") == "ran\na\n3000000"
    assert box.pull() == Pulled()

    out(box, "printf 2 | tee a both odd*; rm -r b src; mkdir new; printf 2 >new/d; chmod -x run")
    fill(folder, {"both": "3", "mine": "3"})
    provider.stop(box.id)
    before = read(folder)
    rehearsed = box.pull(dry_run=True)
    assert read(folder) == before

    assert provider.pull(box.id) == rehearsed
    assert actions(rehearsed.applied, folder) == {
        **dict.fromkeys(["a", "odd\nname é", "run"], "modified"),
        **dict.fromkeys(["b", "src", "src/c"], "deleted"),
        **dict.fromkeys(["new", "new/d"], "added"),
    }
    assert actions(rehearsed.conflicts, folder) == {"both": "modified"}
    now = read(folder)
    assert [now[name] for name in ("a", "new/d", "both", "mine")] == ["2", "2", "3", "3"]
    assert not (folder / "src").exists()
    assert not (folder / "run").stat().st_mode & 0o111

    out(box, "printf 3 >both; printf 4 >a")
    again = box.pull()
    assert (actions(again.applied, folder), again.conflicts) == ({"a": "modified"}, ())


@pytest.mark.sites("process")
def test_a_pull_stays_out_of_git_and_follows_no_symlink(start, folder, tmp_path):
    outside = fill(tmp_path / "outside", {"c": "1"})
    fill(folder, {".git/config": "1", "sub/.git": "gitdir: x", "locked/e": "1"})
    _, box = start(folder)
    out(
        box,
        "mkdir .git/hooks .GiT; printf 2 | tee .git/{config,hooks/x} .GiT/y sub/.git src/{c,d};"
        " ln -s /etc absolute; ln -s ../outside up; ln -s a fine; mkfifo fifo; chmod 0 locked",
    )
    (folder / "src/c").unlink()
    (folder / "src").rmdir()
    (folder / "src").symlink_to(outside)
    before = read(folder)
    pulled = box.pull()
    assert actions(pulled.applied, folder) == {"fine": "added"}
    assert actions(pulled.conflicts, folder).keys() == {"src/c", "src/d"}
    skipped = {".git", ".GiT", "sub/.git", "absolute", "up", "fifo", "locked"}
    assert actions(pulled.skipped, folder).keys() == skipped
    assert read(folder) == before | {"fine": "1"}
    assert read(outside) == {"c": "1"}


def test_nested_single_file_and_read_only_mounts(start, folder, tmp_path):
    root = fill(tmp_path.resolve(), {"data/x": "x", "ref/y": "y", "conf": "z", "rc": "r"})
    mounts = [
        MountSpec(str(root / "missing"), "/data"),
        MountSpec(str(root / "ref"), "/data", "ro"),
        MountSpec(str(root / "ref"), "/workspace/src", "ro"),
        MountSpec(str(root / "data"), "/workspace/deep/er"),
        MountSpec(str(root / "conf"), "/workspace/conf"),
        MountSpec(str(root / "rc"), "/home/agent/.config/rc"),
    ]
    _, box = start(folder, mounts)
    assert out(box, "cat /data/y src/* deep/er/x conf ~/.config/rc") == "yyxzr"
    assert box.pull() == Pulled()
    out(box, "printf 2 | tee /data/y src/y deep/er/x conf ~/.config/rc")
    assert actions(box.pull().applied, root).keys() == {"data/x", "conf", "rc"}
    assert read(folder) == {"a": "1", "b": "1", "src/c": "1"}
    assert read(root / "ref") == {"y": "y"}


@pytest.mark.sites("process")
def test_files_that_the_sandbox_lost_are_not_deleted_here(start, folder):
    _, box = start(folder)
    out(box, "rm -r /workspace/* /var/lib/noeta-sandbox/copied")
    with pytest.raises(SandboxError, match="has lost"):
        box.pull()
    assert len(read(folder)) == 3


@pytest.mark.sites("process", "remote")
def test_a_copy_that_fails_leaves_nothing(provider, folder, monkeypatch):
    before = {info.sandbox_id for info in provider.list()}
    with pytest.raises(ConfigError, match="does not exist"):
        provider.allocate("missing", spec(folder / "missing"))
    os.mkfifo(folder / "fifo")
    with pytest.raises(ConfigError, match="no file or folder"):
        provider.allocate("fifo", spec(mounts=[MountSpec(str(folder / "fifo"), "/fifo")]))

    def refuse(*_):
        raise PermissionError(13, "Permission denied", "a")

    monkeypatch.setattr("noeta_sandbox.workspaces.copy_in._noted", refuse)
    with pytest.raises(ConfigError, match=r"Could not copy .* Permission denied"):
        provider.allocate("unreadable", spec(folder))
    assert {info.sandbox_id for info in provider.list()} == before


@pytest.mark.sites("process", "remote")
@pytest.mark.slow
def test_unpulled_changes_outlive_release_and_finish(make_provider, start, folder, caplog):
    provider = make_provider(retain=0)
    task, box = start(folder, on=provider)
    out(box, "printf 2 >a; touch -r b a")
    provider.release(task)
    (info,) = (info for info in provider.list() if info.sandbox_id == box.id)
    (warning,) = warnings(caplog)
    assert f"noeta-sandbox pull {box.id}" in warning
    assert f"{info.expires_at:%Y-%m-%d}" in warning
    provider._endings.finish(box.id)
    assert state_of(provider, box.id) == "stopped"
    assert [stat.S_IMODE(base.stat().st_mode) for base in bases(provider, box)] == [0o600]

    assert actions(make_provider().pull(box.id).applied, folder) == {"a": "modified"}
    provider._endings.finish(box.id)
    assert bases(provider, box) == []
    with pytest.raises(SandboxGone):
        provider.pull(box.id)


@pytest.mark.sites("process")
def test_release_stops_a_sandbox_that_it_cannot_compare(provider, start, folder, caplog):
    task, box = start(folder)
    bases(provider, box)[0].write_text("{")
    provider.release(task)
    assert state_of(provider, box.id) == "stopped"
    assert "is damaged" in warnings(caplog)[0]
    provider.destroy(box.id)
    assert (state_of(provider, box.id), bases(provider, box)) == (None, [])


@pytest.mark.sites("process")
def test_a_block_discards_changes_with_a_warning(provider, folder, caplog):
    with provider.sandbox(workspace=folder) as box:
        out(box, "printf 2 >a")
    assert read(folder)["a"] == "1"
    assert "discarded" in warnings(caplog)[0]
    assert state_of(provider, box.id) is None


@pytest.mark.sites("process", "remote")
@pytest.mark.slow
def test_a_block_with_sync_pulls_and_is_kept_only_for_a_conflict(make_provider, folder, caplog):
    provider = make_provider(sync=True)
    with provider.sandbox(workspace=folder) as box:
        out(box, "printf 2 >a")
    assert (read(folder)["a"], state_of(provider, box.id), warnings(caplog)) == ("2", None, [])
    with provider.sandbox(workspace=folder) as box:
        out(box, "printf 3 >a")
        fill(folder, {"a": "4"})
    assert (read(folder)["a"], state_of(provider, box.id)) == ("4", "stopped")
    assert "you changed it too" in warnings(caplog)[0]


@pytest.mark.sites("process", "remote")
def test_a_session_syncs_its_workspace_at_shutdown(make_provider, folder, caplog):
    provider = make_provider(sync=True)
    model = Model(bash("cat src/c; rm b"), ("Write", {"file_path": "new", "content": "2"}))
    with stock_client(provider, model, folder.parent) as client:
        client.start(goal="Change things.", workspace_dir=str(folder))
        assert model.texts[0] == "1"
        assert not (folder / "new").exists()
    assert read(folder) == {"a": "1", "src/c": "1", "new": "2"}
    assert warnings(caplog) == []


@pytest.mark.sites("kubernetes")
def test_another_machine_never_destroys_what_it_cannot_compare(make_provider, tmp_path, caplog):
    (work := tmp_path / "work").mkdir()
    here, elsewhere = make_provider(), make_provider(state_dir=tmp_path / "state", retain=0)
    box = allocate(here, "split", workspace=work)
    box.out("echo made >file")
    here.close()
    with pytest.raises(ConfigError, match="another machine"):
        elsewhere.pull(box.id)
    elsewhere._endings.finish(box.id)
    elsewhere.release("split")
    assert "on the machine that made it" in caplog.text
    here.pull(box.id)
    assert (work / "file").read_text() == "made\n"


@pytest.mark.sites("kubernetes")
def test_a_copy_that_became_a_symlink_does_not_read_as_deleted(provider, tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "out").symlink_to("/etc")
    box = allocate(provider, mounts=[MountSpec(str(tmp_path), "/workspace/project")])
    box.out("mv project moved; ln -s moved project; ln -s out/passwd moved/through")
    pulled = provider.pull(box.id)
    assert (pulled.applied, len(pulled.skipped)) == ((), 1)
    assert (tmp_path / "file").read_text() == "mine"
