"""A folder as a tar stream. Both directions yield often, so the daemon can run them in its loop.

Whatever an archive holds, unpacking writes only below its target: every step down the tree is
made from an open folder, and never through a symlink.
"""

import contextlib
import errno
import os
import stat
import tarfile
from collections.abc import Collection, Generator, Iterator
from typing import IO, cast

CHUNK = 1024**2
# tarfile reads a long name or an extended header whole, whatever size it claims.
_MAX_HEADER = 64 * 1024
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_TYPES = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}
# Without setuid and setgid, which would make a trap of a file unpacked by root.
_PERMISSIONS = 0o1777


class BadArchive(OSError):
    def __init__(self, fault: object) -> None:
        super().__init__(errno.EBADMSG, f"The archive is refused: {fault}")


def pack(root: str, skip: Collection[str] = ()) -> Iterator[bytes]:
    """What is in `root`, less the paths in `skip`. The same tree always gives the same bytes."""
    pending = bytearray()
    for piece in _pieces(root, skip):
        if pending and len(pending) + len(piece) > CHUNK:
            yield bytes(pending)
            pending.clear()
        if len(piece) == CHUNK:
            yield piece
        else:
            pending += piece
    yield bytes(pending) + bytes(2 * tarfile.BLOCKSIZE)


def walk(root: str, skip: Collection[str] = ()) -> Iterator[tuple[str, os.stat_result]]:
    """Relative names, each folder before its content, which is listed only after the yield."""
    stack = sorted(os.listdir(root), reverse=True)
    while stack:
        name = stack.pop()
        if name in skip:
            continue
        with contextlib.suppress(FileNotFoundError):  # it was deleted since the listing
            status = os.lstat(f"{root}/{name}")
            yield name, status
            if stat.S_ISDIR(status.st_mode):
                inside = sorted(os.listdir(f"{root}/{name}"), reverse=True)
                stack += (f"{name}/{entry}" for entry in inside)


def _pieces(root: str, skip: Collection[str]) -> Iterator[bytes]:
    first_names: dict[tuple[int, int], str] = {}
    for name, status in walk(root, skip):
        if stat.S_IFMT(status.st_mode) not in _TYPES:
            continue  # a socket or a device means nothing elsewhere
        member = tarfile.TarInfo(name)
        member.type = _TYPES[stat.S_IFMT(status.st_mode)]
        member.mode, member.mtime = stat.S_IMODE(status.st_mode), int(status.st_mtime)
        inode = status.st_dev, status.st_ino
        if member.isreg() and inode in first_names:
            member.type, member.linkname = tarfile.LNKTYPE, first_names[inode]
        with contextlib.suppress(FileNotFoundError):
            if member.isreg():
                yield from _file_pieces(f"{root}/{name}", member)
                if status.st_nlink > 1:
                    first_names[inode] = name
                continue
            if member.issym():
                member.linkname = os.readlink(f"{root}/{name}")
            yield _header(member)


def _file_pieces(path: str, member: tarfile.TarInfo) -> Iterator[bytes]:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb", 0) as file:
        left = member.size = os.fstat(file.fileno()).st_size
        yield _header(member)
        while left:
            if not (chunk := file.read(min(left, CHUNK))):
                raise OSError(errno.EBUSY, "The file shrank while it was read; try again", path)
            left -= len(chunk)
            yield chunk
    yield bytes(-member.size % tarfile.BLOCKSIZE)


def _header(member: tarfile.TarInfo) -> bytes:
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


def unpack(archive: IO[bytes], root: str, skip: Collection[str] = ()) -> Iterator[None]:
    """Lays the archive over `root`. Nothing is written unless all of its headers are sound."""
    for _ in members(archive):
        yield
    folders = []
    with contextlib.closing(_Cursor(root)) as cursor:
        for parts, member in members(archive):
            if any("/".join(parts[: n + 1]) in skip for n in range(len(parts))):
                continue
            yield from _place(archive, member, cursor, parts)
            if member.isdir():
                folders.append((parts, member.mode, member.mtime))
        # Last and deepest first, as a folder may be read-only, and each new entry touches it.
        for parts, mode, mtime in reversed(folders):
            folder = cursor.at(parts)
            os.utime(folder, (mtime, mtime))
            os.fchmod(folder, mode & _PERMISSIONS)
            yield


