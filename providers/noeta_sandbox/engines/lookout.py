"""Keeping an eye on sandboxes. This asks each time; an engine that tells of changes need not."""

from collections.abc import Generator

from noeta_sandbox.basics.waiting import Wait
from noeta_sandbox.engines.base import Engine, Phase, Status
from noeta_sandbox.records.models import Record

_LONGEST_POLL = 0.1


class Lookout:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def overview(self) -> dict[str, Phase]:
        """The inventory, for a loop that wants it again and again. It may lag, and is no proof."""
        return self._engine.inventory()

    def running(self) -> set[str]:
        return {name for name, phase in self._engine.inventory().items() if phase == "running"}

    def phase_of(self, sandbox_id: str) -> Phase:
        """For one that has no record."""
        return self._engine.inventory().get(sandbox_id, "missing")

    def statuses(self, record: Record) -> Generator[Status, None, None]:
        """Now, and then without end: soon after each change, and at least once a second."""
        wait = Wait(f"stop {record.id}", None, longest=_LONGEST_POLL)
        while True:
            yield self._engine.status(record)
            wait.again("it still runs")
