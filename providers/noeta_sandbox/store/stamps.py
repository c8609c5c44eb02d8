"""What a sandbox's files looked like when they were last read. Losing it costs only time."""

import bisect
import hashlib
import json
import os
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.errors import CheckpointError
from noeta_sandbox.store import manifest
from noeta_sandbox.store.manifest import Entry, Page, Root
from noeta_sandbox.store.objects import Objects

_FORMAT = 2
_PRINT_BYTES = 8
#: In the place of a fingerprint, for what is no file or must be read again.
NO_PRINT = "-" * 2 * _PRINT_BYTES


class Seen(NamedTuple):
    """A page of the manifest, and the page of the sandbox's survey that it was made from."""

    page: Page
    #: Of the survey's page, if the same page again would mean the same files. Otherwise empty.
    digest: str
    #: Whether it has a file with several names, whose entry depends on other pages.
    has_links: bool
    holes: int
    first: str
    last: str
    ends_in_folder: bool
    #: Each entry's fingerprint.
    prints: str


class Known(NamedTuple):
    #: The manifest that names these pages. Without it, their content may have been freed.
    sha256: str
    pages: list[Seen]

    def among(self, held: Container[Page]) -> list[Seen]:
        """Those that another manifest names too. A link's first name may be in one that is not."""
        return [
            seen._replace(digest="") if seen.has_links else seen
            for seen in self.pages
            if seen.page in held
        ]


def fingerprint(stamp: str) -> str:
    return hashlib.blake2b(stamp.encode(), digest_size=_PRINT_BYTES).hexdigest()


def load(path: Path) -> dict[Root, Known]:
    """The file is written without a sync, so a checksum comes first."""
    with ignoring(OSError):
        checksum, _, data = path.read_bytes().partition(b"\n")
        if checksum == _checksum(data):
            return {
                root: Known(sha256, [Seen(Page(*page), *rest) for page, *rest in pages])
                for root, (sha256, pages) in json.loads(data).items()
            }
    return {}


def save(path: Path, roots: dict[Root, Known], scratch: Path) -> None:
    data = json.dumps(roots, separators=(",", ":")).encode()
    with ignoring(OSError):
        (new := scratch / "stamps").write_bytes(_checksum(data) + b"\n" + data)
        os.replace(new, path)


def _checksum(data: bytes) -> bytes:
    return f"{_FORMAT} {hashlib.sha256(data).hexdigest()}".encode()


class Recall:
    """Finds the files that are as they were. Ask in the order of a walk: it holds one page."""

    def __init__(self, objects: Objects, pages: list[Seen]) -> None:
        self._objects = objects
        self._pages = pages
        self._ends = [manifest.order(seen.last) for seen in pages]
        self._index = -1
        self._held: dict[str, tuple[str, Entry]] = {}

    def find(self, path: str, stamp_print: str) -> Entry | None:
        if path not in self._held:
            self._hold(bisect.bisect_left(self._ends, manifest.order(path)))
        known, entry = self._held.get(path, (NO_PRINT, None))
        return entry if known == stamp_print else None

    def _hold(self, index: int) -> None:
        if index != self._index and index < len(self._pages):
            seen, width = self._pages[index], len(NO_PRINT)
            self._index, self._held = index, {}
            with ignoring(CheckpointError):  # its files are read again
                for n, entry in enumerate(manifest.read_pages(self._objects, [seen.page])):
                    self._held[entry.path] = seen.prints[n * width : (n + 1) * width], entry
