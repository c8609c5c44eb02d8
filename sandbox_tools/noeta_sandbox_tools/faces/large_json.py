"""JSON documents that are written and read in pieces, so that their size costs no memory.

The client sees one ordinary document. Among pieces, an empty one is a pause in long work.
"""

import codecs
import errno
import json
import re
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from typing import IO, Any

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.background import Turns
from noeta_sandbox_tools.server import http
from noeta_sandbox_tools.server.http import Request, Response
from noeta_sandbox_tools.wire.shapes import encoded

# Small, as text may take six times its size in JSON.
CHUNK = 120 * 1024
# The rest is room for a refusal, with its path.
_MAX_LISTING = wire.MAX_JSON_REPLY - 64 * 1024
# As in \u00e9.
_ESCAPE_LENGTH = 6
_Utf8 = codecs.getincrementaldecoder("utf-8")


def items(values: Iterable[object]) -> Iterator[bytes]:
    return (b"" if value is None else encoded(value) for value in values)


async def listing(
    opening: bytes, entries: Iterable[bytes], closing: bytes, remedy: str
) -> Response:
    """A native reply with one list or object, which `opening` begins and `closing` ends."""

    def pieces() -> Iterator[bytes]:
        size, comma = 0, b""
        for entry in entries:
            if entry:
                entry, comma = comma + entry, b","
            if (size := size + len(entry)) > _MAX_LISTING:
                limit = wire.MAX_JSON_REPLY >> 20
                raise OSError(errno.EFBIG, f"The listing is longer than {limit} MiB. {remedy}")
            yield entry

    def ending(error: OSError | None) -> bytes:
        return closing + (b"," + encoded(wire.os_failure(error))[1:] if error else b"}")

    return await _reply(opening, pieces(), ending)


async def stock_text(data: dict[str, Any], field: str, chunks: Iterable[bytes]) -> Response:
    """A stock reply whose data has one more field, of any length. Its verdict comes last."""

    def pieces() -> Iterator[bytes]:
        decoder = _Utf8("replace")
        yield from (encoded(decoder.decode(chunk))[1:-1] for chunk in chunks)
        yield encoded(decoder.decode(b"", final=True))[1:-1]

    def ending(error: OSError | None) -> bytes:
        return b'"},' + encoded({"success": not error, "message": str(error or "ok")})[1:]

    opening = encoded({"data": data | {field: ""}}).removesuffix(b'"}}')
    return await _reply(opening, pieces(), ending)


async def _reply(
    opening: bytes, pieces: Iterator[bytes], ending: Callable[[OSError | None], bytes]
) -> Response:
    """A fault in the first chunk is raised. Later, `ending` must put it into the document."""
    pending, turns = bytearray(opening), Turns()

    async def fill() -> bool:
        for piece in pieces:
            pending.extend(piece)
            if len(pending) >= CHUNK:
                return True
            await turns.share()
        pending.extend(ending(None))
        return False

    async def chunks() -> AsyncGenerator[bytes, None]:
        has_more = True
        while has_more:
            yield bytes(pending)
            pending.clear()
            try:
                has_more = await fill()
            except OSError as error:
                has_more = False
                pending.extend(ending(error))
        yield bytes(pending)

    return Response(chunks() if await fill() else bytes(pending), headers=http.JSON_HEADERS)


async def request_without(request: Request, field: str, text: IO[bytes]) -> dict[str, Any]:
    """The request's other fields. This one, a string, goes to `text` as UTF-8."""
    # Within a string each quote is escaped, so this can only match a key.
    key = re.compile(rf'[{{,]\s*"{field}"\s*:\s*"')
    decoder, size = _Utf8(), 0
    before, pending, is_inside = "", "", False
    async for chunk in request.connection.body():
        pending += decoder.decode(chunk)
        if not before and (found := key.search(pending)):
            before, pending, is_inside = pending[: found.end()], pending[found.end() :], True
        if is_inside:
            value, pending = _unescaped(pending)
            text.write(value.encode())
            is_inside = not pending.startswith('"')
        if (size := size + len(chunk)) > wire.MAX_JSON_REQUEST or len(pending) > http.MAX_DOCUMENT:
            raise ValueError(f"a request holds at most {wire.MAX_JSON_REQUEST >> 20} MiB")
    document = http.json_object(before + pending + decoder.decode(b"", final=True))
    if not before or document.pop(field, None) != "":
        raise ValueError(f"'{field}' must be a str")
    text.flush()
    return document


def _unescaped(source: str) -> tuple[str, str]:
    """What can be read yet of a string, and the rest: from its closing quote, or a cut escape."""
    for cut in range(len(source), max(-1, len(source) - _ESCAPE_LENGTH - 1), -1):
        try:
            value, end = json.JSONDecoder().raw_decode(f'"{source[:cut]}"')
        except ValueError:
            continue
        end -= len('""')
        if end == len(source[:cut]) and "\ud800" <= value[-1:] <= "\udbff":
            value, end = value[:-1], end - _ESCAPE_LENGTH  # its other half is yet to come
        return value, source[end:]
    raise ValueError("a string is not valid JSON")
