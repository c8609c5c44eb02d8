"""Reading and writing files without blocking the daemon or leaving half a file."""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Iterator

from noeta_sandbox_tools.wire import drafts, routes
from noeta_sandbox_tools.wire.debug import ignored, ignoring

# The folder is read-only, the owner cannot be kept, or the file is itself a mount.
_CANNOT_RENAME = (errno.EACCES, errno.EROFS, errno.EPERM, errno.EINVAL, errno.EBUSY)


def os_error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


def open_regular(path: str, mode: str = "r") -> io.FileIO:
    """Opening a FIFO or reading a device could stall every other request, so both are refused."""
    file = io.FileIO(
        path, mode, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK, 0o666)
    )
    try:
        _require_regular(os.fstat(file.fileno()), path)
    except OSError:
        file.close()
        raise
    return file


def describe(path: str, follow: bool) -> routes.Entry:
    status = os.stat(path, follow_symlinks=follow)
    return {"path": path, "mode": status.st_mode, "size": status.st_size, "mtime": status.st_mtime}


class Replacement:
    """A file that takes the place of `path` in one step, at `commit`.

    A symlink stays, and its target is replaced. Where a rename is impossible, would change the
    owner or would part hard links, the complete new content is copied over the old instead.
    """

    def __init__(self, path: str, scratch: str, exclusive: bool = False) -> None:
        if exclusive and os.path.lexists(path):
            raise os_error(errno.EEXIST, path)
        self._exclusive = exclusive
        old = None
        with ignoring(FileNotFoundError):
            old = os.stat(path)
        if old:
            _require_regular(old, path)
            # A rename would replace even a read-only file; fail as a plain write would.
            os.close(os.open(path, os.O_WRONLY))
        elif path.endswith("/"):
            raise os_error(errno.EISDIR, path)
        else:
            os.stat(os.path.dirname(path))  # realpath would pass over a missing folder before ".."
        self._path, self._old = path, old
        parent, self._name = os.path.split(os.path.realpath(path))
        with contextlib.ExitStack() as stack:
            try:
                folder = os.open(parent, drafts.FOR_WRITING)
            except OSError as error:
                raise os_error(error.errno or errno.EIO, path) from error
            stack.callback(os.close, folder)
            self._draft = drafts.Draft(drafts.Folder(folder, parent, scratch))
            stack.callback(self._draft.close)
            self.close = stack.pop_all().close
        self.file = self._draft.file

    def commit(self, mode: int | None = None) -> Iterator[None]:
        old = self._old

        def dress(file: int) -> None:
            if old:
                os.fchown(file, old.st_uid, old.st_gid)
                os.fchmod(file, stat.S_IMODE(old.st_mode))
            if mode is not None:
                os.fchmod(file, mode)

        if old is None or old.st_nlink == 1:
            try:
                yield from self._draft.commit(self._name, dress, exclusive=self._exclusive)
                return
            except OSError as error:
                if old is None or error.errno not in _CANNOT_RENAME:
                    raise os_error(error.errno or errno.EIO, self._path) from error
                ignored()
        self.file.flush()
        _copy_over(self.file.fileno(), self._path)
        if mode is not None:
            os.chmod(self._path, mode)


def _require_regular(status: os.stat_result, path: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise os_error(errno.EISDIR, path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)


def _copy_over(source: int, target: str) -> None:
    """Without a pause, so that no stop comes between. The room is claimed before a byte changes."""
    with open(target, "r+b") as file:
        old_size, size = os.fstat(file.fileno()).st_size, os.fstat(source).st_size
        try:
            if size:
                os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            file.truncate(old_size)
            raise os_error(error.errno or errno.EIO, target) from error
        file.writelines(drafts.chunks(source))
        file.truncate()
