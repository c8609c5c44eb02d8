import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from noeta_sandbox import CheckpointError, ProtocolError
from noeta_sandbox.backends.local.checkpoints import Checkpoints
from noeta_sandbox.backends.local.restores import Restores
from noeta_sandbox.store.objects import Objects
from tests.support.manifests import stored
from tests.support.process_engine import send_signal
from tests.support.providers import eventually
from tests.support.stock import allocate
from tests.support.stores import assert_exactly, needed_by, object_of, on_disk

OWNER = {"take": Checkpoints, "_stage": Restores, "_apply": Restores}


def test_equal_workspaces_share_private_files_until_nothing_names_them(provider, state_dir):
    box = allocate(provider)
    box.out("echo x | tee file copy")
    first, second = provider.checkpoint(box.id), provider.checkpoint(box.id)
    assert_exactly(state_dir, [first.sha256])
    assert len(needed_by(state_dir, first.sha256)) == 3  # a manifest, a page and a file
    assert {path.stat().st_mode & 0o777 for path in on_disk(state_dir)} == {0o600}
    provider.delete_checkpoint(first)
    assert provider.reap() == []
    assert_exactly(state_dir, [second.sha256])
    provider.delete_checkpoint(second)
    assert [reaped.action for reaped in provider.reap()] == ["swept"]
    assert on_disk(state_dir) == []
    provider.destroy(box.id)
    provider.reap()
    assert [path for path in state_dir.glob("checkpoints/**/*") if path.is_file()] == []


def test_a_damaged_file_is_refused_and_mended_by_the_next_checkpoint_of_it(provider, state_dir):
    box, other = allocate(provider), allocate(provider)
    for each in (box, other):
        each.out("echo old >file; sleep 0.1")
    checkpoint = provider.checkpoint(box.id)
    provider.checkpoint(other.id)
    object_of(state_dir, b"old\n").write_bytes(b"bad\n")
    box.out("echo new >file")
    with pytest.raises(CheckpointError, match="is damaged"):
        provider.restore(box.id, checkpoint)
    assert box.out("cat file") == "new"
    provider.checkpoint(other.id)
    provider.restore(box.id, checkpoint)
    assert box.out("cat file") == "old"


def test_deleting_the_last_checkpoint_does_not_make_the_next_read_all(provider, state_dir):
    box = allocate(provider)
    box.out("for n in {1..1000}; do echo $n >$n; done; sleep 0.1")
    first = provider.checkpoint(box.id)
    box.out("echo changed >1; sleep 0.1")
    provider.delete_checkpoint(last := provider.checkpoint(box.id))
    provider.reap()
    with mock.patch.object(Objects, "add", autospec=True, side_effect=Objects.add) as add:
        assert provider.checkpoint(box.id).sha256 == last.sha256
    assert add.call_count < 500
    assert_exactly(state_dir, [first.sha256, last.sha256])


def test_a_workspace_beyond_the_limit_leaves_no_file(make_provider, state_dir):
    provider = make_provider(max_archive_size="1m")
    box = allocate(provider)
    box.out("truncate -s 1T sparse")
    with pytest.raises(ProtocolError, match="max_archive_size"):
        provider.checkpoint(box.id)
    assert on_disk(state_dir) == []
    box.out("rm sparse")
    provider.checkpoint(box.id)


@pytest.mark.slow
def test_a_sandbox_killed_in_mid_restore_is_woken_to_finish(provider, tmp_path):
    box = allocate(provider, workspace=tmp_path)
    box.out("mkdir many; cd many; seq 15000 | xargs touch")
    checkpoint = provider.checkpoint(box.id)
    box.out("rm -r many; touch later")
    with ThreadPoolExecutor() as pool:
        restoring = pool.submit(provider.restore, box.id, checkpoint)
        eventually((tmp_path / "many").exists)
        send_signal(box.id, signal.SIGKILL)
        restoring.result()
    assert box.out("ls; ls many | wc -l").splitlines()[1:] == ["many", "15000"]


@pytest.mark.parametrize(
    ("edit", "ending"), [("chmod 0 mine", "restored"), ("truncate -s 1T big", "restore failed")]
)
def test_finishing_an_interrupted_restore_loses_no_later_edit(make_provider, edit, ending):
    provider = make_provider(reap_interval=0)
    box = allocate(provider)
    checkpoint = provider.checkpoint(box.id)
    with mock.patch.object(Restores, "_apply"):  # as if the host died after its commit
        provider.restore(box.id, checkpoint)
    box.out(f"echo later >mine; {edit}")
    provider.attach(box.ref)
    assert provider.history(box.id)[-1].kind == ending
    if ending == "restored":
        assert box.out("ls") == ""
        provider.restore(box.id, provider.checkpoints(box.id)[-1])
    assert box.out("chmod 600 mine; cat mine") == "later"


@pytest.mark.slow
def test_a_running_writer_does_not_spoil_a_restore(provider):
    box = allocate(provider)
    box.out("mkdir logs; echo kept >file; while :; do echo x >>logs/log; sleep .001; done &")
    checkpoint = provider.checkpoint(box.id)
    box.out("rm file; mkdir many; cd many; seq 3000 | xargs touch")
    provider.restore(box.id, checkpoint)
    assert box.out("cat file; ls").split() == ["kept", "file", "logs"]


BUILD = """
while :; do head -c 3000000 /dev/zero | tr '\\0' x >big; done &
while :; do
  mkdir -p out/sub; touch out/sub/{1..20}; rm -rf out; echo x >out; rm -rf out
  ln -sT /etc out; rm -rf out; mkfifo out; rm -rf out
done &
"""


@pytest.mark.slow
def test_checkpoints_and_restores_stand_a_build_that_rewrites_everything(provider):
    box = allocate(provider)
    box.out("mkdir -p out/sub; touch out/sub/{1..200}; echo kept >still")
    quiet = provider.checkpoint(box.id)
    box.out(f"exec &>/dev/null; {BUILD}")
    for _ in range(5):
        provider.restore(box.id, provider.restore(box.id, quiet))
        assert box.out("cat still") == "kept"
    for checkpoint in provider.checkpoints(box.id):
        files = stored(provider, checkpoint)
        assert "out/passwd" not in files
        assert b"\0" not in files.get("big", b"")


@pytest.mark.parametrize("meeting", ["_stage", "take"])
@pytest.mark.slow
def test_two_restores_at_once_take_turns_and_lose_nothing(make_provider, meeting):
    """Providers share nothing but the ledger, as processes do."""
    providers = make_provider(), make_provider()
    box, saved = allocate(providers[0]), []
    for text in ("first", "second"):
        box.out(f"echo {text} >file")
        saved.append(providers[0].checkpoint(box.id))
    box.out("echo edit >file")
    real, barrier, met = getattr(OWNER[meeting], meeting), threading.Barrier(2), set()

    def step_then_meet(checkpoints, *arguments, **named):
        result = real(checkpoints, *arguments, **named)
        if checkpoints not in met:
            met.add(checkpoints)
            barrier.wait(30)
        return result

    with mock.patch.object(OWNER[meeting], meeting, step_then_meet), ThreadPoolExecutor() as pool:
        replaced = list(pool.map(lambda p, c: p.restore(box.id, c), providers, saved))
    states = [box.out("cat file")]
    for checkpoint in replaced:
        providers[0].restore(box.id, checkpoint)
        states.append(box.out("cat file"))
    assert states in (["second", "edit", "first"], ["first", "second", "edit"])
