"""A checkpoint as a tar for any program to unpack, even one that trusts what it reads."""

import itertools
import tarfile
from collections.abc import Iterable, Iterator

from noeta_sandbox.errors import CheckpointError
from noeta_sandbox.store import tars
from noeta_sandbox.store.manifest import Entry, Manifest, Page, order, read_pages
from noeta_sandbox.store.objects import CHUNK, Objects
from noeta_sandbox_tools.wire.packing import END

_BLOCK = tarfile.BLOCKSIZE
# Without setuid and setgid, which would make a trap of a file unpacked by root.
_PERMISSIONS = 0o1777
# GNU's header for a sparse file: where its fields are, and how many stretches each block lists.
_CHECKSUM, _STRETCHES = slice(148, 156), 386
_IN_HEADER, _IN_EXTENSION = 4, 21


def as_tar(objects: Objects, content: Manifest, taken_at: float) -> Iterator[bytes]:
    """Each root is a folder of its name. The end mark comes only after all was found sound."""
    held = bytearray()
    for root, pages in sorted(content.roots.items(), reverse=True):
        top = tarfile.TarInfo(root)
        top.type, top.mode, top.mtime = tarfile.DIRTYPE, 0o755, int(taken_at)
        for piece in itertools.chain([_header(top)], _below(objects, root, pages)):
            held += piece
            if len(held) >= CHUNK:
                yield bytes(held)
                held.clear()
    yield bytes(held) + END


def _below(objects: Objects, root: str, pages: list[Page]) -> Iterator[bytes]:
    linked = {entry.first for entry in read_pages(objects, pages)}
    written: dict[str, Entry] = {}
    for entry in _contained(read_pages(objects, pages)):
        member = tars.member_for(entry._replace(path=f"{root}/{entry.path}", first=""))
        member.mode &= _PERMISSIONS
        if not entry.is_file:
            yield _header(member)
        elif written.get(entry.first) == entry._replace(path=entry.first, first=""):
            member.type, member.size, member.linkname = tarfile.LNKTYPE, 0, f"{root}/{entry.first}"
            yield _header(member)
        else:
            if entry.path in linked:
                written[entry.path] = entry
            yield from _file(objects, entry, member)


def _contained(entries: Iterable[Entry]) -> Iterator[Entry]:
    """In the order of a walk, what lies below a link comes right after it."""
    last = None
    for entry in entries:
        is_plain = not {"", ".", ".."} & set(entry.path.split("/")) and "\0" not in entry.path
        is_next = last is None or order(last.path) < order(entry.path)
        is_behind = last and not last.is_folder and entry.path.startswith(f"{last.path}/")
        if is_behind or not (is_plain and is_next):
            raise CheckpointError(
                f"The checkpoint was not exported, as {entry.path[:200]!a} could be unpacked "
                "outside its folder. Use another checkpoint."
            )
        yield (last := entry)


def _file(objects: Objects, entry: Entry, member: tarfile.TarInfo) -> Iterator[bytes]:
    # A reader takes whole blocks for each stretch of data, so only whole blocks are left out.
    gaps = [gap for hole in entry.holes if (gap := tars.whole_blocks(hole, _BLOCK))]
    member.size -= sum(map(len, gaps))
    yield _sparse_header(member, gaps, entry.size) if gaps else _header(member)
    size = 0
    for chunk in tars.content_of(objects, entry, block=_BLOCK):
        if (size := size + len(chunk)) > member.size:
            break  # it would be read as a header
        yield chunk
    if size != member.size:
        raise CheckpointError(
            f"The checkpoint was not exported, as {entry.path[:200]!a} does not have the size "
            "that is listed. Use another checkpoint."
        )
    yield bytes(-size % _BLOCK)


def _header(member: tarfile.TarInfo) -> bytes:
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape")


def _sparse_header(member: tarfile.TarInfo, gaps: list[range], size: int) -> bytes:
    """`tarfile` reads these, but writes none."""
    edges = [0, *(edge for gap in gaps for edge in (gap.start, gap.stop)), size]
    stretches = [
        _number(start) + _number(end - start)
        for start, end in zip(edges[::2], edges[1::2], strict=True)
        if start < end or end == size
    ]

    def listing(first: int, count: int) -> bytes:
        goes_on = first + count < len(stretches)
        return b"".join(stretches[first : first + count]).ljust(24 * count, b"\0") + bytes(
            [goes_on]
        )

    member.type = tarfile.GNUTYPE_SPARSE
    plain = _header(member)
    block = bytearray(plain[-_BLOCK:][:_STRETCHES] + listing(0, _IN_HEADER) + _number(size))
    block[_CHECKSUM] = b" " * 8
    block[_CHECKSUM] = b"%06o\0 " % sum(block)
    more = (listing(at, _IN_EXTENSION) for at in range(_IN_HEADER, len(stretches), _IN_EXTENSION))
    return plain[:-_BLOCK] + b"".join(one.ljust(_BLOCK, b"\0") for one in (bytes(block), *more))


def _number(value: int) -> bytes:
    return b"%011o\0" % value if value < 8**11 else b"\x80" + value.to_bytes(11)
