"""The store for content that only passes through, as a fork's does."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from typing import IO

from noeta_sandbox.store.objects import Objects
from noeta_sandbox_tools.wire import drafts


class _Spool(Objects):
    """What is added goes into one file, since making a file for each costs more than its bytes."""

    def __init__(self, store: Objects, file: IO[bytes]) -> None:
        super().__init__(store._layout, store.scratch)
        self._file = file
        self._stretches: dict[str, tuple[int, int]] = {}

    def add(self, chunks: Iterable[bytes]) -> str:
        start, digest = self._file.tell(), hashlib.sha256()
        for chunk in chunks:
            digest.update(chunk)
            self._file.write(chunk)
        self._stretches[name := digest.hexdigest()] = self._file.tell() - start, start
        return name

    def read(self, name: str) -> Iterator[bytes]:
        if name not in self._stretches:
            return super().read(name)
        self._file.flush()
        return drafts.chunks(self._file.fileno(), *self._stretches[name])

    def exists(self, name: str) -> bool:
        return name in self._stretches or super().exists(name)


@contextlib.contextmanager
def spooling(store: Objects) -> Iterator[Objects]:
    """For one thread. Nothing that is added can be kept."""
    with tempfile.TemporaryFile(dir=store.scratch) as file:
        yield _Spool(store, file)
