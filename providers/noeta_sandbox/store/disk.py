"""Making files survive a loss of power."""

import ctypes
import os
from collections.abc import Collection
from pathlib import Path

# Beyond this it is quicker to flush the whole file system, with what others have written to it.
_FEW = 128
_syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)


def make_durable(paths: Collection[str | Path]) -> None:
    """Files or folders, all on one file system."""
    at_once = _syncfs is not None and len(paths) > _FEW
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if at_once and _syncfs and _syncfs(descriptor) == 0:
                return
            at_once = False
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
