"""Asking a sandbox what a folder holds, and for the files that changed. No answer is trusted."""

import functools
import logging
import re
import stat
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import httpx

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.calls.replies import TRANSFER_SECONDS, call_of, ending, frames
from noeta_sandbox.errors import ProtocolError
from noeta_sandbox.transport.link import Link
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import drafts, routes, survey
from noeta_sandbox_tools.wire.route import Frames, Request
from noeta_sandbox_tools.wire.survey import Part

_log = logging.getLogger("noeta_sandbox")

#: For each root. Together with a large `node_modules`, a repository has a twentieth of this.
MAX_ENTRIES = 2_000_000
#: Of one root's survey, which is held in memory. An entry takes about 70 bytes and its path.
MAX_SURVEY_BYTES = 256 * 1024**2
#: Of one page of it: the most entries, each with the longest path and target.
MAX_PAGE_BYTES = 64 * 1024**2
#: Four times what so many entries usually make.
MAX_PAGES = 65536
#: Of all files in one root together.
MAX_ALL_HOLES = 1_000_000
# A busy file is sent several times, so this much may come beyond twice the size limit.
_SPARE_BYTES = 1024**3
# Of paths. Well within what the daemon takes.
_REQUEST_BYTES = 1024**2
_TORN_NAMED = 10

_STAMP = (
    r"([0-9]{1,5}) ([0-9]{1,19}) (-?[0-9]{1,21}) ([0-9]{1,20}:[0-9]{1,20}) ([0-9]{1,10}) "
    r"-?[0-9]{1,21}"
)
_ENTRY = re.compile(rf"({_STAMP})\0([^\0]{{1,{survey.LONGEST_PATH}}})\0([^\0]{{0,4095}})\0")
_READ_STAMP = re.compile(_STAMP)


class Listed(NamedTuple):
    path: str
    stamp: str
    mode: int
    size: int
    mtime_ns: int
    #: With its device.
    inode: str
    names: int
    target: str


class Fetched(NamedTuple):
    """A file as it was read, which may be later than it was listed."""

    file: Listed
    content: str
    holes: tuple[tuple[int, int], ...]
    is_settled: bool


class _ReadAgain(Exception):
    pass


def invalid(fault: str) -> ProtocolError:
    return ProtocolError(f"The sandbox's list of files is not valid: {fault}.")


def too_many(root: routes.Root) -> ProtocolError:
    return ProtocolError(
        f"The sandbox's {root} has too many files for a checkpoint: the limit is {MAX_ENTRIES:,}, "
        f"with {MAX_SURVEY_BYTES >> 20} MiB of names. Remove some, or move them to /tmp."
    )


def too_many_holes() -> ProtocolError:
    return ProtocolError(
        f"The sandbox's sparse files have more than {MAX_ALL_HOLES:,} holes, which is the limit of "
        "a checkpoint. Remove some of them."
    )


def too_large(limit: int, new: Counter[str] | None = None) -> ProtocolError:
    """`new` has the bytes of the changed files in each place."""
    places = ", ".join(
        f"{at!r:.300} ({size:,} bytes)" for at, size in (new or Counter()).most_common(3)
    )
    return ProtocolError(
        f"The sandbox's files hold more than {limit} bytes, the limit of a checkpoint. A restore "
        "or rewind needs one too, of what it replaces. Raise max_archive_size, or remove files, "
        "and try again." + (f" Most of what is new is in {places}." if places else "")
    )


@functools.lru_cache(1024)
def _warn_once_of_private(sandbox_id: str, paths: str) -> None:
    _log.warning(
        "Sandbox %s cannot read another user's %s. Its checkpoints leave that out, and restores "
        "leave it alone. To have it saved, let the sandbox's user read it.",
        sandbox_id,
        paths,
    )


def entries_of(page: bytes) -> list[Listed]:
    text, at, found = page.decode(errors="surrogateescape"), 0, list[Listed]()
    while at < len(text):
        if not (match := _ENTRY.match(text, at)) or len(found) == survey.LONGEST_PAGE:
            raise invalid(f"it has {text[at : at + 200]!r}")
        found.append(_listed(*match.groups()))
        at = match.end()
    return found


def _listed(*fields: str) -> Listed:
    stamp, mode, size, mtime_ns, inode, names, path, target = fields
    return Listed(path, stamp, int(mode), int(size), int(mtime_ns), inode, int(names), target)


