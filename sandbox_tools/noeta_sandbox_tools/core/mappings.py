"""The files that programs have mapped for writing, which can change and keep their stamp.

The kernel sets a file's times at the first write to a mapped page, but not at later ones.
"""

import os
import re
from collections.abc import Iterator

from noeta_sandbox_tools.core.accounts import Account, has_root
from noeta_sandbox_tools.wire.debug import ignoring

_SHARED_AND_WRITABLE = re.compile(rb" .w.s \w+ \w+:\w+ (\d+)")


def find(inodes: set[int]) -> Iterator[None]:
    """Without their devices, which an overlay states differently here and in `stat`."""
    for process in filter(str.isdigit, os.listdir("/proc")):
        with ignoring(OSError):
            inodes.update(map(int, _SHARED_AND_WRITABLE.findall(_table(f"/proc/{process}/maps"))))
        yield


def _table(path: str) -> bytes:
    owner = os.stat(path)
    if owner.st_uid == os.getuid() or not has_root():
        return _read(path)
    with Account("", owner.st_uid, owner.st_gid, (), "").assumed():  # only its owner may look
        return _read(path)


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()
