"""A sandbox's files. Relative paths start at `/workspace`; faults are the built-in `OSError`s."""

import builtins
import errno
import hashlib
import io
import logging
import os
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from noeta_sandbox.basics import bridge
from noeta_sandbox.basics.arguments import checked_methods
from noeta_sandbox.basics.system import sandbox_path
from noeta_sandbox.basics.text import unfit_for_linux
from noeta_sandbox.basics.twins import Twin, awaited, iterated
from noeta_sandbox.basics.waiting import aside
from noeta_sandbox.calls import replies
from noeta_sandbox.calls.replies import TRANSFER_SECONDS, ask
from noeta_sandbox.calls.runs import StrPath
from noeta_sandbox.calls.sources import spooled
from noeta_sandbox.errors import ConfigError
from noeta_sandbox.transport.link import Link, call_back
from noeta_sandbox_tools.wire import archive, routes
from noeta_sandbox_tools.wire.system import fs

_log = logging.getLogger("noeta_sandbox")

_LEFT_OUT = (
    "Left out %d of the paths in %r, which this disk cannot hold: %s. To have them, pack the "
    "folder with tar in the sandbox, and fetch that."
)
_MOST_NAMED = 20
# What `read` will hold in memory on the sandbox's word.
_MAX_READ = 1024**3
_STREAM_CHUNK = 4 * 1024**2


@dataclass(frozen=True)
class FileInfo:
    """A file, folder or symlink in a sandbox."""

    path: str
    """Absolute, in the sandbox."""
    mode: int
    """As in `os.stat`: the type and the permissions."""
    size: int
    """In bytes."""
    mtime: float
    """When it was last changed, in seconds since the epoch."""

    @property
    def name(self) -> str:
        """The last part of `path`."""
        return PurePosixPath(self.path).name

    @property
    def is_file(self) -> bool:
        """Whether it is a regular file."""
        return stat.S_ISREG(self.mode)

    @property
    def is_dir(self) -> bool:
        """Whether it is a folder."""
        return stat.S_ISDIR(self.mode)

    @property
    def is_symlink(self) -> bool:
        """Whether it is a symlink, which shows only where those are not followed."""
        return stat.S_ISLNK(self.mode)


