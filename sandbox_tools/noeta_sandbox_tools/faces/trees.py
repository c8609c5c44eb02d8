"""Native routes for whole folders: packing and unpacking one, and restoring the workspace."""

import collections
import hashlib
import io
import os
from collections.abc import AsyncGenerator
from typing import Any

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.background import Turns, cooperatively
from noeta_sandbox_tools.core.output import scratch_file
from noeta_sandbox_tools.core.workspace import mounts_below
from noeta_sandbox_tools.faces.face import Face, Handler, in_workspace, required
from noeta_sandbox_tools.server.http import Request, Response, json_response

# So many names fit the last frame of a reply, however long they are.
_TORN_NAMED = 10
_TORN_NAME_LENGTH = 300


class TreesFace(Face):
    def routes(self) -> dict[str, Handler]:
        return {
            "GET /v2/tree": self._pack,
            "PUT /v2/tree": self._unpack,
            "PUT /v2/restore": self._stage,
            "GET /v2/restore": self._restore_state,
            "POST /v2/restore": self._apply,
            "DELETE /v2/restore": self._discard,
        }

    async def _pack(self, request: Request) -> Response:
        return Response(self._frames(in_workspace(required(request.arguments, "path", str))))

    async def _frames(self, root: str) -> AsyncGenerator[bytes, None]:
        from noeta_sandbox_tools.wire.packing import Packer  # tarfile would slow every start

        digest, turns = hashlib.sha256(), Turns()
        torn: collections.deque[str] = collections.deque(maxlen=_TORN_NAMED)
        packer = Packer(self.core.scratch, lambda name: torn.append(name[-_TORN_NAME_LENGTH:]))
        try:
            async with self.core.workspace.whole:
                for chunk in packer.pack(root, mounts_below(root)):
                    if chunk:
                        digest.update(chunk)
                        yield wire.frame(wire.DATA, chunk)
                    else:
                        await turns.share()
        except OSError as error:
            yield wire.end_frame(wire.os_failure(error))
        else:
            yield wire.end_frame({"sha256": digest.hexdigest(), "torn": list(torn)})

    async def _unpack(self, request: Request) -> Response:
        from noeta_sandbox_tools.wire import archive

        root = in_workspace(required(request.arguments, "path", str))
        with io.BufferedRandom(scratch_file(self.core.scratch)) as file:
            async for chunk in request.connection.body():
                file.write(chunk)

            async def unpack() -> dict[str, Any]:
                os.makedirs(root, exist_ok=True)
                mounts = mounts_below(root)
                await cooperatively(archive.unpack(file, root, mounts, scratch=self.core.scratch))
                return {}

            return json_response(await self.call_once(request, unpack))

    async def _stage(self, request: Request) -> Response:
        token, sha256 = (required(request.arguments, name, str) for name in ("token", "sha256"))
        host = request.headers.get(wire.HOST_HEADER, "")
        await self.core.workspace.stage(token, sha256, host, request.connection.body())
        return json_response({})

    async def _restore_state(self, request: Request) -> Response:
        token = required(request.arguments, "token", str)
        state = await self.core.workspace.state_of(token)
        return json_response({"state": state, "orphans": self.core.workspace.orphans()})

    async def _apply(self, request: Request) -> Response:
        token = required(request.arguments, "token", str)

        async def apply() -> dict[str, Any]:
            await self.core.workspace.apply(token)
            return {}

        return json_response(await self.call_once(request, apply))

    async def _discard(self, request: Request) -> Response:
        self.core.workspace.discard(required(request.arguments, "token", str))
        return json_response({})
