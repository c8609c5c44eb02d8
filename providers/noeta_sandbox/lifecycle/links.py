"""This host's links to its sandboxes, and asking their daemons to stop."""

import contextlib
import functools
import json
import secrets
import threading
import time
from collections.abc import Collection, Iterator

from noeta_sandbox.client.link import Call, Link
from noeta_sandbox.client.transport import DialTransport
from noeta_sandbox.errors import (
    ConfigError,
    EngineError,
    ImageError,
    LedgerError,
    ProtocolError,
    SandboxGone,
    SandboxTimeout,
    StartFailed,
)
from noeta_sandbox.ledger.record import Record
from noeta_sandbox.lifecycle.reconcile import Asleep, Lifecycle

# A daemon that is silent for this long is serving nobody.
_DRAIN_SECONDS = 10
_EXIT_POLL, _LONGEST_POLL = 0.005, 0.25
# The last use is written down this often at most, to keep the disk off the hot path.
_TOUCH_SECONDS = 3600


class Links:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._host = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._links: dict[str, Link] = {}
        #: These name no host, so that no daemon waits for the host that merely tended it.
        self._pooled: dict[str, Link] = {}

    def get(self, sandbox_id: str) -> Link:
        """Raises `SandboxGone` only for an unknown id; a destroyed sandbox says so when called."""
        if link := self._links.get(sandbox_id):
            return link
        record = self._lifecycle.find(sandbox_id)
        if record.pooled and not record.ended:  # what was done in it would reach a stranger
            raise ConfigError(
                f"Sandbox {sandbox_id} waits in the warm pool. Allocate a sandbox to get one."
            )
        return self.of(record)

    def of(self, record: Record) -> Link:
        """A member of the pool keeps its connections when it is claimed."""
        if record.ended:
            (link := self._link(record)).disconnect()
            return link
        with self._lock:
            if record.id in self._links:
                return self._links[record.id]
            link = self._pooled.get(record.id) or self._link(record)
            self._pooled.pop(record.id, None)
            link.speak_for("" if record.pooled else self._host)
            return (self._pooled if record.pooled else self._links).setdefault(record.id, link)

    def drop_member(self, sandbox_id: str) -> None:
        """Spares the link if the member has been claimed here meanwhile."""
        with self._lock:
            link = self._pooled.pop(sandbox_id, None)
        if link:
            link.disconnect()

    def drop_members(self, but: Collection[str] = ()) -> None:
        for sandbox_id in list(self._pooled):
            if sandbox_id not in but:
                self.drop_member(sandbox_id)

    def ids(self) -> list[str]:
        return list(self._links)

    def drop(self, sandbox_id: str) -> None:
        self.drop_member(sandbox_id)
        if link := self._links.pop(sandbox_id, None):
            link.disconnect()

    @contextlib.contextmanager
    def visiting(self, sandbox_id: str) -> Iterator[None]:
        """For work that should not leave this host holding a sandbox that it did not hold."""
        held = sandbox_id in self._links or sandbox_id in self._pooled
        try:
            yield
        finally:
            if not held:
                self.drop(sandbox_id)

    def drain(
        self, record: Record, *, releasing: bool, unused_for: float = 0, dry_run: bool = False
    ) -> bool:
        """Stops the sandbox unless its daemon says that it is in use. True if it is stopped."""
        engine = self._lifecycle.engine
        before = engine.status(record)
        question = {"releasing": releasing, "unused_for": unused_for, "dry_run": dry_run}
        question["end_jobs"] = record.retention == 0  # nobody will come back for them
        agreed = before.phase != "running" or self._ask(record, json.dumps(question).encode())
        if agreed is False or dry_run:
            return agreed is not False
        if agreed is None:
            engine.stop(record)
        self.drop(record.id)
        give_up, pause = time.monotonic() + _DRAIN_SECONDS, _EXIT_POLL
        while (status := engine.status(record)).phase == "running":
            if status.run != before.run:  # another host has woken it already
                return False
            if time.monotonic() > give_up:
                engine.stop(record)
            time.sleep(pause := min(1.5 * pause, _LONGEST_POLL))
        return True

    def _ask(self, record: Record, question: bytes) -> bool | None:
        """None if the daemon gives no answer that can be used."""
        call = Call("POST", "/v2/drain", _DRAIN_SECONDS, question, wake=False)
        try:
            with self.visiting(record.id):
                return self.of(record).request(call).json().get("stopping") is True
        except (Asleep, SandboxGone):
            return True
        except (SandboxTimeout, ProtocolError, ImageError, StartFailed):
            return None

    def _link(self, record: Record) -> Link:
        retain = self._lifecycle.settings.retain if record.pooled else record.retain
        interval = min(_TOUCH_SECONDS, max(1, retain / 10)) if retain else _TOUCH_SECONDS
        touched_at = time.time()

        def touch() -> None:
            nonlocal touched_at
            if (now := time.time()) - touched_at > interval:
                touched_at = now
                # The daemon and the engine know the last use too, so a call need not fail.
                with contextlib.suppress(LedgerError, EngineError, SandboxGone):
                    self._lifecycle.update(record.id, "used", last_used_at=now)

        transport = DialTransport(functools.partial(self._lifecycle.connect, record.id))
        return Link(record.id, record.key, transport, host="", on_use=touch)
