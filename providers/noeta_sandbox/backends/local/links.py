"""This host's links to its sandboxes, and asking their daemons to stop."""

import contextlib
import enum
import functools
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from noeta_sandbox.backends.local.causes import NamingCause
from noeta_sandbox.backends.local.reconcile import Lifecycle
from noeta_sandbox.basics import forking
from noeta_sandbox.basics.debug import ignored, ignoring
from noeta_sandbox.basics.waiting import finished_by
from noeta_sandbox.calls.replies import ask, call_of
from noeta_sandbox.errors import (
    Asleep,
    ConfigError,
    EngineError,
    ImageError,
    LedgerError,
    ProtocolError,
    SandboxError,
    SandboxGone,
    SandboxTimeout,
    StartFailed,
)
from noeta_sandbox.records import moves
from noeta_sandbox.records.models import Record
from noeta_sandbox.transport.connections import LAST_WORD_SECONDS, DialTransport
from noeta_sandbox.transport.link import Call, Link
from noeta_sandbox.transport.stream import Stream
from noeta_sandbox_tools.wire import routes

# A daemon that is silent for this long is serving nobody.
_DRAIN_SECONDS = 10
_MARK_SECONDS = 5
# The last use is written down this often at most, to keep the disk off the hot path.
_TOUCH_SECONDS = 3600


class Drained(enum.Enum):
    IN_USE = enum.auto()
    #: Stopped, on its daemon's word that nobody needs it.
    AGREED = enum.auto()
    #: Stopped, before the question or by force.
    UNANSWERED = enum.auto()


class _Held(NamedTuple):
    link: Link
    record: Record


