"""Freeing the objects that no manifest names, while others read and write.

They are first *condemned*: moved to where readers still find them and writers do not. Only a
lease from before that can count on one. Once those leases have ended, the manifests are read
again; what they name goes back, and the rest is deleted. A kill between any two steps is harmless.
"""

import errno
import json
import os
from collections.abc import Callable
from pathlib import Path

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.errors import CheckpointError
from noeta_sandbox.store import manifest
from noeta_sandbox.store.disk import SHA256, make_durable, names_in
from noeta_sandbox.store.layout import Layout
from noeta_sandbox.store.leases import Leases
from noeta_sandbox.store.objects import Objects

_AWAITED = "awaited"


class Freeing:
    """For one call, by the holder of the one sweeping lease: it remembers what it has read."""

    def __init__(self, layout: Layout, lease: Path, named: Callable[[], set[str]]) -> None:
        self._layout = layout
        self._lease = lease
        self._named = named
        self._leases = Leases(layout.leases)
        self._objects = Objects(layout, lease)
        self._needed: set[str] = set()
        self._read: set[str] = set()

    def conclude(self) -> bool:
        """Whether nothing is left condemned."""
        for name in names_in(self._layout.condemned):
            batch = self._layout.condemned / name
            awaited = None
            with ignoring(FileNotFoundError, ValueError):
                awaited = json.loads((batch / _AWAITED).read_bytes())
            if awaited is None:  # its sweep was killed
                self._pardon(batch)
            elif any(lease.name in awaited for lease in self._leases.all()):
                return False
            else:
                with ignoring(CheckpointError):  # `free` meets it again, and reports it
                    self._mark()
                    self._empty(batch, self._needed.__contains__)
                    continue
                self._pardon(batch)
        return True

    def free(self) -> None:
        if not self._layout.untidy.exists():
            return
        # Moved there, so that a sweep which has lost its lease begins none.
        (batch := self._lease / "batch").mkdir(mode=0o700)
        batch = batch.rename(self._layout.condemned / self._lease.name)
        self._layout.untidy.unlink(missing_ok=True)
        try:
            self._mark()
            self._condemn(batch)
        except BaseException:
            self._pardon(batch)
            raise
        if awaited := [lease.name for lease in self._leases.all() if lease != self._lease]:
            (batch / _AWAITED).write_text(json.dumps(awaited))
        else:
            self._mark()
            self._empty(batch, self._needed.__contains__)

    def _mark(self) -> None:
        """Adds what is new since the last time. Raises unless it could read every manifest."""
        layout = self._layout
        listed = set(filter(SHA256.fullmatch, names_in(layout.manifests)))
        # One can be taken anew just as a sweep strikes it from the list.
        for sha256 in filter(self._objects.exists, self._named() - listed):
            if not (layout.tars / sha256).exists():
                self._mark_manifest(sha256)
        for sha256 in listed:
            self._mark_manifest(sha256)

    def _mark_manifest(self, sha256: str) -> None:
        if sha256 in self._read:
            return
        try:
            for pages in manifest.read(self._objects, sha256).roots.values():
                unread = [page for page in pages if page.name not in self._read]
                entries = manifest.read_pages(self._objects, unread)
                self._needed.update(entry.content for entry in entries if entry.is_file)
                self._needed.update(page.name for page in unread)
                self._read.update(page.name for page in unread)
        except (CheckpointError, ValueError, TypeError, KeyError) as error:
            raise CheckpointError(
                f"No stored file is freed, since the checkpoint with the sha256 {sha256} cannot be "
                "read and may need any. Delete that checkpoint, or put its files back from a "
                f"backup. ({error})"
            ) from error
        self._needed.add(sha256)
        self._read.add(sha256)

    def _condemn(self, batch: Path) -> None:
        for start in names_in(self._layout.objects):
            for rest in names_in(self._layout.objects / start):
                if (name := start + rest) not in self._needed and SHA256.fullmatch(name):
                    try:
                        os.rename(self._layout.object(name), f"{batch}/{name}")
                    except OSError as error:
                        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                            raise
                        # These make room for the next sweep.
                        return self._layout.untidy.touch()
        return None

    def _pardon(self, batch: Path) -> None:
        self._layout.untidy.touch()
        self._empty(batch, lambda _: True)

    def _empty(self, batch: Path, is_needed: Callable[[str], bool]) -> None:
        changed = set()
        for name in filter(SHA256.fullmatch, names_in(batch)):
            usual = self._layout.object(name)
            # A copy that is there was written since, and this one may be damaged.
            if is_needed(name) and not os.path.exists(usual):
                os.rename(f"{batch}/{name}", usual)
                changed.add(os.path.dirname(usual))
            else:
                os.unlink(f"{batch}/{name}")
        make_durable(changed)
        (batch / _AWAITED).unlink(missing_ok=True)
        batch.rmdir()
