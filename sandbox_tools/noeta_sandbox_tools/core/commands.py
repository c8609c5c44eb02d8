"""One run of one program: its output, its deadline and how it ended."""

import asyncio
import contextlib
import errno
import fcntl
import os
from collections.abc import Mapping, Sequence

from noeta_sandbox_tools.core.output import Output
from noeta_sandbox_tools.core.processes import Processes, Tree

_READ_SIZE = 256 * 1024
_LINGER_SECONDS = 0.1
# What shells report for a program that could not be started.
_CANNOT_RUN = 126


class Command:
    """With one `Output`, both streams go to it in the order written; with two, they are split."""

    def __init__(
        self,
        processes: Processes,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str,
        timeout: float | None,
        outputs: Sequence[Output],
    ) -> None:
        self.outputs = outputs
        self.exit_code = -1
        self.timed_out = False
        self.killed = False
        self._processes = processes
        self._loop = asyncio.get_running_loop()
        self._stop: asyncio.Future[None] = self._loop.create_future()
        self._all_closed: asyncio.Future[None] = self._loop.create_future()
        self._pipes: dict[int, Output] = {}
        self.finished = self._loop.create_task(self._run(argv, env, cwd, timeout))

    @property
    def memory_used(self) -> int:
        return sum(output.memory_used for output in self.outputs)

    @property
    def disk_used(self) -> int:
        return sum(output.disk_used for output in self.outputs)

    def kill(self) -> None:
        """Does nothing after the end, so what a finished command left running is spared."""
        if not self._stop.done():
            self._stop.set_result(None)

    async def _run(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: str, timeout: float | None
    ) -> None:
        try:
            tree = await self._start(argv, env, cwd)
        except (OSError, ValueError) as error:
            self._say(f"The command could not be started: {_explain(error)}")
            self.exit_code = _CANNOT_RUN
        else:
            ends: list[asyncio.Future[int] | asyncio.Future[None]] = [tree.exit_code, self._stop]
            await asyncio.wait(ends, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
            if tree.exit_code.done():
                self.exit_code = tree.exit_code.result()
                await self._linger()
            else:
                self.killed = self._stop.done()
                self.timed_out = not self.killed
                await self._processes.kill(tree)
        for pipe in list(self._pipes):
            self._let_go(pipe)

    async def _start(self, argv: Sequence[str], env: Mapping[str, str], cwd: str) -> Tree:
        with contextlib.ExitStack() as child_ends:
            stdio = [os.open(os.devnull, os.O_RDONLY)]
            child_ends.callback(os.close, stdio[0])
            for output in self.outputs:
                pipe, child_end = os.pipe()
                child_ends.callback(os.close, child_end)
                stdio.append(child_end)
                os.set_blocking(pipe, False)
                self._pipes[pipe] = output
                self._loop.add_reader(pipe, self._read, pipe)
            stdio = [*stdio[:2], stdio[-1]]
            try:
                return self._processes.spawn(argv, env, cwd, stdio)
            except BlockingIOError:
                # With no slot left, the agent could not even run `kill`.
                if not (count := await self._processes.kill_largest_leftover()):
                    raise
                self._say(
                    f"[The process limit was reached, so {count} processes that an earlier "
                    "command left running were killed.]"
                )
                return self._processes.spawn(argv, env, cwd, stdio)

    async def _linger(self) -> None:
        """After `exec > >(tee log)`, the last output comes from a child that outlives the shell."""
        for pipe in list(self._pipes):
            self._read(pipe)
        if self._pipes:
            await asyncio.wait([self._all_closed], timeout=_LINGER_SECONDS)

    def _say(self, message: str) -> None:
        self.outputs[-1].append(f"{message}\n".encode(errors="replace"))

    def _read(self, pipe: int, size: int = _READ_SIZE) -> None:
        with contextlib.suppress(BlockingIOError):
            if data := os.read(pipe, size):
                self._pipes[pipe].append(data)
            else:
                del self._pipes[pipe]
                _close(self._loop, pipe)
                if not self._pipes:
                    self._all_closed.set_result(None)

    def _let_go(self, pipe: int) -> None:
        """Takes what is in the pipe now. A child that still holds it must not block or die."""
        self._read(pipe, fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ))
        if self._pipes.pop(pipe, None):
            self._loop.add_reader(pipe, _discard, self._loop, pipe)


def _discard(loop: asyncio.AbstractEventLoop, pipe: int) -> None:
    with contextlib.suppress(BlockingIOError):
        if not os.read(pipe, _READ_SIZE):
            _close(loop, pipe)


def _close(loop: asyncio.AbstractEventLoop, pipe: int) -> None:
    loop.remove_reader(pipe)
    os.close(pipe)


def _explain(error: OSError | ValueError) -> str:
    match getattr(error, "errno", None):
        case errno.EAGAIN:
            return "the sandbox is at its process limit. Wait for running commands, or stop them."
        case errno.E2BIG:
            return "Linux limits a command to 128 KiB. Write it to a file, and run the file."
    return str(error)
