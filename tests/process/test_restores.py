"""What a restore writes, and what it leaves alone."""

import random

import pytest

from tests.support import random_trees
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


def test_home_is_restored_and_filled_only_by_a_checkpoint_that_has_it(provider):
    box = allocate(provider)
    box.out("echo 1 >file; mkdir ~/.config; echo 1 >~/.config/tool")
    plain = provider.checkpoint(box.id)
    whole = provider._backend.checkpoint(box.id, "", home=True)
    box.out("echo 2 | tee file ~/.config/tool ~/later")
    provider.restore(box.id, plain)
    assert box.out("cat file ~/.config/tool ~/later").split() == ["1", "2", "2"]
    replaced = provider.restore(box.id, whole)
    assert box.out("cat file ~/.config/tool; ls ~").split() == ["1", "1"]
    twin = Stock(provider.allocate("twin", spec(), checkpoint=replaced))
    assert twin.out("cat file ~/.config/tool ~/later").split() == ["1", "2", "2"]
