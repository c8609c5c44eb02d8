"""Destroying the sandboxes of tasks that have finished or were deleted."""

import logging
import queue
import threading
import time

from noeta.sdk import Client, DeleteTaskResult, EventEnvelope

from noeta_sandbox.errors import SandboxGone
from noeta_sandbox.integration.bindings import Bindings
from noeta_sandbox.provider import Provider

_log = logging.getLogger("noeta_sandbox")
_ENDINGS = ("TaskCompleted", "TaskFailed", "TaskCancelled")
# The clocks of the SDK's store and of the ledger may differ.
_CLOCK_SLACK = 3600
_CREATION_SECONDS = 5


class Cleanup:
    """Works on a thread of its own. Call `close` before the client's `shutdown`."""

    def __init__(self, client: Client, sandbox: Provider) -> None:
        self._client = client
        self._provider = sandbox
        self._bindings = Bindings(client)
        self._queue: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="noeta-cleanup", daemon=True)
        self._thread.start()
        self._unsubscribe = client.subscribe(self._observe)

    def delete_task(self, task_id: str) -> DeleteTaskResult:
        """The client's own, which writes no event that could be observed."""
        sandbox_id = self._bindings.own(task_id)
        result = Client.delete_task(self._client, task_id)
        if result["ok"] and sandbox_id:
            self._queue.put(sandbox_id)
        return result

    def close(self) -> None:
        """Finishes what is queued."""
        self._unsubscribe()
        self._queue.put(None)
        self._thread.join()

    def _observe(self, event: EventEnvelope) -> None:
        if event.type in _ENDINGS and (sandbox_id := self._bindings.own(event.task_id)):
            self._queue.put(sandbox_id)

    def _work(self) -> None:
        while sandbox_id := self._queue.get():
            try:
                if not self._is_used(sandbox_id):
                    self._provider._finish(sandbox_id)
            except SandboxGone:
                pass
            except Exception:  # the SDK's store has errors of its own
                _log.warning("Sandbox %s is left for the reaper.", sandbox_id, exc_info=True)

    def _is_used(self, sandbox_id: str) -> bool:
        """Asks the store, since any process on it may have forked the task."""
        since = self._provider.history(sandbox_id)[0].at.timestamp() - _CLOCK_SLACK
        for stream in self._client.task_streams():
            if stream.last_event_time < since:
                continue
            give_up = min(stream.last_event_time, time.time()) + _CREATION_SECONDS
            while not self._bindings.is_known(stream.task_id) and time.time() < give_up:
                time.sleep(0.05)  # it may be a fork in the making
            if self._bindings.own(stream.task_id) == sandbox_id:
                status = self._client.task_status(stream.task_id)
                if status and status.status != "terminal":
                    return True
        return False
