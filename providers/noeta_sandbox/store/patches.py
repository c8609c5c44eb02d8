"""From changes between manifests to the patch that a daemon applies."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

from noeta_sandbox.store.manifest import Change, Entry, Manifest, Root, order, read_pages
from noeta_sandbox.store.objects import CHUNK, Objects
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import drafts, patches
from noeta_sandbox_tools.wire.patches import State, Step

Changes = dict[Root, list[Change]]
#: Each root as the daemon and the user call it.
PLACES: dict[Root, str] = {"workspace": wire.WORKSPACE, "home": "~"}


def whole(objects: Objects, content: Manifest) -> Changes:
    return {
        root: [Change(entry.path, None, entry) for entry in read_pages(objects, pages)]
        for root, pages in content.roots.items()
    }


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


def encoded(
    objects: Objects, changes: Mapping[Root, list[Change]], mounts: Iterable[str] | None = None
) -> Iterator[bytes]:
    """With `mounts`, which are a new sandbox's, the patch fills that sandbox."""
    offsets: dict[str, int] = {}
    wanted = [change.new for each in changes.values() for change in each if _needs_content(change)]
    size = 0
    for entry in filter(None, wanted):
        if entry.content not in offsets:
            offsets[entry.content] = size
            size += entry.size - sum(length for _, length in entry.holes)

    def steps() -> Iterator[Step]:
        for root, each in changes.items():
            for change in each:
                path, old, new = change
                offset = offsets[new.content] if new and _needs_content(change) else None
                yield Step(PLACES[root], path, _state(old), _state(new), offset)

    plan = patches.Plan(size)
    if mounts is not None:
        plan = patches.Plan(size, tuple(PLACES[root] for root in changes), tuple(mounts))
    pending = bytearray()
    for pieces in itertools.chain([patches.head(plan, steps())], map(objects.read, offsets)):
        for piece in pieces:
            pending += piece
            if len(pending) >= CHUNK:
                yield bytes(pending)
                pending.clear()
    yield bytes(pending)


def _needs_content(change: Change) -> bool:
    _, old, new = change
    if new is None or not new.is_file:
        return False
    return not (old and old.is_file and (old.content, old.holes) == (new.content, new.holes))


def _state(entry: Entry | None) -> State | None:
    if entry is None:
        return None
    return State(entry.mode, entry.mtime_ns, entry.size, entry.content, entry.holes, entry.first)
