"""From changes between manifests to the patch that a daemon applies."""

import itertools
from collections.abc import Iterable, Iterator

from noeta_sandbox.store.manifest import Change, Entry, Manifest, Root, order, read_pages
from noeta_sandbox.store.objects import Objects
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import drafts, patches
from noeta_sandbox_tools.wire.patches import State, Step

Changes = dict[Root, list[Change]]
#: Each root as the daemon and the user call it.
PLACES: dict[Root, str] = {"workspace": wire.WORKSPACE, "home": "~"}
_WORTH_A_WRITE = 64 * 1024


def with_folders(changes: list[Change], entries: Iterable[Entry]) -> list[Change]:
    """Adds the folders in which something changes, which must keep their modes and times."""
    paths = {change.path for change in changes}
    folders = {path.rpartition("/")[0] for path in paths} - paths - {""}
    kept = [
        Change(one.path, one, one) for one in (entries if folders else ()) if one.path in folders
    ]
    return sorted([*changes, *kept], key=lambda change: order(change.path))


def is_draft(path: str) -> bool:
    """Whether it is the temporary file of a patch that was cut short."""
    return path.rpartition("/")[2].startswith(drafts.PREFIX)


def encoded(objects: Objects, changes: Changes) -> Iterator[bytes]:
    offsets: dict[str, int] = {}
    steps, size = [], 0
    for root, each in changes.items():
        for change in each:
            step = Step(PLACES[root], change.path, _state(change.old), _state(change.new))
            if step.new and _needs_content(change):
                if step.new.content not in offsets:
                    offsets[step.new.content], size = size, size + step.new.stored_size
                step = step._replace(offset=offsets[step.new.content])
            steps.append(step)
    plan = patches.Plan(size, tuple(PLACES[root] for root in changes))
    return _whole(objects, patches.head(plan, steps), offsets)


def filling(objects: Objects, content: Manifest, mounts: Iterable[str]) -> Iterator[bytes]:
    """For a new sandbox with these `mounts`. It cannot look back, so equal files come twice."""
    names: list[str] = []

    def steps() -> Iterator[Step]:
        size = 0
        for root, pages in content.roots.items():
            for entry in read_pages(objects, pages):
                new, offset = _state(entry), None
                if new and entry.is_file and not entry.first:
                    offset, size = size, size + new.stored_size
                    names.append(entry.content)
                yield Step(PLACES[root], entry.path, None, new, offset)

    plan = patches.Plan(0, tuple(PLACES[root] for root in content.roots), tuple(mounts))
    return _whole(objects, patches.head(plan, steps()), names)


def _whole(objects: Objects, head: Iterable[bytes], names: Iterable[str]) -> Iterator[bytes]:
    """Each piece costs a write, so small ones go together. A large one is not copied."""
    held, size = [], 0
    for piece in itertools.chain(head, itertools.chain.from_iterable(map(objects.read, names))):
        held.append(piece)
        if (size := size + len(piece)) >= _WORTH_A_WRITE:
            yield b"".join(held)
            held, size = [], 0
    yield b"".join(held)


def _needs_content(change: Change) -> bool:
    _, old, new = change
    if new is None or not new.is_file:
        return False
    return not (old and old.is_file and (old.content, old.holes) == (new.content, new.holes))


def _state(entry: Entry | None) -> State | None:
    if entry is None:
        return None
    return State(entry.mode, entry.mtime_ns, entry.size, entry.content, entry.holes, entry.first)
