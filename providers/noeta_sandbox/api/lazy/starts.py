"""The sandboxes that this provider has given out, and has yet to hear from."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from noeta_sandbox.api.lazy.forecast import Forecast
from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.waiting import Workers
from noeta_sandbox.errors import SandboxError
from noeta_sandbox.transport.link import Link

# A cluster may have to add a node, and pull an image.
_START_SECONDS = 15 * 60
_ENDING_SECONDS = 60


@dataclasses.dataclass
class _Start:
    task_id: str
    forecast: Forecast | None
    #: The wait for the sandbox, and then what was put off, in order.
    steps: Workers = dataclasses.field(default_factory=lambda: Workers(1))
    last: Future[Any] = dataclasses.field(default_factory=Future)


class LazyStarts:
    def __init__(self) -> None:
        self._lock = forking.lock()
        self._forget()
        forking.renew_in_child(self._forget)

    def watch(self, link: Link, task_id: str, forecast: Forecast) -> None:
        def greet() -> None:
            try:
                with ignoring(SandboxError):  # each call hears why
                    link.greet(_START_SECONDS)
            finally:
                self.end_forecast(link.sandbox_id)

        self._starts[link.sandbox_id] = _Start(task_id, forecast)
        self.once_up(link.sandbox_id, greet)

    def forecast(self, sandbox_id: str) -> Forecast | None:
        start = self._starts.get(sandbox_id)
        return start.forecast if start else None

    def end_forecast(self, sandbox_id: str) -> None:
        """Before any call is sent, since that may change the files."""
        if start := self._starts.get(sandbox_id):
            start.forecast = None

    def once_up(self, sandbox_id: str, work: Callable[[], object]) -> None:
        """Does `work` now, or in the background if it would have to wait for the start."""

        def forget(done: Future[Any]) -> None:
            with self._lock:
                if start and start.last is done:
                    self._starts.pop(sandbox_id, None)

        with self._lock:
            if start := self._starts.get(sandbox_id):
                step = start.last = start.steps.submit(work)
        if start:
            step.add_done_callback(forget)
        else:
            work()

    def catch_up(self, task_id: str) -> None:
        """Waits for the task's sandbox, and for all that was put off until then."""
        wait([start.last for start in list(self._starts.values()) if start.task_id == task_id])

    def settle(self, *, task_id: str | None = None, sandbox_id: str | None = None) -> None:
        """Before a stop, which a step would undo. With no argument, for every sandbox."""
        steps = [
            start.last
            for name, start in list(self._starts.items())
            if task_id in (None, start.task_id) and sandbox_id in (None, name)
        ]
        wait(steps, _ENDING_SECONDS)

    def _forget(self) -> None:
        self._starts: dict[str, _Start] = {}
