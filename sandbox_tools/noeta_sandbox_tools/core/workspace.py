"""Replacing the workspace with an archive, in two steps that a crash cannot split.

Staging only stores and checks the archive. It stays until it has been applied in full, so a restore
that a crash cut short can be applied again.
"""

import asyncio
import contextlib
import errno
import hashlib
import os
import re
import stat
from collections.abc import AsyncIterable, Iterable, Iterator

from noeta_sandbox_tools import wire

_TURN_SECONDS = 0.01


async def cooperatively(steps: Iterable[object]) -> None:
    loop = asyncio.get_running_loop()
    pause_at = loop.time() + _TURN_SECONDS
    for _ in steps:
        if loop.time() > pause_at:
            await asyncio.sleep(0)
            pause_at = loop.time() + _TURN_SECONDS


def mounts_below(root: str) -> set[str]:
    """Other mounts are not part of a folder: they are neither saved nor replaced."""
    with open("/proc/self/mountinfo", "rb") as table:
        escaped = [line.split()[4] for line in table]
    points = [re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), point) for point in escaped]
    prefix = os.path.realpath(root).rstrip("/") + "/"
    return {path[len(prefix) :] for path in map(os.fsdecode, points) if path.startswith(prefix)}


class Workspace:
    def __init__(self, state_dir: str) -> None:
        self._folder = f"{state_dir}/restore"
        #: Held while the workspace is read or replaced as a whole.
        self.whole = asyncio.Lock()

    async def stage(self, token: str, sha256: str, chunks: AsyncIterable[bytes]) -> None:
        from noeta_sandbox_tools.wire import archive

        async with self.whole:
            await cooperatively(_check_removable())
        os.makedirs(self._folder, exist_ok=True)
        for name in os.listdir(self._folder):
            if name.endswith((".staged", ".partial")):
                os.unlink(f"{self._folder}/{name}")
        partial, digest = f"{self._folder}/{os.urandom(8).hex()}.partial", hashlib.sha256()
        try:
            with open(partial, "w+b") as file:
                async for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
                if digest.hexdigest() != sha256:
                    raise OSError(errno.EBADMSG, "The archive changed on its way")
                await cooperatively(archive.members(file))
            os.rename(partial, self._path(token, "staged"))
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(partial)

    async def state_of(self, token: str) -> str:
        async with self.whole:
            states = (s for s in ("done", "staged") if os.path.exists(self._path(token, s)))
            return next(states, "absent")

    async def apply(self, token: str) -> None:
        from noeta_sandbox_tools.wire import archive  # tarfile would slow every start

        staged, done = self._path(token, "staged"), self._path(token, "done")
        async with self.whole:
            if os.path.exists(done):
                return
            with open(staged, "rb") as file:
                mounts = mounts_below(wire.WORKSPACE)
                await cooperatively(_empty(mounts))
                await cooperatively(archive.unpack(file, wire.WORKSPACE, mounts))
            os.rename(staged, done)
            os.truncate(done, 0)

    def discard(self, token: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path(token, "staged"))

    def _path(self, token: str, state: str) -> str:
        if not token.isalnum():
            raise ValueError("a token is letters and digits")
        return f"{self._folder}/{token}.{state}"


def _check_removable() -> Iterator[None]:
    """Refuses now what would otherwise stop a restore halfway."""
    from noeta_sandbox_tools.wire import archive

    if not os.access(wire.WORKSPACE, os.W_OK):
        raise PermissionError(errno.EACCES, "The workspace is read-only", wire.WORKSPACE)
    for name, status in archive.walk(wire.WORKSPACE, mounts_below(wire.WORKSPACE)):
        path = f"{wire.WORKSPACE}/{name}"
        is_foreign = stat.S_ISDIR(status.st_mode) and status.st_uid != os.getuid()
        if is_foreign and not os.access(path, os.W_OK) and os.listdir(path):
            raise PermissionError(errno.EACCES, "This folder belongs to another user", path)
        yield


def _empty(mounts: set[str]) -> Iterator[None]:
    from noeta_sandbox_tools.wire import archive

    folders = []
    for name, status in archive.walk(wire.WORKSPACE, mounts):
        path = f"{wire.WORKSPACE}/{name}"
        if not stat.S_ISDIR(status.st_mode):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
        else:
            if status.st_uid == os.getuid():
                os.chmod(path, status.st_mode | stat.S_IRWXU)
            if not any(mount.startswith(f"{name}/") for mount in mounts):
                folders.append(path)
        yield
    for path in reversed(folders):
        with contextlib.suppress(OSError):  # a running server has just written its log again
            os.rmdir(path)
        yield
