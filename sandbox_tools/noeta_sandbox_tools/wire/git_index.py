"""What a git index says is staged. Even `git status` rewrites the file, to note times and inodes.

The format is that of gitformat-index(5). Git itself is not run on what came out of a sandbox.
"""

import hashlib
import stat
import struct

from noeta_sandbox_tools.wire.debug import ignoring

#: That of about a million files.
_LARGEST = 128 * 1024 * 1024
_HEAD = struct.Struct(">4sII")
_EXTENSION = struct.Struct(">4sI")
_CACHES = (b"TREE", b"UNTR", b"FSMN", b"EOIE", b"IEOT")
# Within an entry, which begins with ten numbers from `stat`.
_MODE, _OWNER, _OBJECT = 24, 28, 40
_HAS_MORE_FLAGS = 0x40
_MORE_DIGITS = 0x80


def may_be_one(path: str, mode: int, size: int) -> bool:
    """A submodule's or a linked checkout's lies deeper in the `.git`."""
    is_named = path.endswith("/index") and "/.git/" in f"/{path}"
    return is_named and stat.S_ISREG(mode) and size <= _LARGEST


def staged(index: bytes) -> str | None:
    """A digest of all but its caches, or None if it is no index that we know."""
    for algorithm in ("sha256", "sha1"):
        width = hashlib.new(algorithm, usedforsecurity=False).digest_size
        body, checksum = index[:-width], index[-width:]
        # With index.skipHash, it is all zeros.
        if checksum in (bytes(width), hashlib.new(algorithm, body, usedforsecurity=False).digest()):
            with ignoring(ValueError, IndexError, struct.error):
                return _digest(body, width)
    return None


def _digest(body: bytes, width: int) -> str | None:
    magic, version, count = _HEAD.unpack_from(body)
    if magic != b"DIRC" or version not in (2, 3, 4):
        return None
    digest, at = hashlib.sha256(body[: _HEAD.size]), _HEAD.size
    for _ in range(count):
        end = _end_of_entry(body, at, width, version)
        digest.update(body[at + _MODE : at + _OWNER] + body[at + _OBJECT : end])
        at = end
    while at < len(body):
        name, size = _EXTENSION.unpack_from(body, at)
        end = at + _EXTENSION.size + size
        if name not in _CACHES:
            digest.update(body[at:end])
        at = end
    return digest.hexdigest() if at == len(body) else None


def _end_of_entry(body: bytes, start: int, width: int, version: int) -> int:
    flags = start + _OBJECT + width
    path = flags + (4 if body[flags] & _HAS_MORE_FLAGS else 2)
    if version < 4:  # padded to a multiple of eight bytes
        return start + (body.index(0, path) - start) // 8 * 8 + 8
    while body[path] & _MORE_DIGITS:  # a number comes first: how much of the last path to drop
        path += 1
    return body.index(0, path + 1) + 1
