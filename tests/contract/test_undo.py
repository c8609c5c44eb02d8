"""`checkpoint_turns` on each engine. tests/process/test_undo.py has the finer points."""

import pytest

from tests.support.chats import UndoChat
from tests.support.folders import fill, read

pytestmark = pytest.mark.slow


def test_another_client_rewinds_files_home_and_jobs_and_keeps_the_users_edits(
    make_provider, tmp_path
):
    work = fill(tmp_path.resolve() / "work", {"site": "good", "notes": "old"})
    first = UndoChat(make_provider(sync=True), tmp_path)
    with first.client(work) as client:
        first.start(client, "printf 1 >~/h")
        first.turn(client, "rm site; printf x >junk; printf x >both; printf 2 >~/h; sleep 99 &")
        fill(work, {"notes": "user", "both": "user"})

        chat = UndoChat(make_provider(sync=True), tmp_path)
        chat.task = first.task
        with chat.client(work) as other:
            assert chat.rewind(other, 1).conflicts == ["/workspace/both"]
            assert read(work) == {"site": "good", "notes": "user", "both": "user"}
            assert chat.turn(other, "cat ~/h; pgrep -x sleep; true") == ["1"]


def test_a_fork_has_the_files_of_its_turn_and_keeps_its_work_to_itself(make_provider, tmp_path):
    work = fill(tmp_path.resolve() / "work", {"a": "0"})
    chat = UndoChat(make_provider(sync=True), tmp_path)
    with chat.client(work) as client:
        chat.start(client, "printf 1 | tee a ~/h")
        chat.turn(client, "printf 2 | tee a ~/h")
        fork = chat.fork(client, 1)
        assert chat.turn(client, "cat a ~/h; printf f | tee a ~/h >new", fork) == ["11"]
        assert chat.turn(client, "cat * ~/h") == ["22"]
    assert read(work) == {"a": "2"}
