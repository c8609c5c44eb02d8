"""Undoing stretches of a tree's history, and keeping what happened between and after them."""

import collections
import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

from noeta_sandbox.store.manifest import Change, Entry, order
from noeta_sandbox_tools.wire import git_index

#: Gives the content of an object.
Read = Callable[[str], Iterable[bytes]]


class Stretch(NamedTuple):
    #: What to undo, in the order of a walk.
    within: list[Change]
    #: What others changed from its end until the next one began, or until now.
    after: list[Change]


def unit_of(path: str) -> str:
    """The `.git` that a path is part of, if any. Half of one would be a broken repository."""
    before, found, _ = f"/{path}/".partition("/.git/")
    return f"{before}/.git"[1:] if found else ""


def is_same(one: Entry | None, other: Entry | None) -> bool:
    """A new time alone is nobody's work."""
    if one is None or other is None:
        return one is other
    return (one.mode, one.content, one.holes) == (other.mode, other.content, other.holes)


def is_on_the_way(found: Entry | None, wanted: Entry | None) -> bool:
    """A patch sets the modes of folders last."""
    return is_same(found, wanted) or all(one and one.is_folder for one in (found, wanted))


def revert(
    now: Iterable[Entry], stretches: Sequence[Stretch], read: Read, spared: Collection[str] = ()
) -> tuple[list[Change], list[str]]:
    """The changes to make, and the paths that keep what others did to them.

    The latest stretch is undone first, so such a path ends as the others last left it. The
    `spared` paths count as changed by others; "" or a last `/` means all of a folder.
    """
    tree = _Tree(now, read)
    folders = tuple(path for path in spared if path[-1:] in ("", "/"))
    changed = (change.path for stretch in stretches for change in stretch.within if folders)
    tree.spare([*spared, *(path for path in changed if f"{path}/".startswith(folders))])
    for stretch in reversed(stretches):
        tree.undo(stretch)
    return tree.changes(), sorted(tree.conflicts, key=order)


class _Tree:
    def __init__(self, entries: Iterable[Entry], read: Read) -> None:
        self._staged = functools.cache(lambda name: git_index.staged(b"".join(read(name))))
        self._entries = {entry.path: entry for entry in entries}
        self._children = collections.Counter(map(_parent, self._entries))
        self._was: dict[str, Entry | None] = {}
        #: Paths and repositories in which others have worked.
        self._theirs: set[str] = set()
        self.conflicts: set[str] = set()

    def spare(self, paths: Iterable[str]) -> None:
        self._theirs.update(unit_of(path) or path for path in paths)

    def undo(self, stretch: Stretch) -> None:
        for path, old, new in stretch.after:
            if self._differ(old, new):
                self._theirs.add(unit_of(path) or path)
        ours = []
        for change in stretch.within:
            if (unit := unit_of(change.path) or change.path) in self._theirs:
                self._leave(change, unit)
            else:
                ours.append(change)
        filled = set()
        for change in reversed(ours):
            if change.old and change.old.is_folder:
                continue
            if self._children[change.path]:
                filled.add(change.path)
            elif change.old is None:
                self._set(change.path, None)
        for change in itertools.filterfalse(lambda change: change.old is None, ours):
            parent = self._entries.get(folder := _parent(change.path))
            if change.path in filled or (folder and not (parent and parent.is_folder)):
                self._leave(change, unit_of(change.path) or change.path)
            else:
                self._set(change.path, change.old)
        self._theirs |= filled

    def changes(self) -> list[Change]:
        found = (Change(path, was, self._entries.get(path)) for path, was in self._was.items())
        changed = (change for change in found if change.old != change.new)
        return sorted(changed, key=lambda change: order(change.path))

    def _differ(self, one: Entry | None, other: Entry | None) -> bool:
        """To look at a repository is no work either, though git then writes its index anew."""
        if is_same(one, other):
            return False
        if not (one and other and _may_be_index(one) and _may_be_index(other)):
            return True
        staged = self._staged(one.content)
        return staged is None or staged != self._staged(other.content)

    def _leave(self, change: Change, unit: str) -> None:
        self._theirs.add(unit)
        path, old, new = change
        if self._differ(old, new) and self._differ(old, self._entries.get(path)):
            self.conflicts.add(unit)

    def _set(self, path: str, entry: Entry | None) -> None:
        was = self._entries.pop(path, None)
        self._was.setdefault(path, was)
        self._children[_parent(path)] += (entry is not None) - (was is not None)
        if entry:
            self._entries[path] = entry


def _may_be_index(entry: Entry) -> bool:
    return git_index.may_be_one(entry.path, entry.mode, entry.size) and not entry.holes


def _parent(path: str) -> str:
    return path.rpartition("/")[0]
