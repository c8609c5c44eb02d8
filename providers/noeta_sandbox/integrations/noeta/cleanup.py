"""Destroying or releasing a sandbox when the last task that uses it has ended."""

import functools
import logging

from noeta.sdk import Client, DeleteTaskResult, EventEnvelope

from noeta_sandbox.api.provider import Provider
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.calls.jobs import Jobs
from noeta_sandbox.errors import SandboxGone
from noeta_sandbox.integrations.noeta.background import Background, delaying_forks
from noeta_sandbox.integrations.noeta.bindings import Bindings
from noeta_sandbox.integrations.noeta.claims import ENDINGS, Claim, Claims
from noeta_sandbox.views import SandboxInfo

_log = logging.getLogger("noeta_sandbox")
_CLOSE_SECONDS = 60


class Cleanup:
    """Works on a thread of its own. Call `close` before the client's `shutdown`."""

    def __init__(self, client: Client, sandbox: Provider) -> None:
        self._client = client
        self._provider = sandbox
        self._bindings = Bindings(client)
        self._claims = Claims(client, self._bindings)
        self._background = Background()
        self._unsubscribe = client.subscribe(self._observe)

    def delete_task(self, task_id: str) -> DeleteTaskResult:
        """The client's own, which writes no event that could be observed."""
        sandbox_id = self._bindings.own(task_id)
        result = Client.delete_task(self._client, task_id)
        if result["ok"] and sandbox_id:
            self._background.submit(
                functools.partial(self._settle, sandbox_id, None), on_failure=_kept(task_id)
            )
        return result

    def close(self) -> None:
        """Finishes what this process has queued, for up to a minute."""
        self._unsubscribe()
        if not self._background.finish(_CLOSE_SECONDS):
            _log.warning(
                "Clean-up did not finish in %s s. The sandboxes that it did not reach are kept "
                "until they expire; to see them, run %s.",
                _CLOSE_SECONDS,
                self._provider._command("ls"),
            )

    def _observe(self, event: EventEnvelope) -> None:
        if event.type in ENDINGS:
            self._background.submit(
                functools.partial(self._after_end, event.task_id), on_failure=_kept(event.task_id)
            )

    def _after_end(self, task_id: str) -> None:
        with delaying_forks():
            sandbox_id = self._bindings.own(task_id)
        if sandbox_id:
            self._settle(sandbox_id, task_id)

    def _settle(self, sandbox_id: str, ended: str | None) -> None:
        if not (sandbox := self._find(sandbox_id)):
            return
        with ignoring(SandboxGone):
            claim = self._claims.strongest(sandbox, ended)
            if claim is Claim.NOTHING:
                self._provider._endings.finish(sandbox_id)
            elif claim is Claim.FILES:
                self._release(sandbox, ended)

    def _release(self, sandbox: SandboxInfo, ended: str | None) -> None:
        """Not `stop`, which would cut short whoever has come to look at the files."""
        # First, since asking for jobs would wake a sandbox that has none and is stopping.
        self._provider.release(sandbox.task_id)
        if not (latest := self._find(sandbox.sandbox_id)) or latest.state != "running":
            return
        jobs = Jobs(self._provider._backend.way_to(sandbox.sandbox_id).link)
        running = [job for job in jobs.list() if job.status == "running"]
        # Asked again, since a task that was rewound meanwhile may have started them.
        if self._claims.strongest(sandbox, ended) is Claim.EVERYTHING:
            return
        for job in running:
            with ignoring(ProcessLookupError):
                jobs.kill(job)
        self._provider.release(sandbox.task_id)

    def _find(self, sandbox_id: str) -> SandboxInfo | None:
        return self._provider._backend.info(sandbox_id)


def _kept(task_id: str) -> str:
    return f"Clean-up after task {task_id} failed. Its sandbox, if any, is kept until it expires."
