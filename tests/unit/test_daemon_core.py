import asyncio
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noeta_sandbox_tools.core.journal import Journal
from noeta_sandbox_tools.core.output import Output
from noeta_sandbox_tools.core.presence import Presence


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # its file is freed with the object
@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(limit=st.integers(1, 100_000), sizes=st.lists(st.integers(0, 70_000), max_size=8))
def test_output_holds_exactly_the_latest_bytes(tmp_path_factory, limit, sizes):
    output, whole = Output(limit, str(tmp_path_factory.getbasetemp())), b""
    for size in sizes:
        chunk = (bytes(range(251)) * 280)[len(whole) % 7 :][:size]
        output.append(chunk)
        whole += chunk
        assert (output.start, output.end) == (max(0, len(whole) - limit), len(whole))
        assert output.read(output.start, limit) == whole[-limit:]


def test_output_keeps_its_end_when_the_disk_fails():
    output = Output(1_000_000, "/dev/null/folder")
    output.append(b"x" * 100_000)
    output.append(b"disk full")
    assert (output.start > 0, output.fault) == (True, "Not a directory")
    assert output.read(output.start, output.end).endswith(b"xdisk full")


def test_the_journal_remembers_across_a_restart(tmp_path):
    journal = Journal(f"{tmp_path}/journal", b"boot")
    sent_at = journal.position
    journal.reserve("ran")
    again = Journal(f"{tmp_path}/journal", b"boot")
    assert again.may_have_started("ran", sent_at)
    assert not again.may_have_started("never arrived", sent_at)


def test_the_journal_vouches_for_nothing_it_may_have_forgotten(tmp_path):
    journal = Journal(f"{tmp_path}/journal", b"boot", slots=4)
    sent_at, size = journal.position, (tmp_path / "journal").stat().st_size
    for number in range(5):
        journal.reserve(str(number))
    assert (tmp_path / "journal").stat().st_size == size
    assert journal.may_have_started("0", sent_at)
    assert not journal.may_have_started("new", None)
    rebooted = Journal(f"{tmp_path}/journal", b"another boot", slots=4)
    assert rebooted.may_have_started("unsynced", journal.position)


def test_the_idle_timer_outlives_a_fault_and_logs_it(caplog):
    async def go_idle():
        presence = Presence(0.01)
        with presence.serving(None):
            pass
        with mock.patch.object(presence, "_unused", side_effect=[MemoryError("once"), 1]):
            return await asyncio.wait_for(presence.stopping, 10)

    assert asyncio.run(go_idle()) == "idle"
    assert "MemoryError: once" in caplog.text
