"""`NoetaSandbox`: the commands and transfers from which Deep Agents builds its file tools."""

import errno
import math

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from noeta_sandbox.api.sandbox import AsyncSandbox, Sandbox
from noeta_sandbox.basics import bridge
from noeta_sandbox.errors import ConfigError, SandboxError

# What `timeout` and a shell exit with.
_TIMED_OUT, _CANNOT_RUN = 124, 126
_INVALID_PATH = "invalid_path"
_FAULTS: dict[int | None, str] = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: _INVALID_PATH,
    errno.ENAMETOOLONG: _INVALID_PATH,
}


class NoetaSandbox(BaseSandbox):
    """The `backend` of `create_deep_agent`. Whoever made `box` still ends it.

    `timeout` is the seconds for a command that names none. 0 is no limit.
    """

    def __init__(self, box: Sandbox | AsyncSandbox, *, timeout: float = 120) -> None:
        if not isinstance(box, Sandbox | AsyncSandbox):
            raise ConfigError(
                f"NoetaSandbox takes a Sandbox or an AsyncSandbox, not {type(box).__name__}. "
                "Give the `box` of `with provider.sandbox() as box`."
            )
        if not isinstance(timeout, int | float) or not 0 <= timeout < math.inf:
            raise ConfigError(f"The timeout is {timeout!r}. Give seconds, or 0 for no limit.")
        self._box = box if isinstance(box, Sandbox) else Sandbox(box.handle)
        self._timeout = timeout

    @property
    def id(self) -> str:
        return self._box.id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        seconds = self._timeout if timeout is None else timeout
        try:
            # One pipe keeps the streams in order, and one line keeps bash's line numbers.
            done = self._box.run(f"exec 2>&1; {command}", timeout=seconds or None)
        except (OSError, ValueError) as error:
            _raise_unless_the_models(error)
            return ExecuteResponse(f"The command could not be started: {error}", _CANNOT_RUN)
        output = (done.stdout + done.stderr).decode(errors="replace")
        if done.timed_out:
            output += f"\n[Timed out after {seconds:g} seconds. Give a longer timeout if need be.]"
        code = _TIMED_OUT if done.timed_out else done.exit_code
        return ExecuteResponse(output, code, done.stdout_truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    # The base class would use threads, where a cancelled command would run on.
    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return await bridge.call(lambda: self.execute(command, timeout=timeout))

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return await bridge.call(lambda: self.upload_files(files))

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return await bridge.call(lambda: self.download_files(paths))

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self._box.files.write(_absolute(path), content)
        except (OSError, ValueError) as error:
            return FileUploadResponse(path, error=_fault(error))
        return FileUploadResponse(path)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            return FileDownloadResponse(path, self._box.files.read(_absolute(path)))
        except (OSError, ValueError) as error:
            return FileDownloadResponse(path, error=_fault(error))


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("Deep Agents takes only absolute paths.")
    return path


def _fault(error: OSError | ValueError) -> str:
    _raise_unless_the_models(error)
    if isinstance(error, ValueError):
        return _INVALID_PATH
    return _FAULTS.get(error.errno) or error.strerror or str(error)


def _raise_unless_the_models(error: Exception) -> None:
    """A model can mend its command or its path, but not a sandbox that does not answer."""
    if isinstance(error, SandboxError) and not isinstance(error, ConfigError):
        raise error
