"""The SDK's `ExecEnv` and `BrowserBackend` over the native wire."""

import errno
import functools
import io
import shlex
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ParamSpec, TypeVar

from noeta.sdk import BoundPreamble, SandboxHandle

from noeta_sandbox.api import sdk
from noeta_sandbox.api.access import Access
from noeta_sandbox.api.sdk_paths import SdkPath
from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.basics.system import sandbox_path
from noeta_sandbox.calls import jobs, runs
from noeta_sandbox.calls.browser import Browser
from noeta_sandbox.calls.files import FileInfo, Files
from noeta_sandbox.calls.replies import ask
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.gateway.openings import Unforeseen
from noeta_sandbox.transport import ticket
from noeta_sandbox_tools.wire import routes

P = ParamSpec("P")
T = TypeVar("T")

# What pathlib takes to mean that there is no such file.
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


def _as_os_errors(method: Callable[P, T]) -> Callable[P, T]:
    """The SDK's tools show the model an `OSError`, and treat anything else as their own bug."""

    @functools.wraps(method)
    def translated(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            return method(*arguments, **keywords)
        except SandboxError as error:
            if isinstance(error, OSError | ValueError):
                raise
            raise OSError(str(error)) from error

    return translated


def _outcome(done: runs.Result, stderr: bytes, seconds: float) -> sdk.RunOutcome:
    return sdk.RunOutcome(
        returncode=done.exit_code,
        duration_ms=int(1000 * seconds),
        stdout=done.stdout,
        stderr=stderr,
        stdout_truncated=done.stdout_truncated,
        stderr_truncated=done.stderr_truncated,
        timed_out=done.timed_out,
    )


class NativeExecEnv:
    """For `HostConfig.sandbox_backend_factory`."""

    supports_foreground_kill = True
    """The SDK can kill a running command."""
    supports_extra_env = True
    """A command can be given variables of its own."""
    supports_background = False
    """False, or the SDK would spawn the job on the host. Our plugin gives jobs instead."""

    def __init__(self, handle: SandboxHandle, preamble: BoundPreamble | None = None) -> None:
        access = Access.of(handle)
        self._link, self._forecast = access.link, access.forecast
        self._files = Files(access.link, access.max_archive_size)
        self._preamble = preamble

    @_as_os_errors
    def read_bytes(self, path: Path) -> bytes:
        """The whole file."""
        if forecast := self._forecast():
            with ignoring(Unforeseen):
                return forecast.read(sandbox_path(path))
        return self._files.read(path)

    @_as_os_errors
    def read_range(self, path: Path, offset: int, length: int) -> bytes:
        """Up to `length` bytes from `offset`."""
        return self._files.read(path, offset=offset, length=length)

    def read_text(self, path: Path, *, encoding: str = "utf-8") -> str:
        """The whole file, decoded, with universal newlines."""
        return io.TextIOWrapper(io.BytesIO(self.read_bytes(path)), encoding).read()

    @_as_os_errors
    def write_bytes(self, path: Path, body: bytes) -> None:
        """Replaces the file in one step. Its folder must exist."""
        self._files.write(path, body, parents=False)

    def create_exclusive(self, path: Path, body: bytes) -> None:
        """Writes a new file, or raises the SDK's `ExclusiveCreateExists`."""
        try:
            self._files.write(path, body, parents=False, exclusive=True)
        except FileExistsError as error:
            raise sdk.ExclusiveCreateExists(f"{path} exists already") from error
        except (OSError, SandboxError) as error:
            raise sdk.ExclusiveCreateFailed(str(error)) from error

    @_as_os_errors
    def unlink(self, path: Path) -> None:
        """Removes a file."""
        self._files.remove(path)

    @_as_os_errors
    def mkdir(self, path: Path) -> None:
        """Makes a folder, with its parents."""
        self._files.mkdir(path)

    def exists(self, path: Path) -> bool:
        """Whether anything is at the path."""
        if forecast := self._forecast():
            with ignoring(Unforeseen):
                return forecast.exists(sandbox_path(path))
        return self._stat(path) is not None

    def is_file(self, path: Path) -> bool:
        """Whether the path leads to a regular file."""
        return bool((info := self._stat(path)) and info.is_file)

    def is_dir(self, path: Path) -> bool:
        """Whether the path leads to a folder."""
        return bool((info := self._stat(path)) and info.is_dir)

    def is_symlink(self, path: Path) -> bool:
        """Whether the path itself is a symlink."""
        return bool((info := self._stat(path, follow=False)) and info.is_symlink)

    def mtime(self, path: Path) -> float:
        """When it was last changed, or 0 if that cannot be found out."""
        try:
            return self._files.stat(path).mtime
        except (OSError, SandboxError):
            ignored()
            return 0.0

    @_as_os_errors
    def glob(self, base: Path, pattern: str) -> Iterable[Path]:
        """The paths below `base` that match, by the rules of `pathlib`."""
        return list(map(SdkPath, self._files.glob(pattern, base)))

    def rglob(self, base: Path, pattern: str) -> Iterable[Path]:
        """As `glob`, at any depth."""
        return self.glob(base, f"**/{pattern}")

    @_as_os_errors
    def tree_snapshot(self, roots: Sequence[Path], *, content_name: str) -> sdk.TreeSnapshot:
        """Every file below `roots`, with the content of those named `content_name`."""
        found = self._snapshot(list(map(sandbox_path, roots)), content_name)
        contents = {SdkPath(path): data for path, data in found.items() if data is not None}
        return sdk.TreeSnapshot(tuple(sorted(map(SdkPath, found))), contents)

    def run_argv(
        self,
        argv: list[str],
        *,
        cwd: Path,
        timeout_s: int,
        output_cap: int,
        runner: object = None,
        on_start: Callable[[Callable[[], None]], None] | None = None,
        extra_env: Mapping[str, str] | None = None,
    ) -> sdk.RunOutcome:
        """Runs a program to its end or its timeout, at most once."""
        if (forecast := self._forecast()) and not (extra_env or self._preamble):
            with ignoring(Unforeseen):
                said = forecast.output(argv, sandbox_path(cwd)).encode()
                if len(said) <= output_cap:
                    return _outcome(runs.Result(0, said, b""), b"", 0)
        began = time.monotonic()
        try:
            run = runs.Run(self._link(), self._spec(argv, extra_env, cwd, timeout_s), output_cap)
            if on_start:
                on_start(run.kill)
            done = run.complete()
            stderr = f"{run.notice}\n".encode() + done.stderr if run.notice else done.stderr
        except SandboxError as error:
            # As a failed run, since the SDK takes an OSError here for a missing program.
            done = runs.Result(-1, b"", stderr := str(error).encode())
        return _outcome(done, stderr, time.monotonic() - began)

    def _snapshot(self, roots: list[str], name: str) -> Mapping[str, bytes | None]:
        if forecast := self._forecast():
            with ignoring(Unforeseen):
                return forecast.snapshot(roots, name)
        return ask(self._link(), routes.snapshot(roots=roots, name=name))["files"]

    @property
    def _jobs(self) -> jobs.Jobs:
        return jobs.Jobs(self._link)

    def _start_job(
        self, argv: list[str], env: Mapping[str, str], cwd: Path, label: str
    ) -> tuple[jobs.Job, str | None]:
        spec = self._spec(argv, env, cwd, jobs.DEFAULT_TIMEOUT)
        return jobs.launch(self._link(), spec, label, None)

    def _spec(
        self, argv: list[str], env: Mapping[str, str] | None, cwd: Path, timeout: float
    ) -> routes.Spec:
        preamble = self._preamble(argv) if self._preamble else ""
        spec = runs.describe(preamble + shlex.join(argv) if preamble else argv, env, cwd, timeout)
        if preamble:  # which may set secrets
            spec["logged_as"] = argv
        # Only the Bash tool runs `bash -c`. The output of rg, git or curl is parsed, not read.
        spec["notice"] = argv[:2] == ["bash", "-c"]
        if (held := ticket.current.get()) and held.is_undoable:
            spec["pauses"] = True
        return spec

    @_as_os_errors
    def _stat(self, path: Path, follow: bool = True) -> FileInfo | None:
        if "\0" in str(path):
            return None
        try:
            return self._files.stat(path, follow_symlinks=follow)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise


class NativeBrowser(Browser):
    """For `HostConfig.sandbox_browser_factory`."""

    def __init__(self, handle: SandboxHandle) -> None:
        super().__init__(Access.of(handle).link)

    _result = _as_os_errors(Browser._result)
