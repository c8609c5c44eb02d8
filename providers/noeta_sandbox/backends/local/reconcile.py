"""Closing the difference between the ledger's record and the engine's container.

Each step commits what it means to do before it touches the engine, and can be repeated. So a
crash anywhere is mended by whoever reconciles that record next.
"""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from secrets import token_hex, token_urlsafe
from typing import TypeVar

from noeta_sandbox.backends.local.causes import Causes
from noeta_sandbox.backends.local.enforcement import Enforcement, kept
from noeta_sandbox.basics.debug import ignoring, timed
from noeta_sandbox.basics.text import printable
from noeta_sandbox.basics.units import format_duration
from noeta_sandbox.basics.waiting import Wait
from noeta_sandbox.egress.secrets import new_authority
from noeta_sandbox.engines.base import Engine, Status
from noeta_sandbox.engines.lookout import Lookout
from noeta_sandbox.errors import (
    Asleep,
    EngineError,
    EngineUnavailable,
    ImageError,
    IncompatibleSandbox,
    LedgerError,
    LimitReached,
    SandboxGone,
    SandboxTimeout,
    StartFailed,
    VersionConflict,
)
from noeta_sandbox.ledger.base import Ledger
from noeta_sandbox.records import moves
from noeta_sandbox.records.models import (
    LOST,
    UNTAGGED,
    Blueprint,
    Introduction,
    KeptSecret,
    Record,
    Tags,
)
from noeta_sandbox.settings import DEFAULT_RETAIN, Settings
from noeta_sandbox.settings.outbound import Secret
from noeta_sandbox.transport.stream import Stream
from noeta_sandbox_tools import wire

T = TypeVar("T")

_log = logging.getLogger("noeta_sandbox")

#: Stands as the task of a sandbox that somebody has, if the ledger still had it in the pool.
RECOVERED = "recovered"
LIFETIME_OVER = "it reached its maximum lifetime"
RELEASED = "it was released, and retain is 0"
_LOG_LINES = 20
_FIRST_PAUSE = 0.01
# An engine that is itself starting or stopping refuses requests for a moment.
_ENGINE_REFUSALS = 8
# About 7 s of them. A new sandbox has nothing to lose, so a longer outage is reported.
_OUTAGES_WHILE_CREATING = 20
# A daemon that was killed from outside while starting deserves another try; one that keeps
# dying does not.
_STARTS = 2


