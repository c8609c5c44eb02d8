"""Native routes for whole folders: packing and unpacking one, and restoring the workspace."""

import collections
import hashlib
import io
import os
from collections.abc import AsyncGenerator

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.accounts import over_all_files
from noeta_sandbox_tools.core.background import Turns, cooperatively
from noeta_sandbox_tools.core.output import scratch_file
from noeta_sandbox_tools.core.workspace import mounts_below
from noeta_sandbox_tools.faces.face import Face, serves
from noeta_sandbox_tools.server.http import Request, Response
from noeta_sandbox_tools.wire import routes

# So many names fit the last frame of a reply, however long they are.
_TORN_NAMED = 10
_TORN_NAME_LENGTH = 300


class TreesFace(Face):
    @serves(routes.pack)
    async def _pack(self, request: Request, *, path: str) -> Response:
        return Response(self._frames(self.core.locate(path)))

    async def _frames(self, root: str) -> AsyncGenerator[bytes, None]:
        from noeta_sandbox_tools.wire.packing import Packer  # tarfile would slow every start

        digest, turns = hashlib.sha256(), Turns()
        torn: collections.deque[str] = collections.deque(maxlen=_TORN_NAMED)
        packer = Packer(self.core.scratch, lambda name: torn.append(name[-_TORN_NAME_LENGTH:]))
        try:
            async with self.core.workspace.whole:
                for chunk in over_all_files(packer.pack(root, mounts_below(root))):
                    if chunk:
                        digest.update(chunk)
                        yield wire.frame(wire.DATA, chunk)
                    else:
                        await turns.share()
        except OSError as error:
            yield wire.end_frame(wire.os_failure(error))
        else:
            yield wire.end_frame(routes.Sent(sha256=digest.hexdigest(), torn=list(torn)))

    @serves(routes.unpack, guards_itself=True)
    async def _unpack(self, request: Request, *, path: str) -> None:
        from noeta_sandbox_tools.wire import archive

        root = self.core.locate(path)
        with io.BufferedRandom(scratch_file(self.core.scratch)) as file:
            async for chunk in request.connection.body():
                file.write(chunk)

            async def unpack() -> None:
                os.makedirs(root, exist_ok=True)
                mounts = mounts_below(root)
                await cooperatively(archive.unpack(file, root, mounts, scratch=self.core.scratch))

            await self.call_once(request, unpack)

    @serves(routes.stage)
    async def _stage(self, request: Request, *, token: str, sha256: str) -> None:
        host = request.headers.get(wire.HOST_HEADER, "")
        await self.core.workspace.stage(token, sha256, host, request.connection.body())

    @serves(routes.stage_patch)
    async def _stage_patch(self, request: Request, *, token: str) -> None:
        host = request.headers.get(wire.HOST_HEADER, "")
        await self.core.workspace.stage_patch(token, host, request.connection.body())

    @serves(routes.fill)
    async def _fill(self, request: Request) -> None:
        from noeta_sandbox_tools.core.patch_files import Filling

        async with self.core.workspace.whole:
            await Filling(request.connection.body(), self.core.locate).run()

    @serves(routes.staging)
    async def _staging(self, request: Request, *, token: str) -> routes.Staging:
        state = await self.core.workspace.state_of(token)
        return {"state": state, "orphans": self.core.workspace.orphans(), "patches": True}

    @serves(routes.apply_staged)
    async def _apply(self, request: Request, *, token: str) -> routes.Applied:
        return {"left": await self.core.workspace.apply(token)}

    @serves(routes.discard_staged)
    async def _discard(self, request: Request, *, token: str) -> None:
        self.core.workspace.discard(token)
