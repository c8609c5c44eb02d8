"""One path's change, as `git apply` reads it.

Names are quoted, and content that could drive a terminal counts as binary. So a patch is safe to
show wherever it is piped, and still exact.
"""

import base64
import hashlib
import re
import stat
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from noeta_sandbox.basics.text import is_unicode, printable
from noeta_sandbox.store.diffs.lines import hunks

_MAX_PATH = 4000
_BYTES_IN_A_LINE = 52
_LENGTHS = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
_NO_OBJECT = "0" * 40
# With the other spellings that git refuses, for the sake of Windows.
_GITS_OWN = re.compile(r"(^|[/\\])(\.git|git~1)[ .]*($|[/\\:])", re.IGNORECASE)
_MODULES = re.compile(r"(^|[/\\])(\.gitmodules|gi\w{4}~\d)[ .]*($|[/\\:])", re.IGNORECASE)


class Blob(NamedTuple):
    mode: int
    data: bytes


def mode_of(mode: int) -> int | None:
    """None for what git does not keep."""
    if stat.S_ISREG(mode):
        return stat.S_IFREG | (0o755 if mode & stat.S_IXUSR else 0o644)
    return stat.S_IFLNK if stat.S_ISLNK(mode) else None


def refuses(path: str, *, is_link: bool) -> bool:
    """One such path would make git refuse the whole patch."""
    if len(_encoded(path)) > _MAX_PATH:
        return True
    return bool(_GITS_OWN.search(path) or (is_link and _MODULES.search(path)))


def section(path: str, old: Blob | None, new: Blob | None, deadline: float) -> Iterator[str]:
    if old and new and stat.S_IFMT(old.mode) != stat.S_IFMT(new.mode):
        yield from section(path, old, None, deadline)
        old = None
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    yield f"diff --git {a} {b}\n"
    same_mode = ""
    if old and new and old.mode == new.mode:
        same_mode = f" {new.mode:o}"
    elif old and new:
        yield f"old mode {old.mode:o}\nnew mode {new.mode:o}\n"
    elif new:
        yield f"new file mode {new.mode:o}\n"
    elif old:
        yield f"deleted file mode {old.mode:o}\n"
    before, after = (blob.data if blob else b"" for blob in (old, new))
    if before == after:
        return
    yield f"index {_object_id(old)}..{_object_id(new)}{same_mode}\n"
    if (was := _text(before)) is None or (now := _text(after)) is None:
        yield "GIT binary patch\n"
        yield from _literal(after)
        yield from _literal(before)
    else:
        yield f"--- {a if old else '/dev/null'}\n+++ {b if new else '/dev/null'}\n"
        yield from hunks(was, now, deadline)


def _text(data: bytes) -> str | None:
    text = data.decode(errors="surrogateescape")
    return text if is_unicode(text) and printable(text) == text.replace("\r\n", "\n") else None


def _literal(data: bytes) -> Iterator[str]:
    yield f"literal {len(data)}\n"
    packed = zlib.compress(data, 1)
    for at in range(0, len(packed), _BYTES_IN_A_LINE):
        piece = packed[at : at + _BYTES_IN_A_LINE]
        yield f"{_LENGTHS[len(piece) - 1]}{base64.b85encode(piece, pad=True).decode()}\n"
    yield "\n"


def _object_id(blob: Blob | None) -> str:
    if blob is None:
        return _NO_OBJECT
    stored = b"blob %d\0%s" % (len(blob.data), blob.data)
    return hashlib.sha1(stored, usedforsecurity=False).hexdigest()


def _quoted(path: str) -> str:
    escaped = re.sub(rb'[^ -~]|["\\]', lambda odd: b"\\%03o" % ord(odd[0]), _encoded(path)).decode()
    return path if escaped == path and " " not in path else f'"{escaped}"'


def _encoded(path: str) -> bytes:
    return path.encode(errors="surrogateescape")
