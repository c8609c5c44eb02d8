"""Sandboxes that are started before anyone asks, and handed out once each.

A member is an ordinary record that is marked `pooled`, so all who share a ledger share the pool.
"""

import atexit
import logging
import math
import threading
import time
from collections.abc import Callable, Iterable

from noeta.sdk import SandboxSpec

from noeta_sandbox.backends.local.blueprint import draw
from noeta_sandbox.backends.local.links import Links
from noeta_sandbox.backends.local.reconcile import RECOVERED, Lifecycle
from noeta_sandbox.backends.local.shape import Shape, shape_of
from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.basics.waiting import Loop, surviving
from noeta_sandbox.calls.browser import Browser
from noeta_sandbox.calls.replies import ask
from noeta_sandbox.errors import BrowserError, SandboxError, SandboxGone, VersionConflict
from noeta_sandbox.records import moves
from noeta_sandbox.records.models import Blueprint, Record, Tags
from noeta_sandbox_tools.wire import routes

_log = logging.getLogger("noeta_sandbox")
_TEND_SECONDS = 10
_LONGEST_PAUSE = 300
# A refill would compete with the first commands of the session that caused it.
_REFILL_DELAY = 0.5
_LOYALTY_SECONDS = 60
_ANSWER_SECONDS = 5
_AT_ONCE = 4


