"""Starting a sandbox that was given out first. Whoever needs it may finish what its maker began.

Its record stays `creating` until all is in place, and until then no call reaches its daemon.
"""

import contextlib
import contextvars
import functools
import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path

from noeta_sandbox.backends.base import introduce
from noeta_sandbox.backends.local.links import Links
from noeta_sandbox.backends.local.reconcile import Lifecycle, retrying
from noeta_sandbox.basics import bridge, forking
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.waiting import Workers
from noeta_sandbox.errors import Asleep, SandboxError, SandboxTimeout
from noeta_sandbox.records import moves
from noeta_sandbox.records.models import Record

_log = logging.getLogger("noeta_sandbox")


class Promises:
    def __init__(self, lifecycle: Lifecycle, links: Links) -> None:
        self._lifecycle = lifecycle
        self._links = links
        self._lock = forking.lock()
        self._forget()
        forking.renew_in_child(self._forget)
        links.before_first_dial = self.keep

    def begin(self, record: Record, then: Callable[[], None]) -> None:
        """In the background. `then` follows a start that went well."""

        def start() -> None:
            try:
                self._start(record.id, is_maker=True)
            except Exception as error:
                self._give_up(record.id, error)
            else:
                then()

        self._once(record.id, start)

    def keep(self, sandbox_id: str, deadline: float | None = None, wake: bool = True) -> None:
        """Returns once the sandbox has started or ended. Any other returns at once."""
        is_promised = self._lifecycle.find(sandbox_id).is_promised
        if is_promised and not wake:
            raise Asleep(f"Sandbox {sandbox_id} has not started yet.")
        take_over = functools.partial(self._start, sandbox_id, is_maker=False)
        start = (
            self._once(sandbox_id, take_over) if is_promised else self._under_way.get(sandbox_id)
        )
        if start is None:
            return
        seconds = self._lifecycle.settings.start_timeout
        if not bridge.finished(start, max(0, deadline - time.monotonic()) if deadline else seconds):
            raise SandboxTimeout(
                f"Sandbox {sandbox_id} is still starting, and this call was not sent. Try again."
            )
        start.result()

    def outlast(self, sandbox_id: str) -> None:
        """After its destruction: a start that is under way here removes what it has made since."""
        if start := self._under_way.get(sandbox_id):
            bridge.finished(start, self._lifecycle.settings.start_timeout)
        self._drop_lock(sandbox_id)

    def close(self) -> None:
        wait(list(self._under_way.values()), self._lifecycle.settings.start_timeout)

    def _forget(self) -> None:
        self._under_way: dict[str, Future[None]] = {}

    def _once(self, sandbox_id: str, work: Callable[[], None]) -> Future[None]:
        mine = Future[None]()
        with self._lock:
            start = self._under_way.setdefault(sandbox_id, mine)

        def run() -> None:
            try:
                try:
                    contextvars.Context().run(work)  # for nobody's task or host in particular
                finally:
                    del self._under_way[sandbox_id]
            except BaseException as error:
                mine.set_exception(error)
            else:
                mine.set_result(None)

        if start is mine:
            Workers(1).submit(run)
        return start

    def _start(self, sandbox_id: str, *, is_maker: bool) -> None:
        lifecycle = self._lifecycle
        with self._alone(sandbox_id):
            try:
                record = lifecycle.usable(sandbox_id)
                if record.is_promised and (is_maker or self._take_over(record)):
                    self._bring_up(record)
            finally:
                if not (record := lifecycle.find(sandbox_id)).is_promised:
                    self._drop_lock(sandbox_id)
                if record.ended:  # perhaps before its container was made
                    lifecycle.reconcile(record, awake=False)

    def _take_over(self, record: Record) -> bool:
        """Repeats each step that its maker may have died in. False if the start was whole."""
        lifecycle = self._lifecycle
        lifecycle.require_engine(record)
        if lifecycle.is_behind_on(record):
            lifecycle.recover(record, ownerless=False)
            return False
        if (phase := lifecycle.engine.status(record).phase) != "missing":
            lifecycle.engine.create(record)
        if phase == "running":
            lifecycle.engine.start(record)
        return True

    def _bring_up(self, record: Record) -> None:
        lifecycle, seconds = self._lifecycle, self._lifecycle.settings.start_timeout

        def note() -> Record:
            latest = lifecycle.living(record.id)  # a host on another machine may have been first
            return lifecycle.commit(latest, moves.started()) if latest.is_promised else latest

        with self._links.apart(record) as link:
            with lifecycle.first_answer(record):
                link.greet(seconds)
            assert record.promise
            introduce(link, record.promise)
            if not retrying(note).pending:
                self._links.mark_owned(record, link)

    def _give_up(self, sandbox_id: str, error: Exception) -> None:
        """For the maker alone: another host's trouble with the engine proves nothing."""
        reason = f"it failed to start ({type(error).__name__}: {str(error).rstrip('.')})"

        def end() -> Record:
            if not (record := self._lifecycle.find(sandbox_id)).is_promised:
                return record
            _log.warning("Sandbox %s is given up, since %s.", sandbox_id, reason)
            return self._lifecycle.destroy_unchanged(record, reason)

        try:
            retrying(end)
        except SandboxError as fault:
            _log.warning("Sandbox %s is left for the reaper: %s", sandbox_id, fault)
            raise error from None
        self._drop_lock(sandbox_id)

    @contextlib.contextmanager
    def _alone(self, sandbox_id: str) -> Iterator[None]:
        """Docker's creation may replace the container, and its hosts all share `state_dir`."""
        with contextlib.ExitStack() as held:
            with ignoring(OSError):  # a cluster needs neither the lock nor a folder to write to
                self._lifecycle.settings.state_dir.mkdir(0o700, parents=True, exist_ok=True)
                held.enter_context(forking.file_lock(self._lock_of(sandbox_id)))
            yield

    def _drop_lock(self, sandbox_id: str) -> None:
        """Safe once the record shows that nothing is left to do under it."""
        with ignoring(OSError):
            self._lock_of(sandbox_id).unlink()

    def _lock_of(self, sandbox_id: str) -> Path:
        return self._lifecycle.settings.state_dir / f"start-{sandbox_id}.lock"
