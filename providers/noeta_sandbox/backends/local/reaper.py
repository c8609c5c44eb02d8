"""Finishing what dead processes began, and destroying what a record shows to have expired."""

import functools
import logging
import threading
import time
from collections.abc import Callable

from noeta_sandbox.backends.local.checkpoints import Checkpoints
from noeta_sandbox.backends.local.links import Drained, Links
from noeta_sandbox.backends.local.reconcile import LIFETIME_OVER, RELEASED, Lifecycle, loss_of
from noeta_sandbox.backends.local.restores import Restores
from noeta_sandbox.backends.local.strays import Strays
from noeta_sandbox.backends.local.tenancy import OPERATOR, Viewer
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.units import format_duration
from noeta_sandbox.basics.waiting import Loop, surviving
from noeta_sandbox.engines.base import Phase, Status
from noeta_sandbox.errors import SandboxError, SandboxGone, VersionConflict
from noeta_sandbox.records import moves
from noeta_sandbox.records.models import Record
from noeta_sandbox.views import Reaped

_log = logging.getLogger("noeta_sandbox")
# Soon, so that short-lived hosts reap too, but after the session's start has had the machine.
_FIRST_RUN_SECONDS = 10
_NOTEWORTHY = ("failed", "set aside", "recovered")


class _Round:
    """One sandbox's trouble does not stop the others from being reaped."""

    def __init__(self) -> None:
        self.done: list[Reaped] = []

    def attempt(
        self, subject: str, step: Callable[[], Reaped | list[Reaped] | None]
    ) -> list[Reaped]:
        earlier = len(self.done)
        try:
            with ignoring(VersionConflict, SandboxGone):  # someone else got there first
                result = step()
                self.done += [result] if isinstance(result, Reaped) else result or []
        except (SandboxError, OSError) as error:
            self.done.append(Reaped(subject, "failed", str(error)))
        except Exception as error:
            _log.exception("Reaping %s failed.", subject)
            self.done.append(Reaped(subject, "failed", repr(error)))
        return self.done[earlier:]


