"""The replies that list files. There may be any number, so each is streamed."""

import binascii
import errno
import io
import os
from collections.abc import Iterator

from noeta_sandbox_tools.core import files, search
from noeta_sandbox_tools.faces import large_json
from noeta_sandbox_tools.server.http import Response, json_response
from noeta_sandbox_tools.wire import routes, tree
from noeta_sandbox_tools.wire.debug import ignoring
from noeta_sandbox_tools.wire.shapes import encoded

_LIST_LESS = "Take a part of the folder with `glob`, or run `find` with its output in a file"
_MATCH_LESS = "Narrow the pattern or the folder, or run `find` with its output in a file"
_SNAPSHOT_LESS = "Move what is large, such as node_modules, out of the skills folders"
# Read whole, so that a fault never comes in the middle of an entry.
_MAX_SNAPSHOT_FILE = 4 * 1024**2


async def folder(path: str) -> Response:
    entries = large_json.items(_entries(path))
    return await large_json.listing(b'{"entries":[', entries, b"]", _LIST_LESS)


async def glob(base: str, pattern: str) -> Response:
    try:
        paths = large_json.items(search.Pattern(pattern).matches(base))
    except ValueError as error:
        return json_response({"paths": [], "invalid": str(error)})
    return await large_json.listing(b'{"paths":[', paths, b"]", _MATCH_LESS)


async def snapshot(roots: list[str], wanted: str) -> Response:
    return await large_json.listing(b'{"files":{', _snapshot(roots, wanted), b"}", _SNAPSHOT_LESS)


def _entries(path: str) -> Iterator[routes.Entry | None]:
    with tree.opened(path) as descriptor:
        for name in tree.names(descriptor):
            with ignoring(FileNotFoundError, NotADirectoryError):
                yield files.describe(os.path.join(path, name), follow=False) if name else None


def _snapshot(roots: list[str], wanted: str) -> Iterator[bytes]:
    """Each file below the roots, through symlinks, with the content of those of one name."""
    for path in search.files_below(roots):
        if path is None:
            yield b""
            continue
        content = None
        if os.path.basename(path) == wanted:
            with ignoring(OSError), io.BufferedReader(files.open_regular(path)) as file:
                content = file.read(_MAX_SNAPSHOT_FILE + 1)
        if content is None:
            yield b"%b:null" % encoded(path)
        elif len(content) <= _MAX_SNAPSHOT_FILE:
            yield b'%b:"%b"' % (encoded(path), binascii.b2a_base64(content, newline=False))
        else:
            fault = f"A {wanted} holds at most {_MAX_SNAPSHOT_FILE >> 20} MiB. Shorten it"
            raise OSError(errno.EFBIG, fault, path)
