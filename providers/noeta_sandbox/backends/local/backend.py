"""The provider, written once for any engine and ledger."""

import _thread
import builtins
import functools
import logging
import time
import weakref

from noeta.sdk import SandboxHandle, SandboxSpec

from noeta_sandbox.api.access import Access
from noeta_sandbox.api.provider import Provider, checkpoint_id, sandbox_id_of
from noeta_sandbox.backends.local.blueprint import draw
from noeta_sandbox.backends.local.checkpoints import Checkpoints
from noeta_sandbox.backends.local.links import Drained, Links
from noeta_sandbox.backends.local.pool import Pool
from noeta_sandbox.backends.local.reaper import Reaper
from noeta_sandbox.backends.local.reconcile import RELEASED, Lifecycle, loss_of
from noeta_sandbox.basics.debug import ignoring
from noeta_sandbox.basics.text import printable
from noeta_sandbox.basics.units import format_duration
from noeta_sandbox.calls.replies import ask, native
from noeta_sandbox.engines.base import Engine
from noeta_sandbox.errors import (
    ClaimUnbound,
    ConfigError,
    EngineError,
    ImageError,
    LimitReached,
    QuotaExceeded,
    SandboxError,
    SandboxGone,
    SandboxTimeout,
    Unschedulable,
    VersionConflict,
)
from noeta_sandbox.gateway.core import Gateway
from noeta_sandbox.gateway.loopback import LoopbackGateway
from noeta_sandbox.ledger.artifacts import Artifacts
from noeta_sandbox.ledger.base import Ledger
from noeta_sandbox.records.models import Artifact, Blueprint, Event, Record, moment
from noeta_sandbox.settings import DEFAULT_RETAIN, Settings
from noeta_sandbox.views import COPIED_IN, Checkpoint, HistoryEntry, Reaped, SandboxInfo
from noeta_sandbox_tools import wire

_log = logging.getLogger("noeta_sandbox")

_MAY_PASS = (LimitReached, QuotaExceeded, Unschedulable, ClaimUnbound, ImageError, SandboxTimeout)
_MARK_SECONDS = 5


