"""Finding files without holding a folder's listing in memory, as `pathlib` and `os.walk` would.

A yielded `None` is a pause in long work. What cannot be read is passed over.
"""

import errno
import fnmatch
import os
import re
from collections.abc import Iterable, Iterator

from noeta_sandbox_tools.wire.debug import ignored, ignoring

# Each is remembered, so that a loop of symlinks ends.
_MAX_FOLDERS = 100_000
_ANY_DEPTH = "**"

# A path, and the indexes of the pattern's parts that what is in it may match.
_Place = tuple[str, set[int]]


class Pattern:
    """A glob by the rules of Python 3.11's `pathlib`."""

    def __init__(self, text: str) -> None:
        if text.startswith("/"):
            raise ValueError("Non-relative patterns are unsupported")
        self._parts = [part for part in text.split("/") if part not in ("", ".")]
        if not self._parts and not text.endswith("/"):
            raise ValueError(f"Unacceptable pattern: {text!r}")
        if any(_ANY_DEPTH in part and part != _ANY_DEPTH for part in self._parts):
            raise ValueError("Invalid pattern: '**' can only be an entire path component")
        self._only_folders = text.endswith("/")
        self._wildcards = {
            index: re.compile(fnmatch.translate(part)).match
            for index, part in enumerate(self._parts)
            if part != _ANY_DEPTH and set(part) & set("*?[")
        }

    def matches(self, base: str) -> Iterator[str | None]:
        """Follows all the ways to match at once, so that no path is found twice."""
        stack: list[Iterator[_Place]] = [iter([(base, {0})] if os.path.isdir(base) else [])]
        while stack:
            if (place := next(stack[-1], None)) is None:
                stack.pop()
                continue
            path, indexes = place
            for index, part in enumerate(self._parts):
                if part == _ANY_DEPTH and index in indexes:
                    indexes.add(index + 1)
            yield path if len(self._parts) in indexes else None
            if indexes := indexes - {len(self._parts)}:
                stack.append(self._inside(path, indexes))

    def _inside(self, folder: str, indexes: set[int]) -> Iterator[_Place]:
        deep = {index for index in indexes if self._parts[index] == _ANY_DEPTH}
        wild = indexes & self._wildcards.keys()
        exact = indexes - deep - wild
        unseen = {self._parts[index] for index in exact}

        def advance(name: str, path: str, among: set[int], is_folder: bool) -> set[int]:
            return {
                index + 1
                for index in among
                if (is_folder or (index + 1 == len(self._parts) and not self._only_folders))
                and (
                    self._wildcards[index](name)
                    if index in wild
                    else name == self._parts[index] and os.path.exists(path)
                )
            }

        for entry in _listing(folder) if deep or wild else ():
            unseen.discard(entry.name)
            is_folder = _is_folder(entry)
            reached = advance(entry.name, entry.path, indexes - deep, is_folder)
            yield entry.path, reached | deep if is_folder and not entry.is_symlink() else reached
        for name in unseen:  # such as ".."
            path = os.path.join(folder, name)
            yield path, advance(name, path, exact, os.path.isdir(path))


def files_below(roots: Iterable[str]) -> Iterator[str | None]:
    """Through symlinks, and each folder once."""
    visited: set[int] = set()
    stack: list[Iterator[str]] = [filter(os.path.isdir, roots)]
    while stack:
        if (path := next(stack[-1], None)) is None:
            stack.pop()
        elif os.path.isfile(path):
            yield path
        else:
            with ignoring(OSError):
                status = os.stat(path)
                if (identity := status.st_dev << 64 | status.st_ino) not in visited:
                    visited.add(identity)
                    stack.append(entry.path for entry in _listing(path))
            if len(visited) > _MAX_FOLDERS:
                fault = f"There are over {_MAX_FOLDERS:,} folders to search. Move some away"
                raise OSError(errno.EFBIG, fault, path)
            yield None


def _listing(folder: str) -> Iterator[os.DirEntry[str]]:
    with ignoring(OSError), os.scandir(folder) as listing:
        yield from listing


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a loop of symlinks, or one into a closed folder
        ignored()
        return False
