"""Keeping a worker that has lost its lease out of the sandbox.

The SDK numbers each event of a task, and lets only the lease's holder write one. A tool's requests
carry the number of the event that started it. Whoever takes the task over raises the daemon's mark
past that, and the daemon refuses lower numbers.
"""

import functools
import logging
from collections.abc import Callable

from noeta.sdk import Client, EventEnvelope, ToolResult

from noeta_sandbox.api.provider import Provider
from noeta_sandbox.basics.debug import ignored
from noeta_sandbox.calls.replies import call_of
from noeta_sandbox.errors import SandboxError, SandboxGone, StaleWorker
from noeta_sandbox.integrations.noeta.bindings import Bindings
from noeta_sandbox.transport import ticket
from noeta_sandbox_tools.wire import routes

_log = logging.getLogger("noeta_sandbox")
# A new owner writes one of these before it does anything else in the sandbox.
_TAKING_OVER = ("StepAttemptAbandoned", "ContextPlanComposed")
_CALL_IS_OVER = ("ToolResultRecorded", "TaskCreated", "TaskStarted", "TaskWoken")
_RAISE_SECONDS = 30


def fence(client: Client, sandbox: Provider) -> Callable[[], None]:
    """Fences the native adapters' calls for `client`. Returns a function that ends it."""
    bindings = Bindings(client)

    def observe(event: EventEnvelope) -> None:
        if event.type in _CALL_IS_OVER:
            ticket.current.set(None)
        elif event.type == "ToolCallStarted" or event.type in _TAKING_OVER:
            sandbox_id = bindings.used_by(event.task_id)
            is_subtask = bindings.is_subtask(event.task_id)
            ticket.current.set(
                ticket.Ticket(sandbox_id, event.task_id, event.seq, is_subtask)
                if sandbox_id
                else None
            )
            if sandbox_id and event.type in _TAKING_OVER:
                raising = functools.partial(_raise_mark, sandbox, sandbox_id, event.task_id)
                try:
                    sandbox._lazy.once_up(sandbox_id, raising)
                finally:
                    ticket.current.set(None)

    return client.subscribe(observe)


def end_call(result: ToolResult) -> ToolResult:
    """A stale worker cannot record its result, so no event would take its old number away."""
    ticket.current.set(None)
    return result


def _raise_mark(provider: Provider, sandbox_id: str, task_id: str) -> None:
    try:
        link = provider._backend.way_to(sandbox_id).link()
        link.request(call_of(routes.greet(), _RAISE_SECONDS))
    except (SandboxGone, StaleWorker):
        ignored()  # nobody can write there, or the mark is higher already
    except SandboxError as error:
        # The SDK would swallow it.
        _log.warning("Task %s is not fenced until its next tool call: %s", task_id, error)
