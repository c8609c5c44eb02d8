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


async def read(path: str) -> Response:
    try:
        return await large_json.stock_text({"file": path}, "content", _content(path))
    except OSError as error:
        return json_response(_file_failure(error))


async def write(face: Face, request: Request) -> Response:
    text: IO[bytes] = io.BytesIO()
    try:
        if int(request.headers.get("content-length", _IN_MEMORY)) >= _IN_MEMORY:
            text = io.BufferedRandom(scratch_file(face.core.scratch))
        body = await large_json.request_without(request, "content", text)
    except OSError as error:
        return json_response(_file_failure(error))
    path = face.core.locate(conform(body.get("file"), str, "file"))

    async def replace() -> dict[str, Any]:
        try:
            with text, contextlib.closing(files.Replacement(path, face.core.scratch)) as new:
                chunks = _decoded(text, body.get("encoding") == "base64")
                await cooperatively(map(new.file.write, chunks))
                size = new.file.tell()
                await cooperatively(new.commit())
        except OSError as error:
            return _file_failure(error)
        return wire.stock_reply({"file": path, "bytes_written": size})

    return json_response(await face.call_once(request, replace))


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


def _file_failure(error: OSError) -> dict[str, Any]:
    return wire.stock_failure(str(error), _ERROR_TYPES.get(type(error)))