class EngineProvider(Provider):
    def __init__(self, settings: Settings, ledger: Ledger, engine: Engine) -> None:
        super().__init__(settings.state_dir, sync=settings.sync)
        self._settings = settings
        self._lifecycle = Lifecycle(settings, ledger, engine)
        self._links = Links(self._lifecycle)
        artifacts = Artifacts(lambda: settings.state_dir / "checkpoints" / ledger.id)
        self._checkpoints = Checkpoints(self._lifecycle, self._links, artifacts)
        self._reaper = Reaper(self._lifecycle, self._links, self._checkpoints)
        self._pool = Pool(self._lifecycle, self._links)
        self._gateway = LoopbackGateway(Gateway(self._links.get))
        self._close = functools.partial(
            _close, self._pool, self._reaper, self._gateway, self._links, self._lifecycle
        )
        # `DockerProvider().sandbox()` leaves nobody to close it. On a thread of its own, since
        # the collector may run while a lock that closing needs is held.
        weakref.finalize(self, _thread.start_new_thread, self._close, ()).atexit = False
        self._pool.run_in_background()

    def _allocate(
        self,
        root_task_id: str,
        spec: SandboxSpec,
        checkpoint: Checkpoint | str | None,
        request: str = "",
    ) -> SandboxHandle:
        blueprint = draw(spec, self._settings)
        if checkpoint:
            self._checkpoints.find(checkpoint_id(checkpoint))
            if any(mount.target == wire.WORKSPACE for mount in blueprint.mounts):
                raise ConfigError(
                    "A new sandbox takes its workspace from a checkpoint or from a mount, not "
                    "both. To replace what is in the mount, allocate first and then `restore`."
                )
        prepared = self._lifecycle.engine.prepare(blueprint)
        pending = bool(request or checkpoint)
        record = self._pool.claim(root_task_id, prepared, request=request, pending=pending)
        record = record or self._lifecycle.begin(root_task_id, prepared, request=request)
        with self._discarded_on_failure(record.id, "it failed to start"):
            if is_cold := record.state == "creating":
                self._await_daemon(record)
            if checkpoint:
                self._checkpoints.fill(record.id, checkpoint_id(checkpoint))
            if is_cold:
                now = time.time()
                self._lifecycle.update(record.id, "started", state="active", last_used_at=now)
                self._pool.note_cold_start(blueprint, prepared)
            if not request:
                self._give_out(record)
            return self._handle(record.id)

    def _hand_over(self, sandbox_id: str) -> None:
        if (record := self._lifecycle.living(sandbox_id)).pending:
            self._give_out(record)

    def _give_out(self, record: Record) -> None:
        if record.pending:
            self._lifecycle.update(
                record.id, "handed over", pending=False, last_used_at=time.time()
            )
        with ignoring(SandboxError, OSError):  # only an older ledger would miss it
            marking = native("PUT", "/v2/file", _MARK_SECONDS, path=record.owner_mark)
            ask(self._links.of(record), marking)

    def attach(self, exec_env_ref: str) -> SandboxHandle:
        record = self._lifecycle.patiently(lambda: self._take_up(sandbox_id_of(exec_env_ref)))
        # An error here would fail the task for good. A full house or a frozen daemon may pass,
        # so those are for each call to report.
        with ignoring(*_MAY_PASS):
            self._links.get(record.id).greet(self._settings.start_timeout)
            self._checkpoints.finish_restore(record)
        return self._handle(record.id)

    def _release(self, root_task_id: str, *, keep: bool | None = None) -> None:
        records = [r for r in self._lifecycle.ledger.live(root_task_id) if not r.pooled]
        copied = [record for record in records if record.blueprint.writable_copies]
        # Of several, the caller may have compared only those that its own machine made.
        unknown = copied if keep is None or len(copied) > 1 else []
        for record in records:
            # A conflict means that another host has taken the sandbox up since.
            with ignoring(SandboxGone, VersionConflict):
                self._release_one(record, bool(keep) or record in unknown)

    def list(self) -> builtins.list[SandboxInfo]:
        live = {record.id: record for record in self._lifecycle.ledger.live()}
        records = [record for record in live.values() if not record.ended]
        try:
            phases = self._lifecycle.engine.inventory()
        except EngineError:
            if records:
                raise
            return []
        strays = self._reaper.strays
        set_aside = [
            strays.describe(name, phases[name]) for name in strays.among(phases.keys() - live)
        ]
        return set_aside + [
            SandboxInfo(
                sandbox_id=record.id,
                task_id=record.task_id,
                state=_state(record, phases.get(record.id, "missing")),
                image=record.blueprint.image,
                created_at=moment(record.created_at),
                last_used_at=moment(record.last_used_at),
                expires_at=moment(_expiry(record)),
            )
            for record in records
        ]

    def reap(self, *, dry_run: bool = False) -> builtins.list[Reaped]:
        return self._reaper.reap(dry_run=dry_run)

    def prune(self, *, dry_run: bool = False) -> builtins.list[Reaped]:
        return self._reaper.prune(dry_run=dry_run)

    def history(self, sandbox_id: str) -> builtins.list[HistoryEntry]:
        events = self._lifecycle.ledger.events(self._lifecycle.find(sandbox_id).id)
        # For its owner, a sandbox from the pool begins with the claim.
        first = next((n for n, event in enumerate(events) if event.kind == "claimed"), 0)
        return [
            HistoryEntry(version, moment(event.at), event.kind, _detail(event))
            for version, event in enumerate(
                events, events[0].sets.get("version", 1) if events else 1
            )
        ][first:]

    def checkpoint(self, sandbox_id: str, *, label: str = "") -> Checkpoint:
        return _view(self._checkpoints.take(sandbox_id, label))

    def checkpoints(self, sandbox_id: str) -> builtins.list[Checkpoint]:
        return [_view(artifact) for artifact in self._lifecycle.find(sandbox_id).checkpoints]

    def restore(self, sandbox_id: str, checkpoint: Checkpoint | str) -> Checkpoint:
        return _view(self._checkpoints.restore(sandbox_id, checkpoint_id(checkpoint)))

    def delete_checkpoint(self, checkpoint: Checkpoint | str) -> None:
        _, artifact = self._checkpoints.find(checkpoint_id(checkpoint))
        self._checkpoints.delete(artifact.id)
        self._checkpoints.artifacts.let_go([artifact.sha256])

    def close(self) -> None:
        self._close()

    def stop(self, sandbox_id: str) -> None:
        self._links.drop(sandbox_id)
        self._lifecycle.stop(sandbox_id)

    def logs(self, sandbox_id: str, *, lines: int = 200) -> str:
        return printable(self._lifecycle.engine.logs(self._lifecycle.living(sandbox_id), lines))

    def _access(self, sandbox_id: str) -> Access:
        link = self._links.way_to(sandbox_id)
        return Access(self, link, self._settings.max_archive_size, self._gateway.bypass_proxy)

    def _shares_files(self, path: str) -> bool:
        return self._lifecycle.engine.shares_files(path)

    def _await_daemon(self, record: Record) -> None:
        try:
            self._links.await_first_start(record)
        except SandboxTimeout as error:
            waited = format_duration(self._settings.start_timeout)
            raise self._lifecycle.start_failure(record, f"was silent for {waited}") from error

    def _take_up(self, sandbox_id: str) -> Record:
        if self._lifecycle.usable(sandbox_id).unfinished:
            raise SandboxGone(sandbox_id, "its creation, or the copy into it, has not finished")
        now = time.time()
        return self._lifecycle.update(sandbox_id, "attached", state="active", last_used_at=now)

    def _handle(self, sandbox_id: str) -> SandboxHandle:
        self._reaper.run_in_background()
        base_url = f"{self._gateway.start()}/{sandbox_id}"
        return SandboxHandle(base_url, sandbox_id, self._access(sandbox_id), wire.WORKSPACE)

    def _release_one(self, record: Record, keep: bool) -> None:
        if record.ended:
            self._lifecycle.reconcile(record, awake=False)
            return
        if record.unfinished:
            return  # its `allocate` is still at work, or has died and left it to the reaper
        self._lifecycle.require_engine(record)
        stated = "retain" in self._settings.model_fields_set
        retain = self._settings.retain if stated else record.retain
        retain = retain or keep * DEFAULT_RETAIN
        if (record.state, record.retain) != ("released", retain):
            now = time.time()
            times = {"last_used_at": now, "stopped_at": now}
            record = self._lifecycle.update(
                record.id, "released", state="released", retain=retain, **times
            )
        if keep and record.blueprint.ephemeral:
            return  # it keeps its files only by running, until its idle timeout
        if self._links.drain(record, releasing=True) is Drained.IN_USE:
            if record.has_stopped and retain:
                self._lifecycle.commit(record, "in use", stopped_at=None)
            _log.info("Sandbox %s is in use, and will stop when that ends.", record.id)
        elif not retain or record.blueprint.ephemeral:
            self._lifecycle.destroy_unchanged(record, loss_of(record) if retain else RELEASED)
        else:
            self._lifecycle.engine.tidy(record.id)

    def _destroy(self, sandbox_id: str, reason: str) -> None:
        # First: a connection closed after its container is gone leaves a pending ARP request,
        # which delays the next container at that address by up to a second.
        self._links.drop(sandbox_id)
        try:
            self._lifecycle.destroy_on_request(sandbox_id, reason)
        except SandboxGone:
            if sandbox_id not in [info.sandbox_id for info in self.list()]:
                raise
            self._reaper.strays.remove(sandbox_id, dry_run=False)