class Lifecycle:
    def __init__(
        self, settings: Settings, ledger: Ledger, engine: Engine, lookout: Lookout
    ) -> None:
        self.settings = settings
        self.ledger = ledger
        self.engine = engine
        self.lookout = lookout
        self.causes = Causes()
        self.enforcement = Enforcement(ledger, engine, self.living)
        #: Entered with the tenant, around each write that gives one a sandbox. It may refuse.
        self.admission: Callable[[str], contextlib.AbstractContextManager[object]]
        self.admission = contextlib.nullcontext

    @property
    def grace(self) -> float:
        """For how long to keep what no record speaks for. `retain=0` is about releases alone."""
        return self.settings.retain or DEFAULT_RETAIN

    def begin(
        self,
        task_id: str,
        blueprint: Blueprint,
        *,
        pooled: bool = False,
        request: str = "",
        tags: Tags = UNTAGGED,
        source: str = "",
        secrets: Mapping[str, Secret | KeptSecret] = {},
        promise: Introduction | None = None,
    ) -> Record:
        """Always a new sandbox, whatever an earlier task of this id has left."""
        now, lifetime = time.time(), self.settings.max_lifetime
        record = Record(
            id=f"sb-{token_hex(6)}",
            version=0,
            state="creating",
            task_id=task_id,
            key=token_urlsafe(32),
            engine=self.engine.name,
            wire=wire.VERSION,
            blueprint=blueprint,
            spec_hash=blueprint.digest(),
            pooled=pooled,
            patience=self.settings.start_timeout,
            pending=bool(request),
            promise=promise,
            request=request,
            tags=tags,
            source=source,
            revisable=True,
            revision=int(bool(secrets)),
            secrets={name: kept(secret) for name, secret in secrets.items()},
            authority=new_authority() if secrets else "",
            retain=self.settings.retain,
            keep_history=self.settings.keep_history,
            created_at=now,
            last_used_at=now,
            deadline=lifetime and now + lifetime,
        )
        with contextlib.nullcontext() if pooled else self.admission(tags.tenant):
            return self.commit(record, moves.created(record))

    def commit(self, record: Record, move: moves.Move) -> Record:
        return self.ledger.commit(record.id, record.version, move.on(record))

    def update(self, sandbox_id: str, move: moves.Move) -> Record:
        """For a change that holds whatever else has happened, short of the sandbox's end."""
        return retrying(lambda: self.commit(self.find(sandbox_id), move))

    def patiently(self, step: Callable[[], T]) -> T:
        """Waits out an outage of the cluster that holds the ledger."""
        wait = Wait("read the ledger", self.settings.start_timeout, first=0.25)
        while True:
            try:
                return step()
            except EngineUnavailable as error:
                if not wait.again(error):
                    raise

    def find(self, sandbox_id: str) -> Record:
        if record := self.ledger.get(sandbox_id):
            return record
        raise SandboxGone(
            sandbox_id,
            "this ledger has no record of it (it was made with another state_dir or on another "
            "machine, or it was destroyed long ago)",
        )

    def living(self, sandbox_id: str) -> Record:
        record = self.find(sandbox_id)
        if record.ended:
            raise record.gone()
        return record

    def usable(self, sandbox_id: str) -> Record:
        record = self.living(sandbox_id)
        if record.wire != wire.VERSION:
            raise IncompatibleSandbox(
                f"Sandbox {record.id} speaks wire version {record.wire}, and this release speaks "
                f"{wire.VERSION}. Resume it with the release that made it, or destroy it."
            )
        if record.deadline and time.time() >= record.deadline:
            raise self.destroy(record.id, LIFETIME_OVER).gone()
        return record

    def is_here(self, record: Record) -> bool:
        """An engine that adds `#2` to its name still serves what it made without."""
        return record.engine in (self.engine.name, self.engine.name.removesuffix("#2"))

    def require_engine(self, record: Record) -> None:
        """On the wrong engine, a sandbox that is alive and well would look lost."""
        if not self.is_here(record) and self.engine.status(record).phase == "missing":
            raise EngineError(
                f"Sandbox {record.id} is on the engine at {record.engine}, not on the one at "
                f"{self.engine.name}. Point this process at that engine."
            )

    def is_behind_on(self, record: Record) -> bool:
        """Whether the record says that nobody has the sandbox yet, and the sandbox disagrees."""
        unused = (record.pooled or record.unfinished) and not record.ended
        return unused and self.engine.shows(record, record.owner_mark)

    def recover(self, record: Record, *, ownerless: bool) -> None:
        """Makes an ordinary sandbox of one on which the ledger is behind."""
        task_id, tags = (RECOVERED, UNTAGGED) if ownerless else (record.task_id, record.tags)
        retain = max(record.retain, self.grace)
        self.commit(record, moves.recovered(task_id, retain, tags=tags.model_dump()))

    def stop(self, sandbox_id: str) -> None:
        self.require_engine(record := self.living(sandbox_id))
        if record.blueprint.uses_proxy:
            self.enforcement.save_refusals(record)
        try:
            self.update(sandbox_id, moves.stopped(time.time()))
        except LedgerError as error:  # it may be this sandbox that is filling the disk
            _log.warning("The stop of sandbox %s is not in its history: %s", sandbox_id, error)
        self.engine.stop(sandbox_id)

    def destroy_on_request(self, sandbox_id: str, reason: str) -> None:
        """The caller's word is proof enough, so a ledger with no room to note it cannot refuse."""
        record = self.find(sandbox_id)
        try:
            self.destroy(sandbox_id, reason)
        except LedgerError:
            self.require_engine(record)
            self.engine.remove(sandbox_id)
            try:
                self.destroy(sandbox_id, reason)
            except LedgerError as error:
                _log.warning("Sandbox %s is removed, but still listed: %s", sandbox_id, error)

    def destroy(self, sandbox_id: str, reason: str) -> Record:
        return retrying(lambda: self.destroy_unchanged(self.find(sandbox_id), reason))

    def destroy_unchanged(self, record: Record, reason: str) -> Record:
        """Raises `VersionConflict` if anyone has used the record since it was read."""
        if not record.ended:
            self.require_engine(record)
            record = self.condemn(record, reason)
        return self.reconcile(record, awake=False)

    def condemn(self, record: Record, reason: str) -> Record:
        """Ends the sandbox in the ledger. Whoever reconciles it next removes it."""
        return self.commit(record, moves.destroying(reason))

    def reconcile(self, record: Record, *, awake: bool) -> Record:
        """Makes the engine agree with `record`. Only `awake` starts a stopped sandbox."""
        if record.ended:
            self.causes.outdate(record.id, None)
            self.engine.remove(record.id)
            if record.state == "destroying":
                with ignoring(VersionConflict):
                    return self.commit(record, moves.destroyed())
            return record
        phase = (status := self.engine.status(record)).phase
        self.causes.outdate(record.id, status.run if phase == "running" else None)
        if phase == "missing" and record.state != "creating":
            return self.destroy_unchanged(record, loss_of(record, status.cause))
        if awake and phase != "running":
            if phase == "missing":
                self.engine.create(record)
            is_new = record.state == "creating"
            with timed("%s %s", "start" if is_new else "wake", record.id), self._room_for(record):
                if not is_new:
                    # Committed first, so that a reaper which saw it stopped now conflicts.
                    record = self.commit(record, moves.woken())
                self.engine.start(record)
            if not is_new:  # a change of its egress meanwhile may have found nothing to act on
                record = self.find(record.id)
            if status.cause:
                self.causes.note(record.id, self.engine.status(record).run, status.cause)
        return self.enforcement.enforce(record) if awake and not record.ended else record

    def connect(self, sandbox_id: str, deadline: float | None, wake: bool) -> Stream:
        """A connection to the daemon, waking it and waiting out an engine's outage if need be."""
        seconds = self.settings.start_timeout
        seconds = min(seconds, deadline - time.monotonic()) if deadline else seconds
        wait, refusals = Wait(f"connect to {sandbox_id}", seconds, first=_FIRST_PAUSE), 0
        deaths: set[str] = set()
        fault: Exception | None = None
        creating, outages = False, 0
        while True:
            try:
                record = self.usable(sandbox_id)
                creating = record.state == "creating"
                if fault and wake:
                    self._count_death(record, deaths)
                if wake and (record := self.reconcile(record, awake=True)).ended:
                    raise record.gone()
                if not wake and self.engine.status(record).phase != "running":
                    raise Asleep(f"Sandbox {sandbox_id} is not running.")
                stream = self.engine.dial(record, wait.deadline)
                return self.enforcement.told(record, stream) if wake else stream
            except (ConnectionError, TimeoutError, VersionConflict) as error:
                fault = error
            except EngineUnavailable as error:
                fault, outages = error, outages + 1
                if not wake or (creating and outages >= _OUTAGES_WHILE_CREATING):
                    raise
            except EngineError as error:
                fault, refusals = error, refusals + 1
                if refusals >= _ENGINE_REFUSALS or creating or type(error) is not EngineError:
                    raise
            if not wait.again(fault):
                if isinstance(fault, EngineError):
                    raise fault
                raise SandboxTimeout(
                    f"Sandbox {sandbox_id} did not answer: {fault}. Try again, or allow more time."
                ) from fault

    @contextlib.contextmanager
    def first_answer(self, record: Record) -> Iterator[None]:
        """Around the wait for a new sandbox's daemon, whose silence is a failed start."""
        try:
            yield
        except SandboxTimeout as error:
            waited = format_duration(self.settings.start_timeout)
            raise self.start_failure(record, f"was silent for {waited}") from error

    def start_failure(self, record: Record, what: str) -> StartFailed:
        log = self._log_of(record)
        return StartFailed(
            f"The daemon of sandbox {record.id} {what}. Check the image "
            f"({record.blueprint.image}) and the limits. Its log ends:\n{log}"
        )

    def _log_of(self, record: Record) -> str:
        return printable(self.engine.logs(record, _LOG_LINES))[-4000:].strip() or "(empty)"

    def _count_death(self, record: Record, deaths: set[str]) -> None:
        status: Status = self.engine.status(record)
        if status.phase != "stopped":
            return
        if status.exit_code == wire.UNFIT_IMAGE:
            raise ImageError(
                f"The image {record.blueprint.image!r} cannot be a sandbox. "
                f"{self._log_of(record).splitlines()[0]} Install that, or use another image."
            )
        if status.exit_code:
            deaths.add(status.run)
        if record.state == "creating" or len(deaths) > _STARTS:
            how = (
                f"because {status.cause}" if status.cause else f"with exit code {status.exit_code}"
            )
            raise self.start_failure(record, f"died at start {how}")

    @contextlib.contextmanager
    def _room_for(self, record: Record) -> Iterator[None]:
        cap = self.settings.max_running
        if cap is None:
            yield
            return
        with self.ledger.exclusive("capacity"):
            running = self.lookout.running() - {record.id}
            if len(running) >= cap and (record.pooled or not self._evict_pooled(running)):
                raise LimitReached(
                    f"{cap} sandboxes are running, which is the limit. Release one, wait for one "
                    "to go idle, or raise max_running."
                )
            yield

    def _evict_pooled(self, running: set[str]) -> bool:
        for member in self.ledger.live():
            if member.pooled and member.id in running and not self.is_behind_on(member):
                with ignoring(VersionConflict):
                    self.destroy_unchanged(member, "it made room for a session")
                    return True
        return False


def retrying(write: Callable[[], Record]) -> Record:
    """Each conflict means that someone else made progress, so this ends."""
    while True:
        with ignoring(VersionConflict):
            return write()


def loss_of(record: Record, cause: str = "") -> str:
    if record.blueprint.ephemeral:
        return f"{cause or 'it stopped'}, and its workspace was ephemeral"
    return LOST