class Links:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._lock = forking.lock()
        #: Given a promised sandbox, the dial's deadline and whether it wakes. Waits for the start.
        self.before_first_dial: Callable[[str, float | None, bool], None] = lambda *_: None
        self._become_a_new_host()
        forking.renew_in_child(self._become_a_new_host)

    def get(self, sandbox_id: str) -> Link:
        """Raises `SandboxGone` only for an unknown id; a destroyed sandbox says so when called."""
        return self.of(self.record_of(sandbox_id))

    def record_of(self, sandbox_id: str) -> Record:
        """As it was when this host took the sandbox up, so good only for what never changes."""
        held = self._links.get(sandbox_id)
        record = held.record if held else self._lifecycle.find(sandbox_id)
        if record.pooled and not record.ended:  # what was done in it would reach a stranger
            raise ConfigError(
                f"Sandbox {sandbox_id} waits in the warm pool. Allocate a sandbox to get one."
            )
        return record

    def of(self, record: Record) -> Link:
        """A member of the pool keeps its connections when it is claimed."""
        if record.ended:
            (link := self._link(record)).disconnect()
            return link
        with self._lock:
            if record.id in self._links:
                return self._links[record.id].link
            link = self._pooled.get(record.id) or self._link(record)
            link.speak_for("" if record.pooled else self._host)
            if record.pooled:
                self._pooled[record.id] = link
            else:
                self._pooled.pop(record.id, None)
                self._links[record.id] = _Held(link, record)
            return link

    def await_first_start(self, record: Record) -> None:
        """On this thread: whoever gives up here removes the sandbox, and nothing may remake it."""
        self._creating.add(record.id)
        try:
            self.of(record).greet(self._lifecycle.settings.start_timeout)
        finally:
            self._creating.discard(record.id)

    @contextlib.contextmanager
    def apart(self, record: Record) -> Iterator[Link]:
        """For a promised sandbox's start: no call can take one of this link's connections."""
        dial = functools.partial(self._lifecycle.connect, record.id)
        with contextlib.closing(DialTransport(dial, f"sandbox {record.id}")) as transport:
            yield Link(record.id, record.key, transport, host="")

    def mark_owned(self, record: Record, link: Link | None = None) -> None:
        with ignoring(SandboxError, OSError):  # only an older ledger would miss it
            ask(link or self.of(record), routes.write_file(path=record.owner_mark), _MARK_SECONDS)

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
        if held := self._links.pop(sandbox_id, None):
            held.link.disconnect()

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
    ) -> Drained:
        """Stops the sandbox unless its daemon says that it is in use."""
        engine = self._lifecycle.engine
        before = engine.status(record)
        question = routes.drain(
            releasing=releasing,
            unused_for=unused_for,
            dry_run=dry_run,
            end_jobs=record.retention == 0,  # nobody will come back for them
        )
        answer = Drained.UNANSWERED
        if before.phase == "running":
            answer = self._ask(record, call_of(question, _DRAIN_SECONDS, wake=False))
        if answer is Drained.IN_USE or dry_run:
            return answer
        self.drop(record.id)
        # Only for one that is kept: the write would make a conflict of its destruction.
        is_kept = releasing and record.retention and not record.blueprint.ephemeral
        if is_kept and record.blueprint.uses_proxy:
            self._lifecycle.enforcement.save_refusals(record)
        force_at = time.monotonic() + (_DRAIN_SECONDS if answer is Drained.AGREED else 0)
        with contextlib.closing(self._lifecycle.lookout.statuses(record)) as statuses:
            while (status := next(statuses)).phase == "running":
                if status.run != before.run or before.phase != "running":  # woken by another host
                    return Drained.IN_USE
                if time.monotonic() >= force_at:
                    engine.stop(record.id)
        return answer

    def _ask(self, record: Record, call: Call) -> Drained:
        try:
            with self.visiting(record.id):
                stopping = self.of(record).request(call).json().get("stopping") is True
        except (Asleep, SandboxGone, SandboxTimeout, ProtocolError, ImageError, StartFailed):
            ignored()
            return Drained.UNANSWERED
        return Drained.AGREED if stopping else Drained.IN_USE

    def _become_a_new_host(self) -> None:
        self._host = secrets.token_hex(8)
        self._links: dict[str, _Held] = {}
        #: These name no host, so that no daemon waits for the host that merely tended it.
        self._pooled: dict[str, Link] = {}
        self._creating: set[str] = set()

    def _dial(self, sandbox_id: str, deadline: float | None, wake: bool) -> Stream:
        """The engines' libraries know no deadline for a wake, so it is waited for from outside."""
        connect = functools.partial(self._lifecycle.connect, sandbox_id, deadline, wake)
        if deadline is None or sandbox_id in self._creating:
            return connect()
        if stream := finished_by(deadline + LAST_WORD_SECONDS, connect, Stream.close):
            return stream
        raise SandboxTimeout(
            f"Sandbox {sandbox_id} did not wake in time. Try again, and check "
            "the engine if this repeats."
        )

    def _link(self, record: Record) -> Link:
        retain = record.retain
        interval = min(_TOUCH_SECONDS, max(1, retain / 10)) if retain else _TOUCH_SECONDS
        touched_at, is_promised = time.time(), record.is_promised

        def dial(deadline: float | None, wake: bool) -> Stream:
            nonlocal is_promised
            if is_promised:
                self.before_first_dial(record.id, deadline, wake)
                is_promised = False
            return self._dial(record.id, deadline, wake)

        def write_down(now: float) -> None:
            # The daemon and the engine know the last use too, so a call need not fail, or wait.
            with ignoring(LedgerError, EngineError, SandboxGone):
                self._lifecycle.update(record.id, moves.used(now))

        def touch() -> None:
            nonlocal touched_at
            if (now := time.time()) - touched_at > interval:
                touched_at = now
                finished_by(time.monotonic() + LAST_WORD_SECONDS, lambda: write_down(now))

        dialled = DialTransport(dial, f"sandbox {record.id}")
        transport = NamingCause(dialled, functools.partial(self._lifecycle.causes.of, record.id))
        return Link(record.id, record.key, transport, host="", on_use=touch)
