"""A byte stream to a port, a terminal or a command's input in the sandbox."""

import secrets
from collections.abc import Callable, Iterator
from typing import Any

import httpx

from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.calls import replies
from noeta_sandbox.calls.sources import Source
from noeta_sandbox.errors import ProtocolError, SandboxError
from noeta_sandbox.transport.link import Link
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import routes
from noeta_sandbox_tools.wire.route import Request

_MAX_CHUNK = 1024**2
_CLOSE_SECONDS = 5


class Pipe:
    """One thread may read while another writes."""

    def __init__(self, link: Callable[[], Link], **target: Any) -> None:
        self._link = link
        self.name = secrets.token_hex(8)
        self._written = 0
        #: A terminal's, once reading has ended.
        self.exit_code: int | None = None
        replies.ask(link(), routes.open_pipe(pipe=self.name, **target))

    def __iter__(self) -> Iterator[bytes]:
        position = 0
        while True:
            call = replies.call_of(routes.read_pipe(pipe=self.name, position=position), wake=False)
            if (data := self._link().exchange(call, self._read)) is None:
                return
            position += len(data)
            if data:
                yield data

    def write(self, data: bytes) -> None:
        """With no timeout, as the other end may be slow to read."""
        self._ask(routes.write_pipe(pipe=self.name, position=self._written), None, data)
        self._written += len(data)

    def end_writing(self) -> None:
        self._ask(routes.adjust_pipe(pipe=self.name, end=True))

    def feed(self, source: Source) -> None:
        """Writes `source` as it comes, and closes only at its end. Stops if the reader has gone."""
        while True:
            data = source.read()
            try:
                if not data:
                    self._ask(routes.close_pipe(pipe=self.name))
                    return
                self.write(data)
            except BrokenPipeError:
                ignored()
                return

    def resize(self, rows: int, columns: int) -> None:
        self._ask(routes.adjust_pipe(pipe=self.name, rows=rows, columns=columns))

    def close(self) -> None:
        with ignoring(OSError, SandboxError):
            self._ask(routes.close_pipe(pipe=self.name), _CLOSE_SECONDS)

    def _read(self, response: httpx.Response) -> bytes | None:
        data, ended = b"", False
        for kind, piece in replies.frames(response):
            if kind == wire.END:
                self.exit_code, ended = replies.ending(routes.read_pipe, piece)["exit_code"], True
            elif len(data := data + piece) > _MAX_CHUNK:
                raise ProtocolError("The sandbox sent too much at once.")
        return None if ended else data

    def _ask(
        self,
        request: Request[None],
        timeout: float | None = replies.CALL_SECONDS,
        data: bytes = b"",
    ) -> None:
        replies.ask(self._link(), request, timeout, data, wake=False)  # no pipe outlives a stop
