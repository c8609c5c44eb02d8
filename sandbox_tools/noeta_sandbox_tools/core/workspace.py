"""Restoring from a patch or an archive, in two steps that a crash cannot split.

Staging only stores and checks it. It stays until it has been applied in full, so a restore
that a crash cut short can be applied again.
"""

import asyncio
import contextlib
import errno
import hashlib
import os
import re
from collections.abc import AsyncIterable, Callable, Iterator
from typing import IO, Literal

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.background import cooperatively
from noeta_sandbox_tools.wire.debug import ignoring


def mounts_below(root: str) -> set[str]:
    """Other mounts are not part of a folder: they are neither saved nor replaced."""
    with open("/proc/self/mountinfo", "rb") as table:
        escaped = [line.split()[4] for line in table]
    points = [re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), point) for point in escaped]
    prefix = os.path.realpath(root).rstrip("/") + "/"
    return {path[len(prefix) :] for path in map(os.fsdecode, points) if path.startswith(prefix)}


class Workspace:
    def __init__(
        self,
        state_dir: str,
        scratch: str,
        is_connected: Callable[[str], bool],
        locate: Callable[[str], str],
    ) -> None:
        self._locate = locate
        self._folder = f"{state_dir}/restore"
        self._scratch = scratch
        self._is_connected = is_connected
        #: The host that staged each token.
        self._hosts: dict[str, str] = {}
        #: Held while the workspace is read or replaced as a whole.
        self.whole = asyncio.Lock()

    async def stage(self, token: str, sha256: str, host: str, chunks: AsyncIterable[bytes]) -> None:
        """A tar of the whole workspace, which is all that the hosts of earlier releases send."""
        from noeta_sandbox_tools.core.accounts import over_all_files
        from noeta_sandbox_tools.wire import archive

        async with self.whole:
            await cooperatively(over_all_files(_check_removable()))
        digest = hashlib.sha256()
        with self._staging(token, host) as file:
            async for chunk in chunks:
                digest.update(chunk)
                file.write(chunk)
            if digest.hexdigest() != sha256:
                raise OSError(errno.EBADMSG, "The archive changed on its way")
            await cooperatively(archive.members(file))

    async def stage_patch(self, token: str, host: str, chunks: AsyncIterable[bytes]) -> None:
        from noeta_sandbox_tools.core.accounts import over_all_files
        from noeta_sandbox_tools.core.patch_files import StagedPatch

        with self._staging(token, host) as file:
            async for chunk in chunks:
                file.write(chunk)
            file.flush()
            async with self.whole:  # a survey must not see the modes that this lends
                await cooperatively(over_all_files(StagedPatch(file, token, self._locate).check()))

    @contextlib.contextmanager
    def _staging(self, token: str, host: str) -> Iterator[IO[bytes]]:
        for folder in (self._folder, self._scratch):
            os.makedirs(folder, exist_ok=True)
        partial = f"{self._scratch}/{os.urandom(8).hex()}.partial"
        try:
            with open(partial, "w+b") as file:
                yield file
            if not os.path.exists(self._path(token, "done")):
                os.rename(partial, self._path(token, "staged"))
                self._hosts[token] = host
        finally:
            with ignoring(FileNotFoundError):
                os.unlink(partial)

    async def state_of(self, token: str) -> Literal["absent", "staged", "done"]:
        async with self.whole:
            if os.path.exists(self._path(token, "done")):
                self.discard(token)  # a kill may have come between the two
                return "done"
            return "staged" if os.path.exists(self._path(token, "staged")) else "absent"

    def orphans(self) -> list[str]:
        """Staged by hosts that have left. Only the ledger knows whether one is still needed."""
        names = os.listdir(self._folder) if os.path.isdir(self._folder) else []
        tokens = (name.removesuffix(".staged") for name in names if name.endswith(".staged"))
        return [t for t in tokens if t.isalnum() and not self._is_connected(self._hosts.get(t, ""))]

    async def apply(self, token: str) -> list[str]:
        """Returns the paths that a patch left alone, also when it is asked again."""
        from noeta_sandbox_tools.core.accounts import over_all_files
        from noeta_sandbox_tools.core.patch_files import StagedPatch
        from noeta_sandbox_tools.wire import patches

        staged, done = self._path(token, "staged"), self._path(token, "done")
        async with self.whole:
            if not os.path.exists(done):
                with open(staged, "rb") as file:
                    # A record names one restore at a time, and now that is this one.
                    for orphan in set(self.orphans()) - {token}:
                        self.discard(orphan)
                    patch = StagedPatch(file, token, self._locate)
                    steps = patch.apply() if patches.is_patch(file) else self._unpack(file)
                    await cooperatively(over_all_files(steps))
                partial = f"{self._scratch}/{token}.left"
                os.makedirs(self._scratch, exist_ok=True)
                # Empty if nothing was left, which needs no room on a full disk.
                with open(partial, "wb") as note:
                    note.writelines(os.fsencode(path) + b"\0" for path in patch.left())
                os.rename(partial, done)
            self.discard(token)
            with open(done, "rb") as note:
                return [os.fsdecode(path) for path in note.read().split(b"\0")[:-1]]

    def _unpack(self, file: IO[bytes]) -> Iterator[None]:
        from noeta_sandbox_tools.wire import archive, tree  # tarfile would slow every start

        mounts = mounts_below(wire.WORKSPACE)
        with tree.opened(wire.WORKSPACE) as top:
            yield from tree.empty(top, wire.WORKSPACE, mounts, force=True)
        yield from archive.unpack(file, wire.WORKSPACE, mounts, scratch=self._scratch, force=True)

    def discard(self, token: str) -> None:
        self._hosts.pop(token, None)
        with ignoring(FileNotFoundError):
            os.unlink(self._path(token, "staged"))

    def _path(self, token: str, state: str) -> str:
        if not token.isalnum():
            raise ValueError("a token is letters and digits")
        return f"{self._folder}/{token}.{state}"


def _check_removable() -> Iterator[None]:
    """Refuses now what would otherwise stop a restore halfway."""
    from noeta_sandbox_tools.wire import tree

    if not os.access(wire.WORKSPACE, os.W_OK, effective_ids=True):
        raise PermissionError(errno.EACCES, "The workspace is read-only", wire.WORKSPACE)
    with tree.opened(wire.WORKSPACE) as top:
        for entry in tree.entries(top, wire.WORKSPACE, mounts_below(wire.WORKSPACE)):
            yield
            if entry is None or entry.descriptor is None or entry.status.st_uid == os.getuid():
                continue
            if not os.access(".", os.W_OK, dir_fd=entry.descriptor, effective_ids=True):
                with os.scandir(entry.descriptor) as content:
                    if any(content):
                        path = f"{wire.WORKSPACE}/{entry.name}"
                        raise PermissionError(
                            errno.EACCES, "This folder belongs to another user", path
                        )
