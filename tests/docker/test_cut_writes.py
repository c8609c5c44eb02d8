"""A write that is cut short leaves the old file whole, and nothing beside it."""

import os
import signal
import uuid

import pytest
from noeta.sdk import MountSpec

from noeta_sandbox import DockerProvider, Sandbox
from noeta_sandbox.engines.docker.engine import container_name
from tests.support.processes import in_process
from tests.support.stock import allocate

MIB = 1024**2


class Cut(Exception):
    pass


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_a_sandbox_that_ends_during_a_write_leaves_nothing(provider, docker_engine, tmp_path, how):
    work, source = tmp_path / "work", tmp_path / "source"
    work.mkdir()
    (work / "file").write_text("old")
    source.write_bytes(bytes(64 * MIB))
    box = Sandbox(allocate(provider, workspace=work).handle)

    def end_sandbox(sent):
        if sent > 48 * MIB:  # more than any buffers on the way hold
            getattr(docker_engine, how)(container_name(box.id))
            raise Cut

    with pytest.raises(Cut):
        box.files.upload(source, "file", progress=end_sandbox)
    assert [(path.name, path.read_bytes()[:9]) for path in work.iterdir()] == [("file", b"old")]


def die_in_download(state_dir, sandbox_id, target):
    box = Sandbox(DockerProvider(state_dir=state_dir).attach(sandbox_id))
    box.files.download("file", target, progress=lambda _: os.kill(os.getpid(), signal.SIGKILL))


def test_a_host_that_dies_during_a_download_leaves_nothing(provider, state_dir, tmp_path):
    box = allocate(provider)
    box.out("truncate -s 10M file")
    (tmp_path / "file").write_text("old")
    with in_process(die_in_download, state_dir, box.id, tmp_path / "file") as host:
        assert host.wait() == -signal.SIGKILL
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


@pytest.fixture
def small_disk(docker_engine):
    options = {"type": "tmpfs", "device": "tmpfs", "o": "size=4m,mode=0777"}
    name = docker_engine.create_volume(f"noeta-test-{uuid.uuid4().hex}", driver_opts=options)[
        "Name"
    ]
    yield MountSpec(name, "/data", kind="volume")
    docker_engine.remove_volume(name)


def test_a_full_disk_leaves_the_old_file_whole(small_disk, provider, tmp_path):
    box = Sandbox(allocate(provider, mounts=[small_disk]).handle)
    box.run("echo old | tee linked plain; ln linked twin", cwd="/data")
    (tmp_path / "plain").write_bytes(bytes(5 * MIB))
    with pytest.raises(OSError, match="No space left"):
        box.files.write("/data/linked", bytes(3 * MIB))  # there is room for it once, not twice
    with pytest.raises(OSError, match="No space left"):
        box.files.upload(tmp_path, "/data")
    left = box.run("ls -A; head -qc 9 linked plain", cwd="/data").stdout
    assert left.split() == [b"linked", b"plain", b"twin", b"old", b"old"]
