"""Native routes for single files, and for looking at the file system."""

import asyncio
import contextlib
import io
import os
import stat
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core import files
from noeta_sandbox_tools.core.background import cooperatively
from noeta_sandbox_tools.faces.face import Face, Handler, in_workspace, optional, required
from noeta_sandbox_tools.server.http import Request, Response, json_response

if TYPE_CHECKING:
    from pathlib import Path

_CHUNK = 1024**2
# Larger buffers go back to the kernel each time, and are faulted in again.
_STREAM_CHUNK = 120 * 1024


class FilesFace(Face):
    def routes(self) -> dict[str, Handler]:
        return {
            "GET /v2/file": self._read,
            "PUT /v2/file": self._write,
            "DELETE /v2/file": self._remove,
            "PUT /v2/folder": self._make_folder,
            "GET /v2/folder": self._list,
            "GET /v2/stat": self._stat,
            "GET /v2/glob": self._glob,
            "GET /v2/snapshot": self._snapshot,
        }

    async def _read(self, request: Request) -> Response:
        offset = optional(request.arguments, "offset", int) or 0
        length = optional(request.arguments, "length", int)
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(files.open_regular(_path(request)))
            if offset:
                file.seek(offset)
            size = os.fstat(file.fileno()).st_size
            left = 2**62 if length is None else length
            if size > 0 and min(size - offset, left) <= _CHUNK:  # /proc claims a size of 0
                data = file.read(min(left, _CHUNK))
                return Response(wire.frame(wire.DATA, data) + wire.end_frame({}))
            stack.pop_all()
        return Response(_frames(file, left))

    async def _write(self, request: Request) -> Response:
        arguments, path = request.arguments, _path(request)
        if earlier := self.earlier(request):
            return json_response(await asyncio.shield(earlier.finished))
        if arguments.get("parents"):
            with contextlib.suppress(FileExistsError):  # a file; the next step says so
                os.makedirs(os.path.dirname(path), exist_ok=True)
        exclusive, mode = bool(arguments.get("exclusive")), optional(arguments, "mode", int)
        with contextlib.closing(files.Replacement(path, self.core.scratch, exclusive)) as new:
            async for chunk in request.connection.body():
                new.file.write(chunk)

            # Only now is anything changed, so a body that was cut short can be sent again.
            async def commit() -> dict[str, Any]:
                await cooperatively(new.commit(mode))
                return {}

            return json_response(await self.call_once(request, commit))

    async def _remove(self, request: Request) -> Response:
        async def remove() -> dict[str, Any]:
            path = _path(request)
            if request.arguments.get("recursive") and stat.S_ISDIR(os.lstat(path).st_mode):
                from noeta_sandbox_tools.wire import tree

                with tree.opened(path.rstrip("/") or "/", tree.FOLDER) as top:
                    await cooperatively(tree.empty(top, path, force=False))
                os.rmdir(path)
            else:
                os.unlink(path)
            return {}

        return json_response(await self.call_once(request, remove))

    async def _make_folder(self, request: Request) -> Response:
        async def make() -> dict[str, Any]:
            _pathlib(request).mkdir(parents=True, exist_ok=True)
            return {}

        return json_response(await self.call_once(request, make))

    async def _stat(self, request: Request) -> Response:
        follow = required(request.arguments, "follow", bool)
        return json_response(files.describe(_path(request), follow))

    async def _list(self, request: Request) -> Response:
        from noeta_sandbox_tools.faces import listings  # it would slow every start

        return await listings.folder(_path(request))

    async def _glob(self, request: Request) -> Response:
        from noeta_sandbox_tools.faces import listings

        pattern = required(request.arguments, "pattern", str)
        return await listings.glob(str(_pathlib(request)), pattern)

    async def _snapshot(self, request: Request) -> Response:
        from noeta_sandbox_tools.faces import listings

        roots = required(request.arguments, "roots", list)
        return await listings.snapshot(roots, required(request.arguments, "name", str))


def _path(request: Request) -> str:
    return in_workspace(required(request.arguments, "path", str))


def _pathlib(request: Request) -> "Path":
    """For what must behave exactly as on the host."""
    from pathlib import Path  # it would slow every start

    return Path(_path(request))


async def _frames(file: io.FileIO, left: int) -> AsyncGenerator[bytes, None]:
    with file:
        try:
            while left and (chunk := file.read(min(left, _STREAM_CHUNK))):
                left -= len(chunk)
                yield wire.frame(wire.DATA, chunk)
        except OSError as error:
            yield wire.end_frame(wire.os_failure(error))
        else:
            yield wire.end_frame({})
