"""A checkpoint's list of files. This is a stored format.

Each root's entries are in the order of a walk, and cut into pages at places that depend on a path
alone. A page is an object, so checkpoints share those in which nothing changed.
"""

import itertools
import json
import stat
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, Self

from noeta_sandbox.errors import ProtocolError
from noeta_sandbox.store.objects import Objects
from noeta_sandbox_tools.wire import survey

Root = Literal["workspace", "home"]
FORMAT = 2
_KINDS = frozenset({stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO})
_NO_NAMES = frozenset({"", ".", ".."})


class Entry(NamedTuple):
    #: From the root. Bytes that are not UTF-8 are escaped as surrogates.
    path: str
    #: With the bits for its type: a file, a folder, a symlink or a FIFO.
    mode: int
    mtime_ns: int
    size: int = 0
    #: A file's object, or a symlink's target.
    content: str = ""
    #: Each stretch of a sparse file that its object leaves out, as an offset and a length.
    holes: tuple[tuple[int, int], ...] = ()
    #: For a hard link, the path of the file's first name. The other fields are that one's.
    first: str = ""

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Page(NamedTuple):
    name: str
    entries: int
    size: int


class Change(NamedTuple):
    path: str
    old: Entry | None
    new: Entry | None


class Manifest(NamedTuple):
    roots: dict[Root, list[Page]]

    @property
    def size(self) -> int:
        return sum(page.size for pages in self.roots.values() for page in pages)

    def encoded(self) -> bytes:
        return json.dumps({"format": FORMAT, "roots": self.roots}, sort_keys=True).encode()

    @classmethod
    def decoded(cls, data: bytes) -> Self:
        roots = json.loads(data)["roots"]
        return cls({root: [Page(*page) for page in pages] for root, pages in roots.items()})


def order(path: str) -> str:
    """A key that sorts paths as a walk meets them: each folder, then its content."""
    return path.replace("/", "\0")


class Walk:
    """Refuses entries that are not a tree: each comes once, in order, and inside a folder."""

    def __init__(self) -> None:
        self._key = ""
        #: The last folder that is still open, with a slash.
        self._inside = ""

    def step(self, path: str, mode: int, target: str) -> None:
        kind = mode & ~0o7777
        if kind not in _KINDS or bool(target) != (kind == stat.S_IFLNK):
            raise _no_tree(path, "is no file, folder, link or FIFO")
        self.pass_over(path, path, ends_in_folder=kind == stat.S_IFDIR)

    def pass_over(self, first: str, last: str, *, ends_in_folder: bool) -> None:
        """For a row of entries that was checked before."""
        start = first.rfind("/") + 1
        if first[start:] in _NO_NAMES or not self._inside.startswith(first[:start]):
            raise _no_tree(first, "is in no folder")
        if order(first) <= self._key:
            raise _no_tree(first, "is out of order")
        self._key = order(last)
        self._inside = f"{last}/" if ends_in_folder else last[: last.rfind("/") + 1]


def check(entries: Iterable[Entry]) -> None:
    walk, files = Walk(), dict[str, Entry]()
    for entry in entries:
        walk.step(entry.path, entry.mode, "" if entry.is_file else entry.content)
        if entry.first and files.get(entry.first) != entry._replace(path=entry.first, first=""):
            raise _no_tree(entry.path, "is a link to nothing")
        if entry.is_file:
            files[entry.path] = entry


def _no_tree(path: str, fault: str) -> ProtocolError:
    return ProtocolError(f"The sandbox's list of files is not valid: {path!r:.200} {fault}.")


def write_pages(objects: Objects, entries: Iterable[Entry]) -> list[Page]:
    pages: list[Page] = []
    held: list[Entry] = []
    for entry in entries:
        held.append(entry)
        if survey.ends_page(entry.path, len(held)):
            pages.append(write_page(objects, held))
            held = []
    return [*pages, write_page(objects, held)] if held else pages


def write_page(objects: Objects, entries: list[Entry]) -> Page:
    name = objects.add([json.dumps(entries, separators=(",", ":")).encode()])
    return Page(name, len(entries), sum(entry.size for entry in entries if not entry.first))


def read(objects: Objects, sha256: str) -> Manifest:
    return Manifest.decoded(b"".join(objects.read(sha256)))


def read_pages(objects: Objects, pages: Iterable[Page]) -> Iterator[Entry]:
    for page in pages:
        for path, mode, mtime_ns, size, content, holes, first in json.loads(
            b"".join(objects.read(page.name))
        ):
            yield Entry(path, mode, mtime_ns, size, content, tuple(map(tuple, holes)), first)


def changes(objects: Objects, old: list[Page], new: list[Page]) -> list[Change]:
    """In the order of a walk. It reads only the pages that differ."""
    shared = set(old) & set(new)
    before, after = (
        {
            entry.path: entry
            for entry in read_pages(objects, itertools.filterfalse(shared.__contains__, pages))
        }
        for pages in (old, new)
    )
    return [
        Change(path, before.get(path), after.get(path))
        for path in sorted(before.keys() | after.keys(), key=order)
        if before.get(path) != after.get(path)
    ]
