"""A provider's copied mounts, from copying them in to forgetting them."""

import contextlib
import errno
import functools
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

from noeta_sandbox.client.access import Access
from noeta_sandbox.client.files import Files
from noeta_sandbox.client.replies import CALL_SECONDS, TRANSFER_SECONDS
from noeta_sandbox.errors import ConfigError, ProtocolError, SandboxError, SandboxGone
from noeta_sandbox.views import HistoryEntry, Pulled
from noeta_sandbox.workspaces.copy_in import copy_in
from noeta_sandbox.workspaces.host import HostFolder, Rehearsal
from noeta_sandbox.workspaces.listing import Lister
from noeta_sandbox.workspaces.merge import merge
from noeta_sandbox.workspaces.model import Copy, Entry
from noeta_sandbox.workspaces.store import Copied, Store
from noeta_sandbox_tools import wire

History = Callable[[str], list[HistoryEntry]]

_SWEEP_SECONDS = 86400
# Lives and dies with the copies, so it tells files that were lost from files that were deleted.
_WITNESS = f"{wire.STATE_DIR}/copied"


class Copies:
    """Takes the way to a sandbox with each call, so that it keeps no provider alive."""

    def __init__(self, state_dir: Path) -> None:
        self.store = Store(state_dir)

    def fill(self, access: Access, copied: Copied) -> None:
        files = Files(access.link, access.max_archive_size)
        for copy in copied.copies:
            copy_in(files, copy)
        if writable := [copy for copy in copied.copies if not copy.read_only]:
            files.write(_WITNESS, b"")
            self.store.save(Copied(copied.sandbox_id, copied.task_id, writable))

    def differ(self, access: Access, sandbox_id: str) -> bool:
        lister = Lister(access.link, CALL_SECONDS)
        with self._opened(sandbox_id) as copied:
            return copied is not None and any(map(lister.differs, copied.copies))

    def pull(self, access: Access, sandbox_id: str, *, dry_run: bool = False) -> Pulled:
        pulled = Pulled()
        with self._opened(sandbox_id) as copied:
            if copied is None:
                return pulled
            try:
                for copy in copied.copies:
                    pulled += _pull(access, copy, dry_run)
            finally:
                if not dry_run:
                    self.store.save(copied)
        return pulled

    def task_of(self, sandbox_id: str) -> str | None:
        with self.store.locked(sandbox_id) as copied:
            return copied.task_id if copied else None

    def sweep(self, history: History) -> None:
        """For sandboxes that a reaper has destroyed. Each is asked about once a day at most."""
        for sandbox_id in self.store.unvisited_since(time.time() - _SWEEP_SECONDS):
            self.forget_if_destroyed(sandbox_id, history)

    def forget_if_destroyed(self, sandbox_id: str, history: History) -> None:
        with contextlib.suppress(SandboxError):
            if any(entry.kind in ("destroying", "destroyed") for entry in history(sandbox_id)):
                self.store.remove(sandbox_id)

    @contextlib.contextmanager
    def _opened(self, sandbox_id: str) -> Iterator[Copied | None]:
        try:
            with self.store.locked(sandbox_id) as copied:
                yield copied
        except SandboxGone as gone:
            # Without a time it is only unknown, and may be another provider's on this state_dir.
            if gone.when:
                self.store.remove(sandbox_id)
            raise


def _pull(access: Access, copy: Copy, dry_run: bool) -> Pulled:
    root = copy.host_root
    if os.path.realpath(root) != root or not os.path.isdir(root):
        raise ConfigError(
            f"{root} is gone, or has become a symlink, since it was copied to {copy.target}. Put "
            "it back, or fetch the files with `noeta-sandbox cp`."
        )
    theirs = Lister(access.link, TRANSFER_SECONDS).entries(copy)
    files = Files(access.link, access.max_archive_size)
    try:
        files.stat(_WITNESS)
    except FileNotFoundError as error:
        raise SandboxError(
            f"The sandbox has lost what was copied to {copy.target}, as an ephemeral one does "
            "when it stops, so a pull would delete your files. Fetch what it has made since with "
            "`noeta-sandbox cp`."
        ) from error
    size = sum(entry.size for path, entry in theirs.items() if entry != copy.base.get(path))
    if size > access.max_archive_size:
        raise ConfigError(
            f"The changes in {copy.target} are {size} bytes, more than max_archive_size. Raise "
            "it, or delete in the sandbox what need not come back."
        )
    fetch = functools.partial(_fetch, files, copy)
    return merge(copy.base, theirs, (Rehearsal if dry_run else HostFolder)(root, fetch))


def _fetch(files: Files, copy: Copy, path: str, listed: Entry, file: IO[bytes]) -> None:
    with contextlib.suppress(ProtocolError):  # it has outgrown its listing
        if files.read_into(copy.in_sandbox(path), file, limit=listed.size) == listed.content:
            return
    raise OSError(errno.EBUSY, "it changed while it was read; pull again")
