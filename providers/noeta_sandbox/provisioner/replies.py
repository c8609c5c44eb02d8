"""The provisioner's refusals, and reading a request's body within a limit."""

import anyio
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive

from noeta_sandbox.backends.remote.failures import Failure
from noeta_sandbox.errors import SandboxError

_STALL_SECONDS = 120


def refusal(error: SandboxError, status: int | None = None) -> Response:
    failure = Failure.of(error)
    headers = {"www-authenticate": "Bearer"} if status == 401 else None
    return Response(
        failure.model_dump_json(), status or failure.status, headers, "application/json"
    )


def ask_again(status: int) -> Response:
    """Names no error, so that a client takes it for a broken connection, as from an ingress."""
    return Response(
        "The call was cut off, and may or may not have run.\n", status, media_type="text/plain"
    )


async def next_piece(receive: Receive) -> tuple[bytes, bool]:
    """A piece of the body, and whether more follows."""
    with anyio.move_on_after(_STALL_SECONDS):
        message = await receive()
        if message["type"] == "http.request":
            return message.get("body", b""), message.get("more_body", False)
    raise ClientDisconnect


async def read_body(receive: Receive, limit: int) -> bytes | None:
    """None if it is longer than `limit`."""
    body, more = bytearray(), True
    while more:
        piece, more = await next_piece(receive)
        body += piece
        if len(body) > limit:
            return None
    return bytes(body)
