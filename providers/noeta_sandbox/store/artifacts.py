"""Checkpoint archives: files named by the SHA-256 of their content.

An archive that no record names has an empty note beside it, whose time says when it may go.
"""

import fcntl
import hashlib
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.units import format_duration
from noeta_sandbox.errors import CheckpointError
from noeta_sandbox.store.disk import make_durable
from noeta_sandbox.store.layout import Layout
from noeta_sandbox.store.leases import Leases
from noeta_sandbox.store.objects import Objects
from noeta_sandbox.views import UNNAMED, Reaped

_ARCHIVE = re.compile("[0-9a-f]{64}")
_NOTE, _PARTIAL = ".until", ".partial"
# On NFS the folder's lock holds for one machine only, so a writer must have been silent too.
_ABANDONED_SECONDS = 900


class Artifacts:
    def __init__(self, locate: Callable[[], Path]) -> None:
        self._locate = locate

    @property
    def _folder(self) -> Path:
        """Named after the ledger, which may have to ask a cluster for its id."""
        return self._locate()

    @property
    def _layout(self) -> Layout:
        return Layout(self._folder)

    @contextmanager
    def opened(self) -> Iterator[Objects]:
        """Nothing that is found in the store inside the block is freed before the block ends."""
        (layout := self._layout).make()
        with Leases(layout.leases).held() as lease:
            yield Objects(layout, lease)

    def holds(self, sha256: str) -> bool:
        """Asked inside `opened`: whether a new manifest may name all that this one does."""
        with ignoring(OSError), (self._layout.manifests / sha256).open("rb"):
            return True
        return False

    def keep(self, objects: Objects, data: bytes) -> str:
        """Stores a manifest and what was added for it. Commit its hash before `opened` ends."""
        layout, sha256 = self._layout, hashlib.sha256(data).hexdigest()
        (new := objects.scratch / "manifest").touch(mode=0o600)
        new.write_bytes(data)
        objects.publish(new)
        new.replace(layout.manifests / sha256)
        make_durable([layout.manifests])
        return sha256

    def stamps(self, sandbox_id: str) -> Path:
        """The file for a sandbox's stamps, which may vanish. Write it in `Objects.scratch` first."""
        return self._layout.stamps / sandbox_id

    @contextmanager
    def verified(self, sha256: str) -> Iterator[IO[bytes]]:
        path = self._folder / sha256
        if not path.exists():
            path = self._layout.manifests / sha256
        if not path.exists():
            raise CheckpointError(
                f"The checkpoint's archive {path} is missing. Use the state_dir that took it."
            )
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                raise CheckpointError(
                    f"The checkpoint's archive {path} is damaged, so nothing was restored. "
                    "Use another checkpoint."
                )
            yield file

    def let_go(self, hashes: Iterable[str]) -> None:
        """A record has dropped these. The next sweep removes those that no other record names."""
        for sha256 in hashes:
            with ignoring(OSError):  # then it is only kept longer
                if (self._folder / sha256).exists():
                    self._keep_until(sha256, 0)

    def sweep(
        self, named: Callable[[], set[str]], retain: float | None, *, dry_run: bool
    ) -> list[Reaped]:
        """Keeps an archive that no record names for `retain`, or with None removes it now.

        Does nothing while a checkpoint is being taken.
        """
        if not self._folder.is_dir():
            return []
        with (
            ignoring(BlockingIOError),
            forking.file_lock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB),
        ):
            # In this order, so that an archive which another machine has just added is named.
            present = {path.name for path in self._folder.iterdir()}
            unnamed = set(filter(_ARCHIVE.fullmatch, present)) - named()
            done = [self._judge(sha256, retain, dry_run) for sha256 in sorted(unnamed)]
            for name in () if dry_run else present:
                if self._is_litter(name, unnamed):
                    (self._folder / name).unlink(missing_ok=True)
            return list(filter(None, done))
        return []

    def _judge(self, sha256: str, retain: float | None, dry_run: bool) -> Reaped | None:
        path, note, now = self._folder / sha256, self._note(sha256), time.time()
        until = note.stat().st_mtime if note.exists() else None
        if retain is None or (until is not None and until <= now):
            for each in () if dry_run else (path, note):
                each.unlink(missing_ok=True)
            deleted = "its checkpoint was deleted"
            return Reaped(str(path), "swept", deleted if until == 0 else UNNAMED)
        if until is not None:
            return None
        if not dry_run:
            self._keep_until(sha256, now + retain)
        kept = format_duration(retain)
        return Reaped(str(path), "set aside", f"{UNNAMED}, so it is kept for {kept}")

    def _is_litter(self, name: str, unnamed: set[str]) -> bool:
        if name.endswith(_NOTE):
            return name.removesuffix(_NOTE) not in unnamed
        with ignoring(FileNotFoundError):
            silent_for = time.time() - (self._folder / name).stat().st_mtime
            return name.endswith(_PARTIAL) and silent_for > _ABANDONED_SECONDS
        return False

    def _keep_until(self, sha256: str, moment: float) -> None:
        # Under its name only with its time set: the time of its making would mean "now".
        descriptor, new = tempfile.mkstemp(_PARTIAL, dir=self._folder)
        os.close(descriptor)
        os.utime(new, (moment, moment))
        os.replace(new, self._note(sha256))

    def _note(self, sha256: str) -> Path:
        return self._folder / f"{sha256}{_NOTE}"
