"""Reading and writing files without blocking the daemon or leaving half a file."""

import contextlib
import errno
import io
import os
import stat

from noeta_sandbox_tools.core.output import scratch_file

_CHUNK = 1024 * 1024


def os_error(code: int, path: str) -> OSError:
    return OSError(code, os.strerror(code), path)


def open_regular(path: str) -> io.FileIO:
    """Opening a FIFO or reading a device could stall every other request, so both are refused."""
    file = io.FileIO(path, opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))
    try:
        _require_regular(os.fstat(file.fileno()), path)
    except OSError:
        file.close()
        raise
    return file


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
        with contextlib.suppress(FileNotFoundError):
            old = os.stat(path)
        if old:
            _require_regular(old, path)
            # A rename would replace even a read-only file; fail as a plain write would.
            os.close(os.open(path, os.O_WRONLY))
        elif path.endswith("/"):
            raise os_error(errno.EISDIR, path)
        else:
            os.stat(os.path.dirname(path))  # realpath would pass over a missing folder before ".."
        self._target = os.path.realpath(path)
        self._beside = f"{os.path.dirname(self._target)}/.noeta-{os.urandom(6).hex()}"
        try:
            self._staged = io.FileIO(self._beside, "x+")
            self._can_rename = old is None or (
                _take_owner_and_mode(self._staged, old) and old.st_nlink == 1
            )
        except OSError as error:
            if old is None:
                raise os_error(error.errno or errno.EIO, path) from error
            self._staged, self._can_rename = scratch_file(scratch), False
        self.file = io.BufferedWriter(self._staged)

    def commit(self, mode: int | None = None) -> None:
        self.file.flush()
        if mode is not None:
            os.fchmod(self.file.fileno(), mode)
        if self._exclusive:
            os.close(os.open(self._target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644))
        if not (self._can_rename and _rename(self._beside, self._target)):
            _copy_over(self._staged, self._target)
            if mode is not None:
                os.chmod(self._target, mode)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self._beside)
        with contextlib.suppress(OSError):
            self.file.close()


def _require_regular(status: os.stat_result, path: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise os_error(errno.EISDIR, path)
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)


def _take_owner_and_mode(file: io.FileIO, old: os.stat_result) -> bool:
    try:
        os.fchown(file.fileno(), old.st_uid, old.st_gid)
    except OSError:
        os.fchmod(file.fileno(), 0o600)
        return False
    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
    return True


def _rename(source: str, target: str) -> bool:
    try:
        os.rename(source, target)
    except OSError as error:
        if error.errno == errno.EBUSY:  # the file is itself a mount
            return False
        raise
    return True


def _copy_over(staged: io.FileIO, target: str) -> None:
    staged.seek(0)
    with open(target, "r+b") as file:
        while chunk := staged.read(_CHUNK):
            file.write(chunk)
        file.truncate()
