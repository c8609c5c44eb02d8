"""What a restore writes, and what it leaves alone."""

import contextlib
import random
import subprocess
from unittest import mock

import pytest
from noeta.sdk import MountSpec

from noeta_sandbox import CheckpointError
from noeta_sandbox.backends.local.staging import Staging
from tests.support import random_trees
from tests.support.folders import fill
from tests.support.processes import run
from tests.support.random_trees import reading
from tests.support.stock import Stock, allocate, spec


@pytest.mark.parametrize("seed", range(3))
def test_each_restore_gives_exactly_the_tree_of_its_checkpoint(provider, tmp_path, seed):
    box, dice, saved = allocate(provider, workspace=tmp_path), random.Random(seed), []
    for _ in range(30):
        for _ in range(dice.choice([0, 1, 3, 12])):
            random_trees.change(tmp_path, dice)
        before = reading(tmp_path)
        if not saved or dice.random() < 0.5:
            saved.append((provider.checkpoint(box.id), before))
        else:
            checkpoint, tree = dice.choice(saved)
            saved.append((provider.restore(box.id, checkpoint), before))
            assert reading(tmp_path) == tree


@contextlib.contextmanager
def just_before_applying(act):
    real, acts = Staging.apply, [act]

    def apply(staging):
        while acts:
            acts.pop()()
        return real(staging)

    with mock.patch.object(Staging, "apply", apply):
        yield


