"""`Sandbox`: using a sandbox from Python, with or without an agent."""

from collections.abc import Mapping
from typing import Self

from noeta.sdk import SandboxHandle

from noeta_sandbox.api.access import Access
from noeta_sandbox.basics import forking
from noeta_sandbox.basics.arguments import checked_methods
from noeta_sandbox.calls import runs
from noeta_sandbox.calls.browser import Browser
from noeta_sandbox.calls.files import Files
from noeta_sandbox.calls.jobs import Jobs
from noeta_sandbox.calls.ports import Forward
from noeta_sandbox.calls.runs import Command, Input, Result, Sink, StrPath
from noeta_sandbox.views import Checkpoint, Pulled


@checked_methods
class Sandbox:
    """Safe to share between threads. Any call wakes a sandbox that has stopped."""

    def __init__(self, handle: SandboxHandle) -> None:
        self._access = Access.of(handle)
        self.handle = handle
        """What the SDK, or another `Sandbox`, needs to reach it."""
        self.id = handle.sandbox_id
        """What the provider's methods take."""
        self.files = Files(self._access.link, self._access.max_archive_size)
        """Reads and writes its files."""
        self.jobs = Jobs(self._access.link)
        """Runs commands in the background."""
        self.browser = Browser(self._access.link)
        """Drives its Chromium, which starts at the first use."""
        self._forwards: dict[tuple[int, int], Forward] = {}
        self._lock = forking.lock()

    def run(
        self,
        command: Command,
        *,
        timeout: float | None = None,
        stdin: Input = None,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        on_stdout: Sink | None = None,
        on_stderr: Sink | None = None,
        max_output: int = runs.DEFAULT_MAX_OUTPUT,
    ) -> Result:
        """Runs text with bash, or a list as a program and its arguments. Never runs it twice.

        `on_stdout` and `on_stderr` get every byte as it comes. The result keeps the last
        `max_output` bytes of each stream.
        """
        spec = runs.describe(command, env, cwd, timeout)
        run = runs.Run(self._access.link(), spec, max_output, (on_stdout, on_stderr))
        return run.complete(stdin)

    def url(self, port: int, *, local_port: int = 0) -> str:
        """An address on this machine's loopback for a port in the sandbox, until `close`."""
        with self._lock:
            if (port, local_port) not in self._forwards:
                self._forwards[port, local_port] = Forward(self._access.link, port, local_port)
            return f"http://{self._forwards[port, local_port].authority}"

    def pull(self, *, dry_run: bool = False, undo: bool = False) -> Pulled:
        """Brings changes back to the folders that were copied in. Your own edits stay.

        `undo` takes back the latest pull that changed anything.
        """
        return self._access.provider.pull(self.id, dry_run=dry_run, undo=undo)

    def checkpoint(self, label: str = "") -> Checkpoint:
        """Saves `/workspace`. Commands keep running, so a file being written is saved as it is."""
        return self._access.provider.checkpoint(self.id, label=label)

    def checkpoints(self) -> list[Checkpoint]:
        """This sandbox's checkpoints, oldest first."""
        return self._access.provider.checkpoints(self.id)

    def restore(self, checkpoint: Checkpoint | str) -> Checkpoint:
        """Returns a checkpoint of what it replaced."""
        return self._access.provider.restore(self.id, checkpoint)

    def close(self) -> None:
        """Closes the ports that `url` opened. The sandbox stays."""
        with self._lock:
            while self._forwards:
                self._forwards.popitem()[1].stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Sandbox {self.id}>"
