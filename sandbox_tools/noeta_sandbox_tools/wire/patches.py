"""A patch: the paths in which two trees differ, and the content that the second one needs.

After `MAGIC` come lines of JSON: a `Plan`, then each `Step` in the order of a walk. After an empty
line comes the content.
"""

import json
import stat
from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple

#: No tar begins so.
MAGIC = b"\0patch\n"
#: A longer token is that of a patch which takes back the one whose token it begins with.
TOKEN_LENGTH = 16


class State(NamedTuple):
    mode: int
    mtime_ns: int
    size: int = 0
    #: The SHA-256 of a file without its holes, or a symlink's target.
    content: str = ""
    holes: tuple[tuple[int, int], ...] = ()
    #: For a hard link, the path of the file's first name.
    first: str = ""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def stored_size(self) -> int:
        return self.size - sum(length for _, length in self.holes)

    def stretches(self) -> Iterator[tuple[int, int]]:
        """The offset and the length of all that is not a hole."""
        position = 0
        for offset, length in (*self.holes, (self.size, 0)):
            if offset > position:
                yield position, offset - position
            position = offset + length

    def has_content_of(self, other: "State") -> bool:
        kinds = stat.S_IFMT(self.mode), stat.S_IFMT(other.mode)
        return (kinds[0], self.content, self.holes) == (kinds[1], other.content, other.holes)


class Step(NamedTuple):
    """A folder whose entries change has one too, for its mode and time."""

    #: `/workspace` or `~`.
    root: str
    path: str
    old: State | None
    new: State | None
    #: Where the new file begins in the content. None if the old one holds the same, or in a
    #: patch that fills, if its first name does.
    offset: int | None = None


class Plan(NamedTuple):
    #: The length of the content, in a patch that is staged.
    size: int
    #: Those that it is for. In a new sandbox, the steps name all that may remain in them.
    roots: tuple[str, ...] = ()
    #: The targets of its mounts. A root in one of them is not the sandbox's own to fill.
    mounts: tuple[str, ...] = ()


def head(plan: Plan, steps: Iterable[Step]) -> Iterator[bytes]:
    yield MAGIC + json.dumps(plan).encode() + b"\n"
    for step in steps:
        yield json.dumps(step, separators=(",", ":")).encode() + b"\n"
    yield b"\n"


def is_patch(file: IO[bytes]) -> bool:
    file.seek(0)
    return file.read(len(MAGIC)) == MAGIC


def read_head(file: IO[bytes]) -> tuple[Plan, Iterator[Step]]:
    """Once the steps are used up, the file is at its content."""
    if not is_patch(file):
        raise ValueError("this is no patch")
    size, roots, mounts = json.loads(file.readline())
    return Plan(size, tuple(roots), tuple(mounts)), map(_step, iter(file.readline, b"\n"))


def _step(line: bytes) -> Step:
    root, path, old, new, offset = json.loads(line)
    step = Step(root, path, _state(old), _state(new), offset)
    for name in filter(None, (path or ".", step.new and step.new.first)):
        if "\0" in name or not {"", ".", ".."}.isdisjoint(name.split("/")):
            raise ValueError(f"{name!r} leads out of the folder")
    return step


def _state(fields: list[Any] | None) -> State | None:
    if fields is None:
        return None
    mode, mtime_ns, size, content, holes, first = fields
    return State(mode, mtime_ns, size, content, tuple(map(tuple, holes)), first)