@pytest.fixture
def small_disk(tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", tmp_path]).returncode:
        pytest.skip("A FULL DISK IS NOT TESTED: that needs the right to mount")
    yield tmp_path
    run("umount", "--lazy", tmp_path)


def test_a_new_sandbox_gets_exactly_the_tree_and_no_mounted_home_is_touched(provider, tmp_path):
    source, home = fill(tmp_path / "source", {"a": ""}), fill(tmp_path / "home", {"mine": "1"})
    box, dice = allocate(provider, workspace=source), random.Random(0)
    for _ in range(150):
        random_trees.change(source, dice)
    box.out("touch ~/theirs")
    saved, before = provider.checkpoint(box.id, home=True), reading(home)
    mounted = spec(mounts=[MountSpec(str(home), "/home/agent")])
    twin = Stock(provider.allocate("twin", mounted, checkpoint=saved))
    [filled] = provider._backend.settings.state_dir.glob(f"processes/*/{twin.id}/root/workspace")
    assert reading(filled) == reading(source)
    assert reading(home) == before


def test_only_what_differs_is_written(provider):
    box = allocate(provider)
    box.out("mkdir d; echo 1 | tee d/same d/edited d/touched")
    saved = provider.checkpoint(box.id)
    box.out("echo 2 >d/edited; chmod 600 d/touched")
    stamps = "stat -c '%i %z' d/same; stat -c %i d/touched"
    before = box.out(stamps)
    provider.restore(box.id, saved)
    assert box.out(stamps) == before
    assert box.out("cat d/edited; stat -c %a d/touched").split() == ["1", "644"]


def test_a_file_with_a_name_elsewhere_keeps_its_mode_there(provider, tmp_path):
    folder = fill(tmp_path / "work", {"file": "1"})
    box = allocate(provider, workspace=folder)
    saved = provider.checkpoint(box.id)
    (tmp_path / "elsewhere").hardlink_to(folder / "file")
    (folder / "file").chmod(0o600)
    provider.restore(box.id, saved)
    assert box.out("stat -c %a file; cat file").split() == ["644", "1"]
    assert (tmp_path / "elsewhere").stat().st_mode & 0o777 == 0o600


DEEP = """
import os, sys
for _ in range(30):
    os.makedirs("n" * 200, exist_ok=True)
    os.chdir("n" * 200)
if sys.argv[1:]:
    open("file", "w").write(sys.argv[1])
    os.link("file", "link " + sys.argv[1])
print(open("file").read(), os.stat("file").st_nlink, *sorted(os.listdir()))
"""


def test_deep_paths_and_holes_come_back(provider):
    box, deep = allocate(provider), f"python3 -c '{DEEP}'"
    box.out(f"{deep} 1; echo x >sparse; truncate -s 500M sparse; echo y >>sparse")
    saved = provider.checkpoint(box.id)
    for damage in (f"{deep} 2; echo z >>sparse", "rm -r *"):
        box.out(damage)
        provider.restore(box.id, saved)
        assert box.out(deep) == "1 2 file link 1"
        size, blocks, end = box.out("stat -c '%s %b' sparse; tail -c 2 sparse").split()
        assert (int(size), end) == (500 * 2**20 + 2, "y")
        assert int(blocks) < 1000


def test_what_is_written_after_the_checkpoint_is_never_lost(provider, tmp_path, caplog):
    folder, outside = fill(tmp_path / "work", {"keep": ""}), fill(tmp_path / "out", {"file": "2"})
    box = allocate(provider, workspace=folder, mounts=[MountSpec(str(outside), "/outside")])
    box.out("mkdir swapped; echo 1 | tee edited back-dated plain deleted; printf 1 >swapped/file")
    saved = provider.checkpoint(box.id)
    box.out("mkdir new; rm deleted; echo 2 | tee edited back-dated plain added unreadable new/old")
    box.out("printf 2 >swapped/file; truncate -s 1M holes")
    late = """
        echo late | tee edited deleted added new/late unreadable; chmod 0 unreadable
        touch -r back-dated /tmp/time; echo 3 >back-dated; touch -r /tmp/time back-dated
        printf late | dd of=holes bs=1 seek=5000 conv=notrunc; rm -r swapped; ln -s /outside swapped
    """
    with just_before_applying(lambda: box.out(late)):
        provider.restore(box.id, saved)
    assert box.out("cat edited deleted added new/*").split() == ["late"] * 4
    assert box.out("cat back-dated plain; tr -d '\\0' <holes").split() == ["3", "1", "late"]
    assert (folder / "unreadable").exists()
    assert (outside / "file").read_text() == "2"
    assert "/workspace/edited" in caplog.text


def test_mounts_below_are_left_alone_and_a_socket_is_no_obstacle(provider, tmp_path):
    other = allocate(provider, "other")
    other.out("mkdir -p a/inner; echo theirs >a/inner/file; touch b")
    inner, locked = fill(tmp_path / "inner", {"file": "1"}), fill(tmp_path / "ro", {"file": "1"})
    mounts = [
        MountSpec(str(inner), "/workspace/a/inner"),
        MountSpec(str(locked), "/workspace/c/ro", "ro"),
    ]
    box = allocate(provider, mounts=mounts)
    bind = "import socket; [socket.socket(socket.AF_UNIX).bind(p) for p in ('b', 'run/socket')]"
    box.out(f'mkdir run; touch c/later; python3 -c "{bind}"')
    provider.restore(box.id, provider.checkpoint(other.id))
    assert box.out("find . -type f | sort; ls").split() == [
        *("./a/inner/file", "./b", "./c/ro/file", "a", "b", "c")
    ]
    assert (inner / "file").read_text() == "1"


def test_a_read_only_workspace_is_refused(provider, tmp_path):
    box = allocate(provider, mounts=[MountSpec(str(tmp_path), "/workspace", "ro")])
    saved = provider.checkpoint(box.id)
    (tmp_path / "later").touch()
    with pytest.raises(CheckpointError, match=r"Nothing was restored.*read-only"):
        provider.restore(box.id, saved)


@pytest.mark.parametrize("when", ["before", "meanwhile"])
def test_a_full_disk_leaves_the_files_as_they_were(provider, small_disk, when):
    (folder := small_disk / "work").mkdir()
    box = allocate(provider, workspace=folder)
    box.out("echo 1 >a; head -c 2M /dev/urandom >big")
    saved = provider.checkpoint(box.id)
    box.out("rm big; echo 2 >a; mkdir new; touch new/file")
    before, filler = reading(folder), small_disk / "filler"

    def take_the_room():
        filler.write_bytes(bytes(3 * 2**20))

    with just_before_applying(take_the_room), pytest.raises(CheckpointError) as failure:
        if when == "before":
            take_the_room()
        provider.restore(box.id, saved)
    assert ("Nothing was restored" in str(failure.value)) == (when == "before")
    assert reading(folder) == before
    assert box.out("find /var/lib/noeta-sandbox -name '*.staged'") == ""
    filler.unlink()
    provider.restore(box.id, saved)
    assert box.out("cat a; ls").split() == ["1", "a", "big"]


def test_home_is_restored_and_filled_only_by_a_checkpoint_that_has_it(provider):
    box = allocate(provider)
    box.out("echo 1 >file; mkdir ~/.config; echo 1 >~/.config/tool")
    plain = provider.checkpoint(box.id)
    whole = provider.checkpoint(box.id, home=True)
    box.out("echo 2 | tee file ~/.config/tool ~/later")
    provider.restore(box.id, plain)
    assert box.out("cat file ~/.config/tool ~/later").split() == ["1", "2", "2"]
    replaced = provider.restore(box.id, whole)
    assert box.out("cat file ~/.config/tool; ls ~").split() == ["1", "1"]
    twin = Stock(provider.allocate("twin", spec(), checkpoint=replaced))
    assert twin.out("cat file ~/.config/tool ~/later").split() == ["1", "2", "2"]


def test_a_home_in_the_workspace_is_filled_with_it(provider):
    inside = {"env": {"HOME": "/workspace"}}
    box = allocate(provider, **inside)
    assert box.out("echo 1 >~/file; echo $HOME") == "/workspace"
    saved = provider.checkpoint(box.id, home=True)
    assert Stock(provider.allocate("twin", spec(**inside), checkpoint=saved)).out("cat file") == "1"
