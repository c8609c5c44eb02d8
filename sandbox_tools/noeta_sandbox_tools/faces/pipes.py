"""Native routes for port forwards and terminals."""

import asyncio
import errno

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core import pipes
from noeta_sandbox_tools.core.loopback import Connector
from noeta_sandbox_tools.core.sandbox import Core
from noeta_sandbox_tools.core.tunnels import Tunnels
from noeta_sandbox_tools.faces.face import Face, Handler, optional, required
from noeta_sandbox_tools.server.http import Request, Response, json_response

_EXIT_WAIT = 1


class PipesFace(Face):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._pipes: dict[str, pipes.Pipe] = {}
        self._connector = Connector()
        self._tunnels = Tunnels(self._connector, core.presence.stopping)

    def routes(self) -> dict[str, Handler]:
        return {
            "POST /v2/pipe": self._open,
            "GET /v2/pipe": self._read,
            "PUT /v2/pipe": self._write,
            "PATCH /v2/pipe": self._adjust,
            "DELETE /v2/pipe": self._close,
            f"POST {wire.tunnel.PATH}": self._open_tunnel,
            f"PUT {wire.tunnel.PATH}": self._exchange,
            f"PATCH {wire.tunnel.PATH}": self._exchange,
            f"DELETE {wire.tunnel.PATH}": self._close_tunnel,
        }

    async def _open(self, request: Request) -> Response:
        name = required(request.arguments, "pipe", str)
        if name not in self._pipes:
            if port := optional(request.arguments, "port", int):
                pipe = await pipes.to_port(self._connector, port)
            elif request.arguments.get("input"):
                pipe = self.core.inputs.open(name)
            else:
                env = {**self.core.env, "TERM": required(request.arguments, "term", str)}
                pipe = pipes.to_terminal(self.core.processes, self.core.bash, env)
            self._pipes[name] = pipe
            pipe.closed.add_done_callback(lambda _: self._pipes.pop(name, None))
        return await self._adjust(request)

    async def _read(self, request: Request) -> Response:
        pipe = self._find(request)
        data = await pipe.read(required(request.arguments, "position", int))
        if data is not None:
            return Response(wire.frame(wire.DATA, data))
        exit_code = None
        if pipe.tree and (await asyncio.wait([pipe.tree.exit_code], timeout=_EXIT_WAIT))[0]:
            exit_code = pipe.tree.exit_code.result()
        return Response(wire.end_frame({"exit_code": exit_code}))

    async def _write(self, request: Request) -> Response:
        data = await request.read()
        await self._find(request).write(required(request.arguments, "position", int), data)
        return json_response({})

    async def _adjust(self, request: Request) -> Response:
        arguments = request.arguments
        if arguments.get("end"):
            self._find(request).end_writing()
        if rows := optional(arguments, "rows", int):
            self._find(request).resize(rows, required(arguments, "columns", int))
        return json_response({})

    async def _close(self, request: Request) -> Response:
        self._find(request).close()
        return json_response({})

    async def _open_tunnel(self, request: Request) -> Response:
        self._tunnels.open(required(request.arguments, "tunnel", str))
        return json_response({})

    async def _exchange(self, request: Request) -> Response:
        body = b""
        async for chunk in request.connection.body():
            if len(body := body + chunk) > wire.tunnel.MAX_BODY:
                raise ValueError("too much at once")
        tunnel = self._tunnels.find(required(request.arguments, "tunnel", str))
        turns = tunnel.sends if request.method == "PUT" else tunnel.polls
        position = required(request.arguments, "position", int)
        return Response(await turns.take(position, list(wire.tunnel.unpack(body))))

    async def _close_tunnel(self, request: Request) -> Response:
        self._tunnels.find(required(request.arguments, "tunnel", str)).close()
        return json_response({})

    def _find(self, request: Request) -> pipes.Pipe:
        if pipe := self._pipes.get(required(request.arguments, "pipe", str)):
            return pipe
        raise BrokenPipeError(errno.EPIPE, "The pipe is closed")
