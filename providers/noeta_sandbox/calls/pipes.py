"""A byte stream to a port, a terminal or a command's input in the sandbox."""

import secrets
from collections.abc import Callable, Iterator

import httpx
from pydantic import BaseModel

from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.calls import replies
from noeta_sandbox.calls.sources import Source
from noeta_sandbox.errors import ProtocolError, SandboxError
from noeta_sandbox.transport.link import Call, Link, Reply
from noeta_sandbox_tools import wire

_MAX_CHUNK = 1024**2
_CLOSE_SECONDS = 5


class _Ending(BaseModel):
    exit_code: int | None


class Pipe:
    """One thread may read while another writes."""

    def __init__(self, link: Callable[[], Link], **target: object) -> None:
        self._link = link
        self.name = secrets.token_hex(8)
        self._written = 0
        #: A terminal's, once reading has ended.
        self.exit_code: int | None = None
        call = self._call("POST", **target)
        call.wake = True
        replies.ask(link(), call)

    def __iter__(self) -> Iterator[bytes]:
        position = 0
        while (
            data := self._link().exchange(self._call("GET", position=position), self._read)
        ) is not None:
            position += len(data)
            if data:
                yield data

    def write(self, data: bytes) -> None:
        call = self._call("PUT", position=self._written)
        call.content, call.timeout = data, None  # the other end may be slow to read
        replies.ask(self._link(), call)
        self._written += len(data)

    def end_writing(self) -> None:
        replies.ask(self._link(), self._call("PATCH", end=True))

    def feed(self, source: Source) -> None:
        """Writes `source` as it comes, and closes only at its end. Stops if the reader has gone."""
        while True:
            data = source.read()
            try:
                if not data:
                    replies.ask(self._link(), self._call("DELETE"))
                    return
                self.write(data)
            except BrokenPipeError:
                return

    def resize(self, rows: int, columns: int) -> None:
        replies.ask(self._link(), self._call("PATCH", rows=rows, columns=columns))

    def close(self) -> None:
        call = self._call("DELETE")
        call.timeout = _CLOSE_SECONDS
        with ignoring(OSError, SandboxError):
            self._link().request(call)

    def _read(self, response: httpx.Response) -> bytes | None:
        data, ended = b"", False
        for kind, piece in replies.frames(response):
            if kind == wire.END:
                ending = replies.parsed(_Ending, replies.document_of(Reply(200, piece)))
                self.exit_code, ended = ending.exit_code, True
            elif len(data := data + piece) > _MAX_CHUNK:
                raise ProtocolError("The sandbox sent too much at once.")
        return None if ended else data

    def _call(self, method: str, **arguments: object) -> Call:
        call = replies.native(method, "/v2/pipe", replies.CALL_SECONDS, pipe=self.name, **arguments)
        call.wake = False  # a pipe does not outlive a stop
        return call
