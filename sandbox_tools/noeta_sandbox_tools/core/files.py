"""Reading and writing files without blocking the daemon or leaving half a file."""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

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


@contextlib.contextmanager
def replacing(path: str, scratch: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step, if the block ends without an error.

    A symlink stays, and its target is replaced. Where a rename is impossible or would change the
    owner, the complete new content is copied over the old instead.
    """
    target = os.path.realpath(path)
    old = None
    with contextlib.suppress(FileNotFoundError):
        old = os.stat(path)
    if old:
        _require_regular(old, path)
        # A rename would replace even a read-only file; fail as a plain write would.
        os.close(os.open(path, os.O_WRONLY))
    beside = f"{os.path.dirname(target)}/.noeta-{os.urandom(6).hex()}"
    try:
        staged, can_rename = io.FileIO(beside, "x+"), True
    except OSError as error:
        if old is None:
            raise os_error(error.errno or errno.EIO, path) from error
        staged, can_rename = scratch_file(scratch), False
    try:
        with io.BufferedWriter(staged) as file:
            if old and can_rename:
                can_rename = _take_owner_and_mode(staged, old)
            yield file
            file.flush()
            if not (can_rename and _rename(beside, target)):
                _copy_over(staged, target)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(beside)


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
