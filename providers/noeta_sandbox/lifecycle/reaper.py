"""Finishing what dead processes began, and destroying what has expired."""

import functools
import logging
import threading
import time
from collections.abc import Callable

from noeta_sandbox.errors import SandboxError, SandboxGone, VersionConflict
from noeta_sandbox.ledger.record import Record
from noeta_sandbox.lifecycle.checkpoints import Checkpoints
from noeta_sandbox.lifecycle.links import Links
from noeta_sandbox.lifecycle.reconcile import LIFETIME_OVER, RELEASED, Lifecycle, loss_of
from noeta_sandbox.units import format_duration
from noeta_sandbox.views import Reaped

_log = logging.getLogger("noeta_sandbox")
# Soon, so that short-lived hosts reap too, but after the session's start has had the machine.
_FIRST_RUN_SECONDS = 10


class Reaper:
    def __init__(self, lifecycle: Lifecycle, links: Links, checkpoints: Checkpoints) -> None:
        self._lifecycle = lifecycle
        self._links = links
        self._checkpoints = checkpoints
        self._lock = threading.Lock()
        self._background: tuple[threading.Thread, threading.Event] | None = None

    def reap(self, *, dry_run: bool) -> list[Reaped]:
        """One sandbox's trouble does not stop the others from being reaped."""
        ledger = self._lifecycle.ledger
        # Records are written before containers are made, so read in this order none looks stray.
        phases = self._lifecycle.engine.inventory()
        live = {record.id: record for record in ledger.live()}
        due = {record.id: record for record in ledger.due(time.time())}
        lost = {name: live[name] for name in live if phases.get(name, "missing") == "missing"}
        done: list[Reaped] = []

        def attempt(subject: str, step: Callable[[], Reaped | None]) -> None:
            try:
                done.extend(filter(None, [step()]))
            except (VersionConflict, SandboxGone):
                pass  # someone else got there first
            except SandboxError as error:
                done.append(Reaped(subject, "failed", str(error)))

        for record in (lost | due).values():
            attempt(record.id, functools.partial(self._settle, record, dry_run))
        for stray in phases.keys() - live.keys():
            attempt(stray, functools.partial(self._remove_stray, stray, dry_run))
        if not dry_run:
            attempt("stopped sandboxes", self._lifecycle.engine.tidy)
        for path in self._checkpoints.artifacts.sweep(ledger.artifacts, dry_run=dry_run):
            done.append(Reaped(str(path), "swept", "no record names it"))
        for sandbox_id in self._links.ids():
            if phases.get(sandbox_id) != "running":
                attempt(sandbox_id, functools.partial(self._drop_dead_link, sandbox_id))
        return done

    def run_in_background(self) -> None:
        interval = self._lifecycle.settings.reap_interval
        with self._lock:
            if interval and self._background is None:
                stop = threading.Event()
                thread = threading.Thread(
                    target=self._loop, args=(interval, stop), name="noeta-reaper", daemon=True
                )
                self._background = thread, stop
                thread.start()

    def close(self) -> None:
        with self._lock:
            background, self._background = self._background, None
        if background:
            background[1].set()
            background[0].join()

    def _loop(self, interval: float, stop: threading.Event) -> None:
        pause = min(interval, _FIRST_RUN_SECONDS)
        while not stop.wait(pause):
            pause = interval
            try:
                for reaped in self.reap(dry_run=False):
                    level = logging.WARNING if reaped.action == "failed" else logging.INFO
                    _log.log(
                        level, "Reaper: %s %s: %s", reaped.subject, reaped.action, reaped.reason
                    )
            except (SandboxError, OSError) as error:
                _log.warning("The reaper will try again: %s", error)

    def _settle(self, record: Record, dry_run: bool) -> Reaped | None:
        if record.state == "destroyed":
            if not dry_run:
                self._lifecycle.ledger.purge(record)
            return Reaped(record.id, "forgotten", "keep_history has passed")
        if reason := self._reason_to_destroy(record, dry_run):
            if not dry_run:
                self._lifecycle.destroy_unchanged(record, reason)
                self._links.drop(record.id)
            return Reaped(record.id, "destroyed", reason)
        if record.restoring and record.engine == self._lifecycle.engine.name:
            if not dry_run:
                with self._links.visiting(record.id):
                    self._checkpoints.finish_restore(record)
            return Reaped(record.id, "restored", "its restore was interrupted")
        return None

    def _reason_to_destroy(self, record: Record, dry_run: bool) -> str | None:
        now, engine = time.time(), self._lifecycle.engine
        status = engine.status(record)
        if status.phase == "missing" and record.engine != engine.name:
            return None  # it is for a process on that engine to judge
        if record.ended:
            return record.reason
        if record.state == "creating":
            return "its host died while creating it" if now >= record.due_at else None
        if status.phase == "missing":
            return loss_of(record)
        if record.deadline and now >= record.deadline:
            return LIFETIME_OVER
        # The ledger hears of a use only now and then; the engine and the daemon know the rest.
        if now - max(record.last_used_at, status.stopped_at) < record.retention:
            return None
        if status.phase == "running" and not self._links.drain(
            record, releasing=False, unused_for=record.retention, dry_run=dry_run
        ):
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

    def _remove_stray(self, sandbox_id: str, dry_run: bool) -> Reaped | None:
        record = self._lifecycle.ledger.get(sandbox_id)
        if record and not record.ended:
            return None
        if not dry_run:
            self._lifecycle.engine.remove(sandbox_id)
        return Reaped(sandbox_id, "destroyed", "no living record names it")
