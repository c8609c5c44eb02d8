"""Routes for the provider's lifecycle."""

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.faces.face import Face, Handler, required
from noeta_sandbox_tools.server.http import Request, Response, json_response


class ControlFace(Face):
    DRAIN = "/v2/drain"

    def routes(self) -> dict[str, Handler]:
        return {f"POST {self.DRAIN}": self._drain, "DELETE /v2/hold": self._leave}

    async def _drain(self, request: Request) -> Response:
        body = await request.json()
        stopping = await self.core.presence.may_stop(
            request.headers.get(wire.HOST_HEADER),
            releasing=required(body, "releasing", bool),
            end_jobs=bool(body.get("end_jobs")),
            unused_for=required(body, "unused_for", float),
        )
        if stopping and not body.get("dry_run"):
            self.core.presence.stop("released" if body["releasing"] else "expired")
        return json_response({"stopping": stopping})

    async def _leave(self, request: Request) -> Response:
        """For a host behind a provisioner, whose own connections the daemon never sees close."""
        self.core.presence.forget(request.headers.get(wire.HOST_HEADER))
        return json_response({})
