"""The stock routes that carry a file's content inside JSON."""

import binascii
import contextlib
import io
import os
from collections.abc import Iterator
from typing import IO, Any

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core import files
from noeta_sandbox_tools.core.background import cooperatively
from noeta_sandbox_tools.core.output import scratch_file
from noeta_sandbox_tools.faces import large_json
from noeta_sandbox_tools.faces.face import Face
from noeta_sandbox_tools.server.http import Request, Response, json_response
from noeta_sandbox_tools.wire.debug import ignoring
from noeta_sandbox_tools.wire.shapes import conform

_MAX_READ = wire.MAX_JSON_REPLY - 1024
# A smaller request never touches the daemon's own disk.
_IN_MEMORY = 1024**2
_BASE64 = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/="
_NOT_BASE64 = bytes(range(128)).translate(None, _BASE64)
_ERROR_TYPES = {
    FileNotFoundError: "not_found",
    PermissionError: "permission_denied",
    FileExistsError: "already_exists",
}


async def read(path: str, start: int, end: int | None) -> Response:
    if start < 0 or (end or 0) < 0:
        raise ValueError("lines are counted from 0")
    chunks = _lines(_content(path), start, end) if start or end is not None else _content(path)
    try:
        return await large_json.stock_text({"file": path}, "content", chunks)
    except OSError as error:
        return json_response(_file_failure(error, path))


async def write(face: Face, request: Request) -> Response:
    text: IO[bytes] = io.BytesIO()
    try:
        if int(request.headers.get("content-length", _IN_MEMORY)) >= _IN_MEMORY:
            text = io.BufferedRandom(scratch_file(face.core.scratch))
        body = await large_json.request_without(request, "content", text)
    except OSError as error:
        return json_response(_file_failure(error, ""))
    path = face.core.locate(conform(body.get("file"), str, "file"))

    async def store() -> dict[str, Any]:
        try:
            with text:
                if wire.is_from_aio(request.headers):
                    make_parents(path)
                size = await (append() if body.get("append") else replace())
        except OSError as error:
            return _file_failure(error, path)
        return wire.stock_reply({"file": path, "bytes_written": size})

    async def replace() -> int:
        with contextlib.closing(files.Replacement(path, face.core.scratch)) as new:
            await cooperatively(map(new.file.write, _given(text, body)))
            size = new.file.tell()
            await cooperatively(new.commit())
        return size

    async def append() -> int:
        """In place, as a program may be writing to the file too. So bad base64 must show first."""
        await cooperatively(_given(text, body))
        with io.BufferedWriter(files.open_regular(path, "a")) as file:
            return sum(map(file.write, _given(text, body)))

    return json_response(await face.call_once(request, store))


def make_parents(path: str) -> None:
    with ignoring(FileExistsError):  # a file; the write says so
        os.makedirs(os.path.dirname(path), exist_ok=True)


def _lines(chunks: Iterator[bytes], start: int, end: int | None) -> Iterator[bytes]:
    """From line `start` up to `end`. A line may be longer than a chunk."""
    number = 0
    for chunk in chunks:
        kept = bytearray()
        for part in io.BytesIO(chunk):
            if start <= number and (end is None or number < end):
                kept += part
            number += part.endswith(b"\n")
        yield bytes(kept)
        if end is not None and number >= end:
            return


def _given(text: IO[bytes], body: dict[str, Any]) -> Iterator[bytes]:
    is_base64 = body.get("encoding") == "base64"
    if body.get("leading_newline") and not is_base64:
        yield b"\n"
    yield from _decoded(text, is_base64)
    if body.get("trailing_newline") and not is_base64:
        yield b"\n"


def _content(path: str) -> Iterator[bytes]:
    with files.open_regular(path) as file:
        size = os.fstat(file.fileno()).st_size
        while max(size, file.tell()) <= _MAX_READ:  # it may grow, and /proc claims a size of 0
            if not (chunk := file.read(large_json.CHUNK)):
                return
            yield chunk
    raise OSError(f"{path} is too large for one reply (32 MiB); read it in parts")


def _decoded(text: IO[bytes], is_base64: bool) -> Iterator[bytes]:
    text.seek(0)
    rest = b""
    while chunk := text.read(large_json.CHUNK):
        if is_base64:
            if not chunk.isascii():
                raise ValueError("'content' is not base64")
            digits = rest + chunk.translate(None, _NOT_BASE64)
            whole = len(digits) - len(digits) % 4
            chunk, rest = binascii.a2b_base64(digits[:whole]), digits[whole:]
        yield chunk
    yield binascii.a2b_base64(rest)


def _file_failure(error: OSError, path: str) -> dict[str, Any]:
    data = {"error_type": _ERROR_TYPES.get(type(error)), "file": path, "content": ""}
    return wire.stock_failure(str(error), data)
