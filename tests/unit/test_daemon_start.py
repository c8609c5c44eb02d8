"""Only a running daemon can make room on its disk, so it must start without any."""

import asyncio
import subprocess

import pytest

from noeta_sandbox_tools.core.sandbox import Core
from tests.support.processes import run


@pytest.mark.parametrize("room", ["nr_inodes=1", "size=4k"])
def test_it_starts_on_a_full_disk_whose_state_was_removed(tmp_path, room):
    async def start():
        return Core(str(tmp_path), {}, None).operations.journal

    if subprocess.run(["mount", "-t", "tmpfs", "-o", room, "none", tmp_path]).returncode:
        pytest.skip("A FULL DISK IS NOT TESTED: that needs the right to mount")
    try:
        journal = asyncio.run(start())
        sent_at = journal.position
        for number in range(1000):
            journal.reserve(str(number))
        assert journal.may_have_started("999", None)
        assert not journal.may_have_started("new", sent_at)
        assert asyncio.run(start()).may_have_started("999", sent_at)
    finally:
        run("umount", "--lazy", tmp_path)
