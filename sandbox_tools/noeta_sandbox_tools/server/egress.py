"""Carries connections from a loopback port to the egress proxy. It enforces nothing."""

import asyncio
import contextlib
import functools
import re

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.background import surviving
from noeta_sandbox_tools.wire.debug import ignored, ignoring

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_DIRECT = "localhost,127.0.0.1,::1,0.0.0.0"
_CHUNK = 64 * 1024
# The proxy starts beside the daemon, and is restarted if it dies.
_PATIENCE = 15
_RETRY = 0.05
_HOLD_RETRY = 1
_PAGE_SECONDS = 1
_PROXY_ERROR = re.compile(
    rb"(HTTP/1\.1 [45]\d\d) [^\r]*(\r\n.*?X-Squid-Error: .*?\r\n\r\n([ -~]{1,600})\n)", re.DOTALL
)
_DOWN = b"This sandbox's egress proxy is not running. Try again in a minute."
_UNAVAILABLE = b"HTTP/1.1 503 %b\r\nConnection: close\r\n\r\n%b\n" % (_DOWN, _DOWN)
# The event loop holds its tasks only weakly.
_tasks: set[asyncio.Task[None]] = set()


async def forward_to(proxy: str) -> dict[str, str]:
    """Returns the variables that send commands and the browser through it."""
    serve = functools.partial(_serve, proxy)
    await asyncio.start_server(serve, "127.0.0.1", wire.PROXY_PORT, backlog=512)
    if proxy.startswith("/"):
        _tasks.add(asyncio.create_task(_hold(proxy)))
    url = f"http://127.0.0.1:{wire.PROXY_PORT}"
    env = {"http_proxy": url, "https_proxy": url, "no_proxy": _DIRECT}
    return env | {name.upper(): value for name, value in env.items()}


async def _hold(proxy: str) -> None:
    """A proxy on a socket exits when it has had no connection for a while."""
    while True:
        with surviving("holding the egress proxy"), ignoring(OSError):
            reader, writer = await _connect(proxy)
            with contextlib.closing(writer):
                await reader.read(1)
        await asyncio.sleep(_HOLD_RETRY)


async def _connect(proxy: str) -> _Connection:
    async with asyncio.timeout(_PATIENCE):
        while True:
            with ignoring(OSError):
                if proxy.startswith("/"):
                    return await asyncio.open_unix_connection(proxy)
                host, _, port = proxy.rpartition(":")
                return await asyncio.open_connection(host.strip("[]"), int(port))
            await asyncio.sleep(_RETRY)


async def _serve(proxy: str, requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
    with contextlib.closing(client), ignoring(OSError):
        try:
            replies, upstream = await _connect(proxy)
        except TimeoutError:
            ignored()
            client.write(_UNAVAILABLE)
            return
        with contextlib.closing(upstream):
            sending = asyncio.create_task(_copy(requests, upstream))
            try:
                client.write(_with_reason(await _first_reply(replies)))
                await _copy(replies, client)
            finally:
                sending.cancel()


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with ignoring(OSError):
        try:
            while data := await source.read(_CHUNK):
                sink.write(data)
                await sink.drain()
        finally:
            if not sink.is_closing():
                sink.write_eof()


async def _first_reply(replies: asyncio.StreamReader) -> bytes:
    """squid writes an error's head and its page apart."""
    reply = await replies.read(_CHUNK)
    if b"\r\nX-Squid-Error: " in reply and reply.endswith(b"\r\n\r\n"):
        with ignoring(TimeoutError):  # no page follows a HEAD request
            reply += await asyncio.wait_for(replies.read(_CHUNK), _PAGE_SECONDS)
    return reply


def _with_reason(reply: bytes) -> bytes:
    """Of a refused tunnel, clients show at most the status line. So the explanation goes there."""
    error = _PROXY_ERROR.fullmatch(reply) if len(reply) < 2048 else None
    if error is None:
        return reply
    # squid calls every page HTML, and git shows only plain text.
    return b"%b %b%b" % (error[1], error[3], error[2].replace(b"text/html", b"text/plain", 1))