def _close(
    pool: Pool, reaper: Reaper, gateway: LoopbackGateway, links: Links, lifecycle: Lifecycle
) -> None:
    pool.close()
    links.drop_members()
    reaper.close()
    gateway.close()
    for sandbox_id in links.ids():
        links.drop(sandbox_id)
    lifecycle.engine.close()
    lifecycle.ledger.close()


def _state(record: Record, phase: str) -> str:
    if record.unfinished:
        return "creating"
    return "warm" if record.pooled and phase == "running" else phase


def _expiry(record: Record) -> float:
    idle_at = record.last_used_at + record.blueprint.idle_timeout
    return min(record.expires_at, idle_at) if record.blueprint.ephemeral else record.expires_at


def _view(artifact: Artifact) -> Checkpoint:
    return Checkpoint(
        checkpoint_id=artifact.id,
        sandbox_id=artifact.id.rpartition(".")[0],
        sha256=artifact.sha256,
        size=artifact.size,
        label=artifact.label,
        created_at=moment(artifact.created_at),
    )


def _detail(event: Event) -> str:
    if "blueprint" in event.sets and not event.sets.get("reason"):
        copies = Blueprint.model_validate(event.sets["blueprint"]).writable_copies
        return COPIED_IN + ", ".join(copies) if copies else ""
    if event.artifact:
        return f"{event.artifact.id} {event.artifact.label}".strip()
    restoring = event.sets.get("restoring") or {}
    return str(event.drops or restoring.get("checkpoint") or event.sets.get("reason", ""))
