"""Files that are named by the SHA-256 of their content, which is always computed here."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.errors import CheckpointError
from noeta_sandbox.store.disk import make_durable, names_in, refresh
from noeta_sandbox.store.layout import Layout

CHUNK = 1024**2


class Objects:
    """The store as one lease sees it. What is added is private, and ends with it, unless published.

    Threads may add and read at once.
    """

    def __init__(self, layout: Layout, lease: Path) -> None:
        self._layout = layout
        #: For the holder's own files too. It is on the store's file system, and never left behind.
        self.scratch = lease
        self._numbers = itertools.count()
        self._new: dict[str, str] = {}
        self._found: set[str] = set()
        self._refreshed: set[str] = set()

    def add(self, chunks: Iterable[bytes]) -> str:
        rest, digest, held, size = iter(chunks), hashlib.sha256(), [], 0
        for chunk in rest:
            digest.update(chunk)
            held.append(bytes(chunk))
            if (size := size + len(chunk)) > CHUNK:
                break
        is_whole = size <= CHUNK
        if is_whole and self._has(digest.hexdigest()):
            return digest.hexdigest()
        path = f"{self.scratch}/{next(self._numbers)}"
        with open(path, "xb", opener=_private) as file:
            file.writelines(held)
            for chunk in rest:
                digest.update(chunk)
                file.write(chunk)
        name = digest.hexdigest()
        if (not is_whole and self._has(name)) or self._new.setdefault(name, path) != path:
            os.unlink(path)
        return name

    def read(self, name: str) -> Iterator[bytes]:
        """Raises at the end if the content was not what its name says."""
        digest = hashlib.sha256()
        with self._open(name) as file:
            # A buffer that is larger than the file would be fresh memory each time.
            size = min(os.fstat(file.fileno()).st_size + 1, CHUNK)
            while chunk := file.read(size):
                digest.update(chunk)
                yield chunk
        if digest.hexdigest() != name:
            raise self._fault(name, "is damaged. Use another checkpoint.")

    def exists(self, name: str) -> bool:
        return any(map(os.path.exists, self._places(name)))

    def publish(self) -> None:
        """An object gets its name only when it is on the disk, since others then count on it."""
        make_durable(self._new.values())
        folders = {f"{self._layout.objects}/{name[:2]}" for name in (*self._new, *self._found)}
        for folder in folders:
            with ignoring(FileExistsError):
                os.mkdir(folder, 0o700)
        for name in list(self._new):
            os.replace(self._new.pop(name), self._layout.object(name))
        make_durable([*folders, self._layout.objects])

    def _has(self, name: str) -> bool:
        """A stored copy counts only if it is sound. Otherwise ours will replace it."""
        if name in self._new or name in self._found:
            return True
        if name[:2] not in self._refreshed:
            refresh(f"{self._layout.objects}/{name[:2]}")
            self._refreshed.add(name[:2])
        if not os.path.exists(path := self._layout.object(name)):
            return False
        with ignoring(OSError), open(path, "rb", buffering=0) as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == name:
                self._found.add(name)
        return name in self._found

    def _open(self, name: str) -> IO[bytes]:
        for path in self._places(name):
            with ignoring(FileNotFoundError):
                return open(path, "rb", buffering=0)
        raise self._fault(name, "is missing. Use the state_dir that took it.")

    def _places(self, name: str) -> Iterator[str]:
        yield self._new.get(name) or self._layout.object(name)
        # A sweep may have condemned it, and may put it back at any moment.
        for batch in names_in(self._layout.condemned):
            refresh(self._layout.condemned / batch)
            yield f"{self._layout.condemned}/{batch}/{name}"
        refresh(f"{self._layout.objects}/{name[:2]}")
        yield self._layout.object(name)

    def _fault(self, name: str, what: str) -> CheckpointError:
        # Without stamps, each sandbox's next checkpoint reads every file, which mends this one.
        for cache in names_in(self._layout.stamps):
            with ignoring(OSError):
                (self._layout.stamps / cache).unlink()
        return CheckpointError(f"The checkpoint's file {self._layout.object(name)} {what}")


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
