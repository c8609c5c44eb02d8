"""Streaming a mount into the sandbox. The base is made from the very bytes that are sent."""

import hashlib
import logging
import os
import stat
import tarfile
from collections.abc import Callable, Iterator
from typing import IO

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.calls.files import Files
from noeta_sandbox.errors import ConfigError, SandboxError
from noeta_sandbox.transport.link import CallbackFailed
from noeta_sandbox.workspaces.host import OPEN_FILE
from noeta_sandbox.workspaces.model import FOLDER, Copy, Entry, is_compared
from noeta_sandbox_tools.wire import archive

_log = logging.getLogger("noeta_sandbox")

_ATTEMPTS = 3
_MAY_BE_MIXED = (
    "%r kept changing while it was copied, so the sandbox may have a mix of its versions. For a "
    "sound copy, pause the program that writes it."
)


def copy_in(files: Files, copy: Copy) -> None:
    try:
        if copy.is_file:
            _send_file(files, copy)
        else:
            files.unpack(lambda: _chunks(copy), copy.target)
    except SandboxError:
        raise
    except OSError as error:
        raise ConfigError(
            f"Could not copy {copy.source} to {copy.target}: {error}. All of it must be readable "
            "here and stay in place meanwhile, and the sandbox needs room for it."
        ) from error
    copy.base = {path: entry for path, entry in copy.base.items() if is_compared(path)}


def _send_file(files: Files, copy: Copy) -> None:
    with open(copy.source, "rb", 0) as file:
        for _ in range(_ATTEMPTS):
            before, digest = os.fstat(file.fileno()), hashlib.sha256()
            file.seek(0)
            files.write(copy.target, _read(file, digest.update), mode=before.st_mode & 0o777)
            entry = Entry.file(digest.hexdigest(), file.tell(), before.st_mode)
            copy.base = {os.path.basename(copy.source): entry}
            if _still_holds(file, before, entry):
                return
    _log.warning(_MAY_BE_MIXED, copy.source)


def _read(file: IO[bytes], note: Callable[[bytes], None]) -> Iterator[bytes]:
    while chunk := file.read(archive.CHUNK):
        note(chunk)
        yield chunk


def _chunks(copy: Copy) -> Iterator[bytes]:
    copy.base = {}  # a request that is sent again starts over
    pending = bytearray()
    try:
        for piece in _pieces(copy):
            pending += piece
            if len(pending) >= archive.CHUNK:
                yield bytes(pending)
                pending.clear()
    except (OSError, ConfigError) as error:
        raise CallbackFailed from error
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)


def _pieces(copy: Copy) -> Iterator[bytes]:
    mount_parents = copy.mount_parents()
    for name, status in archive.walk(copy.source, copy.covered):
        member = tarfile.TarInfo(name)
        member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
        with ignoring(FileNotFoundError):  # it was deleted since the listing
            if stat.S_ISDIR(status.st_mode):
                copy.base[name] = FOLDER
                # The engine has made that one, and may not let us set its mode.
                if name not in mount_parents:
                    member.type = tarfile.DIRTYPE
                    yield _header(member)
            elif name in mount_parents:
                continue
            elif stat.S_ISLNK(status.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, os.readlink(f"{copy.source}/{name}")
                copy.base[name] = Entry("link", member.linkname)
                yield _header(member)
            elif stat.S_ISREG(status.st_mode):
                yield from _file_pieces(copy, member)


def _file_pieces(copy: Copy, member: tarfile.TarInfo) -> Iterator[bytes]:
    """One that was rewritten meanwhile is sent again: a later member replaces an earlier."""
    path = f"{copy.source}/{member.name}"
    with open(os.open(path, OPEN_FILE), "rb", 0) as file:
        for _ in range(_ATTEMPTS):
            before, digest = os.fstat(file.fileno()), hashlib.sha256()
            # A header promises a size. Most files can be read first, and then keep that promise.
            first = os.pread(file.fileno(), archive.CHUNK, 0)
            member.size = len(first) if len(first) < archive.CHUNK else before.st_size
            yield _header(member)
            is_padded = False
            for offset in range(0, member.size, archive.CHUNK):
                size = min(archive.CHUNK, member.size - offset)
                chunk = os.pread(file.fileno(), size, offset) if offset else first[:size]
                is_padded |= len(chunk) < size
                digest.update(chunk)
                yield chunk.ljust(size, b"\0")
            yield bytes(-member.size % tarfile.BLOCKSIZE)
            entry = copy.base[member.name] = Entry.file(
                digest.hexdigest(), member.size, member.mode
            )
            if not is_padded and _still_holds(file, before, entry):
                return
    if is_padded:
        raise ConfigError(
            f"Could not copy {path}: it was rewritten each of the {_ATTEMPTS} times that it was "
            "read. Pause the program that writes it, or move it out of the folder."
        )
    _log.warning(_MAY_BE_MIXED, path)


def _still_holds(file: IO[bytes], before: os.stat_result, sent: Entry) -> bool:
    """Also if it has only grown since, as a log does."""
    now = os.fstat(file.fileno())
    if (now.st_size, now.st_ctime_ns) == (before.st_size, before.st_ctime_ns):
        return True
    digest = hashlib.sha256()
    for offset in range(0, sent.size, archive.CHUNK):
        digest.update(os.pread(file.fileno(), min(archive.CHUNK, sent.size - offset), offset))
    return digest.hexdigest() == sent.content and (sent.size > 0 or now.st_size == 0)


def _header(member: tarfile.TarInfo) -> bytes:
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
