"""Native routes for single files, and for looking at the file system."""

import asyncio
import contextlib
import io
import os
import stat
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core import files
from noeta_sandbox_tools.core.background import cooperatively
from noeta_sandbox_tools.faces.face import Face, serves
from noeta_sandbox_tools.server.http import Request, Response
from noeta_sandbox_tools.wire import routes
from noeta_sandbox_tools.wire.debug import ignoring

if TYPE_CHECKING:
    from pathlib import Path

_CHUNK = 1024**2
# Larger buffers go back to the kernel each time, and are faulted in again.
_STREAM_CHUNK = 120 * 1024


class FilesFace(Face):
    @serves(routes.read_file)
    async def _read(
        self, request: Request, *, path: str, offset: int = 0, length: int | None = None
    ) -> Response:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context(files.open_regular(self.core.locate(path)))
            if offset:
                file.seek(offset)
            size = os.fstat(file.fileno()).st_size
            left = 2**62 if length is None else length
            if size > 0 and min(size - offset, left) <= _CHUNK:  # /proc claims a size of 0
                data = file.read(min(left, _CHUNK))
                return Response(wire.frame(wire.DATA, data) + wire.end_frame({}))
            stack.pop_all()
        return Response(_frames(file, left))

    @serves(routes.write_file, guards_itself=True)
    async def _write(
        self,
        request: Request,
        *,
        path: str,
        mode: int | None = None,
        parents: bool = False,
        exclusive: bool = False,
    ) -> None:
        path = self.core.locate(path)
        if earlier := self.earlier(request):
            await asyncio.shield(earlier.finished)
            return
        if parents:
            with ignoring(FileExistsError):  # a file; the next step says so
                os.makedirs(os.path.dirname(path), exist_ok=True)
        with contextlib.closing(files.Replacement(path, self.core.scratch, exclusive)) as new:
            async for chunk in request.connection.body():
                new.file.write(chunk)
            # Only now is anything changed, so a body that was cut short can be sent again.
            await self.call_once(request, lambda: cooperatively(new.commit(mode)))

    @serves(routes.remove)
    async def _remove(self, request: Request, *, path: str, recursive: bool = False) -> None:
        path = self.core.locate(path)
        if recursive and stat.S_ISDIR(os.lstat(path).st_mode):
            from noeta_sandbox_tools.wire import tree

            with tree.opened(path.rstrip("/") or "/", tree.FOLDER) as top:
                await cooperatively(tree.empty(top, path, force=False))
            os.rmdir(path)
        else:
            os.unlink(path)

    @serves(routes.make_folder)
    async def _make_folder(self, request: Request, *, path: str) -> None:
        _pathlib(self.core.locate(path)).mkdir(parents=True, exist_ok=True)

    @serves(routes.stat)
    async def _stat(self, request: Request, *, path: str, follow: bool) -> routes.Entry:
        return files.describe(self.core.locate(path), follow)

    @serves(routes.list_folder)
    async def _list(self, request: Request, *, path: str) -> Response:
        from noeta_sandbox_tools.faces import listings  # it would slow every start

        return await listings.folder(self.core.locate(path))

    @serves(routes.glob)
    async def _glob(self, request: Request, *, path: str, pattern: str) -> Response:
        from noeta_sandbox_tools.faces import listings

        if path == "." and pattern.startswith("~/"):
            path, pattern = "~", pattern[2:]
        return await listings.glob(str(_pathlib(self.core.locate(path))), pattern)

    @serves(routes.snapshot)
    async def _snapshot(self, request: Request, *, roots: list[str], name: str) -> Response:
        from noeta_sandbox_tools.faces import listings

        return await listings.snapshot(list(map(self.core.locate, roots)), name)


def _pathlib(path: str) -> "Path":
    """For what must behave exactly as on the host."""
    from pathlib import Path  # it would slow every start

    return Path(path)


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
