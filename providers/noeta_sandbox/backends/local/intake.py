"""From a survey of one root to pages of a manifest, fetching only the files that changed."""

import stat
from collections import Counter
from typing import NamedTuple

from noeta_sandbox.calls import surveys
from noeta_sandbox.calls.surveys import Fetched, Listed, Surveyor
from noeta_sandbox.store import manifest
from noeta_sandbox.store.manifest import Entry, Root
from noeta_sandbox.store.objects import Objects
from noeta_sandbox.store.patches import PLACES
from noeta_sandbox.store.stamps import NO_PRINT, Recall, Seen, fingerprint

# Files are fetched once so many entries wait, which bounds the memory.
_BATCH_ENTRIES = 10_000


class _Waiting(NamedTuple):
    place: int
    digest: bytes
    listed: list[Listed]


class Intake:
    """One survey, and the reading of what is new in it."""

    def __init__(
        self, surveyor: Surveyor, objects: Objects, root: Root, before: list[Seen]
    ) -> None:
        self._surveyor, self._objects, self._root, self._before = surveyor, objects, root, before
        self._recall = Recall(objects, before)
        self._pages: list[Seen | None] = []
        self._walk = manifest.Walk()
        self._entries = self._size = self._holes = 0
        self._waiting: list[_Waiting] = []
        self._wanted: list[Listed] = []
        self._waiting_entries = 0
        #: By path: each waiting file's entry, and its fingerprint for next time.
        self._files: dict[str, tuple[Entry, str]] = {}
        #: Of the files with several names: the first name, and what became of it.
        self._first_names: dict[tuple[str, int], str] = {}
        self._firsts: dict[str, tuple[Entry, str]] = {}
        #: Whether a file was gone or replaced before it was read, so that the survey is outdated.
        self.is_outdated = False
        #: The bytes of the changed files, by their name in the root or their folder's.
        self.new = Counter[str]()

    def run(self) -> list[Seen]:
        digests = [bytes.fromhex(seen.digest) for seen in self._before]
        known = {
            digest: seen
            for digest, seen in zip(digests, self._before, strict=True)
            if digest and not seen.has_links
        }
        pages = self._surveyor.pages(self._root, known)
        if [digest for digest, _ in pages] == digests:
            return self._before
        for digest, content in pages:
            if seen := known.get(digest):
                self._reuse(seen)
            else:
                self._take(digest, surveys.entries_of(content))
        self._flush()
        return [seen for seen in self._pages if seen]

    def _reuse(self, seen: Seen) -> None:
        self._walk.pass_over(seen.first, seen.last, ends_in_folder=seen.ends_in_folder)
        self._count(seen.page.entries, seen.page.size, seen.holes)
        self._pages.append(seen)

    def _take(self, digest: bytes, page: list[Listed]) -> None:
        self._waiting.append(_Waiting(len(self._pages), digest, page))
        self._pages.append(None)
        size = 0
        for listed in page:
            self._walk.step(listed.path, listed.mode, listed.target)
            if not _is_file(listed) or self._first_name(listed) != listed.path:
                continue
            size += listed.size
            if old := self._recall.find(listed.path, stamp_print := fingerprint(listed.stamp)):
                self._files[listed.path] = old._replace(first=""), stamp_print
            else:
                self._wanted.append(listed)
                self.new[f"{PLACES[self._root]}/{listed.path.partition('/')[0]}"] += listed.size
        self._count(len(page), size)
        self._waiting_entries += len(page)
        if self._waiting_entries >= _BATCH_ENTRIES:
            self._flush()

    def _first_name(self, file: Listed) -> str:
        if file.names < 2:
            return file.path
        # With the time, as a new file may get the number of one that was deleted meanwhile.
        return self._first_names.setdefault((file.inode, file.mtime_ns), file.path)

    def _count(self, entries: int = 0, size: int = 0, holes: int = 0) -> None:
        self._entries += entries
        self._size += size
        self._holes += holes
        if self._holes > surveys.MAX_ALL_HOLES:
            raise surveys.too_many_holes()
        if self._entries > surveys.MAX_ENTRIES:
            raise surveys.too_many(self._root)
        if self._size > self._surveyor.limit:
            raise surveys.too_large(self._surveyor.limit, self.new)

    def _flush(self) -> None:
        paths = [listed.path for listed in self._wanted]
        fetched = self._surveyor.files(self._root, paths, self._objects.add)
        for listed, found in zip(self._wanted, fetched, strict=True):
            self._note(listed, found)
        for place, digest, page in self._waiting:
            self._pages[place] = self._written(digest, page)
        self._waiting, self._wanted, self._files, self._waiting_entries = [], [], {}, 0

    def _note(self, listed: Listed, found: Fetched | None) -> None:
        if not found or (found.file.inode, found.file.mode) != (listed.inode, listed.mode):
            self.is_outdated = True
        if found:
            file = found.file
            entry = Entry(
                file.path, file.mode, file.mtime_ns, file.size, found.content, found.holes
            )
            is_trusted = found.is_settled and file.stamp == listed.stamp
            self._files[file.path] = entry, fingerprint(file.stamp) if is_trusted else NO_PRINT

    def _written(self, digest: bytes, page: list[Listed]) -> Seen | None:
        entries: list[Entry] = []
        prints: list[str] = []
        is_trusted, has_links = True, False
        for listed in page:
            if not _is_file(listed):
                entries.append(Entry(listed.path, listed.mode, listed.mtime_ns, 0, listed.target))
                prints.append(NO_PRINT)
                continue
            has_links |= listed.names > 1
            if found := self._file(listed):
                entries.append(found[0])
                prints.append(found[1])
            is_trusted &= bool(found and found[1] != NO_PRINT)
        if not entries:
            return None
        self._count(holes=(holes := sum(len(entry.holes) for entry in entries)))
        return Seen(
            manifest.write_page(self._objects, entries),
            digest.hex() if is_trusted else "",
            has_links,
            holes,
            entries[0].path,
            entries[-1].path,
            entries[-1].is_folder,
            "".join(prints),
        )

    def _file(self, listed: Listed) -> tuple[Entry, str] | None:
        if (first := self._first_name(listed)) == listed.path:
            if (found := self._files.get(first)) and listed.names > 1:
                self._firsts[first] = found
            return found
        if not (found := self._firsts.get(first)):
            return None
        entry, stamp_print = found
        is_same = stamp_print == fingerprint(listed.stamp)
        return entry._replace(path=listed.path, first=first), stamp_print if is_same else NO_PRINT


def _is_file(listed: Listed) -> bool:
    return stat.S_ISREG(listed.mode)
