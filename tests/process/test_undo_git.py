"""Rewinds in a repository in which the user works too."""

import os

import pytest

from tests.support.chats import UndoChat
from tests.support.repositories import commit, git, subjects

pytestmark = pytest.mark.slow

COMMIT = "git add -A; git -c user.name=A -c user.email=a@example.com commit -qm"


@pytest.fixture
def work(tmp_path):
    (work := tmp_path.resolve() / "work").mkdir()
    git(work, "init", "-q")
    commit(work, "first", {"a": "0", "b": "0"})
    return work


@pytest.fixture
def chat(make_provider, tmp_path):
    return UndoChat(make_provider(), tmp_path)


def look(work):
    """`git status`, when it has something to note in the index."""
    before = (work / ".git/index").read_bytes()
    os.utime(work / "b", (0, (work / "b").stat().st_mtime - 10))
    status = git(work, "status", "--short")
    assert (work / ".git/index").read_bytes() != before
    return status.split()


def test_a_look_at_the_repository_does_not_keep_the_agents_commits(chat, work):
    with chat.client(work) as client:
        chat.start(client, f"printf 1 >a; {COMMIT} one")
        look(work)
        chat.turn(client, f"printf 2 >c; {COMMIT} two")
        look(work)
        rewound = chat.rewind(client, 0)
        assert (rewound.conflicts, subjects(work), look(work)) == ([], ["first"], [])
        assert client.rewind(chat.task, message_seq=rewound.undo_seq).conflicts == []
        assert (subjects(work), look(work)) == (["two", "one", "first"], [])
        git(work, "fsck")


def test_what_the_user_has_staged_stays(chat, work):
    with chat.client(work) as client:
        chat.start(client, f"printf 1 >a; {COMMIT} agent")
        git(work, "rm", "--cached", "b")  # it changes nothing but the index
        assert chat.rewind(client, 0).conflicts == ["/workspace/.git"]
    assert (subjects(work), git(work, "ls-files").split()) == (["agent", "first"], ["a"])


def test_the_users_commit_of_the_agents_work_stays(chat, work):
    with chat.client(work) as client:
        chat.start(client, "printf 1 >a; touch -d yesterday b; git status")
        commit(work, "user", {"a": "1", "mine": "user"})
        assert chat.rewind(client, 0).conflicts == []
    assert (subjects(work), look(work)) == (["user", "first"], ["M", "a"])
    assert (work / "a").read_text() == "0"


def test_a_synced_folder_keeps_the_users_commit_and_is_offered_no_undone_one(
    make_provider, tmp_path, work, caplog
):
    chat = UndoChat(make_provider(share_files=False, sync=True), tmp_path)
    with chat.client(work) as client:
        chat.start(client, f"printf 1 >a; {COMMIT} agent")
        commit(work, "user", {"a": "1", "mine": "user"})
        caplog.clear()
        rewound = chat.rewind(client, 0)
        assert (subjects(work), look(work), caplog.messages) == (["user", "first"], ["M", "a"], [])
        assert chat.run("git log --format=%s") == "first\n"
        client.rewind(chat.task, message_seq=rewound.undo_seq)
        assert (look(work), "1 new commit" in caplog.text) == ([], True)
