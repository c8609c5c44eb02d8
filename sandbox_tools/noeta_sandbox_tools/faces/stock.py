"""The shell and file routes that the SDK's own adapter speaks."""

import asyncio
import collections
import os
from typing import Any

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core.commands import Command
from noeta_sandbox_tools.core.output import Output
from noeta_sandbox_tools.core.sandbox import Core
from noeta_sandbox_tools.faces.face import Face, serves
from noeta_sandbox_tools.server.http import Request, Response, json_response
from noeta_sandbox_tools.wire import routes
from noeta_sandbox_tools.wire.debug import ignoring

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

    @serves(routes.greet)
    async def _describe(self, request: Request) -> Response:
        return _success({"home_dir": self.core.env["HOME"], "workspace": wire.WORKSPACE})

    @serves(routes.stock_session)
    async def _create_session(self, request: Request, *, id: Any = None) -> Response:
        """A session is only a name to kill one command by, so there is nothing to keep."""
        return _success({"session_id": id})

    @serves(routes.stock_exec, guards_itself=True)
    async def _exec(
        self,
        request: Request,
        *,
        command: str,
        id: str | None = None,
        hard_timeout: float | None = None,
    ) -> Response:
        if id in self._killed:
            return _success({"output": "", "exit_code": -1, "status": "terminated"})
        timeout = hard_timeout if id else _READ_TIMEOUT
        run = self.once(request, lambda: self._start(command, id, timeout))
        await asyncio.shield(run.finished)
        ending = {"exit_code": run.exit_code, "status": _status(run)}
        output = run.outputs[0]
        if id:
            return _success(ending | self._run_output(output, self._notice_for(command)))
        if run.timed_out:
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
        cwd, notices = self.core.start_folder()
        if notices and _is_bash_tool(script):
            script = script.removeprefix(f"cd {wire.WORKSPACE} && ")
        command = Command(
            self.core.processes,
            [self.core.bash, "-c", script],
            env=env,
            cwd=cwd,
            timeout=timeout,
            outputs=[Output(_RUN_OUTPUT if session else _READ_OUTPUT, self.core.scratch)],
            notices=notices if session else (),
        )
        if session:
            self._sessions[session] = command
            command.finished.add_done_callback(lambda _: self._sessions.pop(session, None))
        return command

    def _notice_for(self, script: str) -> bytes:
        if self.core.restarted and _is_bash_tool(script):
            return f"{self.core.take_restart_notice()}\n".encode()
        return b""

    def _run_output(self, output: Output, notice: bytes) -> dict[str, Any]:
        tail = output.read(max(output.start, output.end - _RUN_INLINE), _RUN_INLINE)
        if output.fault:
            notice += f"[Earlier output was lost: {output.fault}.]\n".encode()
        if len(notice) + output.end - output.start <= _RUN_INLINE:
            # JSON cannot carry bytes that are not UTF-8, but the file can.
            with ignoring(UnicodeDecodeError):
                return {"output": (notice + tail).decode()}
        # The SDK keeps the end of a long output.
        notice = notice and b"\n" + notice
        reply = {"output": (tail + notice).decode(errors="replace")}
        with ignoring(OSError):  # on a full disk, the tail must do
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
        with ignoring(OSError):
            os.unlink(path)

    @serves(routes.stock_kill)
    async def _kill(self, request: Request, *, id: str) -> Response:
        if command := self._sessions.get(id):
            command.kill()
            await asyncio.shield(command.finished)
        else:
            self._killed.append(id)  # it may have overtaken its command
        return _success({"status": "terminated"})

    @serves(routes.stock_read)
    async def _read(self, request: Request, *, file: str) -> Response:
        from noeta_sandbox_tools.faces import stock_files

        return await stock_files.read(self.core.locate(file))

    @serves(routes.stock_write, guards_itself=True)
    async def _write(self, request: Request) -> Response:
        from noeta_sandbox_tools.faces import stock_files

        return await stock_files.write(self, request)


def _is_bash_tool(script: str) -> bool:
    """Only the Bash tool runs `bash -c`. The output of rg, git or curl is parsed, not read."""
    import shlex  # it would slow every start

    with ignoring(ValueError):
        return shlex.split(script)[-3:-1] == ["bash", "-c"]
    return False


def _status(command: Command) -> str:
    if command.timed_out:
        return "hard_timeout"
    return "terminated" if command.killed else "completed"


def _success(data: dict[str, Any]) -> Response:
    return json_response(wire.stock_reply(data))


def _failure(message: str) -> Response:
    return json_response(wire.stock_failure(message))