def members(archive: IO[bytes]) -> Generator[tuple[list[str], tarfile.TarInfo], None, None]:
    archive.seek(0)
    try:
        headers = cast(IO[bytes], _HeadersOnly(archive))
        with tarfile.TarFile(fileobj=headers, encoding="utf-8") as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                tar.pax_headers = {}
                known = member.type in (*_TYPES.values(), tarfile.LNKTYPE)
                if not known or member.issparse() or member.size < 0 or "\0" in member.linkname:
                    raise BadArchive(f"{member.name!r} is no file, folder, link or FIFO")
                if not abs(member.mtime) < 2**40:
                    raise BadArchive(f"{member.name!r} has an impossible time")
                if member.islnk() and not _parts(member.linkname):
                    raise BadArchive(f"{member.name!r} is a link to nothing")
                if parts := _parts(member.name):
                    yield parts, member
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise BadArchive(error) from error


def _parts(name: str) -> list[str]:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise BadArchive(f"{name!r} leads out of the folder")
    return parts


def _place(
    archive: IO[bytes], member: tarfile.TarInfo, cursor: "_Cursor", parts: list[str]
) -> Iterator[None]:
    parent, name = cursor.at(parts[:-1]), parts[-1]
    times = member.mtime, member.mtime
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            os.unlink(name, dir_fd=parent)
        elif member.isdir():
            return
        else:
            os.rmdir(name, dir_fd=parent)
    if member.isdir():
        os.mkdir(name, 0o700, dir_fd=parent)
    elif member.issym():
        os.symlink(member.linkname, name, dir_fd=parent)
        os.utime(name, times, dir_fd=parent, follow_symlinks=False)
    elif member.isfifo():
        os.mkfifo(name, member.mode & _PERMISSIONS, dir_fd=parent)
        os.utime(name, times, dir_fd=parent, follow_symlinks=False)
    elif member.islnk():
        *folder, first = _parts(member.linkname)
        with contextlib.closing(_Cursor(cursor.root)) as other:
            source = other.at(folder)
            os.link(first, name, src_dir_fd=source, dst_dir_fd=parent, follow_symlinks=False)
    else:
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(name, flags, 0o600, dir_fd=parent), "wb") as file:
            for done in range(0, member.size, CHUNK):
                size = min(CHUNK, member.size - done)
                file.write(os.pread(archive.fileno(), size, member.offset_data + done))
                yield
            file.flush()
            os.fchmod(file.fileno(), member.mode & _PERMISSIONS)
            os.utime(file.fileno(), times)
    yield


class _Cursor:
    """An open folder below the root. Neighbours in an archive mostly share theirs."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._parts: list[str] = []
        self._folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)

    def at(self, parts: list[str]) -> int:
        if parts[: len(self._parts)] != self._parts:
            self._move(os.open(self.root, os.O_RDONLY | os.O_DIRECTORY), [])
        for part in parts[len(self._parts) :]:
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, dir_fd=self._folder)
            try:
                self._move(os.open(part, _FOLDER, dir_fd=self._folder), [*self._parts, part])
            except OSError as error:
                if error.errno in (errno.ELOOP, errno.ENOTDIR):
                    raise BadArchive(f"{'/'.join(parts)!r} is a link or a file") from error
                raise
        return self._folder

    def close(self) -> None:
        os.close(self._folder)

    def _move(self, folder: int, parts: list[str]) -> None:
        self.close()
        self._folder, self._parts = folder, parts


class _HeadersOnly:
    def __init__(self, archive: IO[bytes]) -> None:
        self._archive = archive
        self.seek = archive.seek
        self.tell = archive.tell

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER:
            raise BadArchive("a header is too long")
        return self._archive.read(size)
