"""Undoing the agent's turns in a folder where the user works too."""

import random
import stat
from unittest import mock

import pytest

from noeta_sandbox import CheckpointError
from noeta_sandbox.backends.local.restores import Restores
from tests.process.test_restores import just_before_applying
from tests.support import random_trees
from tests.support.stock import allocate

COMMIT = "git add -A; git -c user.name=a -c user.email=a@b commit -qm"


def contents(root):
    return {path: (mode, held) for path, (mode, _, held, _) in random_trees.reading(root).items()}


def differing(one, other):
    return {path for path in one.keys() | other.keys() if one.get(path) != other.get(path)}


def turn(provider, box, work):
    before = provider.checkpoint(box.id).checkpoint_id
    box.out(work)
    return before, provider.checkpoint(box.id).checkpoint_id


def modelled(now, turns):
    """One path at a time, until nothing more can go back. Each turn is (before, after, next)."""
    tree, users = dict(now), set()
    for before, after, later in reversed(turns):
        users |= differing(after, later)
        pending = differing(before, after) - users
        while ready := [path for path in pending if fits(tree, path, before.get(path))]:
            pending.remove(path := min(ready))
            tree.pop(path, None)
            tree |= {path: before[path]} if path in before else {}
        users |= pending
    return tree


def fits(tree, path, entry):
    parent = path.rpartition("/")[0]
    if entry and parent and not stat.S_ISDIR(tree.get(parent, [0])[0]):
        return False
    return (entry and stat.S_ISDIR(entry[0])) or not any(p.startswith(f"{path}/") for p in tree)


@pytest.mark.parametrize("seed", range(3))
def test_a_revert_agrees_with_a_model(provider, tmp_path, seed):
    box, dice = allocate(provider, workspace=tmp_path), random.Random(seed)

    def work(counts):
        for _ in range(dice.choice(counts)):
            random_trees.change(tmp_path, dice, links=False)
        return contents(tmp_path)

    now = work([25])
    for _ in range(6):
        steps, turns, users = [], [], set()
        for _ in range(dice.randint(1, 3)):
            start = provider.checkpoint(box.id).checkpoint_id
            before, after = now, work([2, 10])
            steps.append((start, provider.checkpoint(box.id).checkpoint_id))
            now = work([0, 2, 6])
            turns.append((before, after, now))
            users |= differing(after, now)
        conflicts = provider._backend.revert(box.id, steps).conflicts
        expected, now = modelled(now, turns), contents(tmp_path)
        assert now == expected
        # Whatever is not as it was at first is the user's doing, is told of, or holds their file.
        for path in differing(turns[0][0], now) - users:
            told = f"/workspace/{path}".encode(errors="backslashreplace").decode()
            assert told in conflicts or any(other.startswith(f"{path}/") for other in users)
        assert users or not conflicts


def test_a_step_with_no_end_lasts_until_the_next_or_until_now(provider):
    box = allocate(provider)
    steps = [(turn(provider, box, f"echo {n} >>file")[0], None) for n in range(3)]
    assert provider._backend.revert(box.id, steps[1:]).conflicts == []
    assert box.out("cat file") == "0"
    with pytest.raises(CheckpointError, match="From 1 to"):
        provider._backend.revert(box.id, [])


@pytest.mark.parametrize("when", ["never", "before", "meanwhile", "after the host died"])
def test_a_repository_goes_back_whole_or_not_at_all(make_provider, when):
    provider = make_provider(reap_interval=0)
    box = allocate(provider)
    box.out(f"git init -q; echo 0 >file; {COMMIT} first")
    step = turn(provider, box, f"echo 1 >file; {COMMIT} agent")
    if when == "before":
        box.out("git branch users")
    if when == "after the host died":
        with mock.patch.object(Restores, "_apply", return_value=[]):
            provider._backend.revert(box.id, [step])
        box.out("git branch users")
        provider.attach(box.id)
    else:
        late = f"{COMMIT} user --allow-empty" if when == "meanwhile" else "true"
        with just_before_applying(lambda: box.out(late)):
            conflicts = provider._backend.revert(box.id, [step]).conflicts
        assert conflicts == ["/workspace/.git"] * (when != "never")
    log = box.out("git fsck --no-dangling && git log --all --format=%s; cat file").split()
    assert log == ["user"] * (when == "meanwhile") + ["agent"] * (when != "never") + ["first", "0"]
