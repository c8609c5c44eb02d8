"""Sandboxes that the engine holds and no record names, as after an older ledger was put back.

A missing record is no proof that anyone wanted the files gone. So they are stopped and kept, and
nothing about them is changed: with its record, each works again.
"""

import math
import time
from collections.abc import Collection, Iterable

from noeta_sandbox.backends.local.reconcile import Lifecycle
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.units import format_duration
from noeta_sandbox.engines.base import Phase
from noeta_sandbox.errors import EngineError, LedgerError
from noeta_sandbox.records.models import moment
from noeta_sandbox.views import UNNAMED, Reaped, SandboxInfo


class Strays:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._ledger, self._engine = lifecycle.ledger, lifecycle.engine

    def among(self, sandbox_ids: Iterable[str]) -> list[str]:
        """Reads each record anew, since it may have been written after any listing."""
        strays = []
        for sandbox_id in sorted(sandbox_ids):
            with ignoring(LedgerError):  # a record that cannot be read is still a record
                if (record := self._ledger.get(sandbox_id)) is None or record.lost:
                    strays.append(sandbox_id)
        return strays

    def include(self, sandbox_id: str) -> bool:
        try:
            is_held = self._lifecycle.lookout.phase_of(sandbox_id) != "missing"
        except EngineError:
            if self._ledger.live():
                raise
            return False  # with an empty ledger, there may never have been an engine
        return is_held and bool(self.among([sandbox_id]))

    def describe(self, sandbox_id: str, phase: Phase) -> SandboxInfo:
        until, retain = self._kept_until(sandbox_id, phase, self._ledger.set_aside())
        since = moment(until - retain)
        return SandboxInfo(sandbox_id, "", "set-aside", "", since, since, moment(until))

    def tend(self, sandbox_id: str, phase: Phase, *, dry_run: bool) -> Reaped | None:
        noted = self._ledger.set_aside()
        until, retain = self._kept_until(sandbox_id, phase, noted)
        if until <= time.time():  # `phase` may be old, and one that runs is kept longer
            phase = self._lifecycle.lookout.phase_of(sandbox_id)
            until, retain = self._kept_until(sandbox_id, phase, noted)
        if until <= time.time():
            return self.remove(sandbox_id, dry_run=dry_run)
        must_stop = phase == "running" and not self._engine.traces(sandbox_id).ephemeral
        if not dry_run and must_stop:
            self._engine.stop(sandbox_id)
        if not dry_run and noted.get(sandbox_id) != until:
            self._ledger.note_set_aside(noted | {sandbox_id: until})
        if sandbox_id in noted and not must_stop:
            return None
        kept = format_duration(retain)
        return Reaped(sandbox_id, "set aside", f"{UNNAMED}, so it is kept for {kept}")

    def longest_wait(self) -> float:
        """Until the last of them goes. A checkpoint with no record may belong to any."""
        left = (math.ceil(until - time.time()) for until in self._ledger.set_aside().values())
        return max([self._lifecycle.grace, *left])

    def remove(self, sandbox_id: str, *, dry_run: bool) -> Reaped:
        if not dry_run:
            self._engine.remove(sandbox_id)
        return Reaped(sandbox_id, "destroyed", UNNAMED)

    def forget(self, named: Collection[str], held: Collection[str]) -> None:
        """One that this engine does not hold may be another's, so its note runs out first."""
        noted, now = self._ledger.set_aside(), time.time()
        rest = {
            sandbox_id: until
            for sandbox_id, until in noted.items()
            if sandbox_id not in named and (sandbox_id in held or until > now)
        }
        if rest != noted:
            self._ledger.note_set_aside(rest)

    def _kept_until(
        self, sandbox_id: str, phase: Phase, noted: dict[str, float]
    ) -> tuple[float, float]:
        """And the `retain` that it counts with: the longer of its own and this provider's."""
        traces = self._engine.traces(sandbox_id)
        retain = max(traces.retain, self._lifecycle.grace)
        if phase == "running" or sandbox_id not in noted:
            return max(time.time() + retain, noted.get(sandbox_id, 0)), retain
        # Its record may have come back for a while, with no reaper to notice.
        return max(noted[sandbox_id], traces.stopped_at + retain), retain
