"""A copy of some of a namespace's objects, listed once and then kept up by a watch."""

import contextlib
import logging
import random
import secrets
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

from noeta_sandbox.basics import bridge, forking
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.waiting import Loop, surviving
from noeta_sandbox.errors import ConfigError, EnginePermissionDenied, QuotaExceeded, SandboxError
from noeta_sandbox.transport.apiserver.watch import Change, Watch
from noeta_sandbox.transport.cluster import LABEL, Cluster, Object

T = TypeVar("T")

_log = logging.getLogger("noeta_sandbox")
_MARK = f"{LABEL}mark"
# A watch that is further behind than this has died without a word.
_MARK_SECONDS = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
# A watch that lasts this long is a healthy one.
_STEADY_SECONDS = 60
# A bookmark comes each minute. After so long without one, the watch may hang, or we may have slept
# while a backup was put back.
_SILENT_SECONDS = 180


class Mirror(Generic[T]):
    """It holds what `digest` makes of each object. Whenever it gives None, ask the API server."""

    def __init__(
        self, cluster: Cluster, kind: str, digest: Callable[[Object], T], fields: str = ""
    ) -> None:
        self._cluster = cluster
        self._kind = kind
        self._digest = digest
        self._fields = fields
        self._lock = forking.lock()
        self._background = Loop(f"noeta-watch-{kind}")
        #: By the calendar, since the monotonic clock stands still while the machine sleeps.
        self._heard_at = 0.0
        self._has_advised = False
        self._begin_empty()
        forking.renew_in_child(self._begin_empty)

    def follow(self, labels: str) -> None:
        """From now until `close`. Returns once the first attempt has succeeded or failed."""
        with self._lock:
            self._background.start(lambda stop: self._loop(labels, stop))
            tried = self._tried
        tried.wait()

    def lately(self) -> list[T] | None:
        """As they were a moment ago, or longer if the watch has stalled. It proves nothing."""
        with self._lock:
            return None if self._held is None else list(self._held.values())

    def now(self, marker: Object) -> list[T] | None:
        """With every change that was made before this call, by anyone, as a list would have.

        It writes `marker`, which must be among the objects, and waits to hear of that. A watch
        keeps the order of writes, so all earlier ones have arrived by then.
        """
        mark, heard = secrets.token_hex(8), Future[None]()
        with self._lock:
            if (held := self._held) is None:
                return None
            self._awaited[mark] = heard
        try:
            with ignoring(SandboxError):
                self._write(marker, mark)
                in_time = bridge.finished(heard, _MARK_SECONDS)
                with self._lock:
                    if self._held is held and in_time:
                        self._pause = _FIRST_PAUSE
                        return list(held.values())
                    if self._held is held:
                        self._let_go()
            return None
        finally:
            with self._lock:
                self._awaited.pop(mark, None)

    def close(self) -> None:
        if self._background.stop(self._give_up):
            self._tried, self._pause = threading.Event(), _FIRST_PAUSE

    def _begin_empty(self) -> None:
        self._held: dict[str, T] | None = None
        self._watch: Watch | None = None
        self._awaited: dict[str, Future[None]] = {}
        self._tried = threading.Event()
        self._pause = _FIRST_PAUSE

    def _write(self, marker: Object, mark: str) -> None:
        metadata = marker["metadata"] | {"annotations": {_MARK: mark}}
        try:
            self._cluster.overwrite(self._kind, marker | {"metadata": metadata})
        except (ConfigError, EnginePermissionDenied, QuotaExceeded) as error:
            if not self._has_advised:
                self._has_advised = True
                advice = "Until %s/%s can be written, all works, but each look-up lists. %s"
                _log.warning(advice, self._kind, metadata["name"], error)
            raise

    def _loop(self, labels: str, stop: threading.Event) -> None:
        while True:
            with surviving("The watch will begin again"), ignoring(SandboxError):
                if self._cluster.may_watch(self._kind):
                    self._keep_up(labels, stop)
            self._give_up()
            pause, self._pause = self._pause, min(2 * self._pause, _LONGEST_PAUSE)
            if stop.wait(random.uniform(0.5, 1) * pause):  # so that hosts fall out of step
                return

    def _keep_up(self, labels: str, stop: threading.Event) -> None:
        """A watch that ends is resumed. One that cannot be opened is a reason to list again.

        The server may have been down to have a backup put back, which no watch would tell.
        """
        held: dict[str, T] = {}
        for page in self._cluster.pages(self._kind, labels, self._fields):
            held |= {one["metadata"]["name"]: self._digest(one) for one in page["items"] or []}
            version = page["metadata"]["resourceVersion"]
            if stop.is_set():
                return
        expected, self._heard_at = None, time.time()
        while True:
            began = time.monotonic()
            watch = self._cluster.watch(self._kind, labels, self._fields, version)
            with contextlib.closing(watch):
                with self._lock:
                    if stop.is_set() or self._held is not expected:
                        return
                    self._held, self._watch, expected = held, watch, held
                self._tried.set()
                self._read(watch, held, began)
            version = watch.version
            if stop.wait(began + _FIRST_PAUSE - time.monotonic()) or not self._goes_on(held):
                return

    def _goes_on(self, held: dict[str, T]) -> bool:
        return self._held is held and time.time() - self._heard_at < _SILENT_SECONDS

    def _read(self, watch: Watch, held: dict[str, T], began: float) -> None:
        try:
            with ignoring(OSError):
                while self._held is held:
                    earlier, change = watch.heard, watch.next(_STEADY_SECONDS)
                    if not self._goes_on(held):
                        return
                    if watch.heard != earlier:
                        self._heard_at = time.time()
                    if change:
                        self._apply(change, held)
                    if time.monotonic() - began >= _STEADY_SECONDS:
                        self._pause = _FIRST_PAUSE
        finally:
            with self._lock:  # so that nobody interrupts it while it is closed
                self._watch = None

    def _apply(self, change: Change, held: dict[str, T]) -> None:
        metadata, digested = change.found["metadata"], self._digest(change.found)
        with self._lock:
            if self._held is not held:
                return
            if change.is_deleted:
                held.pop(metadata["name"], None)
            else:
                held[metadata["name"]] = digested
            if heard := self._awaited.pop(metadata.get("annotations", {}).get(_MARK), None):
                heard.set_result(None)

    def _give_up(self) -> None:
        with self._lock:
            self._let_go()
        self._tried.set()

    def _let_go(self) -> None:
        self._held = None
        if self._watch:
            self._watch.interrupt()
        while self._awaited:
            self._awaited.popitem()[1].set_result(None)
