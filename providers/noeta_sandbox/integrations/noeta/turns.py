"""The one place for what happens before and after each turn of a task."""

import functools
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from noeta.sdk import Client, EventEnvelope

from noeta_sandbox.api import sdk
from noeta_sandbox.integrations.noeta.background import Background, delaying_forks
from noeta_sandbox.integrations.noeta.bindings import Bindings
from noeta_sandbox.transport import ticket

# The client's methods that work in a sandbox on the caller's thread.
_DRIVING = (
    *("start", "send_goal", "inject_goal", "approve", "deny", "answer", "deliver_event"),
    *("drive_seeded", "rewind"),
)
_AT_WORK = ("TaskStarted", "TaskWoken", "TaskSuspended", "TaskRewound")
_CUTTING_SHORT = ("TaskCancelled", "TaskFailed")
_CLOSE_SECONDS = 60


class Hook:
    """A turn is one call of the client, so an approval or an answer begins one too."""

    def before(self, task_id: str, *, is_goal: bool) -> None:
        """Before anything of the turn is stored: if this raises, the call can be repeated.

        Not before `start`, which makes the task and its sandbox.
        """

    def started(self, task_id: str) -> None:
        """Before the first turn of a task that has a sandbox of its own. It must not raise."""

    def replied(self, task_id: str) -> None:
        """After each reply of the model, before anything is done about it. It must not raise."""

    def woken(self, task_id: str) -> None:
        """In place of `before`, when a timer has begun a turn. It must not raise."""

    def after(self, task_id: str, sandbox_id: str) -> None:
        """Before the call returns or raises, a rewind too. For a worker's turn, soon after it."""

    def cut_short(self, task_id: str, sandbox_id: str) -> None:
        """In place of `after`: at Ctrl-C, so be quick, or when a worker's task ends unfinished."""


@dataclass
class _Call:
    has_begun: bool = False
    #: The first task that worked in each sandbox.
    tasks: dict[str, str] = field(default_factory=dict)


class _Thread(threading.local):
    call: _Call | None = None


class Turns:
    """Runs `hooks` in their order. Call `close` before the client's `shutdown`."""

    def __init__(self, client: Client, hooks: Iterable[Hook]) -> None:
        self._hooks = tuple(hooks)
        self._bindings = Bindings(client)
        self._thread = _Thread()
        self._background = Background()
        sdk.before_each_turn(client, self._before)
        for name in _DRIVING:
            setattr(client, name, self._around(getattr(client, name)))
        self._unsubscribe = client.subscribe(self._observe)

    def close(self) -> None:
        self._unsubscribe()
        self._background.finish(_CLOSE_SECONDS)

    def _around(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def driving(*given: Any, **named: Any) -> Any:
            outer, call = self._thread.call, _Call()
            self._thread.call, follow = call, self._after
            held = ticket.current.get()
            try:
                return method(*given, **named)
            except KeyboardInterrupt:
                follow = self._cut_short
                raise
            finally:
                self._thread.call = outer
                ticket.current.set(held)  # a tool call that was cut off has left its own
                for sandbox_id, task_id in call.tasks.items():
                    follow(task_id, sandbox_id)

        return driving

    def _before(self, task_id: str, is_goal: bool) -> None:
        call = self._thread.call or _Call()
        if call.has_begun or call.tasks:  # `can_use_tool` gives approvals within the one call
            return
        call.has_begun = True
        for hook in self._hooks:
            hook.before(task_id, is_goal=is_goal)

    def _after(self, task_id: str, sandbox_id: str) -> None:
        for hook in self._hooks:
            hook.after(task_id, sandbox_id)

    def _cut_short(self, task_id: str, sandbox_id: str) -> None:
        for hook in self._hooks:
            hook.cut_short(task_id, sandbox_id)

    def _observe(self, event: EventEnvelope) -> None:
        if event.type == "LLMResponseRecorded":
            for hook in self._hooks:
                hook.replied(event.task_id)
        if event.type not in _AT_WORK + _CUTTING_SHORT:
            return
        if event.type == "TaskStarted" and self._bindings.own(event.task_id):
            for hook in self._hooks:
                hook.started(event.task_id)
        if event.type == "TaskWoken" and isinstance(event.payload.wake_event, sdk.TimerFired):
            for hook in self._hooks:
                hook.woken(event.task_id)
        if call := self._thread.call:
            if event.type in _AT_WORK and (sandbox_id := self._bindings.used_by(event.task_id)):
                call.tasks.setdefault(sandbox_id, event.task_id)
        elif event.type in ("TaskSuspended", *_CUTTING_SHORT):
            # Not on the worker's thread, which still holds the lease that the next turn needs.
            self._background.submit(
                functools.partial(self._after_worker, event),
                on_failure=f"What follows a turn of task {event.task_id} failed.",
            )

    def _after_worker(self, event: EventEnvelope) -> None:
        with delaying_forks():
            used, own = self._bindings.used_by(event.task_id), self._bindings.own(event.task_id)
        if used and event.type == "TaskSuspended":
            self._after(event.task_id, used)
        elif own:
            self._cut_short(event.task_id, own)