class Reaper:
    def __init__(
        self, lifecycle: Lifecycle, links: Links, checkpoints: Checkpoints, restores: Restores
    ) -> None:
        self._lifecycle = lifecycle
        self._links = links
        self._checkpoints = checkpoints
        self._restores = restores
        self.strays = Strays(lifecycle)
        self._background = Loop("noeta-reaper")
        #: Hears of what the background rounds do to a sandbox, with its record from before.
        self.witness: Callable[[Record, Reaped], None] = lambda record, reaped: None

    def reap(self, *, dry_run: bool, viewer: Viewer = OPERATOR) -> list[Reaped]:
        phases = self._lifecycle.engine.inventory()
        return self._round(phases, dry_run, viewer, lambda record, reaped: None)

    def _round(
        self,
        phases: dict[str, Phase],
        dry_run: bool,
        viewer: Viewer,
        witness: Callable[[Record, Reaped], None],
    ) -> list[Reaped]:
        """`phases` may be out of date. It only says which sandboxes to ask the engine about."""
        ledger, partial = self._lifecycle.ledger, functools.partial
        live = {record.id: record for record in ledger.live()}
        due = {record.id: record for record in ledger.due(time.time())}
        changed = {
            name: record
            for name, record in live.items()
            if name not in phases or _is_news(record, phases[name])
        }
        round_ = _Round()
        for name in sorted(phases.keys() - live.keys()) if viewer.keeps_house else ():
            round_.attempt(name, partial(self._settle_unnamed, name, phases[name], dry_run))
        # After those, since it may forget the record that is the proof for one of them.
        for record in filter(viewer.sees, (changed | due).values()):
            for reaped in round_.attempt(record.id, partial(self._settle, record, dry_run)):
                witness(record, reaped)
        if not viewer.keeps_house:
            return round_.done
        if not dry_run:
            round_.attempt("set aside", partial(self.strays.forget, live, phases))
            round_.attempt("stopped sandboxes", self._lifecycle.engine.tidy)
        round_.attempt("checkpoints", lambda: self._sweep(self.strays.longest_wait(), dry_run))
        if not dry_run:
            round_.attempt("stamps", partial(self._drop_stamps, live.keys() - due.keys()))
        for sandbox_id in self._links.ids():
            if phases.get(sandbox_id) != "running":
                round_.attempt(sandbox_id, partial(self._drop_dead_link, sandbox_id))
        return round_.done

    def prune(self, *, dry_run: bool) -> list[Reaped]:
        held, round_ = self._lifecycle.engine.inventory(), _Round()
        named = {record.id for record in self._lifecycle.ledger.live()}
        for name in self.strays.among(held.keys() - named):
            round_.attempt(name, functools.partial(self.strays.remove, name, dry_run=dry_run))
        round_.attempt("checkpoints", functools.partial(self._sweep, None, dry_run))
        return round_.done

    def run_in_background(self) -> None:
        if self._lifecycle.settings.reap_interval:
            self._background.start(self._loop)

    def close(self) -> None:
        self._background.stop()

    def _loop(self, stop: threading.Event) -> None:
        interval = self._lifecycle.settings.reap_interval
        pause = min(interval, _FIRST_RUN_SECONDS)
        while not stop.wait(pause):
            pause = interval
            with surviving("The reaper will try again"):
                self._lifecycle.ledger.follow()
                phases = self._lifecycle.lookout.overview()
                for reaped in self._round(phases, False, OPERATOR, self.witness):
                    level = logging.WARNING if reaped.action in _NOTEWORTHY else logging.INFO
                    _log.log(
                        level, "Reaper: %s %s: %s", reaped.subject, reaped.action, reaped.reason
                    )

    def _sweep(self, retain: float | None, dry_run: bool) -> list[Reaped]:
        named, round_ = self._lifecycle.ledger.artifacts, _Round()
        for store in self._checkpoints.artifacts.with_those_apart():
            sweep = functools.partial(store.sweep, named, retain, dry_run=dry_run)
            round_.attempt("checkpoints", sweep)
        return round_.done

    def _drop_stamps(self, living: set[str]) -> None:
        def is_gone(sandbox_id: str) -> bool:
            if sandbox_id in living:
                return False
            record = self._lifecycle.ledger.get(sandbox_id)
            return record is None or record.ended

        for store in self._checkpoints.artifacts.with_those_apart():
            store.drop_stamps(is_gone)

    def _settle(self, record: Record, dry_run: bool) -> Reaped | None:
        lifecycle = self._lifecycle
        if record.state == "destroyed":
            if not dry_run:
                lifecycle.ledger.purge(record)
                store = self._checkpoints.store_of(record)
                store.let_go(each.sha256 for each in record.checkpoints)
            return Reaped(record.id, "forgotten", "keep_history has passed")
        status = lifecycle.engine.status(record)
        if status.phase == "missing" and not lifecycle.is_here(record):
            return None  # it is for a process on that engine to judge
        if lifecycle.is_behind_on(record):
            if not dry_run:
                lifecycle.recover(record, ownerless=record.pooled)
            return Reaped(record.id, "recovered", "it was in use, which its record did not say")
        record = self._with_its_stop(record, status, dry_run)
        if reason := self._reason_to_destroy(record, status, dry_run):
            if not dry_run:
                lifecycle.destroy_unchanged(record, reason)
                self._links.drop(record.id)
            return Reaped(record.id, "destroyed", reason)
        if record.restoring and lifecycle.is_here(record):
            if not dry_run:
                with self._links.visiting(record.id):
                    self._restores.finish(record)
            return Reaped(record.id, "restored", "its restore was interrupted")
        return None

    def _with_its_stop(self, record: Record, status: Status, dry_run: bool) -> Record:
        """Written down before `tidy`, which may remove the engine's only trace of it."""
        if status.phase == "missing" or not _is_news(record, status.phase):
            return record
        move = moves.in_use()
        if status.phase == "stopped":
            # Where nothing says when it stopped, it may have been just now.
            move = moves.stopped(max(status.stopped_at or time.time(), record.last_used_at))
        return move.on(record).apply(record) if dry_run else self._lifecycle.commit(record, move)

    def _reason_to_destroy(self, record: Record, status: Status, dry_run: bool) -> str | None:
        now, running = time.time(), status.phase == "running"
        drain = functools.partial(self._links.drain, record, releasing=False, dry_run=dry_run)
        if record.ended:
            return record.reason
        if record.unfinished:
            # A copy-in takes as long as it takes, and the daemon knows if its host is still there.
            if now < record.due_at or (running and drain() is Drained.IN_USE):
                return None
            return "its host died while creating it"
        if status.phase == "missing":
            return loss_of(record, status.cause)
        if record.deadline and now >= record.deadline:
            return LIFETIME_OVER
        # The ledger hears of a use only now and then; the engine and the daemon know the rest.
        if now - max(record.quiet_since, status.stopped_at) < record.retention:
            return None
        if running:
            answer = drain(unused_for=record.retention)
            # Silence is no proof of disuse. It has been stopped, and `retain` counts from now.
            unproven = answer is Drained.UNANSWERED and record.retention and not record.pooled
            if answer is Drained.IN_USE or unproven:
                return None
        if record.retention:
            return f"it was unused for {format_duration(record.retention)}"
        return RELEASED

    def _drop_dead_link(self, sandbox_id: str) -> None:
        record = self._lifecycle.ledger.get(sandbox_id)
        if record is None or (
            record.state != "creating" and self._lifecycle.engine.status(record).phase != "running"
        ):
            self._links.drop(sandbox_id)

    def _settle_unnamed(self, sandbox_id: str, phase: Phase, dry_run: bool) -> Reaped | None:
        record = self._lifecycle.ledger.get(sandbox_id)
        if record is None or record.lost:
            return self.strays.tend(sandbox_id, phase, dry_run=dry_run)
        if not record.ended:
            return None
        if not dry_run:
            self._lifecycle.engine.remove(sandbox_id)
        return Reaped(sandbox_id, "destroyed", record.reason)


def _is_news(record: Record, phase: Phase) -> bool:
    """Whether the record is wrong about the sandbox's phase, in a way that counts for `retain`."""
    if phase == "missing":
        return True
    counts = record.retention and not (record.ended or record.unfinished or record.pooled)
    return bool(counts) and record.has_stopped != (phase == "stopped")
