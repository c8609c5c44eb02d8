"""What a ledger must do."""

from collections import Counter
from contextlib import AbstractContextManager
from typing import Protocol

from noeta_sandbox.records.models import Event, Record


def keeper(record: Record) -> str | None:
    """The tenant against whose quota the sandbox counts, if it counts."""
    return None if record.ended or record.pooled else record.tags.tenant


class Ledger(Protocol):
    @property
    def id(self) -> str:
        """Put on all that this ledger's sandboxes own, so that no other ledger reaps it."""

    def commit(self, sandbox_id: str, expected_version: int, event: Event) -> Record:
        """Stores the event and its effect together, or raises `VersionConflict`.

        A record that does not exist yet has version 0.
        """

    def get(self, sandbox_id: str) -> Record | None: ...

    def events(self, sandbox_id: str) -> list[Event]: ...

    def live(self, task_id: str | None = None) -> list[Record]:
        """Records that are not destroyed, oldest first."""

    def kept(self) -> Counter[str]:
        """How many sandboxes have each `keeper`."""

    def due(self, now: float) -> list[Record]: ...

    def artifacts(self) -> set[str]:
        """The hash of every checkpoint that a record names, or that its restore needs."""

    def purge(self, record: Record) -> None:
        """Forgets a destroyed sandbox, unless its record has changed."""

    def set_aside(self) -> dict[str, float]:
        """Until when each sandbox that has no record is kept. Losing this only keeps it longer."""

    def note_set_aside(self, kept_until: dict[str, float]) -> None: ...

    def follow(self) -> None:
        """Says that this process will ask about all records again and again, until `close`.

        That may make answers cheaper. It never makes them older.
        """

    def exclusive(self, name: str) -> AbstractContextManager[object]:
        """A lock among all users of this ledger, which a dead holder gives up."""

    def close(self) -> None: ...
