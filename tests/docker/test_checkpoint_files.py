import hashlib
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from noeta.sdk import MountSpec

from noeta_sandbox import CheckpointError, ProtocolError
from noeta_sandbox.engines.docker.engine import container_name
from noeta_sandbox.lifecycle.checkpoints import Checkpoints
from tests.support.providers import eventually
from tests.support.stock import allocate


def archives(state_dir):
    return list(state_dir.glob("checkpoints/*/*"))


def test_equal_workspaces_share_one_private_file_until_nothing_names_it(provider, state_dir):
    box = allocate(provider)
    box.out("echo x >file")
    first, second = provider.checkpoint(box.id), provider.checkpoint(box.id)
    [path] = archives(state_dir)
    assert path.name == hashlib.sha256(path.read_bytes()).hexdigest() == first.sha256
    assert (path.stat().st_size, path.stat().st_mode & 0o777) == (first.size, 0o600)
    provider.delete_checkpoint(first)
    assert provider.reap() == []
    provider.delete_checkpoint(second)
    assert [reaped.action for reaped in provider.reap()] == ["swept"]
    assert archives(state_dir) == []


def test_a_damaged_archive_is_refused_before_anything_is_replaced(provider, state_dir):
    box = allocate(provider)
    box.out("echo old >file")
    checkpoint = provider.checkpoint(box.id)
    [path] = archives(state_dir)
    path.write_bytes(path.read_bytes().replace(b"old", b"bad"))
    box.out("echo new >file")
    with pytest.raises(CheckpointError, match="is damaged"):
        provider.restore(box.id, checkpoint)
    assert box.out("cat file") == "new"


def test_a_workspace_beyond_the_limit_leaves_no_file(make_provider, state_dir):
    provider = make_provider(max_archive_size="1m")
    box = allocate(provider)
    box.out("truncate -s 1T sparse")
    with pytest.raises(ProtocolError, match="max_archive_size"):
        provider.checkpoint(box.id)
    assert archives(state_dir) == []
    box.out("rm sparse")
    provider.checkpoint(box.id)


def test_a_mount_inside_the_workspace_is_neither_saved_nor_replaced(provider, tmp_path):
    work, data = tmp_path / "work", tmp_path / "data"
    (work / "in/my data").mkdir(parents=True)
    data.mkdir()
    box = allocate(provider, mounts=[MountSpec(str(data), "/workspace/in/my data")], workspace=work)
    box.out("echo old | tee file 'in/my data/file'")
    checkpoint = provider.checkpoint(box.id)
    box.out("echo new | tee file 'in/my data/file'")
    provider.restore(box.id, checkpoint)
    assert ((work / "file").read_text(), (data / "file").read_text()) == ("old\n", "new\n")


def test_a_container_killed_in_mid_restore_is_woken_to_finish(provider, docker_engine, tmp_path):
    box = allocate(provider, workspace=tmp_path)
    box.out("mkdir many; cd many; seq 15000 | xargs touch")
    checkpoint = provider.checkpoint(box.id)
    box.out("rm -r many; touch later")
    with ThreadPoolExecutor() as pool:
        restoring = pool.submit(provider.restore, box.id, checkpoint)
        eventually((tmp_path / "many").exists)
        docker_engine.kill(container_name(box.id))
        restoring.result()
    assert box.out("ls; ls many | wc -l").splitlines()[1:] == ["many", "15000"]


@pytest.mark.parametrize(("edit", "ending"), [("", "restored"), ("chmod 0 mine", "restore failed")])
def test_finishing_an_interrupted_restore_loses_no_later_edit(make_provider, edit, ending):
    provider = make_provider(reap_interval=0)
    box = allocate(provider)
    checkpoint = provider.checkpoint(box.id)
    with mock.patch.object(Checkpoints, "_apply"):  # as if the host died after its commit
        provider.restore(box.id, checkpoint)
    box.out(f"echo later >mine; {edit}")
    provider.attach(box.ref)
    assert provider.history(box.id)[-1].kind == ending
    if ending == "restored":
        assert box.out("ls") == ""
        provider.restore(box.id, provider.checkpoints(box.id)[-1])
    assert box.out("chmod 600 mine; cat mine") == "later"


def test_a_running_writer_does_not_spoil_a_restore(provider):
    box = allocate(provider)
    box.out("mkdir logs; echo kept >file; while :; do echo x >>logs/log; sleep .001; done &")
    checkpoint = provider.checkpoint(box.id)
    box.out("rm file; mkdir many; cd many; seq 3000 | xargs touch")
    provider.restore(box.id, checkpoint)
    assert box.out("cat file; ls").split() == ["kept", "file", "logs"]
