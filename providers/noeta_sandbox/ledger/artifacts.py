"""Checkpoint archives: files named by the SHA-256 of their content."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from noeta_sandbox.errors import CheckpointError


class Artifacts:
    def __init__(self, locate: Callable[[], Path]) -> None:
        self._locate = locate

    @property
    def _folder(self) -> Path:
        """Named after the ledger, which may have to ask a cluster for its id."""
        return self._locate()

    @contextmanager
    def incoming(self) -> Iterator[tuple[IO[bytes], Callable[[str], None]]]:
        """A new file, and a function that keeps it under a hash.

        Commit the reference inside the block: until it ends, nothing is swept.
        """
        for folder in (self._folder.parent.parent, self._folder.parent, self._folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._locked(fcntl.LOCK_SH) as folder_fd:
            descriptor, partial = tempfile.mkstemp(".partial", dir=self._folder)

            def keep(sha256: str) -> None:
                os.fsync(descriptor)
                os.replace(partial, self._folder / sha256)
                os.fsync(folder_fd)

            try:
                with open(descriptor, "r+b") as file:
                    yield file, keep
            finally:
                Path(partial).unlink(missing_ok=True)

    @contextmanager
    def verified(self, sha256: str) -> Iterator[IO[bytes]]:
        path = self._folder / sha256
        if not path.exists():
            raise CheckpointError(
                f"The checkpoint's archive {path} is missing. Use the state_dir that took it."
            )
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                raise CheckpointError(
                    f"The checkpoint's archive {path} is damaged, so nothing was restored. "
                    "Use another checkpoint."
                )
            yield file

    def sweep(self, named: Callable[[], set[str]], *, dry_run: bool) -> list[Path]:
        """Removes files that no record names. Does nothing while a checkpoint is being taken."""
        with (
            suppress(BlockingIOError, FileNotFoundError),
            self._locked(fcntl.LOCK_EX | fcntl.LOCK_NB),
        ):
            keep = named()
            litter = [path for path in self._folder.iterdir() if path.name not in keep]
            for path in [] if dry_run else litter:
                path.unlink()
            return litter
        return []

    @contextmanager
    def _locked(self, mode: int) -> Iterator[int]:
        folder = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(folder, mode)
            yield folder
        finally:
            os.close(folder)
