"""The host's disk, or the sandbox's, has no room left."""

import contextlib
import subprocess
import sys

import pytest

from noeta_sandbox import DockerProvider, Sandbox
from tests.support.folders import actions, fill
from tests.support.processes import run
from tests.support.providers import cleaned_up, state_of
from tests.support.provisioners import variables
from tests.support.stock import allocate


@pytest.fixture
def disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", tmp_path]).returncode:
        pytest.skip("A FULL DISK IS NOT TESTED: that needs the right to mount")
    yield tmp_path
    run("umount", "--lazy", tmp_path)


@contextlib.contextmanager
def filled(disk):
    with (disk / "filler").open("wb", 0) as filler, contextlib.suppress(OSError):
        while filler.write(bytes(4096)):
            pass
    try:
        yield
    finally:
        (disk / "filler").unlink()


@pytest.mark.parametrize("fresh", [False, True], ids=["by its host", "by a new process"])
def test_stop_and_destroy_need_no_room(docker_engine, disk, fresh):
    def command(name):
        if not fresh:
            return getattr(provider, {"rm": "destroy"}.get(name, name))(box.id)
        return run(
            sys.executable, "-m", "noeta_sandbox", name, box.id, env=variables(state_dir=disk)
        )

    with cleaned_up(DockerProvider, state_dir=disk) as make:
        provider = make(reap_interval=0)
        box = allocate(provider)
        if fresh:
            provider.close()
        with filled(disk):
            command("stop")
            assert docker_engine.inspect_container(f"noeta-{box.id}")["State"]["Running"] is False
            command("rm")
            assert docker_engine.containers(all=True, filters={"name": box.id}) == []
        provider.reap()
        assert state_of(provider, box.id) is None


def test_a_full_disk_stops_neither_a_pull_nor_a_stream(make_provider, tmp_path):
    folder = fill(tmp_path.resolve(), {"a": "1"})
    fill(folder, {f"many/{'long-name-' * 9}{number}": "1" for number in range(900)})
    box = Sandbox(
        allocate(make_provider(shm_size="1m", share_files=False), workspace=folder).handle
    )
    # The daemon's spool moves to a small file system, which is then filled.
    spoil = "printf 2 >a; cd /var/lib/noeta-sandbox; rmdir scratch; ln -s /dev/shm scratch"
    assert box.run(spoil).exit_code == 0
    assert b"No space" in box.run("cat /dev/zero >/dev/shm/filler").stderr
    assert actions(box.pull().applied, folder) == {"a": "modified"}

    streamed = bytearray()
    box.run("seq $(cat)", stdin="500000", on_stdout=streamed.extend)
    assert streamed.split() == [b"%d" % number for number in range(1, 500001)]
