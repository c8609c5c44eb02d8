"""Files that are named by the SHA-256 of their content, which is always computed here."""

import hashlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from noeta_sandbox.errors import CheckpointError

CHUNK = 1024**2


class Objects:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def add(self, chunks: Iterable[bytes]) -> str:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(".partial", dir=self._folder)
        digest = hashlib.sha256()
        try:
            with open(descriptor, "wb") as file:
                for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
                file.flush()
                os.fsync(descriptor)
            path = self._path(name := digest.hexdigest())
            path.parent.mkdir(exist_ok=True)
            os.replace(partial, path)
        finally:
            Path(partial).unlink(missing_ok=True)
        return name

    def read(self, name: str) -> Iterator[bytes]:
        """Raises at the end if the content was not what its name says."""
        path, digest = self._path(name), hashlib.sha256()
        if not path.exists():
            raise CheckpointError(
                f"The checkpoint's file {path} is missing. Use the state_dir that took it."
            )
        with path.open("rb") as file:
            while chunk := file.read(CHUNK):
                digest.update(chunk)
                yield chunk
        if digest.hexdigest() != name:
            raise CheckpointError(
                f"The checkpoint's file {path} is damaged. Use another checkpoint."
            )

    def _path(self, name: str) -> Path:
        return self._folder / name[:2] / name[2:]
