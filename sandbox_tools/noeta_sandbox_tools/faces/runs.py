"""Native routes for commands and background jobs."""

import asyncio
import base64
import contextlib
import errno
import io
import json
import os
from collections.abc import AsyncGenerator, Iterator
from typing import Any

from noeta_sandbox_tools import wire
from noeta_sandbox_tools.core import jobs
from noeta_sandbox_tools.core.commands import Command
from noeta_sandbox_tools.core.output import Output, scratch_file
from noeta_sandbox_tools.faces.face import Face, Handler, in_workspace, optional, required
from noeta_sandbox_tools.server.http import MAX_DOCUMENT, Request, Response, json_response

_CHUNK = 256 * 1024
# A streamed command waits for its reader once this much is unsent. The rest of its ring holds what
# is in flight, to be sent again if the connection breaks.
_STREAM_WINDOW = 8 * 1024**2
_STREAM_RING = 32 * 1024**2
# Up to here, a command's input needs no room on the disk.
_INPUT_IN_MEMORY = 128 * 1024
_JOB_GRACE = 2
# Linux refuses an argument of 128 KiB, so a longer script reaches bash on descriptor 3.
_LONGEST_ARGUMENT = 128 * 1024 - 1
_READ_SCRIPT = "IFS= read -r -d '' _script <&3; exec 3<&-; eval \"$_script\""
_TOO_LONG = (
    f"a command and its variables hold at most {MAX_DOCUMENT >> 20} MiB. Write the script to a "
    "file and run that, or pass the data through stdin"
)


