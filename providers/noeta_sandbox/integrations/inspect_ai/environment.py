"""`NoetaEnvironment`: one sample's sandbox, with the errors that Inspect expects."""

import contextlib
import errno
import os
import posixpath
from collections.abc import Iterator
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)

from noeta_sandbox.api.sandbox import AsyncSandbox
from noeta_sandbox.calls import runs
from noeta_sandbox.calls.replies import TRANSFER_SECONDS
from noeta_sandbox.errors import (
    ConfigError,
    EngineError,
    SandboxError,
    SandboxGone,
    SandboxTimeout,
    StartFailed,
)
from noeta_sandbox.integrations.inspect_ai.entry import NoetaType
from noeta_sandbox_tools import wire

# What a shell exits with.
_CANNOT_RUN, _NOT_FOUND = 126, 127
# The daemon's file calls act as the sandbox's user, so another user's are commands. Root may run
# them, so they use no program that the agent could have put on the PATH.
_PINNED = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL": "C"}
_NO_FOLDER = 'if [ -d "$1" ]; then echo "Is a directory" >&2; exit 1; fi; '
_READ = _NO_FOLDER + 'exec head -c "$2" "$1"'
_WRITE = _NO_FOLDER + 'mkdir -p "$2" && exec tee "$1" >/dev/null'
_FAULTS = {
    "Permission denied": errno.EACCES,
    "Operation not permitted": errno.EPERM,
    "No such file or directory": errno.ENOENT,
    "Is a directory": errno.EISDIR,
    "Not a directory": errno.ENOTDIR,
}


class NoetaEnvironment(NoetaType):
    """What `sandbox().as_type(NoetaEnvironment)` gives."""

    def __init__(self, box: AsyncSandbox, shell_command: str) -> None:
        super().__init__()
        self.box = box
        """The sandbox itself, for its browser, ports and checkpoints."""
        self._shell_command = shell_command

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """Never retried, since a command runs at most once."""
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            done = await self._run(cmd, input, cwd, env, user, timeout, limit)
        except OSError as error:
            if isinstance(error, PermissionError | TimeoutError | SandboxError):
                raise
            code = _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
            return ExecResult(False, code, "", f"The command could not be started: {error}\n")
        return ExecResult(
            not done.exit_code, done.exit_code, _text(done.stdout), _text(done.stderr)
        )

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        path = _path(file)
        if user is None:
            with _translated():
                await self.box.files.write(path, contents)
        else:
            await self._on_file(user, _WRITE, path, posixpath.dirname(path), contents)

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        path, limit = _path(file), SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        if user is None:
            with _translated():
                content = await self.box.files.read(path, length=limit + 1)
        else:
            content = await self._on_file(user, _READ, path, str(limit + 1), limit=limit + 1)
        if len(content) > limit:
            raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None)
        return content.decode() if text else content

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        if user is not None:
            raise NotImplementedError(
                f"A terminal opens as the sandbox's own user. Name none, and in it run "
                f"`sudo -iu {user}`."
            )
        return SandboxConnection(type="noeta", command=self._shell_command)

    async def _on_file(
        self,
        user: str,
        script: str,
        path: str,
        argument: str,
        contents: str | bytes | None = None,
        limit: int = runs.DEFAULT_MAX_OUTPUT,
    ) -> bytes:
        command = ["/bin/sh", "-c", script, "sh", path, argument]
        try:
            done = await self._run(command, contents, "/", _PINNED, user, TRANSFER_SECONDS, limit)
        except FileNotFoundError as error:
            raise SandboxUnavailableError(f"Another user's files need /bin/sh: {error}") from error
        if not done.exit_code:
            return done.stdout
        said = _text(done.stderr).strip()[-500:]
        if done.exit_code in (_CANNOT_RUN, _NOT_FOUND):
            raise SandboxUnavailableError(f"Another user's files need head, mkdir and tee: {said}")
        if code := _FAULTS.get(said.rpartition(": ")[2]):
            raise OSError(code, os.strerror(code), path)
        raise OSError(errno.EIO, said, path)

    async def _run(
        self,
        command: list[str],
        stdin: str | bytes | None,
        cwd: str | None,
        env: dict[str, str] | None,
        user: str | None,
        timeout: float | None,
        limit: int,
    ) -> runs.Result:
        _refuse_nul(*command, cwd, *(env or {}).values())
        runs.describe(command, env, cwd, timeout)  # so that a later refusal is of the user
        try:
            with _translated():
                done = await self.box.run(
                    command,
                    stdin=stdin,
                    cwd=cwd,
                    env=env,
                    user=user,
                    timeout=timeout,
                    max_output=limit,
                )
        except ConfigError as error:
            if user is None:
                raise
            raise SandboxUserUnsupportedError(str(error)) from error
        if done.timed_out:
            output = _text(done.stdout + done.stderr) or None
            message = f"The command timed out after {timeout} seconds."
            raise SandboxTimeoutError(message, output, reason="command")
        return done


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except SandboxTimeout as error:
        raise SandboxTimeoutError(str(error), reason="no_response") from error
    except (SandboxGone, EngineError, StartFailed) as error:
        raise SandboxUnavailableError(str(error)) from error


def _path(file: str) -> str:
    """Absolute, so that no program takes it for an option."""
    _refuse_nul(file)
    return posixpath.join(wire.WORKSPACE, file)


def _refuse_nul(*texts: object) -> None:
    if any("\0" in str(text) for text in texts):
        # By these words Inspect knows to tell the model, instead of failing the sample.
        raise ConfigError("An argument has an embedded null byte. Pass it as input.")


def _text(output: bytes) -> str:
    return output.decode(errors="replace")
