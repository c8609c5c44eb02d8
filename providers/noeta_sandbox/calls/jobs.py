"""Background jobs. All their state is in the sandbox, so any host can take one up."""

import builtins
import shlex
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Base64Bytes, BaseModel, Field

from noeta_sandbox.basics.arguments import checked_methods
from noeta_sandbox.calls import runs
from noeta_sandbox.calls.replies import CALL_SECONDS, ask, native, parsed
from noeta_sandbox.calls.runs import Command, Input, StrPath
from noeta_sandbox.transport.link import Call, Link
from noeta_sandbox_tools import wire

# A job keeps its sandbox awake, so a forgotten server must end some day.
DEFAULT_TIMEOUT = 86400
_MAX_READ = 4 * 1024**2
_MAX_LABEL = 1000


@dataclass(frozen=True)
class Job:
    id: str
    command: str
    status: Literal["running", "exited", "killed"]
    exit_code: int | None


@dataclass(frozen=True)
class JobOutput:
    job: Job
    #: Both streams, in the order written, since the last read by anyone.
    data: bytes
    #: How many bytes came before `data` and were not kept.
    dropped: int


class _JobReply(BaseModel):
    id: str = Field(pattern=r"^[\w-]{1,64}$")
    command: str
    status: Literal["running", "exited", "killed"]
    exit_code: int | None
    output: Base64Bytes = b""
    dropped: int = 0
    notice: str | None = None

    @property
    def job(self) -> Job:
        return Job(self.id, self.command, self.status, self.exit_code)


class _JobList(BaseModel):
    jobs: list[_JobReply]


@checked_methods
class Jobs:
    """An unknown job raises `ProcessLookupError`. A restart of the sandbox forgets them all."""

    def __init__(self, link: Callable[[], Link]) -> None:
        self._link = link

    def start(
        self,
        command: Command,
        *,
        stdin: Input = None,
        env: Mapping[str, str] | None = None,
        cwd: StrPath | None = None,
        timeout: float | None = DEFAULT_TIMEOUT,
    ) -> Job:
        spec = runs.describe(command, env, cwd, timeout)
        label = command if isinstance(command, str) else shlex.join(spec["argv"])
        return launch(self._link(), spec, label, stdin)[0]

    def list(self) -> builtins.list[Job]:
        reply = parsed(_JobList, ask(self._link(), native("GET", "/v2/jobs", CALL_SECONDS)))
        return [entry.job for entry in reply.jobs]

    def read(self, job: Job | str, *, limit: int = _MAX_READ) -> JobOutput:
        reply = self._ask("POST", job, limit=max(0, limit))
        return JobOutput(reply.job, reply.output, reply.dropped)

    def wait(self, job: Job | str, timeout: float | None = None) -> Job:
        """Returns when it has ended, or after `timeout` with the status `running`."""
        give_up = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            left = min(max(0, give_up - time.monotonic()), wire.HEARTBEAT_SECONDS)
            latest = self._ask("GET", job, wait=left).job
            if latest.status != "running" or time.monotonic() >= give_up:
                return latest

    def kill(self, job: Job | str) -> Job:
        """Ends all that it started: SIGTERM, then SIGKILL after two seconds."""
        return self._ask("DELETE", job).job

    def _ask(self, method: str, job: Job | str, **arguments: object) -> _JobReply:
        name = job if isinstance(job, str) else job.id
        call = native(method, "/v2/job", CALL_SECONDS, job=name, **arguments)
        call.mutates = method == "POST"
        return parsed(_JobReply, ask(self._link(), call))


def launch(link: Link, spec: dict[str, Any], label: str, stdin: Input) -> tuple[Job, str | None]:
    """The job, and the restart notice if `spec` asks for it."""
    with runs.body_of(spec | {"label": label[:_MAX_LABEL]}, stdin) as body:
        reply = ask(link, Call("POST", "/v2/jobs", CALL_SECONDS, body, mutates=True))
    started = parsed(_JobReply, reply)
    return started.job, started.notice