class Pool:
    def __init__(self, lifecycle: Lifecycle, links: Links) -> None:
        self._lifecycle = lifecycle
        self._settings = lifecycle.settings
        self._links = links
        self._wanted = draw(SandboxSpec(""), self._settings)
        self._group: str | None = None
        self._last_wanted_at = -math.inf
        self._last_miss: str | None = None
        self._background = Loop("noeta-pool")
        self._begin_empty()
        forking.renew_in_child(self._begin_empty)

    def claim(self, task_id: str, prepared: Blueprint, **sets: object) -> Record | None:
        """A running sandbox for this blueprint, which now belongs to the task, if there is one."""
        if not (shape := self._shape_of(prepared)):
            return None
        if shape.group == self._group:
            self._last_wanted_at, self._last_miss = time.monotonic(), None
        try:
            for member in self._members(shape):
                if member.state == "active" and not self._fault_of(member, shape):
                    with ignoring(VersionConflict):  # another claimer was quicker
                        if record := self._take(member, prepared, task_id=task_id, **sets):
                            return record
            return None
        finally:
            self._changed.set()
            self.run_in_background()

    def note_cold_start(self, asked: Blueprint, prepared: Blueprint) -> None:
        """A change of kind costs every member, so neither one request nor a mix causes one."""
        if (shape := self._shape_of(prepared)) and shape.group != self._group:
            unwanted = time.monotonic() - self._last_wanted_at > _LOYALTY_SECONDS
            if unwanted and shape.group == self._last_miss:
                self._wanted, self._last_wanted_at = asked, time.monotonic()
                self._changed.set()
            self._last_miss = shape.group

    def run_in_background(self) -> None:
        if self._settings.pool_size and self._background.start(self._loop):
            atexit.register(self.close)

    def close(self) -> None:
        if self._background.stop(self._changed.set):
            atexit.unregister(self.close)
            with surviving("The warm pool is left for the reaper"):
                self._discard_made("its pool was closed")

    def _begin_empty(self) -> None:
        #: The members that this provider made, and must take away.
        self._made: set[str] = set()
        #: Claims that may have been written without our hearing of it, and when each was made.
        self._doubted: dict[str, float] = {}
        self._changed = threading.Event()

    def _take(self, member: Record, blueprint: Blueprint, **sets: object) -> Record | None:
        now = time.time()
        sets |= {"retain": self._settings.retain, "keep_history": self._settings.keep_history}
        try:
            with self._lifecycle.admission(Tags.model_validate(sets.get("tags", {})).tenant):
                record = self._lifecycle.commit(member, moves.claimed(blueprint, now, **sets))
            if self._answers(record):
                return record
        except VersionConflict:
            raise
        except BaseException:
            self._doubted[member.id] = now
            raise
        self._links.drop(record.id)
        self._doubted[member.id] = now  # should the rest fail
        if self._lifecycle.engine.shows(record, record.owner_mark):
            self._lifecycle.recover(record, ownerless=True)
        else:  # its removal may take minutes, and the caller is waiting
            self._lifecycle.condemn(record, "it did not answer its claim")
        return None

    def _shape_of(self, prepared: Blueprint) -> Shape | None:
        return shape_of(self._lifecycle, prepared) if self._settings.pool_size else None

    def _loop(self, stop: threading.Event) -> None:
        # Each visit also keeps the members from their idle timeout.
        pause = interval = min(_TEND_SECONDS, self._settings.idle_timeout / 3)
        while not stop.is_set():
            self._changed.clear()
            pause = min(2 * pause, _LONGEST_PAUSE)
            with surviving("The warm pool will try again"):
                self._lifecycle.ledger.follow()
                self._tend(stop)
                pause = interval
            if self._changed.wait(pause):
                stop.wait(_REFILL_DELAY)

    def _tend(self, stop: threading.Event) -> None:
        shape = self._shape_of(self._lifecycle.engine.prepare(self._wanted))
        assert shape is not None
        self._group = shape.group
        kept = set()
        for member in self._members(shape):
            fault = self._fault_of(member, shape)
            try:
                if not fault and member.state == "active" and not self._answers(member):
                    fault = "it had stopped in the pool"
            except VersionConflict:  # it is somebody's now
                ignored()
                continue
            if fault:
                self._discard(member, fault)
                self._made.discard(member.id)
            else:
                kept.add(member.id)
        self._links.drop_members(but=kept)
        self._discard_made("its pool changed to another kind of sandbox", but=kept)
        if len(kept) < self._settings.pool_size and not stop.is_set():
            self._refill(shape)

    def _refill(self, shape: Shape) -> None:
        with self._lifecycle.ledger.exclusive("pool"):
            count = min(self._settings.pool_size - len(self._members(shape)), self._room())
            new = [
                self._lifecycle.begin(shape.group, shape.blueprint, pooled=True)
                for _ in range(min(count, _AT_ONCE))
            ]
        self._made.update(member.id for member in new)
        _all_at_once(self._start, new)
        if count > _AT_ONCE:
            self._changed.set()

    def _start(self, member: Record) -> None:
        try:
            self._links.await_first_start(member)
            if self._settings.pool_browser:
                with ignoring(BrowserError):  # its session will hear why
                    Browser(lambda: self._links.of(member)).navigate("about:blank")
            self._lifecycle.update(member.id, moves.started())
        except SandboxError:
            self._discard(member, "it failed to start")
            raise

    def _members(self, shape: Shape) -> list[Record]:
        records = self._lifecycle.ledger.live(shape.group)
        return [record for record in records if record.pooled and not record.ended]

    def _fault_of(self, member: Record, shape: Shape) -> str | None:
        age, lifetime = time.time() - member.created_at, self._settings.max_lifetime
        if member.spec_hash != shape.blueprint.digest():
            return "its image was outdated"
        if member.state == "creating":
            patience = max(member.patience, self._settings.start_timeout)
            return "its host died" if age > 2 * patience else None
        # Its deadline was fixed when it was made, and whoever claims it should get nearly all.
        return "it had waited too long" if lifetime and age > lifetime / 10 else None

    def _answers(self, record: Record) -> bool:
        """And says that nobody has had it."""
        mark = routes.stat(path=record.owner_mark, follow=False)
        try:
            ask(self._links.of(record), mark, _ANSWER_SECONDS, wake=False)
        except (SandboxError, OSError) as error:
            return isinstance(error, FileNotFoundError)
        self._lifecycle.recover(record, ownerless=True)
        raise VersionConflict(f"Sandbox {record.id} has left the pool.")

    def _room(self) -> int:
        if (cap := self._settings.max_running) is None:
            return self._settings.pool_size
        return cap - len(self._lifecycle.lookout.running())

    def _discard_made(self, reason: str, but: set[str] | None = None) -> None:
        doubted = dict(self._doubted)
        names = self._made - (but or set())
        for record in filter(None, map(self._lifecycle.ledger.get, doubted)):
            if record.created_at == doubted[record.id] and record.task_id != RECOVERED:
                self._links.drop(record.id)
                self._discard(record, "its claim was cut short")
        records = map(self._lifecycle.ledger.get, names)
        members = [record for record in records if record and (record.pooled or record.ended)]
        _all_at_once(lambda member: self._discard(member, reason), members)
        self._made -= names
        for name in doubted:
            self._doubted.pop(name, None)

    def _discard(self, member: Record, reason: str) -> None:
        """The version check spares a member that has been claimed since it was read."""
        self._links.drop_member(member.id)
        try:
            with ignoring(VersionConflict, SandboxGone):
                if not member.ended and self._lifecycle.engine.shows(member, member.owner_mark):
                    self._lifecycle.recover(member, ownerless=True)
                else:
                    self._lifecycle.destroy_unchanged(member, reason)
        except SandboxError as error:
            _log.warning("Sandbox %s is left for the reaper: %s", member.id, error)


def _all_at_once(work: Callable[[Record], None], members: Iterable[Record]) -> None:
    """Plain threads, because an executor refuses work once the interpreter begins to exit."""
    errors: list[Exception] = []

    def attempt(member: Record) -> None:
        try:
            work(member)
        except Exception as error:
            errors.append(error)

    threads = []
    for member in members:
        try:
            (thread := threading.Thread(target=attempt, args=[member], daemon=True)).start()
            threads.append(thread)
        except RuntimeError:  # some versions start no thread either
            ignored()
            attempt(member)
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
