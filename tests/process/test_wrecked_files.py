"""An agent that has wrecked its files is the one that must be taken back."""

import os
import signal
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from noeta_sandbox import SandboxError
from tests.support.chats import UndoChat
from tests.support.folders import fill, read
from tests.support.manifests import entries, stored
from tests.support.process_engine import send_signal
from tests.support.stock import Stock, allocate, spec

TREE = "mkdir -p a/b/c ~/d; echo 1 | tee top a/b/c/deep a/b/same ~/d/file; ln top a/link"
LISTING = "find /workspace ~ -mindepth 1 -printf '%p %m %n %T@\\n' | sort; cat top a/b/c/deep"


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize(
    "wreck",
    [
        "chmod 0 . ~",
        "chmod -R a-w . ~",
        "cd /; find /workspace ~ -depth -exec chmod 0 {} +",
        "echo 2 | tee top a/b/c/deep a/new; cd /; find /workspace ~ -depth -exec chmod 200 {} +",
        "chmod 400 a/b; chmod 100 a",
        "rm -rf /workspace ~",
    ],
)
def test_a_wreck_is_saved_as_it_is_and_undone(provider, wreck):
    box = allocate(provider)
    box.out(TREE)
    before, saved = box.out(LISTING), provider.checkpoint(box.id, home=True)
    box.out(wreck)
    wrecked = provider.checkpoint(box.id, home=True)
    replaced = provider.restore(box.id, saved)
    assert replaced.sha256 == wrecked.sha256
    assert box.out(LISTING) == before
    box.out("mkdir new ~/new")
    provider.restore(box.id, replaced)
    assert provider.checkpoint(box.id, home=True).sha256 == wrecked.sha256
    twin = Stock(provider.allocate("twin", spec(), checkpoint=wrecked))
    assert entries(provider, provider.checkpoint(twin.id)) == entries(provider, wrecked)


@pytest.mark.slow
def test_a_turn_that_locks_everything_is_rewound(provider, tmp_path):
    chat, work = UndoChat(provider, tmp_path), fill(tmp_path.resolve() / "work", {"d/a": "0"})
    with chat.client(work) as client:
        chat.start(client)
        chat.turn(client, "printf 1 >d/a; rm -rf ~; chmod 0 d/a d .")
        assert mode(work) == 0
        assert chat.rewind(client, 1).conflicts == []
        assert chat.run("cat d/a; ls -d ~") == "0/home/agent\n"


@pytest.mark.slow
def test_the_remedy_for_a_turn_that_wrote_too_much_works(make_provider, tmp_path):
    chat = UndoChat(make_provider(max_archive_size="1m"), tmp_path)
    with chat.client(work := fill(tmp_path.resolve() / "work", {"a": "0"})) as client:
        chat.start(client)
        chat.turn(client, "printf 1 >a; mkdir out; head -c 2M /dev/zero >out/big")
        with pytest.raises(SandboxError, match=r"max_archive_size.*'/workspace/out' \(2,097,152"):
            chat.rewind(client, 1)
        assert (work / "a").read_text() == "1"
        chat.run("rm out/big")
        chat.rewind(client, 1)
        assert read(work) == {"a": "0"}


def test_a_file_is_restored_below_folders_that_stay_locked(provider):
    box = allocate(provider)
    box.out(f"{TREE}; chmod 0 a/b a")
    saved = provider.checkpoint(box.id)
    box.out("chmod 700 a a/b; echo 2 >a/b/c/deep; chmod 0 a/b a")
    assert stored(provider, provider.restore(box.id, saved))["a/b/c/deep"] == b"2\n"
    assert provider.checkpoint(box.id).sha256 == saved.sha256


@pytest.mark.slow
@pytest.mark.skipif(os.getuid(), reason="only root sees into a locked folder")
def test_a_daemon_killed_as_it_reads_leaves_no_folder_unlocked(provider, tmp_path):
    box, inner = allocate(provider, workspace=tmp_path), tmp_path / "a" / "b"
    box.out("mkdir -p a/b; (cd a/b; seq 5000 | xargs touch); chmod 0 a/b a")
    with ThreadPoolExecutor() as pool:
        taking = pool.submit(provider.checkpoint, box.id)
        while not mode(inner):
            assert not taking.done()
        send_signal(box.id, signal.SIGKILL)
        taking.exception()
    provider.checkpoint(box.id)
    assert (mode(inner), mode(inner.parent)) == (0, 0)


@pytest.mark.skipif(os.getuid(), reason="only root can make another user's files")
def test_what_is_private_to_another_user_is_named_and_never_touched(provider, tmp_path, caplog):
    fill(tmp_path, {"mine": "1", "db/rows": "1", "key": "1"})
    box = allocate(provider, workspace=tmp_path)
    saved = provider.checkpoint(box.id)
    theirs = {"db/rows": "2", "key": "2", "new/db/rows": "2", "new/key": "2"}
    fill(tmp_path, theirs | {"mine": "2"})
    for name in ("db", "key", "new/db", "new/key"):
        os.chown(tmp_path / name, 999, 999)
        os.chmod(tmp_path / name, 0o700)
    assert stored(provider, provider.checkpoint(box.id))["mine"] == b"2"
    provider.restore(box.id, saved)
    assert box.out("cat mine") == "1"
    assert {name: (tmp_path / name).read_text() for name in theirs} == theirs
    assert caplog.text.count("cannot read another user's ['/workspace/db', '/workspace/key'") == 1


@pytest.mark.skipif(os.getuid(), reason="only root can make another user's files")
def test_the_remedy_for_another_users_changed_folder_works(provider, tmp_path):
    os.chown(fill(tmp_path, {"mine": "1", "logs/log": "1"}) / "logs", 999, 999)
    box = allocate(provider, workspace=tmp_path)
    saved = provider.checkpoint(box.id)
    fill(tmp_path, {"mine": "2", "logs/log": "2"})
    with pytest.raises(SandboxError, match=r"Nothing was restored.*unreadable.*/workspace/logs"):
        provider.restore(box.id, saved)
    (tmp_path / "logs").chmod(0o700)
    provider.restore(box.id, saved)
    assert read(tmp_path) == {"mine": "1", "logs/log": "2"}