class Surveyor:
    """The calls of one checkpoint, which share its limits of size and time."""

    def __init__(self, link: Link, limit: int) -> None:
        self._link = link
        self.limit = limit
        self._deadline = time.monotonic() + TRANSFER_SECONDS
        self._received = 0
        self._torn: dict[str, None] = {}

    def pages(self, root: routes.Root, known: Collection[bytes]) -> list[tuple[bytes, bytes]]:
        """Each page's digest, and its content unless it is one of `known`."""
        found: list[tuple[bytes, bytes]] = []

        def read(parts: "_Parts") -> None:
            found.clear()
            size = 0
            while not parts.have_ended():
                kind, _, length = parts.header()
                size += length
                if length > MAX_PAGE_BYTES or size > MAX_SURVEY_BYTES or len(found) == MAX_PAGES:
                    raise too_many(root)
                content = parts.take(length)
                if kind == Part.PAGE and content:
                    found.append((survey.digest(content), content))
                elif kind == Part.KNOWN_PAGE and content in known:
                    found.append((content, b""))
                else:
                    raise invalid("it names a page that it has not sent")

        end = self._exchange(routes.survey(root=root), lambda: [b"".join(known)], read)
        if private := end.get("private"):
            _warn_once_of_private(self._link.sandbox_id, f"{private!r:.2000}")
        return found

    def files(
        self, root: routes.Root, paths: Sequence[str], store: Callable[[Iterable[bytes]], str]
    ) -> list[Fetched | None]:
        """None for one that is gone. After a broken connection, only the rest is asked for."""
        found: list[Fetched | None] = []
        asked: list[str] = []
        holes = 0

        def ask() -> list[bytes]:
            body = bytearray()
            asked.clear()
            for path in paths[len(found) :]:
                if len(body) > _REQUEST_BYTES:
                    break
                asked.append(path)
                body += path.encode(errors="surrogateescape") + b"\0"
            return [bytes(body)]

        def read(parts: "_Parts") -> None:
            nonlocal holes
            for path in asked:
                found.append(file := self._file(path, parts, store))
                if file and (holes := holes + len(file.holes)) > MAX_ALL_HOLES:
                    raise too_many_holes()
            if not parts.have_ended():
                raise invalid("it has files that were not asked for")

        while len(found) < len(paths):
            self._exchange(routes.send_files(root=root), ask, read)
        return found

    def warn_of_torn_files(self) -> None:
        if self._torn:
            _log.warning(
                "Sandbox %s kept rewriting %.2000r, so the copy may mix two versions. "
                "For an exact one, stop the program that writes there.",
                self._link.sandbox_id,
                list(self._torn),
            )

    def _file(
        self, path: str, parts: "_Parts", store: Callable[[Iterable[bytes]], str]
    ) -> Fetched | None:
        if parts.header(peek=True)[0] == Part.GONE:
            parts.header()
            return None
        for _ in range(survey.MAX_READINGS):
            holes: list[tuple[int, int]] = []
            with ignoring(_ReadAgain):
                content = store(self._content(parts, holes))
                break
        else:
            raise invalid(f"{path!r:.200} is sent again and again")
        kind, size, length = parts.header()
        match = _READ_STAMP.fullmatch(parts.take(min(length, 200)).decode("latin-1"))
        if not match or int(match[1]) & ~0o7777 != stat.S_IFREG:
            raise invalid(f"{path!r:.200} has no file's stamp")
        if kind == Part.TORN and len(self._torn) < _TORN_NAMED:
            self._torn[path] = None
        file = _listed(match[0], *match.groups(), path, "")._replace(size=size)
        return Fetched(file, content, tuple(holes), kind == Part.SETTLED)

    def _content(self, parts: "_Parts", holes: list[tuple[int, int]]) -> Iterator[bytes]:
        """Up to the part that ends the file, which is left unread."""
        position = 0
        while True:
            kind, offset, length = parts.header(peek=True)
            if kind == Part.AGAIN:
                parts.header()
                raise _ReadAgain
            is_end = kind in (Part.SETTLED, Part.UNSETTLED, Part.TORN)
            is_content = kind == Part.CONTENT and 0 < length <= drafts.CHUNK
            if offset < position or not (is_end or is_content):
                raise invalid("a file's parts are out of order")
            if offset > position:
                holes.append((position, offset - position))
            if len(holes) > survey.MAX_HOLES:
                raise invalid("a file has too many holes")
            position = offset if is_end else offset + length
            self._received += length
            if position > self.limit or self._received > 2 * self.limit + _SPARE_BYTES:
                raise too_large(self.limit)
            if is_end:
                return
            parts.header()
            yield from parts.pieces(length)

    def _exchange(
        self,
        request: Request[Frames[routes.Sent]],
        content: Callable[[], Iterable[bytes]],
        read: Callable[["_Parts"], None],
    ) -> routes.Sent:
        end: routes.Sent | None = None

        def data(response: httpx.Response) -> Iterator[bytes]:
            nonlocal end
            end = None
            for kind, piece in frames(response):
                if kind == wire.END:
                    end = ending(request.route, piece)
                elif kind == wire.DATA and piece:
                    yield piece
            if end is None:
                raise invalid("it has no end")

        call = call_of(request, max(self._deadline - time.monotonic(), 0.001), content)
        self._link.exchange(call, lambda response: read(_Parts(data(response))))
        return end or {}


class _Parts:
    """Cuts parts out of pieces that end anywhere."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self._piece, self._at = b"", 0
        self._header: tuple[int, int, int] | None = None

    def have_ended(self) -> bool:
        if self._at == len(self._piece):
            self._piece, self._at = next(self._pieces, b""), 0
        return not self._piece

    def header(self, *, peek: bool = False) -> tuple[int, int, int]:
        header = self._header or survey.PART.unpack(self.take(survey.PART.size))
        self._header = header if peek else None
        return header

    def take(self, count: int) -> bytes:
        return b"".join(self.pieces(count))

    def pieces(self, count: int) -> Iterator[bytes]:
        while count:
            if self.have_ended():
                raise invalid("it is cut short")
            piece = self._piece[self._at : self._at + count]
            self._at += len(piece)
            count -= len(piece)
            yield piece
