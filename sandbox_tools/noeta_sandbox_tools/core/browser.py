"""The browser process: started on first use, asked one thing at a time, replaced when it fails."""

import asyncio
import json
import os
import socket
from collections.abc import Callable, Mapping
from typing import Any

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.processes import Processes, Tree

# The SDK gives up at 60 s, and the model should hear why before that.
_CALL_TIMEOUT = 55
_MAX_REPLY = 8 * 1024**2
_CLOSE_GRACE = 2
_NO_BROWSER = (
    "This sandbox's image has no browser. The user can derive one that has with "
    "`noeta-sandbox build --base IMAGE`. Until then, fetch pages with WebFetch or Bash."
)


class Browser:
    def __init__(self, processes: Processes, env: Mapping[str, str], state_dir: str) -> None:
        self._processes = processes
        self._env = {name: value for name, value in env.items() if name != "LD_PRELOAD"}
        self._state_dir = state_dir
        self._turn = asyncio.Lock()
        self._process: tuple[Tree, asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def call(
        self, name: str, arguments: object, subtask: str, admit: Callable[[], None]
    ) -> dict[str, Any]:
        """An MCP tool result. Every failure is a result too, so that the model can read it."""
        if (program := _program()) is None:
            return wire.tool_failure(_NO_BROWSER)
        deadline = asyncio.get_running_loop().time() + _CALL_TIMEOUT
        try:
            await asyncio.wait_for(self._turn.acquire(), _CALL_TIMEOUT / 2)
        except TimeoutError:
            return wire.tool_failure("The browser is busy with another call. Try again.")
        try:
            admit()  # the caller may have lost its task while it waited
            async with asyncio.timeout_at(deadline):
                request = {"name": name, "arguments": arguments, "task": subtask}
                return await self._ask(program, request)
        except (OSError, ValueError) as error:
            await self._discard()
            fault = "did not answer in time" if isinstance(error, TimeoutError) else "stopped"
            return wire.tool_failure(
                f"The browser {fault}, and its pages are gone. Navigate again to restart it. "
                "If this repeats, the sandbox may be short of memory or processes."
            )
        finally:
            self._turn.release()

    async def close(self) -> None:
        """At the end of its input the browser saves its logins and exits."""
        if self._process:
            tree, _, writer = self._process
            writer.close()
            await asyncio.wait([tree.exit_code], timeout=_CLOSE_GRACE)

    async def _ask(self, program: list[str], request: dict[str, Any]) -> dict[str, Any]:
        if self._process and self._process[0].exit_code.done():
            await self._discard()
        self._process = self._process or await self._start(program)
        _, reader, writer = self._process
        writer.write(json.dumps(request).encode() + b"\n")
        result: dict[str, Any] = json.loads(await reader.readline())
        return result

    async def _start(
        self, program: list[str]
    ) -> tuple[Tree, asyncio.StreamReader, asyncio.StreamWriter]:
        os.makedirs(self._state_dir, exist_ok=True)
        argv = [*program, "--workspace", wire.WORKSPACE]
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=_MAX_REPLY)
        with theirs:
            try:
                stdio = [theirs.fileno(), theirs.fileno(), 2]
                tree = self._processes.spawn(
                    [*argv, "--state-dir", self._state_dir], self._env, "/", stdio
                )
            except OSError:
                writer.close()
                raise
        return tree, reader, writer

    async def _discard(self) -> None:
        if self._process:
            (tree, _, writer), self._process = self._process, None
            writer.close()
            await self._processes.kill(tree)


def _program() -> list[str] | None:
    if os.path.exists(wire.ADDED_BROWSER):
        return [wire.ADDED_BROWSER]
    return [*wire.LAUNCH, "browser"] if os.path.exists(wire.LAUNCH[-1]) else None