@checked_methods
class Files:
    """`box.files`. Relative paths start at `/workspace`; faults are the built-in `OSError`s."""

    def __init__(self, link: Callable[[], Link], max_archive_size: int) -> None:
        self._link = link
        self._max_archive_size = max_archive_size

    def read(self, path: StrPath, *, offset: int = 0, length: int | None = None) -> bytes:
        """A file's bytes, at most 1 GiB. Use `stream` or `download` for more."""
        if offset < 0 or (length or 0) < 0:
            raise ConfigError("The offset and the length of a read cannot be negative.")
        content = io.BytesIO()
        request = routes.read_file(path=_text(path), offset=offset, length=length)
        replies.receive(self._link(), request, content, _MAX_READ, hashed=False)
        return content.getvalue()

    def read_into(self, path: StrPath, file: IO[bytes], *, limit: int) -> str:
        """Replaces the content of `file`, and returns its SHA-256. Raises beyond `limit`."""
        request = routes.read_file(path=_text(path))
        replies.receive(self._link(), request, file, limit, hashed=False)
        file.seek(0)
        digest = hashlib.sha256()
        while chunk := file.read(archive.CHUNK):
            digest.update(chunk)
            bridge.take_turns()
        return digest.hexdigest()

    def stream(self, path: StrPath, *, offset: int = 0) -> Iterator[bytes]:
        """The content in chunks, for a file of any size."""
        while chunk := self.read(path, offset=offset, length=_STREAM_CHUNK):
            offset += len(chunk)
            yield chunk

    def write(
        self,
        path: StrPath,
        content: bytes | str | IO[bytes] | Iterable[bytes],
        *,
        mode: int | None = None,
        parents: bool = True,
        exclusive: bool = False,
    ) -> None:
        """Writes a file in one step. An existing file keeps its mode, unless `mode` is given."""
        request = routes.write_file(
            path=_text(path), mode=mode, parents=parents, exclusive=exclusive
        )
        if isinstance(content, bytes | bytearray | memoryview | str):
            data = content.encode() if isinstance(content, str) else bytes(content)
            return ask(self._link(), request, TRANSFER_SECONDS, data)
        with spooled(content) as spool:
            return ask(self._link(), request, TRANSFER_SECONDS, lambda: replies.chunks_of(spool))

    def stat(self, path: StrPath, *, follow_symlinks: bool = True) -> FileInfo:
        """The kind, size and time of a file or a folder."""
        return FileInfo(**ask(self._link(), routes.stat(path=_text(path), follow=follow_symlinks)))

    def list(self, path: StrPath = ".") -> builtins.list[FileInfo]:
        """A folder's entries by name. Symlinks are not followed."""
        folder = ask(self._link(), routes.list_folder(path=_text(path)))
        return [FileInfo(**entry) for entry in folder["entries"]]

    def glob(self, pattern: str, path: StrPath = ".") -> builtins.list[str]:
        """The absolute paths that match, by the rules of `pathlib`."""
        reply = ask(self._link(), routes.glob(path=_text(path), pattern=pattern))
        if "invalid" in reply:
            raise ConfigError(f"The pattern {pattern!r} is not valid: {reply['invalid']!r:.200}.")
        return reply["paths"]

    def mkdir(self, path: StrPath) -> None:
        """Makes a folder, with its parents. It may exist."""
        ask(self._link(), routes.make_folder(path=_text(path)))

    def remove(self, path: StrPath, *, recursive: bool = False) -> None:
        """Removes a file or an empty folder, or with `recursive` a folder and its content."""
        ask(self._link(), routes.remove(path=_text(path), recursive=recursive), TRANSFER_SECONDS)

    def upload(
        self, local: StrPath, path: StrPath, *, progress: Callable[[int], object] | None = None
    ) -> None:
        """A file becomes `path`. A folder's content is laid over the folder `path`.

        `progress` is given the number of bytes so far.
        """
        if os.path.isdir(local):
            self.unpack(lambda: _counted(archive.pack(os.fspath(local)), progress), path)
            return
        with open(local, "rb") as file:
            mode = stat.S_IMODE(fs.fstat(file.fileno()).st_mode)
            ask(
                self._link(),
                routes.write_file(path=_text(path), mode=mode, parents=True),
                TRANSFER_SECONDS,
                lambda: _counted(replies.chunks_of(file), progress),
            )

    def unpack(self, tar: Callable[[], Iterable[bytes]], path: StrPath) -> None:
        """Lays a tar stream over the folder `path`. `tar` gives it anew for each attempt."""
        ask(self._link(), routes.unpack(path=_text(path)), TRANSFER_SECONDS, tar)

    def download(
        self, path: StrPath, local: StrPath, *, progress: Callable[[int], object] | None = None
    ) -> None:
        """The reverse of `upload`. Nothing is written until all has arrived, or outside `local`."""
        info, target = self.stat(path), Path(local)
        if not info.is_dir and target.is_dir():
            raise IsADirectoryError(errno.EISDIR, "Name the file, not a folder", str(target))
        request = (routes.pack if info.is_dir else routes.read_file)(path=_text(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        limit = self._max_archive_size
        if not info.is_dir:
            with archive.replacing(str(target), info.mode & 0o777) as file:
                replies.receive(self._link(), request, file, limit, False, progress)
            return
        with tempfile.TemporaryFile() as file:
            replies.receive(self._link(), request, file, limit, True, progress)
            target.mkdir(exist_ok=True)
            unfit: dict[str, str] = {}
            for _ in archive.unpack(file, str(target), on_unfit=unfit.__setitem__):
                bridge.take_turns()
        if unfit:
            named = [f"{name!r:.200} ({why})" for name, why in [*unfit.items()][:_MOST_NAMED]]
            _log.warning(_LEFT_OUT, len(unfit), _text(path), ", ".join(named))


class AsyncFiles(Twin[Files]):
    """`Files`, awaited."""

    read = awaited(Files.read)
    read_into = awaited(Files.read_into)
    stream = iterated(Files.stream)
    write = awaited(Files.write)
    stat = awaited(Files.stat)
    list = awaited(Files.list)
    glob = awaited(Files.glob)
    mkdir = awaited(Files.mkdir)
    remove = awaited(Files.remove)
    upload = awaited(Files.upload)
    unpack = awaited(Files.unpack)
    download = awaited(Files.download)


def _text(path: StrPath) -> str:
    if unfit := unfit_for_linux(text := sandbox_path(path)):
        raise ConfigError(f"The path {text!r} holds {unfit}, which no file's can.")
    return text


def _counted(chunks: Iterable[bytes], progress: Callable[[int], object] | None) -> Iterator[bytes]:
    total, rest = 0, iter(chunks)
    # One chunk of an archive may take thousands of small files.
    while (chunk := aside(lambda: next(rest, None))) is not None:
        yield chunk
        total += len(chunk)
        if progress:
            call_back(progress, total)
