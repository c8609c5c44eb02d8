"""Commands that run on after the call that started them, and after its host has gone."""

import errno
import functools
import os
from collections.abc import Callable

from noeta_sandbox_tools.core.commands import Command
from noeta_sandbox_tools.wire import routes

_MAX_RUNNING = 32
_MAX_FINISHED = 32
OUTPUT_LIMIT = 4 * 1024**2


class Job:
    def __init__(self, label: str, command: Command) -> None:
        self.id = f"bg-{os.urandom(6).hex()}"
        self.label = label
        self.command = command
        self._delivered = 0

    def describe(self) -> routes.Job:
        command, ended = self.command, self.command.finished.done()
        stopped = command.killed or command.timed_out
        return {
            "id": self.id,
            "command": self.label,
            "status": "running" if not ended else "killed" if stopped else "exited",
            "exit_code": command.exit_code if ended else None,
        }

    def take_output(self, limit: int) -> tuple[bytes, int]:
        """The end of what is new, and how many bytes before it are skipped."""
        output = self.command.outputs[0]
        start = max(self._delivered, output.start, output.end - limit)
        dropped, self._delivered = start - self._delivered, output.end
        return output.read(start, limit), dropped


class Jobs:
    def __init__(self) -> None:
        self.by_id: dict[str, Job] = {}
        self._finished: list[str] = []

    def start(self, label: str, run: Callable[[], Command]) -> Job:
        if len(self.by_id) - len(self._finished) >= _MAX_RUNNING:
            raise OSError(errno.EAGAIN, f"{_MAX_RUNNING} jobs are running; kill one first")
        job = Job(label, run())
        self.by_id[job.id] = job
        job.command.finished.add_done_callback(functools.partial(self._retire, job.id))
        return job

    def _retire(self, job_id: str, _: object) -> None:
        self._finished.append(job_id)
        if len(self._finished) > _MAX_FINISHED:
            del self.by_id[self._finished.pop(0)]
