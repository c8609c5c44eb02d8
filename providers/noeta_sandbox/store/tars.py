"""Between a manifest and a tar, which older daemons speak and their checkpoints are."""

import stat
import tarfile
from collections.abc import Iterable, Iterator
from typing import IO

from noeta_sandbox.store.manifest import Entry, order
from noeta_sandbox.store.objects import CHUNK, Objects
from noeta_sandbox_tools.wire import archive, drafts
from noeta_sandbox_tools.wire.packing import END, TYPES, Packer

_KINDS = {kind: bits for bits, kind in TYPES.items()}
_NANOSECONDS = 10**9


def take_in(objects: Objects, tar: IO[bytes]) -> list[Entry]:
    """Of two members with one name, the later counts."""
    found: dict[str, Entry] = {}
    for parts, member in archive.members(tar):
        path = "/".join(parts)
        if member.islnk():
            if (first := found.get(member.linkname)) is None or not first.is_file:
                raise archive.BadArchive(f"{member.name!r} is a link to nothing")
            found[path] = first._replace(path=path, first=first.first or first.path)
            continue
        mode = _KINDS[member.type] | stat.S_IMODE(member.mode)
        entry = Entry(path, mode, int(member.mtime) * _NANOSECONDS, content=member.linkname)
        if member.isreg():
            chunks = drafts.chunks(tar.fileno(), member.size, member.offset_data)
            entry = entry._replace(size=member.size, content=objects.add(chunks))
        found[path] = entry
    return [found[path] for path in sorted(found, key=order)]


def give_out(objects: Objects, entries: Iterable[Entry]) -> Iterator[bytes]:
    packer = Packer()
    for entry in entries:
        member = member_for(entry)
        yield from packer.emit(member, content_of(objects, entry) if member.isreg() else ())
    yield END


def member_for(entry: Entry) -> tarfile.TarInfo:
    member = tarfile.TarInfo(entry.path)
    member.type, member.mode = TYPES[stat.S_IFMT(entry.mode)], stat.S_IMODE(entry.mode)
    member.mtime = entry.mtime_ns // _NANOSECONDS
    if entry.first:
        member.type, member.linkname = tarfile.LNKTYPE, entry.first
    elif entry.is_file:
        member.size = entry.size
    elif member.issym():
        member.linkname = entry.content
    return member


def content_of(objects: Objects, entry: Entry, *, block: int = 0) -> Iterator[bytes]:
    """A file's bytes, with zeros for its holes, but for their `whole_blocks` of that size."""
    holes, position = list(reversed(entry.holes)), 0
    chunks, held = objects.read(entry.content), b""
    while True:
        while holes and holes[-1][0] == position:
            zeros = (hole := holes.pop())[1] - (len(whole_blocks(hole, block)) if block else 0)
            yield from (bytes(min(CHUNK, zeros - at)) for at in range(0, zeros, CHUNK))
            position = sum(hole)
        if not (held := held or next(chunks, b"")):
            return
        count = min(len(held), holes[-1][0] - position) if holes else len(held)
        yield held[:count]
        held, position = held[count:], position + count


def whole_blocks(hole: tuple[int, int], block: int) -> range:
    start, length = hole
    return range(start + -start % block, (start + length) // block * block)