class RunsFace(Face):
    def routes(self) -> dict[str, Handler]:
        return {
            "POST /v2/run": self._run,
            "DELETE /v2/run": self._kill,
            "POST /v2/jobs": self._start_job,
            "GET /v2/jobs": self._list_jobs,
            "GET /v2/job": self._await_job,
            "POST /v2/job": self._read_job,
            "DELETE /v2/job": self._kill_job,
        }

    async def _run(self, request: Request) -> Response:
        spec, stdin = await self._receive(request)
        streamed = bool(spec.get("stream"))
        limit = _STREAM_RING if streamed else max(1, required(spec, "max_output", int))

        def start() -> Command:
            outputs = [Output(limit, self.core.scratch) for _ in range(2)]
            name = optional(spec, "input", str)
            pipe, source = self.core.inputs.take(name) if name else (None, stdin)
            command = self._command(spec, source, outputs, _STREAM_WINDOW if streamed else None)
            if pipe:
                pipe.last_until(command.finished)
            self.core.fences.guard(request.ticket, command)
            return command

        command = self.once(request, start)
        if streamed:
            positions = required(request.arguments, "positions", list)
            return Response(self._follow(request, spec, command, positions))
        await asyncio.wait([command.finished], timeout=wire.HEARTBEAT_SECONDS)
        if command.finished.done() and not command.disk_used:  # most commands: one write
            return Response(b"".join(self._result(request, spec, command)))
        return Response(self._await_result(request, spec, command))

    async def _receive(self, request: Request) -> tuple[dict[str, Any], io.FileIO | None]:
        """The body is a line of JSON, then the command's standard input."""
        line, held, stdin = b"", b"", None
        async for chunk in request.connection.body():
            if not line.endswith(b"\n"):
                head, newline, chunk = chunk.partition(b"\n")
                if len(line := line + head + newline) > MAX_DOCUMENT:
                    raise ValueError(_TOO_LONG)
            if len(held := held + chunk) > _INPUT_IN_MEMORY:
                stdin = stdin or scratch_file(self.core.scratch)
                _write_all(stdin, held)
                held = b""
        if held:
            stdin = stdin or io.FileIO(os.memfd_create("stdin"), "r+")
            _write_all(stdin, held)
        if stdin:
            stdin.seek(0)
        return dict(json.loads(line)), stdin

    def _command(
        self,
        spec: dict[str, Any],
        stdin: io.FileIO | None,
        outputs: list[Output],
        window: int | None = None,
    ) -> Command:
        argv = required(spec, "argv", list)
        script = None
        if argv[:2] == ["bash", "-c"] and argv[2:]:
            argv = [self.core.bash, *argv[1:]]
            if len(text := os.fsencode(argv[2])) > _LONGEST_ARGUMENT:
                script, argv[2] = scratch_file(self.core.scratch), _READ_SCRIPT
                os.pwrite(script.fileno(), text, 0)
        return Command(
            self.core.processes,
            argv,
            env={**self.core.env, **(optional(spec, "env", dict) or {})},
            cwd=in_workspace(optional(spec, "cwd", str) or ""),
            timeout=optional(spec, "timeout", float),
            outputs=outputs,
            stdin=stdin,
            extra=script,
            window=window,
        )

    async def _await_result(
        self, request: Request, spec: dict[str, Any], command: Command
    ) -> AsyncGenerator[bytes, None]:
        while not (await asyncio.wait([command.finished], timeout=wire.HEARTBEAT_SECONDS))[0]:
            yield wire.frame(wire.HEARTBEAT)
        for frame in self._result(request, spec, command):
            yield frame

    def _result(self, request: Request, spec: dict[str, Any], command: Command) -> Iterator[bytes]:
        for kind, output in zip((wire.DATA, wire.ERRORS), command.outputs, strict=True):
            for position in range(output.start, output.end, _CHUNK):
                yield wire.frame(kind, output.read(position, _CHUNK))
        yield self._ending(request, spec, command)

    async def _follow(
        self, request: Request, spec: dict[str, Any], command: Command, positions: list[int]
    ) -> AsyncGenerator[bytes, None]:
        while True:
            ended, before = command.finished.done(), list(positions)
            for n, (kind, output) in enumerate(
                zip((wire.DATA, wire.ERRORS), command.outputs, strict=True)
            ):
                if positions[n] < output.start:
                    command.kill()
                    fault = OSError(
                        errno.EIO, f"Output was lost: {output.fault or 'reader behind'}"
                    )
                    yield wire.end_frame(wire.os_failure(fault))
                    return
                if data := output.read(positions[n], _CHUNK):
                    positions[n] += len(data)
                    yield wire.frame(kind, data)
            command.sent(positions)
            if positions != before:
                continue
            if ended:
                yield self._ending(request, spec, command)
                return
            if not await command.changes_within(wire.HEARTBEAT_SECONDS):
                yield wire.frame(wire.HEARTBEAT)

    def _ending(self, request: Request, spec: dict[str, Any], command: Command) -> bytes:
        if command.start_error:
            return wire.end_frame(wire.os_failure(command.start_error))
        return wire.end_frame(
            {
                "exit_code": command.exit_code,
                "timed_out": command.timed_out,
                "stale": command.killed and self.core.fences.is_stale(request.ticket),
                "truncated": [output.start > 0 for output in command.outputs],
                "notice": self.core.take_restart_notice() if spec.get("notice") else None,
            }
        )

    async def _kill(self, request: Request) -> Response:
        command = self.core.operations.forestall(required(request.arguments, "operation", str))
        if isinstance(command, Command):
            command.kill()
            await asyncio.shield(command.finished)
        return json_response({})

    async def _start_job(self, request: Request) -> Response:
        spec, stdin = await self._receive(request)

        async def start() -> dict[str, Any]:
            output = Output(jobs.OUTPUT_LIMIT, self.core.scratch)
            label = required(spec, "label", str)
            job = self.core.jobs.start(label, lambda: self._command(spec, stdin, [output]))
            self.core.presence.busy_until(job.command.finished, is_job=True)
            await asyncio.sleep(0)  # for it to be spawned
            if job.command.start_error:
                raise job.command.start_error
            notice = self.core.take_restart_notice() if spec.get("notice") else None
            return job.describe() | {"notice": notice}

        return json_response(await self.call_once(request, start))

    async def _list_jobs(self, request: Request) -> Response:
        return json_response({"jobs": [job.describe() for job in self.core.jobs.by_id.values()]})

    async def _await_job(self, request: Request) -> Response:
        job = self._job(request)
        seconds = min(required(request.arguments, "wait", float), wire.HEARTBEAT_SECONDS)
        await asyncio.wait([job.command.finished], timeout=seconds)
        return json_response(job.describe())

    async def _read_job(self, request: Request) -> Response:
        async def read() -> dict[str, Any]:
            job = self._job(request)
            data, dropped = job.take_output(required(request.arguments, "limit", int))
            return job.describe() | {"output": base64.b64encode(data).decode(), "dropped": dropped}

        return json_response(await self.call_once(request, read))

    async def _kill_job(self, request: Request) -> Response:
        job = self._job(request)
        job.command.kill(_JOB_GRACE)
        await asyncio.shield(job.command.finished)
        await job.command.kill_leftovers()
        return json_response(job.describe())

    def _job(self, request: Request) -> jobs.Job:
        with contextlib.suppress(KeyError):
            return self.core.jobs.by_id[required(request.arguments, "job", str)]
        raise ProcessLookupError(
            errno.ESRCH, "No such job. A restart forgets all jobs, and 32 ended ones are kept"
        )


def _write_all(file: io.FileIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]
