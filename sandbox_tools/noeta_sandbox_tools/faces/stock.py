"""The shell and file routes that the SDK's own adapter speaks."""

import asyncio
import collections
import contextlib
import os
import shlex
from typing import Any

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.commands import Command
from noeta_sandbox_tools.core.output import Output
from noeta_sandbox_tools.core.sandbox import Core
from noeta_sandbox_tools.faces.face import Face, Handler, optional, required
from noeta_sandbox_tools.server.http import Request, Response, json_response

# The SDK keeps at most 16 MiB of a run, and one byte more tells it that there was more.
_RUN_OUTPUT = 16 * 1024**2 + 1
# Longer runs go to a file, from which the SDK fetches only the part that it keeps.
_RUN_INLINE = 256 * 1024
# Reads arrive as base64 in one reply, which may not be cut.
_READ_OUTPUT = wire.MAX_JSON_REPLY - 1024
# A call without a session is a stat or a read, which the SDK abandons after 60 s.
_READ_TIMEOUT = 55
_SPILL_SECONDS = 120
_SPILL_BYTES = 256 * 1024**2
_EARLY_KILLS = 1024
_CHUNK = 1024**2


class StockFace(Face):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._sessions: dict[str, Command] = {}
        self._killed: collections.deque[str] = collections.deque(maxlen=_EARLY_KILLS)
        self._spills: dict[str, int] = {}

    def routes(self) -> dict[str, Handler]:
        return {
            "GET /v1/sandbox": self._describe,
            "POST /v1/shell/sessions/create": self._create_session,
            "POST /v1/shell/exec": self._exec,
            "POST /v1/shell/kill": self._kill,
            "POST /v1/file/read": self._read,
            "POST /v1/file/write": self._write,
        }

    async def _describe(self, request: Request) -> Response:
        return _success({"home_dir": self.core.env["HOME"], "workspace": wire.WORKSPACE})

    async def _create_session(self, request: Request) -> Response:
        """A session is only a name to kill one command by, so there is nothing to keep."""
        return _success({"session_id": (await request.json()).get("id")})

    async def _exec(self, request: Request) -> Response:
        body = await request.json()
        script = required(body, "command", str)
        session = optional(body, "id", str)
        timeout = optional(body, "hard_timeout", float) if session else _READ_TIMEOUT
        if session in self._killed:
            return _success({"output": "", "exit_code": -1, "status": "terminated"})
        command = self.once(request, lambda: self._start(script, session, timeout))
        await asyncio.shield(command.finished)
        ending = {"exit_code": command.exit_code, "status": _status(command)}
        output = command.outputs[0]
        if session:
            return _success(ending | self._run_output(output, self._notice_for(script)))
        if command.timed_out:
            return _failure(f"the call did not finish within {_READ_TIMEOUT} s")
        if output.fault:
            return _failure(f"the sandbox could not hold the result: {output.fault}")
        if output.start:
            return _failure(
                "the result is too large for one reply (32 MiB, or a file of 23 MiB); "
                "work on the file in parts, or with Bash"
            )
        from noeta_sandbox_tools.faces import large_json  # it would slow every start

        size = large_json.CHUNK
        chunks = (output.read(position, size) for position in range(0, output.end, size))
        return await large_json.stock_text(ending, "output", chunks)

    def _start(self, script: str, session: str | None, timeout: float | None) -> Command:
        env = self.core.env
        if not session:  # the adapter's own work, which needs `find` and no stray output
            path = f"{env.get('PATH', os.defpath)}:{wire.PLUMBING_PATH}"
            env = {**env, "PATH": path, "BASH_ENV": ""}
        command = Command(
            self.core.processes,
            [self.core.bash, "-c", script],
            env=env,
            cwd=wire.WORKSPACE if os.access(wire.WORKSPACE, os.X_OK) else "/",
            timeout=timeout,
            outputs=[Output(_RUN_OUTPUT if session else _READ_OUTPUT, self.core.scratch)],
        )
        if session:
            self._sessions[session] = command
            command.finished.add_done_callback(lambda _: self._sessions.pop(session, None))
        return command

    def _notice_for(self, script: str) -> bytes:
        """Only the Bash tool runs `bash -c`. The output of rg, git or curl is parsed, not read."""
        if self.core.restarted:
            with contextlib.suppress(ValueError):
                if shlex.split(script)[-3:-1] == ["bash", "-c"]:
                    return f"{self.core.take_restart_notice()}\n".encode()
        return b""

    def _run_output(self, output: Output, notice: bytes) -> dict[str, Any]:
        tail = output.read(max(output.start, output.end - _RUN_INLINE), _RUN_INLINE)
        if output.fault:
            notice += f"[Earlier output was lost: {output.fault}.]\n".encode()
        if len(notice) + output.end - output.start <= _RUN_INLINE:
            # JSON cannot carry bytes that are not UTF-8, but the file can.
            with contextlib.suppress(UnicodeDecodeError):
                return {"output": (notice + tail).decode()}
        # The SDK keeps the end of a long output.
        notice = notice and b"\n" + notice
        reply = {"output": (tail + notice).decode(errors="replace")}
        with contextlib.suppress(OSError):  # on a full disk, the tail must do
            reply["full_output_file_path"] = self._spill(output, notice)
        return reply

    def _spill(self, output: Output, suffix: bytes) -> str:
        path = f"{self.core.scratch}/output-{os.urandom(8).hex()}"
        self._spills[path] = output.end - output.start
        asyncio.get_running_loop().call_later(_SPILL_SECONDS, self._drop_spill, path)
        while sum(self._spills.values()) > _SPILL_BYTES:
            self._drop_spill(next(iter(self._spills)))
        with open(path, "wb") as file:
            for position in range(output.start, output.end, _CHUNK):
                file.write(output.read(position, _CHUNK))
            file.write(suffix)
        return path

    def _drop_spill(self, path: str) -> None:
        self._spills.pop(path, None)
        with contextlib.suppress(OSError):
            os.unlink(path)

    async def _kill(self, request: Request) -> Response:
        session = required(await request.json(), "id", str)
        if command := self._sessions.get(session):
            command.kill()
            await asyncio.shield(command.finished)
        else:
            self._killed.append(session)  # it may have overtaken its command
        return _success({"status": "terminated"})

    async def _read(self, request: Request) -> Response:
        from noeta_sandbox_tools.faces import stock_files

        return await stock_files.read(request)

    async def _write(self, request: Request) -> Response:
        from noeta_sandbox_tools.faces import stock_files

        return await stock_files.write(self, request)


def _status(command: Command) -> str:
    if command.timed_out:
        return "hard_timeout"
    return "terminated" if command.killed else "completed"


def _success(data: dict[str, Any]) -> Response:
    return json_response(wire.stock_reply(data))


def _failure(message: str) -> Response:
    return json_response(wire.stock_failure(message))
