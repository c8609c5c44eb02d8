"""Streaming a mount into the sandbox. The base is made from the very bytes that are sent."""

import contextlib
import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator

from noeta_sandbox.client.files import Files
from noeta_sandbox.client.link import CallbackFailed
from noeta_sandbox.errors import ConfigError, SandboxError
from noeta_sandbox.workspaces.model import FOLDER, Copy, Entry, is_compared
from noeta_sandbox_tools.wire import archive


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
            "here, and the sandbox needs room for it."
        ) from error
    copy.base = {path: entry for path, entry in copy.base.items() if is_compared(path)}


def _send_file(files: Files, copy: Copy) -> None:
    digest = hashlib.sha256()
    with open(copy.source, "rb") as file:
        mode = os.fstat(file.fileno()).st_mode & 0o777

        def chunks() -> Iterator[bytes]:
            while chunk := file.read(archive.CHUNK):
                digest.update(chunk)
                yield chunk

        files.write(copy.target, chunks(), mode=mode)
        entry = Entry.file(digest.hexdigest(), file.tell(), mode)
    copy.base = {os.path.basename(copy.source): entry}


def _chunks(copy: Copy) -> Iterator[bytes]:
    copy.base = {}  # a request that is sent again starts over
    pending = bytearray()
    try:
        for piece in _pieces(copy):
            pending += piece
            if len(pending) >= archive.CHUNK:
                yield bytes(pending)
                pending.clear()
    except OSError as error:
        raise CallbackFailed from error
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)


def _pieces(copy: Copy) -> Iterator[bytes]:
    mount_parents = copy.mount_parents()
    for name, status in archive.walk(copy.source, copy.covered):
        member = tarfile.TarInfo(name)
        member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
        with contextlib.suppress(FileNotFoundError):  # it was deleted since the listing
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
    path, digest = f"{copy.source}/{member.name}", hashlib.sha256()
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
        left = member.size = os.fstat(file.fileno()).st_size
        yield _header(member)
        while left:
            if not (chunk := file.read(min(left, archive.CHUNK))):
                raise OSError(f"{path} shrank while it was read")
            left -= len(chunk)
            digest.update(chunk)
            yield chunk
    yield bytes(-member.size % tarfile.BLOCKSIZE)
    copy.base[member.name] = Entry.file(digest.hexdigest(), member.size, member.mode)


def _header(member: tarfile.TarInfo) -> bytes:
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")
