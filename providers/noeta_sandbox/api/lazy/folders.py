"""Reading a bound folder for a forecast. An agent may have written it, so no link is followed."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO

from noeta_sandbox.basics.debug import ignored
from noeta_sandbox.basics.text import is_unicode
from noeta_sandbox.gateway.openings import Unforeseen
from noeta_sandbox.workspaces.host import OPEN_FILE
from noeta_sandbox_tools.wire.system import fs

# Each level of a path costs a descriptor, and a step for every folder below it.
_DEEPEST = 16


class Folder:
    """Raises `Unforeseen` for a link, which the sandbox would resolve its own way, or any fault."""

    def __init__(self, root: str) -> None:
        self.root = root

    def has(self, path: str | PurePosixPath) -> bool:
        with self._opened(path) as descriptor:
            return descriptor is not None

    def read(self, path: str | PurePosixPath, limit: int) -> bytes | None:
        with self.file(path, limit) as file:
            return file.read(limit) if file else None

    @contextlib.contextmanager
    def file(self, path: str | PurePosixPath, limit: int) -> Iterator[IO[bytes] | None]:
        with self._opened(path) as descriptor:
            if descriptor is None:
                yield None
                return
            found = os.fstat(descriptor)
            if not stat.S_ISREG(found.st_mode) or found.st_size > limit:
                raise Unforeseen
            with open(descriptor, "rb", closefd=False) as file:
                yield file

    def files_below(self, path: str | PurePosixPath, limit: int) -> list[PurePosixPath]:
        """Relative to `path`. The `limit` counts folders too."""
        files: list[PurePosixPath] = []
        folders = [PurePosixPath()]
        for below in folders:
            with self._opened(path / below) as descriptor:
                if descriptor is None:
                    continue
                with os.scandir(descriptor) as entries:
                    for entry in entries:
                        is_over = len(files) + len(folders) > limit
                        is_plain = not entry.is_symlink() and (entry.is_dir() or entry.is_file())
                        if is_over or not is_plain or not is_unicode(entry.name):
                            raise Unforeseen
                        (folders if entry.is_dir() else files).append(below / entry.name)
        return files

    @contextlib.contextmanager
    def _opened(self, path: str | PurePosixPath) -> Iterator[int | None]:
        if len(steps := PurePosixPath(path).parts) > _DEEPEST:
            raise Unforeseen
        try:
            with contextlib.ExitStack() as stack:
                descriptor: int | None = None
                try:
                    for step in (self.root, *steps):
                        descriptor = fs.open(step, OPEN_FILE, dir_fd=descriptor)
                        stack.callback(os.close, descriptor)
                except FileNotFoundError:
                    ignored()
                    descriptor = None
                yield descriptor
        except OSError as error:
            raise Unforeseen from error
