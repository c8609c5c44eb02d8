"""Running one command, and following it to its end over any number of connections."""

import contextlib
import json
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

import httpx

from noeta_sandbox.basics import bridge
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.system import sandbox_path
from noeta_sandbox.basics.text import unfit_for_linux
from noeta_sandbox.basics.waiting import Wait
from noeta_sandbox.calls import replies
from noeta_sandbox.calls.pipes import Pipe
from noeta_sandbox.calls.sources import Source, SourceClosed, spooled
from noeta_sandbox.errors import (
    ConfigError,
    OutcomeUnknown,
    ProtocolError,
    SandboxError,
    SandboxTimeout,
    StaleWorker,
)
from noeta_sandbox.transport.link import Call, Link, call_back
from noeta_sandbox_tools import wire
from noeta_sandbox_tools.wire import routes

Sink = Callable[[bytes], object]
Command = str | Sequence[str | os.PathLike[str]]
Input = bytes | str | IO[bytes] | None
StrPath = str | os.PathLike[str]

DEFAULT_MAX_OUTPUT = 16 * 1024**2
# Beyond the command's own timeout: for a wake, the kill and the reply.
_DEADLINE_SLACK = 8
# Some thirty years. Sockets refuse much more.
_LONGEST_TIMEOUT = 10**9
_KILL_SECONDS = 5
# Each kill scans all processes, so hundreds at once leave a loaded daemon silent for a while.
_SECONDS_PER_KILL = 0.25
_MISSED_HEARTBEATS = 4


@dataclass(frozen=True)
class Result:
    """How a command ended. A failure is an `exit_code`, not an exception."""

    exit_code: int
    """128 plus the signal's number if one ended it, and -1 after a timeout."""
    stdout: bytes
    """The last `max_output` bytes of its output."""
    stderr: bytes
    """The last `max_output` bytes of its error output."""
    timed_out: bool = False
    """Whether it ran past its `timeout`."""
    stdout_truncated: bool = False
    """Whether `max_output` cut off the beginning of `stdout`."""
    stderr_truncated: bool = False
    """Whether `max_output` cut off the beginning of `stderr`."""


def describe(
    command: Command, env: Mapping[str, str] | None, cwd: StrPath | None, timeout: float | None
) -> routes.Spec:
    """Text is a script for bash. A list is a program and its arguments, which no shell reads."""
    argv = ["bash", "-c", command] if isinstance(command, str) else list(map(str, command))
    variables = {name: str(value) for name, value in (env or {}).items()}
    if not argv:
        raise ConfigError("The command is an empty list. Give a program and its arguments.")
    if unfit := unfit_for_linux("".join((*argv, *variables, *variables.values()))):
        raise ConfigError(
            f"A command and its variables cannot hold {unfit}. Pass the bytes through stdin."
        )
    if timeout is not None and not 0 < timeout < math.inf:
        raise ConfigError(f"The timeout is {timeout}. Give seconds above 0, or None for no limit.")
    timeout = timeout and min(timeout, _LONGEST_TIMEOUT)
    cwd = sandbox_path(cwd) if cwd else None
    return {"argv": argv, "env": variables, "cwd": cwd, "timeout": timeout}


def unlogged(spec: routes.Spec) -> routes.Spec:
    """For our own housekeeping, which would drown the user's commands in the log."""
    return spec | {"logged_as": []}


def as_user(link: Link, spec: routes.Spec, user: str | int | None) -> routes.Spec:
    """Asks first, since an older daemon would run the command as its own user without a word."""
    if user is None:
        return spec
    try:
        replies.ask(link, routes.find_user(user=str(user)))
    except OSError as error:
        if isinstance(error, SandboxError):
            raise
        raise ConfigError(f"{error.strerror}.") from None
    return spec | {"user": str(user)}


@contextlib.contextmanager
def body_of(spec: routes.Spec, stdin: Input) -> Iterator[replies.Content]:
    line = json.dumps(spec).encode() + b"\n"
    if stdin is None or isinstance(stdin, bytes | str):
        yield line + (stdin.encode() if isinstance(stdin, str) else stdin or b"")
        return
    with spooled(stdin, line) as spool:
        yield lambda: replies.chunks_of(spool)


