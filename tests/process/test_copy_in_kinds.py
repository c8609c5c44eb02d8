import os
from pathlib import Path

from noeta.sdk import MountSpec

from noeta_sandbox import Pulled
from noeta_sandbox_tools.wire.packing import Reading


def test_a_copy_parts_hard_links_and_drops_fifos_and_setuid(make_provider, tmp_path):
    (tmp_path / "first").write_text("same")
    (tmp_path / "first").chmod(0o4755)
    os.link(tmp_path / "first", tmp_path / "second")
    os.symlink("first", tmp_path / "link")
    os.mkfifo(tmp_path / "fifo")
    with make_provider(share_files=False).sandbox(workspace=tmp_path) as box:
        listed = box.run("stat -c '%n %h %a' *; cat second").stdout.decode().splitlines()
        assert listed == ["first 1 755", "link 1 777", "second 1 755", "same"]
        assert box.pull() == Pulled()


def test_a_file_that_states_no_size_is_copied_whole(make_provider):
    mount = MountSpec("/proc/version", "/workspace/version", "ro")
    with make_provider(share_files=False).sandbox(mounts=[mount]) as box:
        assert box.files.read("version") == Path("/proc/version").read_bytes() != b""


def test_a_file_that_was_read_between_its_truncation_and_its_write_is_not_sound(tmp_path):
    with open(tmp_path / "saved", "w+b", 0) as file:
        reading = Reading(file.fileno())
        assert list(reading.chunks()) == []
        file.write(b"new")
        list(reading.verify())
    assert not reading.is_sound