class Run:
    def __init__(
        self,
        link: Link,
        spec: routes.Spec,
        max_output: int,
        sinks: tuple[Sink | None, Sink | None] = (None, None),
    ) -> None:
        if max_output < 0:
            raise ConfigError(f"max_output is {max_output}. Give a number of bytes.")
        self._link = link
        self._streamed = any(sinks)
        self._spec = spec | {"max_output": max_output, "stream": self._streamed}
        self._limit = max_output
        self._sinks = sinks
        self._kept = bytearray(), bytearray()
        self._received = [0, 0]
        self._operation = os.urandom(16).hex()
        self._killed = False
        self._input_fault: Exception | None = None
        self.notice: str | None = None

    def kill(self) -> None:
        """From any thread, at any time. A command that has not arrived yet will not start."""
        self._killed = True
        self._link.kills.add(self._operation)
        try:
            with ignoring(SandboxError):
                bridge.despite_cancel(self._send_kill)
        finally:
            self._link.kills.discard(self._operation)

    def _send_kill(self) -> None:
        call = replies.call_of(routes.kill_run(operation=self._operation), _KILL_SECONDS)
        wait = Wait("kill", _KILL_SECONDS)
        alone = wait.deadline
        while True:
            with ignoring(SandboxTimeout):
                self._link.request(call)
                return
            others = len(self._link.kills) - 1
            wait.deadline = max(wait.deadline, alone + others * _SECONDS_PER_KILL)
            if not wait.again("the daemon has not answered"):
                return

    def complete(self, stdin: Input = None) -> Result:
        if stdin is None or isinstance(stdin, bytes | str) or stdin.seekable():
            return self._follow(stdin)
        # A pipe may never end, so the command cannot wait for all of it.
        with contextlib.closing(Source(stdin)) as source:
            pipe = Pipe(lambda: self._link, input=True)
            self._spec["input"] = pipe.name
            threading.Thread(target=self._feed, args=(pipe, source), daemon=True).start()
            result = self._follow(None)
            if self._input_fault:
                raise self._input_fault
        return result

    def _feed(self, pipe: Pipe, source: Source) -> None:
        try:
            pipe.feed(source)
        except SourceClosed:
            pass
        except Exception as error:
            # Closing the pipe instead would pass half of the input off as the whole.
            self._input_fault = error
            self.kill()

    def _follow(self, stdin: Input) -> Result:
        timeout = self._spec["timeout"]
        call = replies.call_of(routes.run(), timeout and timeout + _DEADLINE_SLACK)
        call.operation = self._operation
        # Heartbeats show that the daemon lives, where no deadline would end the wait.
        call.silence = None if timeout else _MISSED_HEARTBEATS * wire.HEARTBEAT_SECONDS
        self._ask_from_where_we_are(call)
        try:
            with body_of(self._spec, stdin) as call.content:
                ending = self._link.exchange(call, lambda response: self._read(call, response))
        except BaseException as error:
            # Time that went into waking the sandbox is no fault of the command's.
            if isinstance(error, SandboxTimeout) and timeout and call.has_had(timeout):
                self._kept[1].extend(f"\n{error}\n".encode())
                return Result(-1, bytes(self._kept[0]), bytes(self._kept[1]), timed_out=True)
            if isinstance(error, OutcomeUnknown) and self._killed:
                return Result(-1, b"", b"")
            left = call.sent_at and not isinstance(error, SandboxError)
            if left or any(self._received) or "input" in self._spec:
                self.kill()  # nobody is reading its output, or feeding its input, any more
            raise
        if ending["stale"]:
            raise StaleWorker
        self.notice = ending["notice"]
        stdout, stderr = map(bytes, self._kept)
        cut = (
            count > self._limit or (there and not self._streamed)
            for count, there in zip(self._received, ending["truncated"], strict=True)
        )
        return Result(ending["exit_code"], stdout, stderr, ending["timed_out"], *cut)

    def _read(self, call: Call, response: httpx.Response) -> routes.Ending:
        if not self._streamed:
            self._kept, self._received = (bytearray(), bytearray()), [0, 0]
        ending = None
        try:
            for kind, piece in replies.frames(response):
                if kind == wire.END:
                    ending = replies.ending(routes.run, piece)
                elif kind in (wire.DATA, wire.ERRORS):
                    self._excuse(self._take(kind - wire.DATA, piece), call, response)
        finally:
            self._ask_from_where_we_are(call)
        if ending is None:
            raise ProtocolError("The sandbox's reply ended without an exit code.")
        return ending

    def _excuse(self, seconds: float, call: Call, response: httpx.Response) -> None:
        """The time that our own reader takes is no delay of the sandbox's."""
        if seconds and call.timeout is not None:
            call.timeout += seconds
            stream: Any = response.extensions.get("network_stream")
            if getattr(stream, "deadline", None):
                stream.deadline += seconds

    def _take(self, stream: int, piece: bytes) -> float:
        """Returns how long the sink took."""
        self._received[stream] += len(piece)
        kept = self._kept[stream]
        kept += piece
        if len(kept) > self._limit:
            del kept[: len(kept) - self._limit]
        if not (sink := self._sinks[stream]):
            return 0
        began = time.monotonic()
        call_back(sink, piece)
        return time.monotonic() - began

    def _ask_from_where_we_are(self, call: Call) -> None:
        if self._streamed:
            call.headers |= replies.call_of(routes.run(positions=self._received)).headers
